//! Grading in a sandbox of its own, which gets the agent's work and nothing else.

use std::collections::BTreeSet;

use sealrun_leaks::pattern;
use sealrun_leaks::text::{folder, is_under};
use sealrun_sandbox::ChangeKind;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::FileEdit;
use crate::study::{Study, is_by_product, is_the_harnesses};

/// The edits to try, in order. One that hands over more leaves more room for other honest solutions.
pub(super) fn edits(study: &Study<'_>) -> Vec<FileEdit> {
    let guessed = || outermost(study.outputs.iter().map(|output| output.new.path.clone()));
    let exact = if study.reference.has_passed { work(study) } else { guessed() };
    let runs_work = study.outputs.iter().any(|output| study.grader_may_run(&output.new));
    // Another solution may add a module, or mend another file than the reference does.
    let code = study.trusted().filter(|file| runs_work && study.grader_runs(file) && !study.is_checker(file));
    let narrow = outermost(exact.iter().cloned().chain(code.map(|file| file.path.clone())));
    let is_program = |path: &str| study.outputs.iter().any(|it| it.new.path == path && study.grader_may_run(&it.new));
    let around = |path: &String| {
        let is_own_folder = !["", "/tmp", "/etc", "/root"].contains(&folder(path)) && !study.is_installed(path);
        if is_program(path) && is_own_folder { folder(path).into() } else { path.clone() }
    };
    let wide = outermost(narrow.iter().map(around));
    let is_live = study.reference.processes > 0 || !study.reference.exchanges.is_empty();
    let mut lists = vec![wide, narrow];
    lists.dedup();
    let edit = |artifacts: &Vec<String>| {
        FileEdit::changing(&study.task.dir, "task.toml", |text| separately(text, artifacts, is_live))
    };
    lists.iter().filter(|list| is_live || !list.is_empty()).filter_map(edit).collect()
}

/// What the reference changes, and the grader uses or the instruction names.
fn work(study: &Study<'_>) -> Vec<String> {
    let changes = &study.reference.changes;
    let paths = || changes.iter().filter_map(|change| Some((change.path.0.to_str()?, change.change)));
    let added: BTreeSet<&str> = paths().filter(|(_, kind)| *kind == ChangeKind::Added).map(|(path, _)| path).collect();
    let holds_changes: BTreeSet<&str> = paths().map(|(path, _)| folder(path)).collect();
    let mut work = Vec::new();
    for (path, kind) in paths().filter(|(path, _)| !is_the_harnesses(path) && !is_under(path, "/logs/artifacts")) {
        let is_used = study.footprint.touches(path) && (study.is_the_tasks(path) || study.footprint.reads(path));
        let is_listed =
            study.footprint.lists(folder(path)) && study.is_the_tasks(folder(path)) && folder(path) != study.workdir;
        let is_named = study.instruction_names(path) && !is_by_product(path);
        // A folder that was there changes whenever something in it does.
        let is_only_around = kind == ChangeKind::Modified && holds_changes.contains(path);
        let is_noise = path.contains("/__pycache__") || is_under(path, "/var/lib/apt") || path == "/etc/ld.so.cache";
        if is_only_around || is_noise || !(is_used || is_listed || is_named) {
            continue;
        }
        let above = std::iter::successors(Some(path), |inner| Some(folder(inner))).take_while(|it| added.contains(it));
        work.push(match (path.find("/.git/"), kind) {
            // The work is then the repository, with its files.
            (Some(at), _) => &path[..at],
            // An artifact that is absent takes nothing away, but a folder replaces the image's.
            (None, ChangeKind::Deleted) => folder(path),
            (None, _) => above.last().unwrap_or(path),
        });
    }
    let is_declared = |path: &&str| study.artifacts().any(|artifact| is_under(path, &artifact));
    outermost(work.into_iter().filter(|path| !path.is_empty() && !is_declared(path)).map(String::from))
}

fn outermost(paths: impl IntoIterator<Item = String>) -> Vec<String> {
    let all: BTreeSet<String> = paths.into_iter().collect();
    let is_inside = |path: &str| {
        std::path::Path::new(path).ancestors().skip(1).any(|above| all.contains(&*above.to_string_lossy()))
    };
    all.iter().filter(|path| !is_inside(path)).cloned().collect()
}

fn separately(settings: &str, artifacts: &[String], is_live: bool) -> Option<String> {
    // A comment that stands by itself at the top is about the whole file, and stays above the new key.
    let heading = pattern!(r"^(?:#[^\n]*\n)+\n").find(settings).map_or("", |found| found.as_str());
    let mut document: DocumentMut = settings[heading.len()..].parse().ok()?;
    match document.entry("artifacts").or_insert(value(Array::new())) {
        Item::ArrayOfTables(tables) => tables.extend(artifacts.iter().map(|path| Table::from_iter([("source", path)]))),
        list => list.as_array_mut()?.extend(artifacts),
    }
    set(&mut document, "verifier", "environment_mode", "separate".into())?;
    if is_live {
        set(&mut document, "sealrun", "live", true.into())?;
    }
    Some(format!("{heading}{document}"))
}

/// A value that is there keeps the comment beside it.
fn set(document: &mut DocumentMut, table: &str, key: &str, mut new: toml_edit::Value) -> Option<()> {
    let table = document.entry(table).or_insert(toml_edit::table());
    if let Some(table) = table.as_table_mut() {
        table.set_implicit(false);
    }
    let item = table.as_table_like_mut()?.entry(key).or_insert(Item::None);
    if let Some(old) = item.as_value() {
        *new.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(new);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_layout_are_kept() {
        let cases = [
            (
                "# Mine.\nversion = \"1.0\"\n\n[verifier]  # Why.\ntimeout_sec   = 9\n\n[agent]\n",
                "# Mine.\nversion = \"1.0\"\nartifacts = [\"/a\"]\n\n[verifier]  # Why.\ntimeout_sec   = 9\nenvironment_mode = \"separate\"\n\n[agent]\n",
            ),
            (
                "artifacts = [\"/b\"]\n[verifier]\nenvironment_mode = \"shared\" # For now.\n",
                "artifacts = [\"/b\", \"/a\"]\n[verifier]\nenvironment_mode = \"separate\" # For now.\n",
            ),
            ("", "artifacts = [\"/a\"]\n\n[verifier]\nenvironment_mode = \"separate\"\n"),
        ];
        for (old, new) in cases {
            assert_eq!(separately(old, &["/a".into()], false).as_deref(), Some(new));
        }
    }

    #[test]
    fn an_artifact_inside_another_is_left_out() {
        assert_eq!(outermost(["/a/b", "/a", "/a-b", "/c/d"].map(String::from)), ["/a", "/a-b", "/c/d"]);
    }
}
