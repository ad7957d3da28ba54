//! When to give up waiting.

use std::time::{Duration, Instant};

use crate::Error;

/// The longest that a wait goes without looking at its deadline.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// A time limit, and the caller's wish to stop early. One deadline can cover several waits in a row.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub started: Instant,
    pub limit: Duration,
    pub cancelled: &'a dyn Fn() -> bool,
}

impl Deadline<'_> {
    /// Passes once `limit` has gone by, counted from now.
    pub fn after(limit: Duration) -> Self {
        Self { started: Instant::now(), limit, cancelled: &|| false }
    }

    pub fn never() -> Self {
        Self::after(Duration::MAX)
    }

    /// The same time limit, which also ends as soon as `cancelled` returns true.
    #[must_use]
    pub fn or_when(self, cancelled: &dyn Fn() -> bool) -> Deadline<'_> {
        Deadline { started: self.started, limit: self.limit, cancelled }
    }

    /// Fails once the wait is cancelled or out of time. The error speaks of `awaited`.
    pub fn check(&self, awaited: &str) -> Result<(), Error> {
        if (self.cancelled)() {
            return Err(Error::Cancelled);
        }
        if self.started.elapsed() > self.limit {
            return Err(Error::TimedOut { awaited: awaited.into(), limit: self.limit, output: String::new() });
        }
        Ok(())
    }
}
