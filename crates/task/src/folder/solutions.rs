//! The optional folders that each hold a script: `setup/`, `solution/`, and those in `solutions/` and `cheats/`.
//!
//! A folder without its script is an error, because an audit that skipped it would look cleaner than it is.

use std::path::{Path, PathBuf};

use super::Folder;
use crate::diagnostic::{Diagnostic, Location, Severity};
use crate::discover::sorted_names;
use crate::model::NamedSolution;
use crate::script::has_shell_suffix;
use crate::text::quote_path;

pub(crate) fn setup(folder: &Folder<'_>) -> Option<PathBuf> {
    let hint = "add the script that runs before the agent, or remove setup/";
    (is_present(folder, "setup") && folder.require("setup/setup.sh", "missing-script", hint))
        .then(|| folder.path("setup"))
}

/// The first of `dirs` that holds the reference solution.
pub(crate) fn reference(folder: &Folder<'_>, dirs: &[&str], script: &str) -> Option<PathBuf> {
    if let Some(dir) = dirs.iter().find(|dir| folder.has_file(Path::new(dir).join(script))) {
        return Some(folder.path(dir));
    }
    let hint = "add a reference solution; without one, nothing shows that the task can be solved";
    let present = dirs.iter().find(|dir| folder.has(dir));
    let error = folder.missing(&Path::new(present.or(dirs.first())?).join(script), "missing-script", hint);
    folder.problems.add(match present {
        Some(_) => error,
        None => Diagnostic { severity: Severity::Warning, code: "no-solution", ..error },
    });
    None
}

/// The folders in `cheats/` or `solutions/`, by name.
pub(crate) fn named(folder: &Folder<'_>, parent: &str) -> Vec<NamedSolution> {
    if !is_present(folder, parent) {
        return Vec::new();
    }
    let names = sorted_names(&folder.path(parent)).unwrap_or_else(|error| {
        folder.problems.add(Location::file(parent).error("unreadable", format!("cannot read {parent}/: {error}")));
        Vec::new()
    });
    let mut found = Vec::new();
    for name in names {
        let dir = Path::new(parent).join(&name);
        let name = name.to_string_lossy().into_owned();
        if name.starts_with('.') || name == "__pycache__" {
            continue;
        }
        if folder.path(&dir).is_dir() || (folder.path(&dir).is_symlink() && !folder.has_file(&dir)) {
            if folder.require(dir.join("solve.sh"), "missing-script", "add the script, or remove its folder") {
                found.push(NamedSolution { name, dir: folder.path(dir) });
            }
        } else if has_shell_suffix(&dir) {
            let error =
                Location::file(&dir).error("loose-script", format!("{} needs a folder of its own", quote_path(&dir)));
            folder
                .problems
                .add(error.hint(format!("move it to {}", quote_path(&dir.with_extension("").join("solve.sh")))));
        }
    }
    found
}

fn is_present(folder: &Folder<'_>, dir: &str) -> bool {
    if let Some(found) = folder.misnamed(Path::new(dir)).filter(|found| folder.path(found).is_dir()) {
        folder.warn_ignored(&found, Path::new(dir));
    }
    folder.has(dir)
}
