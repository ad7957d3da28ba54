//! Running one command in a sandbox.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use sealrun_guest::tree::walk;
use sealrun_init::protocol::{Event, Launch, Request};

use super::Sandbox;
use super::container::{State, is_readable, wait_readable};
use super::storage::Watch;
use crate::command::TICK;
use crate::error::{Doing, Error};
use crate::{Cancel, Capture, Command, Ending, Leash};

const CHUNK_BYTES: usize = 64 << 10;
/// How a command ends when its whole sandbox collapses.
const KILLED: Ending = Ending::Signalled(rustix::process::Signal::KILL.as_raw());

impl Sandbox {
    pub(crate) fn run_leashed(
        &mut self,
        command: &Command,
        leash: Leash<'_>,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        let (pid, pipe) = match self.launch_piped(command, leash.input) {
            Ok(launched) => launched,
            Err(error) => {
                let has_collapsed = self.state()? == State::Collapsed;
                return if has_collapsed && self.grading.is_some() { Ok(KILLED) } else { Err(error) };
            }
        };
        let mut pipe = Output { pipe: Some(pipe), capture: output.clone() };
        let ending = self.supervise(pid, command.timeout, &mut pipe, leash.stop, cancel);
        pipe.catch_up();
        pipe.follow();
        // A command that ended as its sandbox, or the agent's, was being killed has no fair result.
        self.state()?;
        self.check_network()?;
        ending
    }

    pub(crate) fn spawn(&mut self, command: &Command, output: &Capture) -> Result<(), Error> {
        let (_, pipe) = self.launch_piped(command, &[])?;
        Output { pipe: Some(pipe), capture: output.clone() }.follow();
        Ok(())
    }

    fn launch_piped(&mut self, command: &Command, input: &[u8]) -> Result<(i32, PipeReader), Error> {
        let (pipe, pipe_end) = io::pipe().doing("make a pipe")?;
        // Not /dev/null: root in the sandbox could change the mode of the host's through it.
        let (source, mut feeder) = io::pipe().doing("make a pipe")?;
        if input.is_empty() {
            drop(feeder);
        } else {
            // The write fails, at the latest, when the sandbox ends.
            let input = input.to_vec();
            std::thread::spawn(move || feeder.write_all(&input));
        }
        Ok((self.launch(command, source.as_fd(), pipe_end.as_fd(), false)?, pipe))
    }

    pub(crate) fn launch(
        &mut self,
        command: &Command,
        input: BorrowedFd<'_>,
        output: BorrowedFd<'_>,
        terminal: bool,
    ) -> Result<i32, Error> {
        let launch = Launch {
            argv: command.argv.clone(),
            env: command.checked_env()?,
            workdir: command.workdir.clone(),
            uid: command.user.uid,
            gid: command.user.gid,
            groups: command.user.groups.clone(),
            max_file_bytes: self.limits.storage_bytes,
            terminal,
        };
        // A command that opens /dev/stdin or /dev/stdout must own what is behind it.
        self.shared.ids.adopt(input)?;
        self.shared.ids.adopt(output)?;
        let action = "describe a command";
        let mut description = File::from(rustix::fs::memfd_create("launch", MemfdFlags::CLOEXEC).doing(action)?);
        description.write_all(&launch.encode()).and_then(|()| description.rewind()).doing(action)?;
        match self.container.ask(Request::Launch, &[description.as_fd(), input, output])? {
            Event::Started { pid } => Ok(pid),
            Event::Failed { errno } => Err(command.not_started(io::Error::from_raw_os_error(errno))),
            _ => Err(Error::Lost),
        }
    }

    fn supervise(
        &mut self,
        pid: i32,
        timeout: Option<Duration>,
        output: &mut Output,
        stop: &dyn Fn() -> bool,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let root = std::sync::Arc::clone(&self.root);
        // A grader gets an allowance on top of the agent's files, so that an agent who used all cannot starve it.
        let allowance = self.limits.storage_bytes;
        let mut used = walk::disk_usage(&root.upper);
        let inherited = if self.grading.is_some() { used } else { 0 };
        let mut storage = Watch::new(&root, allowance.saturating_add(inherited), used)?;
        // What a live grader's agent left running is still held to its own limit.
        let apart = self.watched.as_ref().and_then(|watched| watched.apart.clone());
        let neighbour = apart.as_ref().map(|(root, limit)| Watch::new(root, *limit, walk::disk_usage(&root.upper)));
        let mut neighbour = neighbour.transpose()?;
        let mut next_check = Instant::now() + TICK;
        loop {
            let files: Vec<_> =
                [self.container.control.as_fd()].into_iter().chain(output.pipe.as_ref().map(AsFd::as_fd)).collect();
            let readable = wait_readable(&files, TICK);
            if readable.get(1) == Some(&true) {
                output.read(CHUNK_BYTES);
            }
            if readable[0]
                && let Some(ending) = self.container.take_ending(pid)
            {
                if storage.exceeded_in_the_end()? && self.grading.is_none() {
                    return self.kill_latest(Ending::StorageFull);
                }
                return Ok(ending);
            }
            let now = Instant::now();
            if now < next_check && !readable[0] {
                continue;
            }
            match self.state()? {
                State::Running => {}
                State::Collapsed => return Ok(KILLED),
                State::Closed => return Err(Error::Lost),
            }
            next_check = now + TICK;
            if cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if deadline.is_some_and(|deadline| now >= deadline) {
                return self.kill_latest(Ending::TimedOut);
            }
            if stop() {
                return self.kill_latest(Ending::Stopped);
            }
            if neighbour.as_mut().map(Watch::exceeded).transpose()? == Some(true) {
                neighbour = None;
                self.kill_the_agent()?;
            }
            if storage.exceeded()? {
                // What the agent left running is the first suspect, and must not cost the grader its verdict.
                if apart.is_some() || !self.kill_the_agent()? {
                    return self.kill_latest(Ending::StorageFull);
                }
                used = walk::disk_usage(&root.upper);
                storage = Watch::new(&root, allowance.saturating_add(used), used)?;
            }
        }
    }

    /// The runtime finds a shared grader's processes by their cgroup. With none, they would live on among the agent's.
    pub(crate) fn end_strays(&mut self) {
        let is_shared = self.watched.as_ref().is_some_and(|watched| watched.apart.is_none());
        if is_shared && self.shared.host.cgroups.path(&self.container.name).is_none() {
            let _ = self.container.kill(Request::KillLatest);
        }
    }

    fn kill_latest(&self, ending: Ending) -> Result<Ending, Error> {
        self.container.kill(Request::KillLatest).map(|()| ending)
    }

    fn kill_the_agent(&mut self) -> Result<bool, Error> {
        self.watched.as_mut().map_or(Ok(false), super::sandbox::Watched::kill_once)
    }
}

/// A command's output pipe, until every writer has closed it.
struct Output {
    pipe: Option<PipeReader>,
    capture: Capture,
}

impl Output {
    /// Reads once, and returns how much came.
    fn read(&mut self, limit: usize) -> usize {
        let mut chunk = vec![0; limit];
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
            Some(Ok(count @ 1..)) => {
                self.capture.push(&chunk[..count]);
                return count;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => self.pipe = None,
        }
        0
    }

    /// Takes what is in the pipe now, and no more: a background process may never stop writing.
    fn catch_up(&mut self) {
        let waiting = self.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
        let mut left = usize::try_from(waiting).unwrap_or(0) + 1;
        while left > 0 && self.pipe.as_ref().is_some_and(|pipe| is_readable(pipe, Duration::ZERO)) {
            left -= self.read(left.min(CHUNK_BYTES));
        }
    }

    /// Keeps reading in the background, so that no writer blocks or gets SIGPIPE. The sandbox's end closes the pipe.
    fn follow(mut self) {
        if self.pipe.is_some() {
            std::thread::spawn(move || {
                while self.pipe.is_some() {
                    self.read(CHUNK_BYTES);
                }
            });
        }
    }
}
