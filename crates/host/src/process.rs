//! A running program, with all that it has started.
//!
//! Each program runs in a process group of its own. That keeps the terminal's Ctrl-C away, so that sealrun decides
//! when to stop, and it lets one signal end the whole tree. The group's leader is a *watchdog*: a shell that waits for
//! a pipe from us to close, as it does however we die, and then kills the group. Linux's `PR_SET_PDEATHSIG` was
//! rejected: it follows the starting thread and not the process, spares the program's children, and is not on macOS.

use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::deadline::POLL;
use crate::{Deadline, Error, Output};

const WATCHDOG: &str = "read -r line; kill -s KILL 0";
/// How long a killed tree gets to vanish, since the caller may go on to remove its files.
const GRACE: Duration = Duration::from_secs(5);
const KEPT_STDERR_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

/// Dropping it kills the program and its process group, unless the program has already ended by itself. What an ended
/// program left running, such as the browser that a login opened, is left alone.
#[derive(Debug)]
pub struct Process {
    program: PathBuf,
    child: Child,
    watchdog: Watchdog,
    max_stdout: usize,
    /// The output that we are reading, and that has not yet ended.
    pipes: Vec<(Stream, PipeReader)>,
}

#[derive(Debug)]
struct Watchdog(Child);

impl Watchdog {
    fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self)
    }

    /// No other group can get this id until the watchdog is dropped, since only then is it reaped.
    fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, max_stdout: usize) -> Result<Self, Error> {
        let program = PathBuf::from(command.get_program());
        let watchdog = Watchdog::start().map_err(Error::io("start", Path::new("/bin/sh")))?;
        let child = command.process_group(watchdog.group().as_raw_nonzero().get()).spawn().map_err(|cause| {
            // A working directory that is gone gives the same error as a program that is.
            if cause.kind() == io::ErrorKind::NotFound && command.get_current_dir().is_none_or(Path::is_dir) {
                Error::Missing { program: program.display().to_string() }
            } else {
                Error::io("start", &program)(cause)
            }
        })?;
        Ok(Self { program, child, watchdog, max_stdout, pipes: Vec::new() })
    }

    /// The pipe to the program's input, if [`Program::stdin`](crate::Program::stdin) asked for one.
    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// The pipe from the program's output, for a caller that reads it as it comes. No deadline covers those reads.
    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Closes the program's input and waits for its end, collecting whatever output has not been taken.
    pub fn wait(&mut self, deadline: Deadline<'_>) -> Result<Output, Error> {
        let name = self.name();
        let limit = self.max_stdout;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let ending = self.follow(deadline, &mut |stream, bytes| {
            match stream {
                Stream::Stdout if stdout.len() + bytes.len() > limit => {
                    return Err(Error::TooMuchOutput { program: name.clone(), limit });
                }
                Stream::Stdout => stdout.extend_from_slice(bytes),
                Stream::Stderr => {
                    stderr.extend_from_slice(bytes);
                    stderr.drain(..stderr.len().saturating_sub(KEPT_STDERR_BYTES));
                }
            }
            Ok(())
        });
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        match ending {
            Ok(status) => Ok(Output { status, stdout, stderr }),
            Err(error) => Err(error.with_output(stderr)),
        }
    }

    pub(crate) fn read_from(&mut self, stream: Stream, pipe: impl Into<OwnedFd>) {
        self.pipes.push((stream, PipeReader::from(pipe.into())));
    }

    /// Passes the output to `sink` until the program ends. On an error the program is killed.
    pub(crate) fn follow(&mut self, deadline: Deadline<'_>, sink: &mut Sink<'_>) -> Result<ExitStatus, Error> {
        self.child.stdin = None;
        if let Some(pipe) = self.child.stdout.take() {
            self.read_from(Stream::Stdout, pipe);
        }
        if let Some(pipe) = self.child.stderr.take() {
            self.read_from(Stream::Stderr, pipe);
        }
        self.read_until_exit(deadline, sink).inspect_err(|_| self.kill())
    }

    fn read_until_exit(&mut self, deadline: Deadline<'_>, sink: &mut Sink<'_>) -> Result<ExitStatus, Error> {
        let name = self.name();
        let mut pause = Duration::from_micros(100);
        loop {
            if let Some(status) = self.child.try_wait().map_err(Error::io("wait for", &self.program))? {
                self.read_what_is_left(sink)?;
                return Ok(status);
            }
            deadline.check(&name)?;
            if self.pipes.is_empty() {
                // A program that has closed its output is usually about to exit.
                std::thread::sleep(pause);
                pause = POLL.min(pause * 2);
            } else {
                self.read_for_a_moment(sink)?;
            }
        }
    }

    fn read_for_a_moment(&mut self, sink: &mut Sink<'_>) -> Result<(), Error> {
        let mut polled: Vec<_> = self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)).collect();
        match poll(&mut polled, Some(&Timespec { tv_sec: 0, tv_nsec: POLL.subsec_nanos().into() })) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(Error::io("read from", &self.program)(errno.into())),
        }
        let ready: Vec<usize> = (0..polled.len()).filter(|&index| !polled[index].revents().is_empty()).collect();
        let mut buffer = vec![0; READ_BYTES];
        for index in ready.into_iter().rev() {
            let (stream, pipe) = &mut self.pipes[index];
            match pipe.read(&mut buffer).map_err(Error::io("read from", &self.program))? {
                0 => drop(self.pipes.remove(index)),
                count => sink(*stream, &buffer[..count])?,
            }
        }
        Ok(())
    }

    /// Takes only what the pipes hold now, so that a child that the program left behind cannot hold us up.
    fn read_what_is_left(&mut self, sink: &mut Sink<'_>) -> Result<(), Error> {
        for (stream, pipe) in self.pipes.drain(..) {
            let mut bytes = Vec::new();
            let waiting = rustix::io::ioctl_fionread(&pipe).map_err(io::Error::from);
            let read = waiting.and_then(|count| pipe.take(count).read_to_end(&mut bytes));
            read.map_err(Error::io("read from", &self.program))?;
            sink(stream, &bytes)?;
        }
        Ok(())
    }

    fn kill(&mut self) {
        if !self.is_running() {
            return;
        }
        let _ = kill_process_group(self.watchdog.group(), Signal::KILL);
        // The program may have left the group, as `setsid` does.
        let _ = self.child.kill();
        let _ = self.child.wait();
        // The pipes close when the last process that shares them is gone.
        let started = Instant::now();
        while !self.pipes.is_empty() && started.elapsed() < GRACE {
            if self.read_for_a_moment(&mut |_, _| Ok(())).is_err() {
                break;
            }
        }
    }

    fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

type Sink<'a> = dyn FnMut(Stream, &[u8]) -> Result<(), Error> + 'a;
