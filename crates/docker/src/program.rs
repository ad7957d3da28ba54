//! Running the `docker` program, which holds the logins, the builder's client and Compose.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use sealrun_image::{Options, printable};

use crate::error::{Error, Result};

const KEPT_LINES: usize = 30;
const MAX_LINE: u64 = 2000;

/// A call's time limit and its caller's wish to stop.
pub(crate) struct Clock<'a> {
    pub(crate) options: &'a Options<'a>,
    started: Instant,
}

impl<'a> Clock<'a> {
    pub(crate) fn start(options: &'a Options<'a>) -> Self {
        Self { options, started: Instant::now() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if (self.options.cancelled)() {
            Err(Error::Cancelled)
        } else if self.started.elapsed() > self.options.timeout {
            Err(Error::TimedOut { limit: self.options.timeout, output: String::new() })
        } else {
            Ok(())
        }
    }
}

/// Runs it to its end, reporting each line as progress. The inner error is the last lines of a run that failed.
/// Its output goes to `stdout`, if that is given.
pub(crate) fn run(
    mut command: Command,
    stdout: Option<std::fs::File>,
    clock: &Clock<'_>,
) -> Result<Result<(), String>> {
    let start = || {
        let (reader, writer) = io::pipe()?;
        match stdout {
            Some(file) => command.stdout(file),
            None => command.stdout(writer.try_clone()?),
        };
        Ok((command.stderr(writer).spawn()?, reader))
    };
    let (mut child, reader) = start().map_err(|error: io::Error| {
        Error::unusable(format!("cannot run the `docker` program: {error}"), "install Docker's command line")
    })?;
    // It holds the pipe's other end.
    drop(command);
    let (sender, lines) = mpsc::sync_channel(64);
    std::thread::spawn(move || {
        let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
        while (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count > 0)
            && sender.send(printable(&String::from_utf8_lossy(&line))).is_ok()
        {
            line.clear();
        }
    });

    let mut kept = VecDeque::new();
    let stopped = loop {
        match (clock.check(), lines.recv_timeout(Duration::from_millis(20))) {
            (Err(error), _) => break Some(error),
            (_, Err(RecvTimeoutError::Disconnected)) => break None,
            (_, Ok(line)) if !line.trim().is_empty() => {
                (clock.options.progress)(&line);
                kept.push_back(line);
                kept.drain(..kept.len().saturating_sub(KEPT_LINES));
            }
            _ => {}
        }
    };
    if stopped.is_some() {
        // A plug-in ends with the program that started it, and the engine gives up a build whose client has gone.
        let _ = child.kill();
    }
    let (succeeded, output) = (child.wait().is_ok_and(|status| status.success()), Vec::from(kept).join("\n"));
    match stopped {
        Some(Error::TimedOut { limit, .. }) => Err(Error::TimedOut { limit, output }),
        Some(error) => Err(error),
        None => Ok(if succeeded { Ok(()) } else { Err(output) }),
    }
}

/// What a quick command prints, if it succeeds.
pub(crate) fn output(mut command: Command, arguments: &[&str]) -> Option<String> {
    let output = command.args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}
