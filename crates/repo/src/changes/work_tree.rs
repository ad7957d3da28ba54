//! What git says has changed in a work tree since a commit: committed, staged, edited or new.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealrun_app::git;
use sealrun_runner::Error;

/// Every path is absolute.
pub(super) struct WorkTree {
    top: PathBuf,
    pub(super) base: String,
    pub(super) is_merge_base: bool,
    /// A renamed file is here under both names.
    changed: BTreeSet<PathBuf>,
    tracked: BTreeSet<PathBuf>,
}

impl WorkTree {
    /// The work tree that holds `path`, which may be gone.
    pub(super) fn around(path: &Path, since: &str) -> Result<Self, Error> {
        let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(path);
        let Some(top) = answer(folder, &["rev-parse", "--show-toplevel"])? else {
            let message = format!("{} is not in a git work tree", path.display());
            return Err(Error::refused(message, "run this in a clone, or leave out --changed-since"));
        };
        let top = PathBuf::from(OsStr::from_bytes(&top));
        let id = |arguments: &[&str]| {
            Ok::<_, Error>(answer(&top, arguments)?.map(|id| String::from_utf8_lossy(&id).into_owned()))
        };
        let Some(commit) =
            id(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{since}^{{commit}}")])?
        else {
            let hint = match id(&["rev-parse", "--is-shallow-repository"])?.as_deref() {
                Some("true") => "this clone is shallow; fetch that commit, or more history with `git fetch --deepen 1`",
                _ => "check the spelling, or fetch it; a branch that is only on the remote is `origin/NAME`",
            };
            return Err(Error::refused(format!("there is no commit `{since}` in {}", top.display()), hint));
        };
        let merge_base = id(&["merge-base", &commit, "HEAD"])?;
        let (is_merge_base, base) = (merge_base.is_some(), merge_base.unwrap_or(commit));
        let compare =
            ["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none", &base, "HEAD"];
        let changed = records(&git::run(&top, compare)?).map(|name| joined(&top, name)).collect();
        let mut tree = Self { top: top.clone(), base, is_merge_base, changed, tracked: BTreeSet::new() };
        tree.add_uncommitted(&top)?;
        Ok(tree)
    }

    fn add_uncommitted(&mut self, top: &Path) -> Result<(), Error> {
        // git would enter submodules with their own filters on, so they are entered below.
        let mut status =
            git::command(top, ["status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=dirty"]);
        // A filter is a program from the repository's settings. Without it a file can only seem changed.
        let filters = answer(top, &["config", "-z", "--name-only", "--get-regexp", r"^filter\."])?.unwrap_or_default();
        for (number, key) in records(&filters).enumerate() {
            status.env(format!("GIT_CONFIG_KEY_{number}"), OsStr::from_bytes(key));
            status.env(format!("GIT_CONFIG_VALUE_{number}"), "").env("GIT_CONFIG_COUNT", (number + 1).to_string());
        }
        let status = git::succeeded(top, git::attempt(&mut status)?)?;
        self.changed.extend(records(&status).filter_map(|record| Some(joined(top, record.get("XY ".len()..)?))));

        for record in records(&git::run(top, ["ls-files", "--stage", "-z"])?) {
            let Some(name) = record.splitn(2, |byte| *byte == b'\t').nth(1) else { continue };
            let path = joined(top, name);
            if record.starts_with(b"160000") && !path.is_symlink() && path.join(".git").exists() {
                self.add_uncommitted(&path)?;
            }
            self.tracked.insert(path);
        }
        Ok(())
    }

    /// A change to `path`, or to something in it.
    pub(super) fn change_under(&self, path: &Path) -> Option<&Path> {
        under(&self.changed, path).next()
    }

    /// A change to `path` itself, or to a submodule that holds it.
    pub(super) fn change_at(&self, path: &Path) -> Option<&Path> {
        path.ancestors().find_map(|outer| self.changed.get(outer)).map(PathBuf::as_path)
    }

    pub(super) fn tracks(&self, path: &Path) -> bool {
        under(&self.tracked, path).next().is_some()
    }

    pub(super) fn removed_tasks(&self, path: &Path) -> Vec<&Path> {
        under(&self.changed, path)
            .filter(|file| file.ends_with("task.toml") && !file.exists())
            .filter_map(Path::parent)
            .collect()
    }

    pub(super) fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.top).unwrap_or(path).to_string_lossy().into_owned()
    }
}

/// Paths are ordered part by part, so those under one folder are neighbours.
fn under<'a>(paths: &'a BTreeSet<PathBuf>, folder: &Path) -> impl Iterator<Item = &'a Path> + use<'a> {
    let folder = folder.to_owned();
    paths.range(folder.clone()..).map(PathBuf::as_path).take_while(move |path| path.starts_with(&folder))
}

/// What git prints, or `None` if its answer is no.
fn answer(dir: &Path, arguments: &[&str]) -> Result<Option<Vec<u8>>, Error> {
    let output = git::attempt(&mut git::command(dir, arguments))?;
    Ok(output.status.success().then(|| output.stdout.strip_suffix(b"\n").unwrap_or(&output.stdout).to_vec()))
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

fn joined(top: &Path, name: &[u8]) -> PathBuf {
    top.join(OsStr::from_bytes(name))
}
