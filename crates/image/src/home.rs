//! The store's folder: its version, its layout, and how files enter it.
//!
//! The layout is a released format, described in docs/images.md. Everything is written under `tmp/`, synced and
//! renamed into place, and a record is written only after all that it refers to.
//!
//! Three kinds of lock let threads and processes share a store:
//!
//! - Every call holds the **store** lock shared. Only the collector takes it exclusively, and only while it chooses
//!   what to delete. So nothing vanishes during a call, and whatever the collector finds in `tmp/` is abandoned.
//! - An **item** lock makes sure that one build, pull or layer is made once.
//! - A **lease** is a shared lock on an image's record, which outlives the call and keeps the image's layers.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sealrun_host::{Lock, LockMode};
use tempfile::{NamedTempFile, TempDir};

use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::job::Job;

const VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    /// Layer tars, uncompressed, by digest.
    Blobs,
    /// Image configurations, by image id.
    Configs,
    Names,
    Builds,
    Folders,
    /// Unpacked layers, by id map and chain id.
    Layers,
    /// buildah's own storage, by id map.
    Builder,
    Locks,
    Temp,
}

const AREAS: [(Area, &str); 9] = [
    (Area::Blobs, "blobs"),
    (Area::Configs, "configs"),
    (Area::Names, "names"),
    (Area::Builds, "builds"),
    (Area::Folders, "folders"),
    (Area::Layers, "l"),
    (Area::Builder, "builder"),
    (Area::Locks, "locks"),
    (Area::Temp, "tmp"),
];

#[derive(Debug)]
pub(crate) struct Home {
    root: PathBuf,
}

impl Home {
    pub(crate) fn open(home: &Path) -> Result<Self> {
        let root = home.join("images");
        fs::create_dir_all(home).at("create", home)?;
        create_private(&root)?;
        let this = Self { root: root.canonicalize().at("open", &root)? };
        let marked = this.check_version()?;
        // Layers hold setuid programs from strangers, which no other user of the machine may reach.
        if fs::metadata(&root).at("open", &root)?.permissions().mode() & 0o777 != 0o700 {
            fs::set_permissions(&root, Permissions::from_mode(0o700)).at("protect", &root)?;
        }
        for (area, _) in AREAS {
            create_private(&this.area(area))?;
        }
        if !marked {
            let _store = this.enter(&Job::unlimited())?;
            this.write(&this.root.join("version"), format!("{VERSION}\n").as_bytes())?;
        }
        Ok(this)
    }

    /// Whether the store has a version marker; an error if it is not ours.
    fn check_version(&self) -> Result<bool> {
        let path = self.root.join("version");
        let Some(bytes) = read_if_present(&path)? else { return Ok(false) };
        match String::from_utf8_lossy(&bytes).trim().parse() {
            Ok(VERSION) => Ok(true),
            Ok(found) if found > VERSION => Err(Error::NewerStore { path: self.root.clone(), found, known: VERSION }),
            _ => Err(Error::Damaged { path, reason: "it does not hold a version number".into() }),
        }
    }

    pub(crate) fn area(&self, area: Area) -> PathBuf {
        let (_, name) = AREAS.iter().find(|(known, _)| *known == area).expect("every area has a folder");
        self.root.join(name)
    }

    pub(crate) fn path(&self, area: Area, key: &Digest) -> PathBuf {
        self.area(area).join(key.hex())
    }

    pub(crate) fn store_lock(&self) -> PathBuf {
        self.root.join("store.lock")
    }

    pub(crate) fn collector_lock(&self) -> PathBuf {
        self.root.join("gc.lock")
    }

    /// Keeps the collector out until the lock is dropped.
    pub(crate) fn enter(&self, job: &Job) -> Result<Lock> {
        Ok(Lock::wait(&self.store_lock(), LockMode::Shared, job.deadline())?)
    }

    /// Waits until nobody else is making `item`.
    pub(crate) fn claim(&self, item: &str, job: &Job) -> Result<Lock> {
        Ok(Lock::wait(&self.path(Area::Locks, &Digest::of(item)), LockMode::Exclusive, job.deadline())?)
    }

    pub(crate) fn temp_dir(&self) -> Result<TempDir> {
        let parent = self.area(Area::Temp);
        tempfile::Builder::new().prefix("").tempdir_in(&parent).at("create a folder in", &parent)
    }

    pub(crate) fn temp_file(&self) -> Result<NamedTempFile> {
        let parent = self.area(Area::Temp);
        NamedTempFile::new_in(&parent).at("create a file in", &parent)
    }

    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.temp_file()?;
        file.write_all(bytes).at("write", path)?;
        publish(file, path)
    }
}

/// Moves a finished file into place, so that after a crash it is whole or absent.
pub(crate) fn publish(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all().at("write", path)?;
    file.persist(path).at("write", path)?;
    let parent = path.parent().expect("files are published inside the store");
    File::open(parent).and_then(|folder| folder.sync_all()).at("sync", parent)
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at("read", path),
    }
}

/// The paths in a folder, sorted.
pub(crate) fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).at("list", folder)?;
    let mut paths = entries.map(|entry| entry.map(|e| e.path()).at("list", folder)).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub(crate) fn create_private(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at("create", path)
}
