//! The operations that have no safe wrapper.
#![expect(unsafe_code, reason = "each block gives its reason")]

use std::ffi::c_long;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::AtFlags;
use rustix::mount::MountAttrFlags;
use rustix::thread::UnshareFlags;

/// The descriptor on which a child of [`spawn_with`] finds the first file.
pub(crate) const FIRST_PASSED: RawFd = 3;
const MOST_PASSED: RawFd = 3;

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsound, and callers pass namespace flags.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Starts a program in a new user namespace, which has no ids yet.
pub(crate) fn spawn_in_user_namespace(mut command: Command) -> io::Result<Child> {
    // SAFETY: the closure only calls `unshare`, which is safe between fork and exec.
    unsafe { command.pre_exec(|| unshare(UnshareFlags::NEWUSER)) };
    command.process_group(0).spawn()
}

/// Makes a mount that is not yet attached read-only, and maps its owners as a user namespace maps ids.
pub(crate) fn map_ids_read_only(mount: BorrowedFd<'_>, user_namespace: BorrowedFd<'_>) -> io::Result<()> {
    /// The number is the same on x86 and Arm.
    const MOUNT_SETATTR: c_long = 442;
    unsafe extern "C" {
        fn syscall(number: c_long, ...) -> c_long;
    }
    let set = MountAttrFlags::MOUNT_ATTR_IDMAP | MountAttrFlags::MOUNT_ATTR_RDONLY;
    // The runtime could not lift this flag from inside the namespace.
    let clear = MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let attributes = [set.bits(), clear.bits(), 0, user_namespace.as_raw_fd().cast_unsigned()].map(u64::from);
    let mount = c_long::from(mount.as_raw_fd());
    let flags = c_long::from(AtFlags::EMPTY_PATH.bits());
    // SAFETY: the array is a `struct mount_attr` of the stated size, and the path is a C string. See mount_setattr(2).
    let result =
        unsafe { syscall(MOUNT_SETATTR, mount, c"".as_ptr(), flags, attributes.as_ptr(), size_of_val(&attributes)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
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
