//! The storage limit, and a guard for the host's disk.
//!
//! Quotas and loop devices need root or a special file system, and a full file system would starve the grader. So the
//! limit is watched, as Kubernetes does: cheaply through the disk's free space, exactly by measuring the upper layer.

use std::time::{Duration, Instant};

use sealrun_guest::tree::{self, walk};

use super::overlay::Overlay;
use crate::Error;

/// Other programs may free space as fast as the sandbox takes it, so it is also measured now and then.
const LONGEST_GAP: Duration = Duration::from_secs(2);

pub(crate) struct Watch<'a> {
    overlay: &'a Overlay,
    limit: u64,
    used: u64,
    free_then: u64,
    next_measure: Instant,
}

impl<'a> Watch<'a> {
    /// `used` is the last known usage.
    pub(crate) fn new(overlay: &'a Overlay, limit: u64, used: u64) -> Result<Self, Error> {
        Ok(Self { overlay, limit, used, free_then: free_bytes(overlay)?, next_measure: Instant::now() + LONGEST_GAP })
    }

    /// Measures for certain, as no later look will make up for a miss.
    pub(crate) fn exceeded_in_the_end(&mut self) -> Result<bool, Error> {
        self.next_measure = Instant::now();
        self.exceeded()
    }

    pub(crate) fn exceeded(&mut self) -> Result<bool, Error> {
        let free = free_bytes(self.overlay)?;
        let started = Instant::now();
        if self.used + self.free_then.saturating_sub(free) >= self.limit || started >= self.next_measure {
            (self.used, self.free_then) = (walk::disk_usage(&self.overlay.upper), free);
            self.next_measure = Instant::now() + LONGEST_GAP.max(started.elapsed() * 20);
        }
        Ok(self.used >= self.limit)
    }
}

pub(crate) fn free_bytes(overlay: &Overlay) -> Result<u64, Error> {
    let home = overlay.folder.0.ancestors().nth(3).unwrap_or(&overlay.folder.0);
    tree::free_bytes(&overlay.upper).ok_or_else(|| Error::DiskFull(home.into()))
}
