//! The files that a patch changes, in the `*** Begin Patch` form or as a unified diff.

use super::actions::Session;

#[derive(Clone, Copy)]
enum Change<'a> {
    Add(&'a str),
    Update(&'a str),
    Delete(&'a str),
}

pub(super) fn apply(session: &mut Session, patch: &str) {
    let (mut changes, mut previous) = (Vec::<(Change<'_>, String)>::new(), "");
    for line in patch.lines() {
        let named = |label| line.strip_prefix(label).map(str::trim);
        let unified = previous.strip_prefix("--- ").zip(line.strip_prefix("+++ ")).map(|(old, new)| {
            match (diff_path(old, "a/"), diff_path(new, "b/")) {
                ("/dev/null", new) => Change::Add(new),
                (old, "/dev/null") => Change::Delete(old),
                (_, new) => Change::Update(new),
            }
        });
        let change = unified
            .or(named("*** Add File:").or(named("*** Move to:")).map(Change::Add))
            .or(named("*** Update File:").map(Change::Update))
            .or(named("*** Delete File:").map(Change::Delete));
        match (change, changes.last_mut(), line.strip_prefix('+')) {
            (Some(change), ..) => changes.push((change, String::new())),
            (None, Some((_, added)), Some(line)) => added.extend([line, "\n"]),
            _ => {}
        }
        previous = line;
    }
    for (change, added) in changes {
        match change {
            Change::Add(file) => session.write(file, added),
            Change::Update(file) => session.edit(file, added),
            Change::Delete(file) => session.delete(file),
        }
    }
}

/// A file's name in a diff's header, which may end with a tab and a date.
fn diff_path<'a>(header: &'a str, side: &str) -> &'a str {
    let path = header.split('\t').next().unwrap_or(header).trim();
    path.strip_prefix(side).unwrap_or(path)
}
