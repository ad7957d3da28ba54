//! The time limit, cancellation and progress of one call to the store.

use std::io::{self, Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use sealrun_host::{Deadline, Log, Program};
use sha2::{Digest as _, Sha256};

use crate::digest::Digest;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Build or bootstrap again, even if the result is stored. A stored name is still not pulled again.
    pub no_cache: bool,
    /// Covers the whole call, including any wait for another process that is making the same image.
    pub timeout: Duration,
    pub cancelled: &'a (dyn Fn() -> bool + Sync),
    /// Gets one line at a time, free of control codes, and only when there is real work to do.
    pub progress: &'a (dyn Fn(&str) + Sync),
}

/// Uses the cache, never gives up and reports nothing.
impl Default for Options<'_> {
    fn default() -> Self {
        Self { no_cache: false, timeout: Duration::MAX, cancelled: &|| false, progress: &|_| {} }
    }
}

pub(crate) struct Job<'a> {
    options: Options<'a>,
    started: Instant,
}

impl<'a> Job<'a> {
    pub(crate) fn start(options: &Options<'a>) -> Self {
        Self { options: *options, started: Instant::now() }
    }

    pub(crate) fn unlimited() -> Self {
        Self::start(&Options::default())
    }

    pub(crate) fn no_cache(&self) -> bool {
        self.options.no_cache
    }

    pub(crate) fn say(&self, line: &str) {
        (self.options.progress)(line);
    }

    /// Calls `work` with the time that is left. A timeout still names the whole limit.
    pub(crate) fn pass_on<T>(&self, work: impl FnOnce(&Options<'_>) -> Result<T>) -> Result<T> {
        let timeout = self.options.timeout.saturating_sub(self.started.elapsed());
        work(&Options { timeout, ..self.options }).map_err(|error| match error {
            Error::TimedOut { output, .. } => Error::TimedOut { limit: self.options.timeout, output },
            other => other,
        })
    }

    pub(crate) fn deadline(&self) -> Deadline<'_> {
        Deadline { started: self.started, limit: self.options.timeout, cancelled: self.options.cancelled }
    }

    /// Fails once the job is cancelled or out of time.
    pub(crate) fn check(&self) -> Result<()> {
        Ok(self.deadline().check("the image store")?)
    }

    /// Runs the command to its end, passing on each line of its output.
    pub(crate) fn run(&self, mut command: Command, on_line: &dyn Fn(&str)) -> Result<Log> {
        Ok(Program::new(&mut command).log(self.deadline(), on_line)?)
    }

    /// Copies and hashes a stream, stopping when the job does. The inner error is the stream's.
    pub(crate) fn copy(&self, from: &mut dyn Read, to: &mut dyn Write) -> Result<io::Result<Digest>> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let count = match from.read(&mut buffer) {
                Ok(0) => return Ok(Ok(Digest::finish(hasher))),
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Ok(Err(error)),
            };
            hasher.update(&buffer[..count]);
            if let Err(error) = to.write_all(&buffer[..count]) {
                return Ok(Err(error));
            }
            self.check()?;
        }
    }
}
