//! Running the `docker` program, which holds the logins, the builder's client and Compose.

use std::process::Command;
use std::time::{Duration, Instant};

use sealrun_host::{Deadline, Program};
use sealrun_image::Options;

use crate::error::Result;

const QUICK_LIMIT: Duration = Duration::from_secs(60);

/// A call's time limit and its caller's wish to stop.
pub(crate) struct Clock<'a> {
    pub(crate) options: &'a Options<'a>,
    started: Instant,
}

impl<'a> Clock<'a> {
    pub(crate) fn start(options: &'a Options<'a>) -> Self {
        Self { options, started: Instant::now() }
    }

    pub(crate) fn deadline(&self) -> Deadline<'a> {
        Deadline { started: self.started, limit: self.options.timeout, cancelled: self.options.cancelled }
    }

    pub(crate) fn check(&self) -> Result<()> {
        Ok(self.deadline().check("Docker")?)
    }
}

/// Runs it to its end, reporting each line as progress. The inner error is the last lines of a run that failed.
pub(crate) fn run(mut command: Command, clock: &Clock<'_>) -> Result<Result<(), String>> {
    let log = Program::new(&mut command).log(clock.deadline(), clock.options.progress)?;
    Ok(if log.succeeded { Ok(()) } else { Err(log.output) })
}

/// What a quick command prints, if it succeeds.
pub(crate) fn output(mut command: Command, arguments: &[&str]) -> Option<String> {
    let output = Program::new(command.args(arguments)).output(Deadline::after(QUICK_LIMIT)).ok()?;
    output.status.success().then(|| output.stdout_text().trim().into())
}
