//! A lock on a file or a folder, between threads and processes alike. It is an `flock`, so a dead process holds none.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::deadline::POLL;
use crate::{Deadline, Error};

#[derive(Debug, Clone, Copy)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Held until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Takes the lock if it is free. If nothing is at `path`, an empty file is made there.
    pub fn attempt(path: &Path, mode: LockMode) -> Result<Option<Self>, Error> {
        // NFS locks a file exclusively only if it is open for writing.
        let opened = match File::options().read(true).write(true).create(true).truncate(false).open(path) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => File::open(path),
            other => other,
        };
        opened.and_then(|file| Self::attempt_on(file, mode)).map_err(Error::io("lock", path))
    }

    /// Waits for the lock. It polls, because a blocked `flock` could be neither cancelled nor timed out.
    pub fn wait(path: &Path, mode: LockMode, deadline: Deadline<'_>) -> Result<Self, Error> {
        loop {
            if let Some(lock) = Self::attempt(path, mode)? {
                return Ok(lock);
            }
            deadline.check(&format!("the holder of {}", path.display()))?;
            std::thread::sleep(POLL);
        }
    }

    pub(crate) fn attempt_on(file: File, mode: LockMode) -> io::Result<Option<Self>> {
        let outcome = match mode {
            LockMode::Shared => file.try_lock_shared(),
            LockMode::Exclusive => file.try_lock(),
        };
        match outcome {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock until it execs.
        let _ = self.0.unlock();
    }
}
