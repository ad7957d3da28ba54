//! The OCI runtime's process for one container, and how it is ended whatever state it is in.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal};

use super::container::is_readable;
use super::sys;
use crate::Cancel;
use crate::command::TICK;

/// A runtime whose container has been told to end gets this long before its children are killed.
const GRACE: Duration = Duration::from_secs(1);
/// How long a program may take to tidy up on a machine under load, before it is killed.
const TIDY_TIMEOUT: Duration = Duration::from_secs(30);
const TIDY_TIMEOUT_IF_CANCELLED: Duration = Duration::from_secs(3);

pub(crate) struct Invocation<'a> {
    pub(crate) program: &'a Path,
    /// The folder in which the runtime keeps its records.
    pub(crate) state: &'a Path,
    pub(crate) bundle: &'a Path,
    pub(crate) name: &'a str,
    pub(crate) log: File,
    /// The first process gets these from descriptor 3 on.
    pub(crate) files: &'a [BorrowedFd<'a>],
    /// Whether the cgroup must outlast the container, so that its counters can say why that ended.
    pub(crate) keep_cgroup: bool,
}

#[derive(Debug)]
pub(crate) struct Runtime {
    process: Child,
    /// A shell that deletes the container once its input closes. It therefore does so even when sealrun is killed.
    delete: Command,
    deleter: Option<Child>,
    has_ended: bool,
}

impl Runtime {
    pub(crate) fn start(invocation: Invocation<'_>) -> std::io::Result<Self> {
        let Invocation { program, state, bundle, name, log, files, keep_cgroup } = invocation;
        let mut delete = quiet("/bin/sh".as_ref());
        delete.args(["-c", r#"read -r _; exec "$@""#, "sh"]).arg(program).arg("--root").arg(state);
        delete.args(["delete", "--force", name]).stdin(Stdio::piped()).process_group(0);

        let mut run = quiet(program);
        run.arg("--root").arg(state).args(["run", "--no-new-keyring", "--preserve-fds", &files.len().to_string()]);
        if keep_cgroup {
            run.arg("--keep");
        }
        run.arg("--bundle").arg(bundle).arg(name).stderr(log);
        let deleter = if keep_cgroup { Some(delete.spawn()?) } else { None };
        Ok(Self { process: sys::spawn_with(run, files)?, delete, deleter, has_ended: false })
    }

    /// Waits until the runtime has exited and the cgroups are gone. The container must have been told to end.
    pub(crate) fn end(&mut self, cancel: &Cancel) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        if !finish(&mut self.process, cancel) && self.deleter.is_none() {
            self.deleter = self.delete.spawn().ok();
        }
        if let Some(mut deleter) = self.deleter.take() {
            drop(deleter.stdin.take());
            finish(&mut deleter, cancel);
        }
    }
}

fn quiet(program: &Path) -> Command {
    let mut command = Command::new(program);
    // The runtime reacts to systemd's variables, and needs none but the path.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Waits for a program, and says whether it exited by itself. The children of one that is slow are killed first: a
/// runtime that waits for a stuck child then fails, and tidies up as it does after any failure.
fn finish(process: &mut Child, cancel: &Cancel) -> bool {
    let pid = Pid::from_child(process);
    let Ok(handle) = rustix::process::pidfd_open(pid, PidfdFlags::empty()) else {
        let _ = process.kill();
        return false;
    };
    let began = Instant::now();
    let mut next_kill = GRACE;
    while !is_readable(&handle, TICK) {
        let is_overdue = began.elapsed() > if cancel.is_cancelled() { TIDY_TIMEOUT_IF_CANCELLED } else { TIDY_TIMEOUT };
        if is_overdue || began.elapsed() > next_kill {
            next_kill += GRACE;
            let children = sealrun_init::processes::descendants(pid.as_raw_nonzero().get());
            for child in children.into_iter().filter_map(Pid::from_raw) {
                let _ = rustix::process::kill_process(child, Signal::KILL);
            }
            // It may have been stopped from outside.
            let _ = rustix::process::kill_process(pid, Signal::CONT);
        }
        if is_overdue {
            let _ = process.kill();
            is_readable(&handle, GRACE);
            break;
        }
    }
    matches!(process.try_wait(), Ok(Some(status)) if status.code().is_some())
}
