//! A folder `versions/NAME/` of a task is a version of it: the same task, but for what that folder holds.

use std::path::{Path, PathBuf};

use crate::config;

const DIR: &str = "versions";
/// The way from a version's folder to its task's.
pub(crate) const TO_TASK: &str = "../..";
/// Every version is tried with the same ones, and stages folders by the same rules.
const ALWAYS_SHARED: [&str; 3] = ["cheats", "solutions", ".harborignore"];
const STEPS: &str = "steps";

/// The real path of the task of which `dir` is a version. `None` for any other folder.
pub fn task_of_version(dir: &Path) -> Option<PathBuf> {
    let real = dir.canonicalize().ok().filter(|real| real.is_dir())?;
    let task = real.parent().filter(|parent| parent.ends_with(DIR))?.parent()?;
    task.join(config::FILE).is_file().then(|| task.to_owned())
}

/// Whether `file`, which is relative to a task, is found in the version's folder and not in the task's.
pub(crate) fn replaces(version: &Path, file: &Path) -> bool {
    let is_shared = |name: &std::ffi::OsStr| ALWAYS_SHARED.iter().any(|shared| name == *shared);
    let name = file.iter().nth(if file.starts_with(STEPS) { 2 } else { 0 });
    !name.is_some_and(is_shared) && file.iter().next().is_none_or(|top| version.join(top).symlink_metadata().is_ok())
}

/// What the version's folder, or one of its steps, holds that only the task may.
pub(crate) fn misplaced(version: &Path) -> Vec<PathBuf> {
    let steps = std::fs::read_dir(version.join(STEPS)).into_iter().flatten().flatten();
    // A step that is a link to the task's own has the task's files.
    let steps = steps.filter(|step| !step.path().is_symlink()).map(|step| Path::new(STEPS).join(step.file_name()));
    let paths = steps.chain([PathBuf::new()]).flat_map(|folder| ALWAYS_SHARED.map(|shared| folder.join(shared)));
    paths.filter(|path| version.join(path).symlink_metadata().is_ok()).collect()
}
