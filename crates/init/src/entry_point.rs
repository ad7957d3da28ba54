//! An image's entry point as PID 1, which init systems such as s6 and runit insist on being.
//!
//! It gets a PID namespace inside the container's, and later commands are started there. They cannot see this process,
//! and if the entry point ends, only they end with it. Commands then run in the container's own namespace again.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;

use crate::protocol::Launch;
use crate::{processes, sys};

/// Dropping it brings later commands back to the container's own namespace.
pub(crate) struct EntryPoint {
    pub(crate) pid: i32,
    outer_namespace: File,
}

impl EntryPoint {
    pub(crate) fn start(launch: &Launch, input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        let masks = copy_masks()?;
        let outer_namespace = File::open("/proc/self/ns/pid")?;
        processes::hold_on_to_proc()?;
        sys::nest_children()?;
        let mut entry_point = Self { pid: 0, outer_namespace };
        let mount_proc = |command: &mut Command| sys::mount_proc_before_exec(command, masks);
        entry_point.pid = sys::spawn(&mut crate::prepare(launch, input, output, mount_proc)?)?;
        Ok(entry_point)
    }

    pub(crate) fn is_ending(&self) -> bool {
        // A program may end its main thread and run on, so only a namespace that refuses a process is proof.
        processes::is_exiting(self.pid) && sys::is_namespace_closed()
    }
}

impl Drop for EntryPoint {
    fn drop(&mut self) {
        sys::start_children_in(self.outer_namespace.as_fd());
        // The inner `/proc` shows no process of the outer namespace.
        if std::fs::metadata("/proc/self").is_err() {
            sys::unmount(c"/proc");
        }
    }
}

/// What the runtime has mounted over parts of `/proc` to hide them or make them read-only.
fn copy_masks() -> io::Result<Vec<(CString, OwnedFd)>> {
    let mut masks = Vec::new();
    for mount in String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo")?).lines() {
        if let Some(path) = mount.split(' ').nth(4).filter(|path| path.starts_with("/proc/")) {
            let path = CString::new(path)?;
            let copy = sys::copy_mounts(&path)?;
            masks.push((path, copy));
        }
    }
    Ok(masks)
}
