//! Walks the folders that go into a sandbox, and looks at how their scripts were saved.

use std::path::Path;

use ignore::gitignore::Gitignore;

use super::downloads;
use crate::diagnostic::Location;
use crate::folder::Folder;
use crate::folder::contents::{self, Entry, Kind};
use crate::model::NamedSolution;
use crate::script::{ENTRY_SCRIPTS, HEAD_BYTES, first_line_ends_in_crlf, has_shebang, has_shell_suffix, is_script};
use crate::text::{self, MAX_TEXT_BYTES, quote_path};

pub(crate) fn files<'a>(folder: &Folder<'_>, has_cluster: bool, named: impl Iterator<Item = &'a NamedSolution>) {
    let rules = contents::ignore_rules(folder.root, Path::new("")).unwrap_or_else(|error| {
        folder.problems.add(error);
        Gitignore::empty()
    });
    let fixed =
        ["tests", "solution", "setup", "steps"].into_iter().chain(has_cluster.then_some("cluster")).map(Path::new);
    let named = named.filter_map(|solution| solution.dir.strip_prefix(folder.root).ok());
    for dir in fixed.chain(named).filter(|dir| folder.path(dir).is_dir()) {
        let contents = contents::list(folder.home(dir), dir, &rules);
        for error in contents.errors {
            folder.problems.add(error);
        }
        for entry in contents.entries.iter().filter(|entry| !entry.is_withheld) {
            if let Err(error) = check(folder, dir, entry) {
                let file = dir.join(&entry.path);
                folder.problems.add(
                    Location::file(&file).error("unreadable", format!("cannot read {}: {error}", quote_path(&file))),
                );
            }
        }
    }
}

fn check(folder: &Folder<'_>, dir: &Path, entry: &Entry) -> std::io::Result<()> {
    let Kind::File { source, executable } = &entry.kind else { return Ok(()) };
    if !is_script(&entry.path, &text::read_head(source, HEAD_BYTES)?) {
        return Ok(());
    }
    let bytes = text::read_head(source, MAX_TEXT_BYTES)?;
    let file = dir.join(&entry.path);
    let warn = |code, problem: &str, hint: &str| {
        let message = format!("{} {problem}", quote_path(&file));
        folder.problems.add(Location::at(&file, 1, 1).warning(code, message).hint(hint));
    };
    if encoding_rs::Encoding::for_bom(&bytes).is_some() {
        warn("script-bom", "starts with a byte-order mark", "sealrun runs it without one; save it as plain UTF-8");
    }
    if first_line_ends_in_crlf(&text::to_utf8(&bytes)) {
        warn("script-crlf", "has CRLF line ends", "sealrun runs it with LF; save it that way for other tools");
    }

    // In steps/, each step's own folders lie two levels down.
    let mut parts = entry.path.iter();
    let role = if dir == Path::new("steps") { parts.nth(1) } else { dir.iter().next() };
    // Other scripts may only be sourced, so they need neither a run bit nor a shebang.
    if ENTRY_SCRIPTS.iter().any(|name| parts.as_path() == Path::new(name)) {
        if !executable {
            warn("script-not-executable", "has no run bit", "sealrun runs it anyway; `chmod +x` it to run it by hand");
        }
        if !has_shebang(&bytes) {
            warn("script-no-shebang", "has no shebang", "sealrun runs it with bash; start it with `#!/bin/bash`");
        }
    }

    let script = text::decode(&bytes);
    let names_shell = script.lines().next().is_some_and(|line| line.split([' ', '/']).any(downloads::is_shell));
    let is_shell = if has_shebang(&bytes) { names_shell } else { has_shell_suffix(&file) };
    if role.is_some_and(|role| role == "tests") && is_shell {
        downloads::check(&file, &script, folder.problems);
    }
    Ok(())
}
