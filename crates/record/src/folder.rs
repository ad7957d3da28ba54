//! The folder that a run or an audit writes to.

use std::collections::HashSet;
use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::names::MANIFEST;

/// Results hold whatever an agent saw or wrote, so other users of the machine are kept out.
const PRIVATE: u32 = 0o700;

/// A folder of results, which only this process may write to while the value lives.
#[derive(Debug)]
pub struct RunFolder {
    pub path: PathBuf,
    lock: File,
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock until it execs.
        let _ = self.lock.unlock();
    }
}

impl RunFolder {
    /// Takes `out`, which must be new or empty, or else the first free name that starts with `default`.
    pub fn create(out: Option<&Path>, default: &Path) -> Result<Self, Error> {
        let folder = out.map_or_else(|| Self::create_numbered(default), Self::create_empty)?;
        // It fails for a folder of another's. Each trial's own folder is private all the same.
        let _ = folder.lock.set_permissions(Permissions::from_mode(PRIVATE));
        Ok(folder)
    }

    fn create_empty(out: &Path) -> Result<Self, Error> {
        std::fs::create_dir_all(out).map_err(Error::io("make", out))?;
        let folder = Self::open(out)?;
        if std::fs::read_dir(out).map_err(Error::io("read", out))?.next().is_none() {
            return Ok(folder);
        }
        Err(if out.join(MANIFEST).exists() { Error::HoldsRun(out.into()) } else { Error::NotEmpty(out.into()) })
    }

    fn create_numbered(default: &Path) -> Result<Self, Error> {
        if let Some(parent) = default.parent() {
            std::fs::create_dir_all(parent).map_err(Error::io("make", parent))?;
        }
        let (mut path, mut number) = (default.to_owned(), 1);
        while let Err(error) = std::fs::create_dir(&path) {
            if error.kind() != io::ErrorKind::AlreadyExists {
                return Err(Error::io("make", &path)(error));
            }
            number += 1;
            default.clone_into(&mut path);
            path.as_mut_os_string().push(format!("-{number}"));
        }
        Self::open(&path)
    }

    pub fn open(path: &Path) -> Result<Self, Error> {
        let lock = File::open(path).map_err(Error::io("open", path))?;
        // Some network file systems have no locks, which is no reason to refuse.
        if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::InUse(path.into()));
        }
        Ok(Self { path: path.into(), lock })
    }

    /// Fails if the folder's path no longer leads to it.
    pub fn check_in_place(&self) -> Result<(), Error> {
        let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
        let held = self.lock.metadata().map(identity).map_err(Error::io("read", &self.path))?;
        if self.path.metadata().map(identity).is_ok_and(|there| there == held) {
            return Ok(());
        }
        Err(Error::Moved(self.path.clone()))
    }

    /// Such as `runs/2026-01-31_09-30-00`, in UTC.
    pub fn dated(prefix: &str) -> PathBuf {
        Path::new("runs").join(format!("{prefix}{}", jiff::Timestamp::now().strftime("%Y-%m-%d_%H-%M-%S")))
    }
}

/// Makes a folder, and those above it that are missing, for this user alone.
pub fn create_private_dir(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path).map_err(Error::io("make", path))
}

/// A short name for each, fit for a folder, and distinct even where letter case is ignored.
pub fn slugs<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let slug = |name: &str| {
        let plain = name.chars().take(60).map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' });
        let plain = Some(plain.collect::<String>().trim_matches('-').to_owned()).filter(|plain| !plain.is_empty());
        let plain = plain.unwrap_or_else(|| "task".into());
        let (mut slug, mut number) = (plain.clone(), 1);
        while !taken.insert(slug.to_lowercase()) {
            number += 1;
            slug = format!("{plain}.{number}");
        }
        slug
    };
    names.into_iter().map(slug).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_free_once_dropped_though_a_child_has_its_descriptor() {
        let dir = tempfile::tempdir().unwrap();
        let folder = RunFolder::open(dir.path()).unwrap();
        let _inherited = folder.lock.try_clone().unwrap();
        assert!(matches!(RunFolder::open(dir.path()), Err(Error::InUse(_))));
        drop(folder);
        RunFolder::open(dir.path()).unwrap();
    }
}
