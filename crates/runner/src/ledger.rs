//! Keeping a run's `spent.json` up to date while it runs.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sealrun_gateway::Gateway;
use sealrun_record::Spent;

use crate::Error;

/// A kill loses the count of at most this much of a run.
const INTERVAL: Duration = Duration::from_millis(50);

pub(crate) fn read(run: &Path) -> Result<Option<Spent>, Error> {
    let hint = "restore it, or remove it to let the run's limits count from zero";
    Spent::read(run).map_err(|error| Error::refused(error.to_string(), hint))
}

/// Writes the gateway's count whenever it changes while `work` runs.
pub(crate) fn keep<T>(run: &Path, gateway: &Gateway, work: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let follow = move || {
        let mut written = None;
        loop {
            let is_last = ended.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
            let spent = gateway.usage();
            // A disk that refuses this also stops the run, and the next round tries again.
            if written.as_ref() != Some(&spent) && spent.write(run).is_ok() {
                written = Some(spent);
            }
            if is_last {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(follow);
        let _running = running;
        work()
    })
}
