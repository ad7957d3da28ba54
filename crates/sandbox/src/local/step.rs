//! Running one command in a sandbox.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use sealrun_guest::grader_run::GraderRun;
use sealrun_guest::tree::Tree;
use sealrun_init::protocol::{Event, Launch, Request};

use super::Sandbox;
use super::container::{State, is_readable, wait_readable};
use super::storage::{Storage, Watch};
use crate::capture::Source;
use crate::command::TICK;
use crate::error::{Doing, Error};
use crate::{Cancel, Capture, Command, Control, Ending, GraderEnding, VerdictAccess};

const CHUNK_BYTES: usize = 64 << 10;
/// How a command ends when its whole sandbox collapses.
const KILLED: Ending = Ending::Signalled(rustix::process::Signal::KILL.as_raw());

impl Sandbox {
    pub(crate) fn run_controlled(
        &mut self,
        command: &Command,
        control: Control<'_>,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        let (pid, pipe) = match self.launch_piped(Request::Launch, command, control.input) {
            Ok(launched) => launched,
            Err(error) => return self.failed_launch(error),
        };
        let mut pipe = Output { pipe: Some(Arc::new(pipe)), capture: output.clone() };
        let ending = self.supervise(pid, command, &mut pipe, control.stop, cancel);
        pipe.catch_up();
        pipe.follow();
        self.check_fairness().and(ending)
    }

    pub(crate) fn run_grader(
        &self,
        command: &Command,
        access: VerdictAccess,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<GraderEnding, Error> {
        let folder = &self.grading.as_ref().expect("only a grader's sandbox runs a grader").verdict;
        let (run, file) = GraderRun::begin(folder, access).doing("make the grader's output file")?;
        let mut script = GraderScript { run, folder };
        let ending = match self.launch(Request::Launch, command, feed(&[])?.as_fd(), file.as_fd(), false) {
            Ok(pid) => self.supervise(pid, command, &mut script, &|| false, cancel),
            Err(error) => self.failed_launch(error),
        };
        let mut take = output.pieces();
        let foreign = script.run.finish(folder, &mut |offset, bytes| {
            take(offset, bytes);
            Ok(())
        });
        let ending = self.check_fairness().and(ending)?;
        Ok(GraderEnding { ending, foreign: foreign.doing("read the grader's output")? })
    }

    /// A grader that the agent's side has brought down counts as killed, whether or not it had begun.
    fn failed_launch(&self, error: Error) -> Result<Ending, Error> {
        if self.state()? == State::Collapsed && self.grading.is_some() { Ok(KILLED) } else { Err(error) }
    }

    /// A command that ended as its sandbox, the agent's, or its network was being killed has no fair result.
    fn check_fairness(&self) -> Result<(), Error> {
        self.state()?;
        self.check_network()
    }

    pub(crate) fn start_entry_point(&self, command: &Command, output: &Capture) -> Result<(), Error> {
        let (_, pipe) = self.launch_piped(Request::LaunchEntryPoint, command, &[])?;
        Output { pipe: Some(Arc::new(pipe)), capture: output.clone() }.follow();
        Ok(())
    }

    fn launch_piped(&self, request: Request, command: &Command, input: &[u8]) -> Result<(i32, PipeReader), Error> {
        let (pipe, pipe_end) = io::pipe().doing("make a pipe")?;
        Ok((self.launch(request, command, feed(input)?.as_fd(), pipe_end.as_fd(), false)?, pipe))
    }

    pub(crate) fn launch(
        &self,
        request: Request,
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
            no_new_privileges: self.is_shared_grader() && command.user.uid == 0,
            terminal,
        };
        // A command that opens /dev/stdin or /dev/stdout must own what is behind it.
        self.shared.ids.adopt(input)?;
        self.shared.ids.adopt(output)?;
        let action = "describe a command";
        let mut description = File::from(rustix::fs::memfd_create("launch", MemfdFlags::CLOEXEC).doing(action)?);
        description.write_all(&launch.encode()).and_then(|()| description.rewind()).doing(action)?;
        match self.container.ask(request, &[description.as_fd(), input, output])? {
            Event::Started { pid } => Ok(pid),
            Event::Failed { errno } => Err(command.not_started(io::Error::from_raw_os_error(errno))),
            _ => Err(Error::Lost),
        }
    }

    fn supervise(
        &self,
        pid: i32,
        command: &Command,
        attendant: &mut dyn Attendant,
        stop: &dyn Fn() -> bool,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let cut_short = if command.spares_background { Request::KillForeground } else { Request::KillLatest };
        let kill = |request, ending| self.container.kill(request).map(|()| ending);
        let (mut storage, mut neighbour) = self.watch_storage()?;
        let mut next_check = Instant::now() + TICK;
        loop {
            let files: Vec<_> = [self.container.control.as_fd()].into_iter().chain(attendant.file()).collect();
            let readable = wait_readable(&files, TICK);
            let now = Instant::now();
            let is_due = now >= next_check || readable[0];
            attendant.attend(readable.get(1) == Some(&true));
            if !is_due {
                continue;
            }
            next_check = now + TICK;
            if let Some(ending) = self.container.take_ending(pid) {
                if storage.exceeded_in_the_end()? && self.grading.is_none() {
                    return kill(Request::KillLatest, Ending::StorageFull);
                }
                return Ok(ending);
            }
            match self.state()? {
                State::Running => {}
                State::Collapsed => return Ok(KILLED),
                State::Closed => return Err(Error::Lost),
            }
            if cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if deadline.is_some_and(|deadline| now >= deadline) {
                return kill(cut_short, Ending::TimedOut);
            }
            if stop() {
                return kill(cut_short, Ending::Stopped);
            }
            if neighbour.as_mut().map(Watch::exceeded).transpose()? == Some(true) {
                neighbour = None;
                self.kill_the_agent()?;
            }
            if storage.exceeded()? {
                // What the agent left running is the first suspect, and must not cost the grader its verdict.
                if !self.is_shared_grader() || !self.kill_the_agent()? {
                    return kill(Request::KillLatest, Ending::StorageFull);
                }
                storage.exceeded_in_the_end()?;
                storage.allow(self.limits.storage_bytes);
            }
        }
    }

    /// This sandbox's watch, and for a live grader one that holds what the agent left running to its own limit.
    fn watch_storage(&self) -> Result<(Watch<'_>, Option<Watch<'_>>), Error> {
        let others = self.grading.iter().flat_map(|grading| [&grading.verdict, &grading.tests.upper]).collect();
        let own = Storage { overlay: &self.root, others, proc: self.container.ready()?.proc() };
        let mut own = Watch::new(own, self.limits.storage_bytes)?;
        // A grader gets its allowance on top of the agent's files, so that an agent who used all cannot starve it.
        if self.grading.is_some() {
            own.allow(self.limits.storage_bytes);
        }
        let Some(agent) = &self.watched else { return Ok((own, None)) };
        let Some((overlay, limit)) = &agent.apart else { return Ok((own, None)) };
        let agents = Storage { overlay, others: Vec::new(), proc: agent.container.ready()?.proc() };
        Ok((own, Some(Watch::new(agents, *limit)?)))
    }

    /// The runtime finds a shared grader's processes by their cgroup. With none, they would live on among the agent's.
    pub(crate) fn end_strays(&self) {
        if self.is_shared_grader() && self.shared.host.cgroups.path(&self.container.name).is_none() {
            let _ = self.container.kill(Request::KillLatest);
        }
    }

    fn kill_the_agent(&self) -> Result<bool, Error> {
        self.watched.as_ref().map_or(Ok(false), super::sandbox::Watched::kill_once)
    }
}

/// A command's whole input. Even an empty one is a pipe: through /dev/null, root could change the mode of the host's.
fn feed(input: &[u8]) -> Result<PipeReader, Error> {
    let (source, mut feeder) = io::pipe().doing("make a pipe")?;
    if !input.is_empty() {
        // The write fails, at the latest, when the sandbox ends.
        let input = input.to_vec();
        std::thread::spawn(move || feeder.write_all(&input));
    }
    Ok(source)
}

/// What needs attention while a command runs.
trait Attendant {
    fn file(&self) -> Option<BorrowedFd<'_>>;
    /// Called many times a second, and whenever the file is readable.
    fn attend(&mut self, is_readable: bool);
}

struct GraderScript<'a> {
    run: GraderRun,
    folder: &'a Tree,
}

impl Attendant for GraderScript<'_> {
    fn file(&self) -> Option<BorrowedFd<'_>> {
        self.run.news()
    }

    fn attend(&mut self, _: bool) {
        self.run.tend(self.folder);
    }
}

impl Attendant for Output {
    fn file(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    fn attend(&mut self, is_readable: bool) {
        if is_readable {
            self.read(CHUNK_BYTES);
        }
    }
}

/// A command's output pipe, until every writer has closed it.
struct Output {
    pipe: Option<Arc<PipeReader>>,
    capture: Capture,
}

impl Output {
    /// Reads once, and returns how much came.
    fn read(&mut self, limit: usize) -> usize {
        let mut chunk = vec![0; limit];
        match self.pipe.as_deref().map(|mut pipe| pipe.read(&mut chunk)) {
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
    fn follow(self) {
        let Some(pipe) = self.pipe.clone() else { return };
        let capture = self.capture.clone();
        let output = Arc::new(Mutex::new(self));
        let source: std::sync::Weak<Mutex<Self>> = Arc::downgrade(&output);
        capture.follow(source);
        std::thread::spawn(move || {
            while output.catch_up() {
                is_readable(&*pipe, Duration::from_secs(3600));
            }
        });
    }
}

impl Source for Mutex<Output> {
    fn catch_up(&self) -> bool {
        let mut output = self.lock().unwrap_or_else(PoisonError::into_inner);
        output.catch_up();
        output.pipe.is_some()
    }
}
