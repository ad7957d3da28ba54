//! The first process of every container: it starts commands for the host, reports how they end, and reaps orphans.
//!
//! It exits when the host's end of the control socket closes, however that happens, and the kernel then ends every
//! other process of the sandbox. It is linked statically so that it runs in any image, and the sandbox's build script
//! compiles it with `rustc` alone, so it can depend on no crate. The guest of a remote sandbox starts and ends its
//! commands with the same code.
#![cfg(target_os = "linux")]

mod cores;
mod entry_point;
mod filter;
pub mod mounts;
pub mod processes;
pub mod protocol;
mod raw_sockets;
mod server;
mod sys;

use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::{Duration, Instant};

pub use cores::limit_cores;
pub use filter::{NATIVE_ARCHITECTURE, TracedCall};
use protocol::Launch;
pub use raw_sockets::LOADER_FOR_32_BITS;
pub use server::serve;
pub use sys::{can_scope, child_signals, harden, reap, scope, stop_for_tracer, with_file_access_of};

const BUSY_PATIENCE: Duration = Duration::from_secs(5);

/// `first` can add a step that the child takes while it still has this process's rights.
fn prepare(launch: &Launch, input: OwnedFd, output: OwnedFd, first: impl FnOnce(&mut Command)) -> io::Result<Command> {
    let (program, arguments) = launch.argv.split_first().ok_or(io::ErrorKind::InvalidData)?;

    // Opening /dev/stdout checks the pipe's owner. A service may lack the capability to change it.
    let _ = std::os::unix::fs::fchown(&output, Some(launch.uid), None);
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(launch.env.iter().filter_map(|pair| pair.split_once('=')));
    command.stdin(input).stderr(output.try_clone()?).stdout(output);
    first(&mut command);
    sys::become_before_exec(&mut command, launch)?;
    Ok(command)
}

/// Starts a command, and returns its process id. The caller reaps it.
pub fn start(launch: &Launch, input: OwnedFd, output: OwnedFd) -> io::Result<i32> {
    let mut command = prepare(launch, input, output, |_| {})?;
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
