//! The two operations that have no safe wrapper.
#![expect(unsafe_code, reason = "each block gives its reason")]

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::thread::UnshareFlags;

/// The descriptor on which a child of [`spawn_with`] finds the first file.
pub(crate) const FIRST_PASSED: RawFd = 3;
const MOST_PASSED: RawFd = 3;

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsound, and callers pass namespace flags.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Starts a program with more open files, in a process group of its own so that Ctrl-C reaches only sealrun.
pub(crate) fn spawn_with(mut command: Command, files: impl IntoIterator<Item = impl AsFd>) -> io::Result<Child> {
    // Copies above the targets, so that placing one cannot overwrite the other.
    let copy = |file| rustix::io::fcntl_dupfd_cloexec(file, FIRST_PASSED + MOST_PASSED);
    let copies = files.into_iter().map(copy).collect::<Result<Vec<_>, _>>()?;
    let place = move || {
        for (target, file) in (FIRST_PASSED..).zip(&copies) {
            // SAFETY: the number only names the slot for `dup2` to fill, and is never closed here.
            let mut slot = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(target) });
            rustix::io::dup2(file, &mut slot)?;
        }
        Ok(())
    };
    // SAFETY: the closure only calls `dup2`, which is safe between fork and exec.
    unsafe { command.pre_exec(place) };
    command.process_group(0).spawn()
}
