//! Asking the API server whether it is ready, on behalf of all of a process's trials at once.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::kubectl::Kubectl;

/// An API server that does not answer in this time counts as down.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Readiness {
    /// When the server was last asked, and whether it was down.
    last: Mutex<Option<(Instant, bool)>>,
}

impl Readiness {
    /// Asks the server, unless it has been asked since `since`.
    pub(crate) fn is_down(&self, kubectl: &Kubectl, since: Instant) -> bool {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((asked, was_down)) = *last
            && asked >= since
        {
            return was_down;
        }
        let asked = Instant::now();
        let is_down = kubectl.within(SILENCE_LIMIT).run(&["get", "--raw", "/readyz"]).is_err();
        *last = Some((asked, is_down));
        is_down
    }
}
