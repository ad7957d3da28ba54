//! The storage limit, and a guard for the host's disk.
//!
//! Quotas and loop devices need root or a special file system, and a full file system would starve the grader. So the
//! limit is watched, as Kubernetes does: cheaply through the disk's free space, exactly by measuring the upper layer.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use sealrun_guest::tree::{self, Tree, walk};

use super::overlay::Overlay;
use crate::Error;

/// Other programs may free space as fast as the sandbox takes it, so it is also measured now and then.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// Where a sandbox's writes go.
pub(crate) struct Storage<'a> {
    pub(crate) overlay: &'a Overlay,
    /// A grader's own folders.
    pub(crate) others: Vec<&'a Tree>,
    /// The `/proc` whose processes may hold deleted files open.
    pub(crate) proc: PathBuf,
}

impl Storage<'_> {
    fn measure(&self) -> u64 {
        let named: u64 = self.others.iter().copied().chain([&self.overlay.upper]).map(walk::disk_usage).sum();
        named + sealrun_init::processes::unlinked_bytes(&self.proc)
    }
}

pub(crate) struct Watch<'a> {
    storage: Storage<'a>,
    limit: u64,
    used: u64,
    free_then: u64,
    next_measure: Instant,
}

impl<'a> Watch<'a> {
    pub(crate) fn new(storage: Storage<'a>, limit: u64) -> Result<Self, Error> {
        let free_then = free_bytes(storage.overlay)?;
        Ok(Self { used: storage.measure(), storage, limit, free_then, next_measure: Instant::now() + LONGEST_GAP })
    }

    /// Allows this much more than was used at the last look.
    pub(crate) fn allow(&mut self, more: u64) {
        self.limit = self.used.saturating_add(more);
    }

    /// Measures for certain, as no later look will make up for a miss.
    pub(crate) fn exceeded_in_the_end(&mut self) -> Result<bool, Error> {
        self.next_measure = Instant::now();
        self.exceeded()
    }

    pub(crate) fn exceeded(&mut self) -> Result<bool, Error> {
        let free = free_bytes(self.storage.overlay)?;
        let started = Instant::now();
        if self.used + self.free_then.saturating_sub(free) >= self.limit || started >= self.next_measure {
            (self.used, self.free_then) = (self.storage.measure(), free);
            self.next_measure = Instant::now() + LONGEST_GAP.max(started.elapsed() * 20);
        }
        Ok(self.used >= self.limit)
    }
}

pub(crate) fn free_bytes(overlay: &Overlay) -> Result<u64, Error> {
    let home = overlay.folder.0.ancestors().nth(3).unwrap_or(&overlay.folder.0);
    tree::free_bytes(&overlay.upper).ok_or_else(|| Error::DiskFull(home.into()))
}
