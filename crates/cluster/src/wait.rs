//! Waiting with a deadline, for a caller who may be watching.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// How a long operation reports, and learns that it should stop.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub progress: &'a (dyn Fn(&str) + Sync),
    pub warn: &'a (dyn Fn(&str) + Sync),
    pub cancelled: &'a (dyn Fn() -> bool + Sync),
}

impl Watch<'_> {
    pub const NONE: Watch<'static> = Watch { progress: &|_| {}, warn: &|_| {}, cancelled: &|| false };

    pub(crate) fn step(&self, what: &str) -> Result<()> {
        self.go_on().map(|()| (self.progress)(what))
    }

    fn go_on(&self) -> Result<()> {
        if (self.cancelled)() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Tries until there is a value. An error ends the wait; running out of time gives `None`.
    pub(crate) fn poll<T>(&self, seconds: u64, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        loop {
            self.go_on()?;
            let found = look()?;
            if found.is_some() || Instant::now() > deadline {
                return Ok(found);
            }
            std::thread::sleep(Duration::from_millis(150));
        }
    }

    pub(crate) fn within(&self, seconds: u64, mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
        Ok(self.poll(seconds, || Ok(holds()?.then_some(())))?.is_some())
    }

    pub(crate) fn until(&self, what: &str, seconds: u64, holds: impl FnMut() -> Result<bool>) -> Result<()> {
        if self.within(seconds, holds)? {
            return Ok(());
        }
        Err(Error::failed(format!("waited {seconds} s in vain until {what}")))
    }
}

/// Does two things at once, and waits for both.
pub(crate) fn both<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        let first = first();
        let second = second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((first?, second?))
    })
}
