//! Ending a run early: when its caller has seen enough, its models may no longer be called, or results cannot be stored.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use sealrun_gateway::Gateway;
use sealrun_record::{FaultKind, Outcome, Phase, RunFolder, TrialSummary};

use crate::Steer;
use crate::schedule::Gate;

/// With less room than this for results, a full disk is no longer the doing of one trial's sandbox.
const LEAST_FREE_BYTES: u64 = 32 << 20;

pub(crate) struct RunGate<'a, 'b> {
    pub(crate) folder: &'a RunFolder,
    /// Each job's position in the plan.
    pub(crate) positions: &'a [usize],
    pub(crate) gateway: Option<&'a Gateway>,
    pub(crate) steering: Mutex<Steering<'a, 'b>>,
    /// Why results can no longer be stored.
    pub(crate) unstored: OnceLock<String>,
}

/// The caller's say in when the run ends.
pub(crate) struct Steering<'a, 'b> {
    pub(crate) steer: Option<Steer<'b>>,
    /// The first position after all trials that have ever started.
    pub(crate) reached: usize,
    /// The first position that is spared.
    pub(crate) end: Option<usize>,
    /// Stores the end, once there is one.
    pub(crate) on_end: &'a (dyn Fn(usize) + Sync),
}

impl Steering<'_, '_> {
    pub(crate) fn show(&mut self, position: usize, summary: &TrialSummary) {
        let Some(steer) = self.steer.as_mut().filter(|_| summary.outcome != Outcome::Cancelled) else { return };
        if steer(position, summary).is_break() && self.end.is_none() {
            (self.on_end)(*self.end.insert(self.reached));
        }
    }
}

impl<'a, 'b> RunGate<'a, 'b> {
    pub(crate) fn steering(&self) -> MutexGuard<'_, Steering<'a, 'b>> {
        self.steering.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why no more trials can start, if that is so.
    pub(crate) fn stopped(&self) -> Option<String> {
        self.unstored.get().cloned().or_else(|| self.gateway?.stopped().map(|ending| ending.to_string()))
    }

    fn has_room(&self) -> bool {
        let disk = rustix::fs::statvfs(&self.folder.path);
        disk.is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >= LEAST_FREE_BYTES)
    }
}

impl Gate for RunGate<'_, '_> {
    fn admits(&self, job: usize) -> bool {
        if let Err(error) = self.folder.check_in_place() {
            self.unstored.get_or_init(|| error.to_string());
        }
        let position = self.positions[job];
        let mut steering = self.steering();
        if steering.end.is_some_and(|end| position >= end) || self.stopped().is_some() {
            return false;
        }
        steering.reached = steering.reached.max(position + 1);
        true
    }

    fn finished(&self, job: usize, summary: &TrialSummary) {
        if let Some(fault) = summary.fault()
            && (fault.phase == Phase::Record || (fault.kind == FaultKind::DiskFull && !self.has_room()))
        {
            self.unstored.get_or_init(|| format!("results cannot be stored: {}", fault.message));
        }
        self.steering().show(self.positions[job], summary);
    }
}
