//! Where a task came from, and under which licence.

use std::fs;
use std::path::Path;

use sealrun_task::read_text;
use serde_json::json;

use crate::draft::Draft;
use crate::source::Source;

/// How far above a task its repository's top may lie.
const MAX_HEIGHT: usize = 4;
const LICENCES: [(&str, [&str; 2]); 3] = [
    ("Apache-2.0", ["Apache License", "Version 2.0"]),
    ("MIT", ["Permission is hereby granted, free of charge", "substantial portions"]),
    ("MPL-2.0", ["Mozilla Public License", "Version 2.0"]),
];

/// The top of the task's repository: the nearest folder with a `.git`, else the nearest with a licence.
pub(crate) fn repository(source: &Source) -> Option<&Path> {
    let near = || source.real.ancestors().take(MAX_HEIGHT + 1);
    near().find(|dir| dir.join(".git").exists()).or_else(|| near().find(|dir| !notices(dir).is_empty()))
}

/// The task's path in its repository, or else its last two parts.
pub(crate) fn path_in_repository(source: &Source) -> String {
    let top = repository(source).or_else(|| source.real.ancestors().nth(2)).unwrap_or(&source.real);
    source.real.strip_prefix(top).unwrap_or(Path::new("")).to_string_lossy().into_owned()
}

pub(crate) fn add(source: &Source, draft: &mut Draft) {
    let top = repository(source).unwrap_or(&source.real);
    let (mut files, mut licence) = (Vec::new(), None);
    for dir in source.real.ancestors().take_while(|dir| dir.starts_with(top)) {
        for name in notices(dir).into_iter().filter(|name| !draft.has(name)).collect::<Vec<_>>() {
            let text = read_text(&dir.join(&name)).unwrap_or_default();
            let known = LICENCES.iter().find(|(_, phrases)| phrases.iter().all(|phrase| text.contains(phrase)));
            // The nearest licence counts, even if it is not one that we can name.
            if name.to_uppercase().starts_with(['L', 'C']) {
                licence.get_or_insert_with(|| known.map_or_else(|| format!("see {name}"), |(id, _)| (*id).into()));
            }
            draft.copy(name.clone(), dir.join(&name));
            files.push(name);
        }
    }
    if licence.is_none() {
        let hint = "import it from a checkout of its repository, or find out on which terms you may share it";
        source.warn("no-licence", "", "there is no licence file in or above the task", hint);
    }
    let facts = [
        ("repository", json!(address(top))),
        ("path", json!(path_in_repository(source))),
        ("license", json!(licence)),
        ("license_files", json!(files)),
    ];
    draft.origin.extend(facts.map(|(key, value)| (key.into(), value)));
}

fn notices(dir: &Path) -> Vec<String> {
    let is_notice = |name: &String| {
        let stem = name.split(['.', '-']).next().unwrap_or(name).to_uppercase();
        let is_plain = dir.join(name).symlink_metadata().is_ok_and(|it| it.is_file());
        ["LICENSE", "LICENCE", "COPYING", "NOTICE", "AUTHORS"].contains(&stem.as_str()) && is_plain
    };
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_notice).collect();
    names.sort();
    names
}

/// From git's first remote, without any login that it holds, or else from go.mod.
fn address(top: &Path) -> Option<String> {
    let value = |file: &str, key: &str| {
        let text = read_text(&top.join(file)).ok()?;
        text.lines().find_map(|line| Some(line.trim().strip_prefix(key)?.trim().to_owned()))
    };
    let remote = value(".git/config", "url =").filter(|url| url.contains(':') && !url.starts_with("file:"));
    let plain = |url: String| url.rsplit("://").next()?.rsplit('@').next()?.split('?').next().map(str::to_owned);
    remote.and_then(plain).map(|url| url.trim_end_matches(".git").into()).or_else(|| value("go.mod", "module "))
}
