//! A folder `versions/NAME/` of a task is a version of it: the same task, but for what that folder holds.

use std::path::{Path, PathBuf};

use crate::config;

const DIR: &str = "versions";
/// The way from a version's folder to its task's.
pub(crate) const TO_TASK: &str = "../..";
/// Every version is tried with the same ones, and stages folders by the same rules.
pub(crate) const ALWAYS_SHARED: [&str; 3] = ["cheats", "solutions", ".harborignore"];

/// The real path of the task of which `dir` is a version. `None` for any other folder.
pub fn task_of_version(dir: &Path) -> Option<PathBuf> {
    let real = dir.canonicalize().ok().filter(|real| real.is_dir())?;
    let task = real.parent().filter(|parent| parent.ends_with(DIR))?.parent()?;
    task.join(config::FILE).is_file().then(|| task.to_owned())
}

/// Whether `file`, which is relative to a task, is found in the version's folder and not in the task's.
pub(crate) fn replaces(version: &Path, file: &Path) -> bool {
    let is_own = |top: &std::ffi::OsStr| {
        !ALWAYS_SHARED.iter().any(|shared| top == *shared) && version.join(top).symlink_metadata().is_ok()
    };
    file.iter().next().is_none_or(is_own)
}
