//! The locks that let threads and processes share a store. All are `flock`s, so a dead process holds none.
//!
//! - Every call holds the **store** lock shared. Only the collector takes it exclusively, and only while it chooses
//!   what to delete. So nothing vanishes during a call, and whatever the collector finds in `tmp/` is abandoned.
//! - An **item** lock makes sure that one build, pull or layer is made once.
//! - A **lease** is a shared lock on an image's record, which outlives the call and keeps the image's layers.

use std::fs::{File, TryLockError};
use std::path::Path;

use crate::error::{At, Result};
use crate::job::{Job, POLL};

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    /// Takes the lock if it is free, creating the file if need be.
    pub(crate) fn attempt(path: &Path, mode: Mode) -> Result<Option<Self>> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).at("lock", path)?;
        let outcome = match mode {
            Mode::Shared => file.try_lock_shared(),
            Mode::Exclusive => file.try_lock(),
        };
        match outcome {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", path),
        }
    }

    /// Polls, because a blocked `flock` could be neither cancelled nor timed out.
    pub(crate) fn wait(path: &Path, mode: Mode, job: &Job) -> Result<Self> {
        loop {
            if let Some(lock) = Self::attempt(path, mode)? {
                return Ok(lock);
            }
            job.check()?;
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock until it execs.
        let _ = self.0.unlock();
    }
}
