//! Working space under `$SEALRUN_HOME/scratch`.
//!
//! Each process has one folder and holds a lock in it. A folder whose lock is free belongs to a dead process, and
//! holds the runtime's record of any container that is left, so a sweep needs nothing else.

use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use sealrun_guest::tree::walk;

use crate::error::{Doing, Error};

#[derive(Debug)]
pub(crate) struct Scratch {
    pub(crate) dir: Folder,
    id: String,
    next: AtomicU64,
    _lock: File,
}

/// A folder that is removed, with all in it, when dropped.
#[derive(Debug)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        // Whatever stays is removed by a later sweep.
        let _ = walk::remove_path(&self.0);
    }
}

impl Scratch {
    pub(crate) fn create(home: &Path, runtime: Option<&Path>) -> Result<Self, Error> {
        let top = home.join("scratch");
        let action = format!("make working space in {}", top.display());
        // Sandboxes hold setuid files, which no other user may reach.
        DirBuilder::new().recursive(true).mode(0o700).create(&top).doing(&action)?;
        let id = format!("{:08x}", random()? >> 96);
        let dir = top.canonicalize().doing(&action)?.join(&id);

        // Keeps a sweep from finding the folder before it is locked.
        let gate = File::open(&top).doing(&action)?;
        gate.lock_shared().doing(&action)?;
        std::fs::create_dir(&dir).doing(&action)?;
        let lock = File::open(&dir).doing(&action)?;
        lock.lock().doing(&action)?;
        runtime.map(|runtime| std::os::unix::fs::symlink(runtime, dir.join("runtime"))).transpose().doing(&action)?;
        std::fs::create_dir(dir.join("tmp")).doing(&action)?;
        Ok(Self { dir: Folder(dir), id, next: AtomicU64::new(0), _lock: lock })
    }

    /// A new folder, and a name for it that is unique on this machine.
    pub(crate) fn folder(&self) -> Result<(Folder, String), Error> {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let dir = self.dir.0.join(number.to_string());
        std::fs::create_dir(&dir).doing(format_args!("make {}", dir.display()))?;
        Ok((Folder(dir), format!("sealrun-{}-{number}", self.id)))
    }

    pub(crate) fn temporary_folder(&self) -> PathBuf {
        self.dir.0.join("tmp")
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn runtime_state(&self) -> PathBuf {
        self.dir.0.join("state")
    }
}

pub(crate) fn random() -> Result<u128, Error> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes)).doing("read /dev/urandom")?;
    Ok(u128::from_ne_bytes(bytes))
}

/// Removes what dead processes left, and returns the bytes freed. Live runs are not touched.
pub fn sweep(home: &Path) -> u64 {
    let top = home.join("scratch");
    let Ok(gate) = File::open(&top).and_then(|gate| gate.lock().map(|()| gate)) else { return 0 };
    let dead: Vec<(PathBuf, File)> = (std::fs::read_dir(&top).into_iter().flatten().flatten())
        .filter_map(|entry| Some((entry.path(), File::open(entry.path()).ok().filter(|dir| dir.try_lock().is_ok())?)))
        .collect();
    drop(gate);

    let mut freed = 0;
    for (dir, lock) in dead {
        let state = dir.join("state");
        for container in std::fs::read_dir(&state).into_iter().flatten().flatten() {
            let mut delete = Command::new(dir.join("runtime"));
            delete.arg("--root").arg(&state).args(["delete", "--force"]).arg(container.file_name());
            let _ = delete.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        }
        let size = walk::disk_usage(&lock);
        if walk::remove_path(&dir).is_ok() {
            freed += size;
        }
    }
    freed
}
