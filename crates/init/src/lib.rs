//! The first process of every container: it starts commands for the host, reports how they end, and reaps orphans.
//!
//! It exits when the host's end of the control socket closes, however that happens, and the kernel then ends every
//! other process of the sandbox. It is linked statically so that it runs in any image, and the sandbox's build script
//! compiles it with `rustc` alone, so it can depend on no crate. The guest of a remote sandbox starts and ends its
//! commands with the same code.
#![cfg(target_os = "linux")]

pub mod mounts;
pub mod processes;
pub mod protocol;
mod sys;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::time::{Duration, Instant};

use processes::Elders;
use protocol::{Event, JOIN_FLAG, Launch, Request, SCOPE_FLAG};
pub use sys::{can_scope, child_signals, harden, reap, scope};

const BUSY_PATIENCE: Duration = Duration::from_secs(5);

/// Serves the host until it hangs up.
pub fn serve() -> io::Result<()> {
    let control = sys::take_control_socket()?;
    let has_flag = |flag: &str| std::env::args().any(|argument| argument == flag);
    harden()?;
    if has_flag(JOIN_FLAG) {
        mounts::enter(sys::take_mount_namespace().as_fd())?;
    }
    let scoped = has_flag(SCOPE_FLAG) && scope();
    sys::withhold_administration()?;
    let children = child_signals()?;
    let send = |event: Event| sys::send(&control, &event.encode());
    send(Event::Ready { scoped })?;

    let mut steps = HashSet::new();
    let mut elders = Elders::default();
    loop {
        let asked = sys::wait(&control, &children)?;
        while let Some((pid, status)) = reap() {
            if steps.remove(&pid) {
                send(Event::Exited { pid, status })?;
            }
        }
        if !asked {
            continue;
        }
        let Some((byte, files)) = sys::receive(&control)? else { return Ok(()) };
        let reply = match Request::decode(byte).ok_or(io::ErrorKind::InvalidData)? {
            Request::Launch => {
                elders = Elders::now();
                match launch(files) {
                    Ok(pid) => {
                        steps.insert(pid);
                        Event::Started { pid }
                    }
                    Err(error) => Event::Failed { errno: error.raw_os_error().unwrap_or(sys::EINVAL) },
                }
            }
            Request::KillLatest => Event::Running { count: processes::kill_all_but(&elders) },
            Request::KillAll => Event::Running { count: processes::kill_all_but(&Elders::default()) },
            Request::Count => Event::Running { count: processes::count() },
        };
        send(reply)?;
    }
}

fn launch(files: Vec<OwnedFd>) -> io::Result<i32> {
    let [description, input, output]: [OwnedFd; 3] = files.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let mut bytes = Vec::new();
    File::from(description).read_to_end(&mut bytes)?;
    let launch = Launch::decode(&bytes).ok_or(io::ErrorKind::InvalidData)?;
    start(&launch, input, output)
}

/// Starts a command, and returns its process id. The caller reaps it.
pub fn start(launch: &Launch, input: OwnedFd, output: OwnedFd) -> io::Result<i32> {
    let (program, arguments) = launch.argv.split_first().ok_or(io::ErrorKind::InvalidData)?;

    // Opening /dev/stdout checks the pipe's owner. This fails harmlessly where only one user is mapped.
    let _ = std::os::unix::fs::fchown(&output, Some(launch.uid), None);
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(launch.env.iter().filter_map(|pair| pair.split_once('=')));
    command.stdin(input).stderr(output.try_clone()?).stdout(output);
    sys::become_before_exec(&mut command, launch)?;
    // A script that the host has just written is still open in any child that another of its threads has forked, until
    // that child execs: https://github.com/rust-lang/rust/issues/114554. Nothing has run yet, so trying again is safe.
    let deadline = Instant::now() + BUSY_PATIENCE;
    loop {
        match sys::spawn(&mut command) {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2));
            }
            started => return started,
        }
    }
}
