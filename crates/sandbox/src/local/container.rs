//! One container: the control socket to its first process, and what has become of that process.

use std::collections::HashMap;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::process::Pid;
use sealrun_guest::lock;
use sealrun_init::protocol::{Event, Request};

use super::Shared;
use super::first_process::{Condition, FirstProcess};
use super::overlay::MountPoint;
use super::runtime::{Invocation, Runtime};
use super::spec::{self, Blueprint};
use crate::command::TICK;
use crate::error::{Doing, Error};
use crate::scratch::Folder;
use crate::{Cancel, Ending};

/// How long the runtime, or the first process, may take to answer on a machine under load.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) control: OwnedFd,
    runtime: Mutex<Runtime>,
    first_process: OnceLock<Result<FirstProcess, Error>>,
    /// Set once the container has ended. `Err` says what was done to it from outside.
    end: OnceLock<Result<State, &'static str>>,
    /// The commands that have ended, by process id, until somebody asks.
    endings: Mutex<HashMap<i32, Ending>>,
    entry_point: Mutex<EntryPoint>,
    limits_memory: bool,
    memory_kills: AtomicU64,
    /// The count of memory kills when the first process was last seen unharmed.
    kills_survived: AtomicU64,
    cancel: Cancel,
    /// The id-mapped mounts of the host's files that it shows.
    _views: Vec<MountPoint>,
    pub(crate) folder: Folder,
    shared: Arc<Shared>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    /// What ran in it brought it down. Under a memory limit the kernel does that when nothing else is left to kill.
    Collapsed,
    /// sealrun ended it.
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryPoint {
    /// It has none, or sealrun has killed it.
    None,
    Running {
        pid: i32,
    },
    Ended(Ending),
}

impl Container {
    /// Returns at once; the container comes up while the caller does other work.
    pub(crate) fn start(
        shared: &Arc<Shared>,
        folder: Folder,
        blueprint: &Blueprint<'_>,
        cancel: &Cancel,
    ) -> Result<Self, Error> {
        let action = "start a container";
        let mut config = spec::config(blueprint, &shared.host);
        let views = shared.ids.apply(&mut config);
        std::fs::write(folder.0.join("config.json"), config.to_string()).doing(action)?;
        let (control, inner) =
            net::socketpair(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC, None)
                .doing(action)?;
        net::sockopt::set_socket_passcred(&control, true).doing(action)?;

        let mut files = vec![inner.as_fd(), shared.init.as_fd()];
        files.extend(blueprint.agent_mounts);
        let limits_memory = blueprint.limits.memory_bytes.is_some() && shared.host.cgroups.has("memory");
        let invocation = Invocation {
            program: &shared.runtime,
            state: &shared.scratch.runtime_state(),
            bundle: &folder.0,
            name: blueprint.name,
            log: File::create(log_of(&folder)).doing(action)?,
            files: &files,
            keep_cgroup: limits_memory,
        };
        let runtime = Runtime::start(invocation).doing(action)?;
        Ok(Self {
            name: blueprint.name.into(),
            control,
            runtime: Mutex::new(runtime),
            first_process: OnceLock::new(),
            end: OnceLock::new(),
            endings: Mutex::default(),
            entry_point: Mutex::new(EntryPoint::None),
            limits_memory,
            memory_kills: AtomicU64::new(0),
            kills_survived: AtomicU64::new(0),
            cancel: cancel.clone(),
            _views: views,
            folder,
            shared: shared.clone(),
        })
    }

    /// Waits until the container is up.
    pub(crate) fn ready(&self) -> Result<&FirstProcess, Error> {
        self.first_process.get_or_init(|| self.greet()).as_ref().map_err(Error::again)
    }

    fn greet(&self) -> Result<FirstProcess, Error> {
        let program = self.shared.runtime.file_name().unwrap_or_default().to_string_lossy();
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        while !is_readable(&self.control, TICK) {
            if self.cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if Instant::now() > deadline {
                self.stop();
                let output = format!("it had not started the container after {} s", ANSWER_TIMEOUT.as_secs());
                return Err(Error::Program { program: program.into(), output });
            }
        }
        let Some((Event::Ready { scoped }, Some(pid))) = self.receive() else {
            self.stop();
            return Err(failure(&program, &log_of(&self.folder)));
        };
        FirstProcess::open(pid, scoped).doing("open the container's namespaces")
    }

    /// Fails with [`Error::Gone`] once the first process has been killed or stopped from outside.
    pub(crate) fn state(&self) -> Result<State, Error> {
        let first_process = self.ready()?;
        if self.end.get().is_none() {
            // The kernel counts a kill before it sends the signal, so the count must be read first.
            let kills = self.memory_kills();
            match first_process.condition() {
                Condition::Unharmed => self.kills_survived.store(kills, Ordering::SeqCst),
                Condition::Dying => self.note_death(),
                Condition::Stopped => self.abandon("its first process was stopped from outside"),
            }
        }
        let end = self.end.get().copied().unwrap_or(Ok(State::Running));
        end.map_err(|reason| Error::Gone { reason: reason.into(), out_of_memory: false })
    }

    fn note_death(&self) {
        if self.limits_memory && self.memory_kills() > self.kills_survived.load(Ordering::SeqCst) {
            let _ = self.end.set(Ok(State::Collapsed));
        } else {
            self.abandon("its first process was killed from outside");
        }
    }

    fn abandon(&self, reason: &'static str) {
        let _ = self.end.set(Err(reason));
        self.hang_up();
    }

    pub(crate) fn memory_kills(&self) -> u64 {
        // The counter goes with the cgroup.
        let counted = self.shared.host.cgroups.memory_kills(&self.name);
        self.memory_kills.fetch_max(counted, Ordering::SeqCst).max(counted)
    }

    /// The next event and its sender, or `None` when the container is gone.
    fn receive(&self) -> Option<(Event, Option<Pid>)> {
        let mut bytes = [0; Event::SIZE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            net::recvmsg(&self.control, &mut [IoSliceMut::new(&mut bytes)], &mut extra, net::RecvFlags::CMSG_CLOEXEC)
        };
        let length = rustix::io::retry_on_intr(receive).ok()?.bytes;
        let sender = extra.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmCredentials(credentials) => Some(credentials.pid),
            _ => None,
        });
        Some((Event::decode(&bytes[..length])?, sender))
    }

    /// Takes in what the first process has said, up to and including a reply to a request.
    fn listen(&self, patience: Duration) -> Option<Event> {
        while is_readable(&self.control, patience) {
            match self.receive() {
                Some((Event::Exited { pid, status }, _)) => {
                    let ending = Ending::from_status(status);
                    let mut entry_point = lock(&self.entry_point);
                    if *entry_point == (EntryPoint::Running { pid }) {
                        *entry_point = EntryPoint::Ended(ending);
                    }
                    lock(&self.endings).insert(pid, ending);
                }
                Some((reply, _)) => return Some(reply),
                None => {
                    self.note_death();
                    break;
                }
            }
        }
        None
    }

    /// How a command ended, if it has. Each ending is given once.
    pub(crate) fn take_ending(&self, pid: i32) -> Option<Ending> {
        self.listen(Duration::ZERO);
        lock(&self.endings).remove(&pid)
    }

    /// Sends a request and returns the reply. A container that is not running gives [`Error::Lost`] or [`Error::Gone`].
    pub(crate) fn ask(&self, request: Request, files: &[BorrowedFd<'_>]) -> Result<Event, Error> {
        self.require_running()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            extra.push(SendAncillaryMessage::ScmRights(files));
        }
        let flags = net::SendFlags::NOSIGNAL | net::SendFlags::DONTWAIT;
        // If the other end has closed, listening finds that out.
        let _ = net::sendmsg(&self.control, &[IoSlice::new(&[request.encode()])], &mut extra, flags);
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        loop {
            if let Some(reply) = self.listen(TICK) {
                if let Event::Started { pid } = reply {
                    // An earlier command may have had the same id.
                    lock(&self.endings).remove(&pid);
                    if request == Request::LaunchEntryPoint {
                        *lock(&self.entry_point) = EntryPoint::Running { pid };
                    }
                }
                return Ok(reply);
            }
            if self.cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if Instant::now() > deadline {
                self.abandon("its first process stopped answering");
            }
            self.require_running()?;
        }
    }

    pub(crate) fn entry_point(&self) -> Result<EntryPoint, Error> {
        let is_running = |entry_point: EntryPoint| matches!(entry_point, EntryPoint::Running { .. });
        let known = *lock(&self.entry_point);
        if !is_running(known) || self.count(Request::CheckEntryPoint)? > 0 {
            return Ok(known);
        }
        // With no word of its end, it went with the whole container.
        let latest = *lock(&self.entry_point);
        Ok(if is_running(latest) { EntryPoint::None } else { latest })
    }

    fn require_running(&self) -> Result<(), Error> {
        if self.state()? == State::Running { Ok(()) } else { Err(Error::Lost) }
    }

    /// Asks for a count of processes. A container that has collapsed or been closed has none.
    pub(crate) fn count(&self, request: Request) -> Result<usize, Error> {
        match self.ask(request, &[]) {
            Ok(Event::Running { count }) => Ok(usize::try_from(count).unwrap_or(0)),
            Ok(_) => Err(Error::Lost),
            Err(Error::Lost) => Ok(0),
            Err(other) => Err(other),
        }
    }

    /// Asks for processes to be killed, and ends the whole container if some outlive that.
    pub(crate) fn kill(&self, request: Request) -> Result<(), Error> {
        if request == Request::KillAll && matches!(self.entry_point()?, EntryPoint::Running { .. }) {
            *lock(&self.entry_point) = EntryPoint::None;
        }
        if self.count(request)? > 0 {
            self.hang_up();
        }
        Ok(())
    }

    /// Tells the container to end, without waiting.
    pub(crate) fn hang_up(&self) {
        let _ = self.end.set(Ok(State::Closed));
        let _ = net::shutdown(&self.control, net::Shutdown::Both);
        // The first process may be too starved to notice.
        if let Some(Ok(first_process)) = self.first_process.get() {
            first_process.kill();
        }
    }

    /// Ends the container, and waits until its cgroups have been removed.
    pub(crate) fn stop(&self) {
        self.hang_up();
        lock(&self.runtime).end(&self.cancel);
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.stop();
    }
}

fn log_of(folder: &Folder) -> PathBuf {
    folder.0.join("runtime.log")
}

/// The error for a program that failed to start, with the end of what it wrote.
pub(crate) fn failure(program: &str, log: &Path) -> Error {
    let text = String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned();
    let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("WARNING")).collect();
    let output =
        if lines.is_empty() { "it gave no reason".into() } else { lines[lines.len().saturating_sub(5)..].join("; ") };
    Error::Program { program: program.into(), output }
}

/// Waits until some of the files can be read or have been closed, and says which.
pub(crate) fn wait_readable(files: &[BorrowedFd<'_>], timeout: Duration) -> Vec<bool> {
    let deadline = Instant::now() + timeout;
    let mut polled: Vec<_> = files.iter().map(|file| PollFd::new(file, PollFlags::IN)).collect();
    let left = || Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
    while rustix::event::poll(&mut polled, left().as_ref()) == Err(Errno::INTR) {}
    polled.iter().map(|file| !file.revents().is_empty()).collect()
}

pub(crate) fn is_readable(file: impl AsFd, timeout: Duration) -> bool {
    wait_readable(&[file.as_fd()], timeout)[0]
}
