//! Working space under `$SEALRUN_HOME/scratch`.
//!
//! Each process claims one folder. A folder that nobody holds belongs to a dead process, and
//! holds the runtime's record of any container that is left, so a sweep needs nothing else.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sealrun_guest::tree::walk;
use sealrun_host::{Claim, Claims, Deadline, Program};

use crate::error::{Doing, Error};

/// How long the runtime gets to remove a container that a dead process left.
const DELETE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Scratch {
    pub(crate) dir: Folder,
    id: String,
    next: AtomicU64,
    _claim: Claim,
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
        let id = format!("{:08x}", random()? >> 96);
        // Sandboxes hold setuid files, and no other user may enter a folder of claims.
        let claim = Claims::in_folder(top).add_folder(&id).doing(&action)?;
        let dir = claim.path().canonicalize().doing(&action)?;
        runtime.map(|runtime| std::os::unix::fs::symlink(runtime, dir.join("runtime"))).transpose().doing(&action)?;
        std::fs::create_dir(dir.join("tmp")).doing(&action)?;
        Ok(Self { dir: Folder(dir), id, next: AtomicU64::new(0), _claim: claim })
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
    let mut freed = 0;
    for claim in Claims::in_folder(home.join("scratch")).abandoned() {
        let dir = claim.path();
        let state = dir.join("state");
        for container in std::fs::read_dir(&state).into_iter().flatten().flatten() {
            let mut delete = Command::new(dir.join("runtime"));
            delete.arg("--root").arg(&state).args(["delete", "--force"]).arg(container.file_name());
            let _ = Program::new(&mut delete).output(Deadline::after(DELETE_LIMIT));
        }
        let size = File::open(dir).map_or(0, walk::disk_usage);
        if walk::remove_path(dir).is_ok() {
            freed += size;
        }
    }
    freed
}
