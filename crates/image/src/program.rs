//! Runs buildah and mmdebstrap so that nothing of theirs outlives the job, or us.
//!
//! Each runs in new PID and mount namespaces. When the first process there dies, the kernel kills the rest and drops
//! their mounts. It dies with `unshare` (`--kill-child`), which dies with the thread that waits here (`--pdeathsig`).

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::error::{At, Error, Result};
use crate::job::{Job, POLL};

const KEPT_LINES: usize = 30;
const MAX_LINE: usize = 2000;
/// How long a killed tree gets to vanish before its files are removed.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Outcome {
    pub(crate) succeeded: bool,
    /// The last lines of stdout and stderr, together.
    pub(crate) output: String,
}

pub(crate) fn require(program: &'static str) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let found = std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if found { Ok(()) } else { Err(Error::MissingProgram(program)) }
}

/// A command for [`run`].
pub(crate) fn contained(program: &'static str) -> Result<Command> {
    [program, "setpriv", "unshare"].into_iter().try_for_each(require)?;
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as PID 1, to reap orphans, and keeps the user's umask out of the image.
    command.args(["/bin/sh", "-c", r#"umask 022; "$@"; exit $?"#, "sh", program]);
    // Its own group keeps the terminal's Ctrl-C away: our caller decides when to stop.
    command.process_group(0).stdin(Stdio::null());
    Ok(command)
}

/// Runs the command to its end, passing on each line of its output.
pub(crate) fn run(mut command: Command, job: &Job, on_line: &dyn Fn(&str)) -> Result<Outcome> {
    let program = Path::new("setpriv");
    let (pipe, writer) = io::pipe().at("run", program)?;
    command.stdout(writer.try_clone().at("run", program)?).stderr(writer);
    let mut running = Running { child: command.spawn().at("run", program)?, pipe };
    // The command holds the pipe's other end, which must close for us to see the end of the output.
    drop(command);

    let mut log = Log { on_line, lines: VecDeque::new(), partial: Vec::new() };
    let mut buffer = [0; 8192];
    loop {
        match job.check() {
            Err(Error::TimedOut { limit, .. }) => return Err(Error::TimedOut { limit, output: log.finish() }),
            other => other?,
        }
        match running.read(&mut buffer).at("read from", program)? {
            Some(0) => break,
            Some(count) => log.add(&buffer[..count]),
            None => {}
        }
    }
    // `unshare` keeps the pipe open until it exits, so this wait is short.
    let succeeded = running.child.wait().at("wait for", program)?.success();
    Ok(Outcome { succeeded, output: log.finish() })
}

/// Kills the tree when dropped, if it still runs.
struct Running {
    child: Child,
    pipe: PipeReader,
}

impl Running {
    /// `None` if nothing came for a moment.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let moment = Timespec { tv_sec: 0, tv_nsec: POLL.subsec_nanos().into() };
        match poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&moment)) {
            Ok(0) | Err(rustix::io::Errno::INTR) => Ok(None),
            Ok(_) => self.pipe.read(buffer).map(Some),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        let started = Instant::now();
        while started.elapsed() < GRACE && !matches!(self.read(&mut [0; 8192]), Ok(Some(0)) | Err(_)) {}
    }
}

struct Log<'a> {
    on_line: &'a dyn Fn(&str),
    lines: VecDeque<String>,
    partial: Vec<u8>,
}

impl Log<'_> {
    fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if byte == b'\n' || byte == b'\r' {
                self.end_line();
            } else if self.partial.len() < MAX_LINE {
                self.partial.push(byte);
            }
        }
    }

    fn end_line(&mut self) {
        let mut line = printable(&String::from_utf8_lossy(&self.partial));
        if self.partial.len() == MAX_LINE {
            line.push('…');
        }
        self.partial.clear();
        if !line.trim().is_empty() {
            (self.on_line)(&line);
            self.lines.push_back(line);
        }
        if self.lines.len() > KEPT_LINES {
            self.lines.pop_front();
        }
    }

    fn finish(mut self) -> String {
        self.end_line();
        Vec::from(self.lines).join("\n")
    }
}

/// Drops escape sequences and control codes, which a build could use to drive the terminal.
pub fn printable(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text.chars();
    while let Some(c) = rest.next() {
        match c {
            '\x1b' => match rest.next() {
                Some('[') => drop(rest.find(|c| ('@'..='~').contains(c))),
                Some(']') => drop(rest.find(|c| matches!(c, '\x07' | '\\'))),
                _ => {}
            },
            '\t' => plain.push(' '),
            c if c.is_control() => {}
            c => plain.push(c),
        }
    }
    plain
}
