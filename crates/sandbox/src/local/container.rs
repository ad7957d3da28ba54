//! One run of the OCI runtime, and the control socket to the first process inside it.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::process::{Pid, PidfdFlags, Signal};
use sealrun_init::protocol::{Event, Request};

use super::Shared;
use super::spec::{self, Blueprint};
use super::sys;
use crate::error::{Doing, Error};
use crate::scratch::Folder;

/// How long the runtime, or the first process, may take to answer on a machine under load.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// The runtime's name for each namespace that a grader may join, and the kernel's.
const NAMESPACES: [(&str, &str); 4] = [("pid", "pid"), ("network", "net"), ("ipc", "ipc"), ("uts", "uts")];

#[derive(Debug)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) control: OwnedFd,
    runtime: Child,
    runtime_name: String,
    started: Option<Started>,
    pub(crate) folder: Folder,
}

#[derive(Debug)]
pub(crate) struct Started {
    /// The first process, as the host sees it.
    pub(crate) pid: Pid,
    handle: OwnedFd,
    /// Held open, so that joining one can never reach a stranger that took over the process id.
    namespaces: Vec<(&'static str, File)>,
    pub(crate) scoped: bool,
}

impl Started {
    /// A path by which other programs can open one of the namespaces.
    pub(crate) fn namespace(&self, kind: &'static str) -> (&'static str, String) {
        let file = self.namespaces.iter().find(|(name, _)| *name == kind).map_or(-1, |(_, file)| file.as_raw_fd());
        (kind, format!("/proc/{}/fd/{file}", std::process::id()))
    }

    pub(crate) fn is_alive(&self) -> bool {
        !is_readable(&self.handle, Duration::ZERO)
    }
}

impl Container {
    /// Returns at once; the container comes up while the caller does other work.
    pub(crate) fn start(shared: &Shared, folder: Folder, blueprint: &Blueprint<'_>) -> Result<Self, Error> {
        let action = "start a container";
        std::fs::write(folder.0.join("config.json"), spec::config(blueprint, &shared.host).to_string())
            .doing(action)?;
        let (control, inner) =
            net::socketpair(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC, None)
                .doing(action)?;
        net::sockopt::set_socket_passcred(&control, true).doing(action)?;

        let mut command = Command::new(&shared.runtime);
        command.arg("--root").arg(shared.scratch.runtime_state());
        command.args(["run", "--no-new-keyring", "--preserve-fds", "2", "--bundle"]).arg(&folder.0).arg(blueprint.name);
        // The runtime reacts to systemd's variables, and needs none but the path.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log_of(&folder)).doing(action)?);
        let runtime = sys::spawn_with(command, [inner.as_fd(), shared.init.as_fd()]).doing(action)?;
        let runtime_name = shared.runtime.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name: blueprint.name.into(), control, runtime, runtime_name, started: None, folder })
    }

    /// Waits until the container is up.
    pub(crate) fn ready(&mut self) -> Result<&Started, Error> {
        let started = match self.started.take() {
            Some(started) => started,
            None => self.greet()?,
        };
        Ok(self.started.insert(started))
    }

    fn greet(&mut self) -> Result<Started, Error> {
        let greeting = is_readable(&self.control, ANSWER_TIMEOUT).then(|| self.receive()).flatten();
        let Some((Event::Ready { scoped }, Some(pid))) = greeting else {
            self.stop();
            return Err(failure(&self.runtime_name, &log_of(&self.folder)));
        };
        let action = "open the container's namespaces";
        let open =
            |(kind, file)| Ok((kind, File::open(format!("/proc/{}/ns/{file}", pid.as_raw_nonzero())).doing(action)?));
        let namespaces = NAMESPACES.into_iter().map(open).collect::<Result<_, Error>>()?;
        Ok(Started {
            pid,
            handle: rustix::process::pidfd_open(pid, PidfdFlags::empty()).doing(action)?,
            namespaces,
            scoped,
        })
    }

    /// The next event and its sender, or `None` when the container is gone.
    pub(crate) fn receive(&self) -> Option<(Event, Option<Pid>)> {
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

    /// Sends a request and returns the reply. Commands that end meanwhile are no longer of interest.
    pub(crate) fn ask(&mut self, request: Request, files: &[BorrowedFd<'_>]) -> Result<Event, Error> {
        self.ready()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            extra.push(SendAncillaryMessage::ScmRights(files));
        }
        net::sendmsg(&self.control, &[IoSlice::new(&[request.encode()])], &mut extra, net::SendFlags::NOSIGNAL)
            .map_err(|_| Error::Lost)?;
        loop {
            match is_readable(&self.control, ANSWER_TIMEOUT).then(|| self.receive()).flatten() {
                Some((Event::Exited { .. }, _)) => {}
                Some((reply, _)) => return Ok(reply),
                None => return Err(Error::Lost),
            }
        }
    }

    /// Tells the container to end, without waiting.
    pub(crate) fn hang_up(&self) {
        let _ = net::shutdown(&self.control, net::Shutdown::Both);
        // The first process may be too starved to notice.
        if let Some(started) = &self.started {
            let _ = rustix::process::pidfd_send_signal(&started.handle, Signal::KILL);
        }
    }

    /// Ends the container, and waits until the runtime has removed its cgroups.
    pub(crate) fn stop(&mut self) {
        self.hang_up();
        if matches!(self.runtime.try_wait(), Ok(None)) {
            let handle = rustix::process::pidfd_open(Pid::from_child(&self.runtime), PidfdFlags::empty());
            if handle.is_ok_and(|handle| !is_readable(handle, ANSWER_TIMEOUT)) {
                let _ = self.runtime.kill();
            }
            let _ = self.runtime.wait();
        }
    }

    /// Waits for a container that ended unasked, and says whether SIGKILL ended it.
    pub(crate) fn was_killed(&mut self) -> bool {
        self.stop();
        self.runtime.wait().is_ok_and(|status| status.code() == Some(128 + Signal::KILL.as_raw()))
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
