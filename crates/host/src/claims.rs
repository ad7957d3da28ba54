//! Tells what a live process is using from what a dead one left behind.
//!
//! Before a process makes something that could outlive it, such as a container or a namespace, it adds a *claim*: a
//! file or a folder that it keeps locked. It removes the claim once the thing is gone. A claim that nobody holds is
//! therefore a dead process's, and whoever finds it tidies up and then removes it.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::{Deadline, Error, Lock, LockMode};

/// A folder of claims, which only its owner can enter.
///
/// Its methods lock the folder itself for a moment, so that a sweep never finds a claim that is not yet locked. A caller
/// must not hold a lock of its own on that folder.
#[derive(Debug, Clone)]
pub struct Claims {
    folder: PathBuf,
    prefix: &'static str,
}

/// Dropping a claim abandons it. To end it for good, remove its path first.
#[derive(Debug)]
pub struct Claim {
    path: PathBuf,
    _lock: Lock,
}

impl Claim {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name that it was added under.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

impl Claims {
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), prefix: "" }
    }

    /// For a folder that holds other things too. Only what starts with `prefix` is taken for a claim.
    #[must_use]
    pub fn with_prefix(self, prefix: &'static str) -> Self {
        Self { prefix, ..self }
    }

    /// Adds a claim that is an empty folder, under a name that is free.
    pub fn add_unique_folder(&self) -> Result<Claim, Error> {
        let random = RandomState::new().hash_one(std::process::id());
        self.add_folder(&format!("{}{random:016x}", self.prefix))
    }

    /// Removes each abandoned claim that is a folder, with all that is in it.
    pub fn remove_abandoned_folders(&self) {
        for claim in self.abandoned() {
            let _ = fs::remove_dir_all(claim.path());
        }
    }

    /// Adds a claim that is a file. A process that is killed in here may leave only the start of `contents`.
    pub fn add_file(&self, name: &str, contents: &[u8]) -> Result<Claim, Error> {
        self.add(name, |path| File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(contents))
    }

    /// Adds a claim that is an empty folder.
    pub fn add_folder(&self, name: &str) -> Result<Claim, Error> {
        self.add(name, |path| fs::create_dir(path))
    }

    fn add(&self, name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<Claim, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).map_err(Error::io("make", &self.folder))?;
        let _no_sweep = Lock::wait(&self.folder, LockMode::Shared, Deadline::never())?;
        let path = self.folder.join(name);
        make(&path).map_err(Error::io("make", &path))?;
        let lock = Lock::wait(&path, LockMode::Exclusive, Deadline::never())?;
        Ok(Claim { path, _lock: lock })
    }

    /// The claims that nobody holds, by name. They are now the caller's, so no other sweep gets them.
    ///
    /// What cannot be read is passed over, and left for a later sweep.
    pub fn abandoned(&self) -> Vec<Claim> {
        let Ok(entries) = fs::read_dir(&self.folder) else { return Vec::new() };
        let Ok(_nothing_added) = Lock::wait(&self.folder, LockMode::Exclusive, Deadline::never()) else {
            return Vec::new();
        };
        let entries =
            entries.flatten().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(self.prefix.as_bytes()));
        let mut claims: Vec<Claim> = entries.filter_map(|entry| take_over(&entry)).collect();
        claims.sort_by(|one, other| one.path.cmp(&other.path));
        claims
    }
}

fn take_over(entry: &fs::DirEntry) -> Option<Claim> {
    let kind = entry.file_type().ok()?;
    if !kind.is_file() && !kind.is_dir() {
        return None;
    }
    let path = entry.path();
    let file = File::options().read(true).write(kind.is_file()).open(&path).ok()?;
    let lock = Lock::attempt_on(file, LockMode::Exclusive).ok()??;
    // Its owner may have removed it, and let go, since it was opened.
    path.exists().then_some(Claim { path, _lock: lock })
}
