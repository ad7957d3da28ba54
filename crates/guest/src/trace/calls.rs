//! The system calls that take a path, and where each has its arguments.

use libc::c_long;
use sealrun_init::TracedCall;

use super::Action;

#[derive(Debug, Clone, Copy)]
pub(super) enum Meaning {
    /// It does this with the path.
    Always(Action),
    /// The argument after the path holds `O_*` flags.
    Open,
    /// The argument after the path points to a `struct open_how`, which starts with the flags.
    OpenHow,
    /// It takes no path, and may change who the process is.
    ChangesUser,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Call {
    number: c_long,
    pub(super) meaning: Meaning,
    /// The index of the path among the arguments.
    pub(super) path: usize,
    /// Whether the argument before the path is the folder in which a relative path starts.
    pub(super) has_folder: bool,
    flags: Option<u32>,
}

const fn plain(number: c_long, meaning: Meaning, path: usize) -> Call {
    Call { number, meaning, path, has_folder: false, flags: None }
}

const fn at(number: c_long, meaning: Meaning, path: usize) -> Call {
    Call { has_folder: true, ..plain(number, meaning, path) }
}

const LOOK: Meaning = Meaning::Always(Action::Look);
const READ: Meaning = Meaning::Always(Action::Read);
const WRITE: Meaning = Meaning::Always(Action::Write);
const RUN: Meaning = Meaning::Always(Action::Run);
/// `libc` lacks this one for some of the C libraries on arm64.
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

const EVERYWHERE: &[Call] = &[
    Call { flags: Some(3), ..at(libc::SYS_newfstatat, LOOK, 1) },
    Call { flags: Some(2), ..at(libc::SYS_statx, LOOK, 1) },
    at(libc::SYS_openat, Meaning::Open, 1),
    at(libc::SYS_openat2, Meaning::OpenHow, 1),
    at(libc::SYS_faccessat, LOOK, 1),
    at(libc::SYS_faccessat2, LOOK, 1),
    at(libc::SYS_readlinkat, LOOK, 1),
    plain(libc::SYS_chdir, LOOK, 0),
    plain(libc::SYS_execve, RUN, 0),
    at(libc::SYS_execveat, RUN, 1),
    at(libc::SYS_mkdirat, WRITE, 1),
    at(libc::SYS_unlinkat, WRITE, 1),
    at(libc::SYS_symlinkat, WRITE, 2),
    // To move or link a file is to take its contents elsewhere.
    at(libc::SYS_linkat, READ, 1),
    at(RENAMEAT, READ, 1),
    at(libc::SYS_renameat2, READ, 1),
    at(libc::SYS_linkat, WRITE, 3),
    at(RENAMEAT, WRITE, 3),
    at(libc::SYS_renameat2, WRITE, 3),
    plain(libc::SYS_setuid, Meaning::ChangesUser, 0),
    plain(libc::SYS_setreuid, Meaning::ChangesUser, 0),
    plain(libc::SYS_setresuid, Meaning::ChangesUser, 0),
    plain(libc::SYS_setgid, Meaning::ChangesUser, 0),
    plain(libc::SYS_setregid, Meaning::ChangesUser, 0),
    plain(libc::SYS_setresgid, Meaning::ChangesUser, 0),
];

#[cfg(target_arch = "x86_64")]
const OLDER: &[Call] = &[
    plain(libc::SYS_open, Meaning::Open, 0),
    plain(libc::SYS_stat, LOOK, 0),
    plain(libc::SYS_lstat, LOOK, 0),
    plain(libc::SYS_access, LOOK, 0),
    plain(libc::SYS_readlink, LOOK, 0),
    plain(libc::SYS_creat, WRITE, 0),
    plain(libc::SYS_mkdir, WRITE, 0),
    plain(libc::SYS_rmdir, WRITE, 0),
    plain(libc::SYS_unlink, WRITE, 0),
    plain(libc::SYS_symlink, WRITE, 1),
    plain(libc::SYS_link, READ, 0),
    plain(libc::SYS_rename, READ, 0),
    plain(libc::SYS_link, WRITE, 1),
    plain(libc::SYS_rename, WRITE, 1),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[Call] = &[];

fn all() -> impl Iterator<Item = &'static Call> {
    EVERYWHERE.iter().chain(OLDER)
}

/// One entry for each path that the call takes.
pub(super) fn find(number: u64) -> impl Iterator<Item = &'static Call> {
    all().filter(move |call| call.number.cast_unsigned() == number)
}

pub(super) fn traced() -> Vec<TracedCall> {
    let number = |call: &Call| u32::try_from(call.number).expect("system calls have small numbers");
    all().map(|call| TracedCall { number: number(call), flags: call.flags }).collect()
}

/// What opening a file with these flags does with it.
pub(super) fn action_of_open(flags: u64, exists: bool) -> Action {
    let has = |flag: libc::c_int| flags & u64::from(flag.cast_unsigned()) != 0;
    if has(libc::O_PATH) {
        Action::Look
    } else if has(libc::O_TRUNC) || has(libc::O_EXCL) || (has(libc::O_WRONLY) && !exists) {
        Action::Write
    } else if has(libc::O_WRONLY) {
        // As with `touch` or an addition at its end, what the file held is still there.
        Action::Look
    } else if has(libc::O_DIRECTORY) {
        Action::List
    } else {
        Action::Read
    }
}
