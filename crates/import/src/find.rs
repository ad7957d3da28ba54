//! Which tasks there are, and where each goes.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Error;

pub(crate) const MAX_DEPTH: usize = 32;
/// A folder with one of these is a task, even if it lacks the rest: that is then reported.
const SIGNS: [&str; 4] = ["task.yaml", "task.yml", "grader.py", "verify.sh"];

pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) from: PathBuf,
    pub(crate) to: PathBuf,
    /// The user named this very task.
    pub(crate) is_named: bool,
}

pub(crate) fn plan(dir: &Path, out: &Path) -> Result<Vec<Job>, Error> {
    let is_task_file = dir.is_file() && dir.file_name().is_some_and(is_sign);
    let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let dir = if is_task_file { parent } else { dir };
    let mut found = Vec::new();
    search(dir, 0, &mut HashSet::new(), &mut found)?;
    if found.is_empty() {
        return Err(Error::NoTasks(dir.into()));
    }
    let absolute = std::path::absolute(out).unwrap_or_else(|_| out.into());
    let real_out = absolute.ancestors().find_map(|part| part.canonicalize().ok()).unwrap_or_default();
    let job = |(from, real): (PathBuf, PathBuf)| {
        if real_out.starts_with(&real) {
            return Err(Error::OutInTask { out: out.into(), task: from });
        }
        // A run knows a task by its folder's name, so `a/web` and `b/web` must get two.
        let parts: Vec<_> = from.strip_prefix(dir).unwrap_or(&from).iter().map(|part| part.to_string_lossy()).collect();
        let is_named = parts.is_empty();
        let own = || absolute.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = if is_named { own() } else { parts.join("-") };
        let to = if is_named { out.into() } else { out.join(&name) };
        Ok(Job { name, from, to, is_named })
    };
    found.into_iter().map(job).collect()
}

fn is_sign(name: &std::ffi::OsStr) -> bool {
    SIGNS.iter().any(|sign| name.eq_ignore_ascii_case(sign))
}

fn search(
    dir: &Path,
    depth: usize,
    seen: &mut HashSet<PathBuf>,
    found: &mut Vec<(PathBuf, PathBuf)>,
) -> Result<(), Error> {
    let unreadable = |source| Error::Unreadable { path: dir.into(), source };
    let real = dir.canonicalize().map_err(unreadable)?;
    if !seen.insert(real.clone()) {
        return Ok(());
    }
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep(dir.into()));
    }
    let entries = fs::read_dir(dir).map_err(unreadable)?.map(|entry| entry.map(|entry| entry.file_name()));
    let mut names = entries.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
    names.sort();
    if names.iter().any(|name| name == "task.toml" || name == "run.json") {
        return Ok(());
    }
    let (has_yaml, before) =
        (names.iter().any(|name| SIGNS[..2].iter().any(|s| name.eq_ignore_ascii_case(s))), found.len());
    if !has_yaml {
        let is_searched =
            |name: &&std::ffi::OsString| !name.to_string_lossy().starts_with('.') && *name != "node_modules";
        for child in names.iter().filter(is_searched).map(|name| dir.join(name)).filter(|child| child.is_dir()) {
            search(&child, depth + 1, seen, found)?;
        }
    }
    if found.len() == before && names.iter().any(|name| is_sign(name)) {
        found.push((dir.into(), real));
    }
    Ok(())
}
