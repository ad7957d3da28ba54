//! A container's first process, as the host sees it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal};
use sealrun_guest::lock;

/// The runtime's name for each namespace that a grader may join, and the kernel's.
const NAMESPACES: [(&str, &str); 3] = [("network", "net"), ("ipc", "ipc"), ("uts", "uts")];
/// A shorter stop does no harm. A shared grader's first process has them while the agent's lists its processes.
const LONGEST_STOP: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct FirstProcess {
    pub(crate) pid: Pid,
    /// Whether its commands are confined to their own processes.
    pub(crate) scoped: bool,
    // These are held open, so that none can ever lead to a stranger that took over the process id.
    handle: OwnedFd,
    status: File,
    mounts: File,
    namespaces: Vec<(&'static str, File)>,
    /// When it was first seen in its present stop, and how often it had left the CPU by then.
    stop: Mutex<Option<(Instant, String)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Unharmed,
    /// It has been sent SIGKILL, or has ended.
    Dying,
    /// It has been stopped for too long.
    Stopped,
}

impl FirstProcess {
    pub(crate) fn open(pid: Pid, scoped: bool) -> io::Result<Self> {
        let open = |name: &str| File::open(format!("/proc/{}/{name}", pid.as_raw_nonzero()));
        let mut namespaces = Vec::new();
        for (kind, name) in NAMESPACES {
            namespaces.push((kind, open(&format!("ns/{name}"))?));
        }
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self {
            pid,
            scoped,
            handle,
            status: open("status")?,
            mounts: open("ns/mnt")?,
            namespaces,
            stop: Mutex::default(),
        })
    }

    /// A path by which other programs can open one of the namespaces.
    pub(crate) fn namespace(&self, kind: &'static str) -> (&'static str, String) {
        let file = self.namespaces.iter().find(|(name, _)| *name == kind).map_or(-1, |(_, file)| file.as_raw_fd());
        (kind, format!("/proc/{}/fd/{file}", std::process::id()))
    }

    /// The PID namespace in which its commands now start. An entry point has one of its own.
    pub(crate) fn commands_namespace(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/ns/pid_for_children", self.pid.as_raw_nonzero()))
    }

    /// Its `/proc`, as the host can reach it.
    pub(crate) fn proc(&self) -> PathBuf {
        format!("/proc/{}/root/proc", self.pid.as_raw_nonzero()).into()
    }

    /// Its mount namespace, which lasts as long as this value.
    pub(crate) fn mounts(&self) -> BorrowedFd<'_> {
        self.mounts.as_fd()
    }

    /// A killed process takes a while to end, so this looks at its pending signals. See `proc_pid_status(5)`.
    pub(crate) fn condition(&self) -> Condition {
        let mut bytes = [0; 8192];
        let Ok(length) = self.status.read_at(&mut bytes, 0) else { return Condition::Dying };
        let status = String::from_utf8_lossy(&bytes[..length]);
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let pending = u64::from_str_radix(field("ShdPnd:"), 16).unwrap_or(0);
        if pending & (1 << (Signal::KILL.as_raw() - 1)) != 0 || field("State:").starts_with(['Z', 'X']) {
            return Condition::Dying;
        }
        if !field("State:").starts_with('T') {
            return Condition::Unharmed;
        }
        let switches = field("voluntary_ctxt_switches:");
        let mut stop = lock(&self.stop);
        stop.take_if(|(_, earlier)| earlier != switches);
        let (since, _) = stop.get_or_insert_with(|| (Instant::now(), switches.into()));
        if since.elapsed() > LONGEST_STOP { Condition::Stopped } else { Condition::Unharmed }
    }

    pub(crate) fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.handle, Signal::KILL);
    }
}
