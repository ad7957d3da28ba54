//! The system calls that `std` lacks. The numbers and layouts are those of 64-bit Linux on x86 and Arm.
#![expect(unsafe_code, reason = "this crate cannot use a wrapper crate; see the crate's documentation")]

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_ulong};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::cores::Cores;
use crate::protocol::{CONTROL_FD, Launch, MOUNTS_FD};

pub(crate) const EINVAL: i32 = 22;
pub(crate) const SIGKILL: c_int = 9;
pub(crate) const SIGCONT: c_int = 18;
pub(crate) const SIGSTOP: c_int = 19;
const SIGCHLD: c_int = 17;
const SIG_BLOCK: c_int = 0;
const SIG_SETMASK: c_int = 2;
const O_CLOEXEC: c_int = 0o2_000_000;
const O_NONBLOCK: c_int = 0o4000;
const F_SETFD: c_int = 2;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const POLLIN: i16 = 1;
const WNOHANG: c_int = 1;
const TIOCSCTTY: c_ulong = 0x540E;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_KEEPCAPS: c_int = 8;
const PR_SET_NAME: c_int = 15;
const PR_SET_SECCOMP: c_int = 22;
const SECCOMP_MODE_FILTER: c_ulong = 2;
const PR_CAPBSET_READ: c_int = 23;
const PR_CAPBSET_DROP: c_int = 24;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const PR_SET_NO_NEW_PRIVS: c_int = 38;
const PR_CAP_AMBIENT: c_int = 47;
const PR_CAP_AMBIENT_RAISE: c_ulong = 2;
const CAP_NET_RAW: c_ulong = 13;
const CAP_SYS_ADMIN: c_ulong = 21;
const CAP_MKNOD: c_ulong = 27;
const CAP_WAKE_ALARM: c_ulong = 35;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const SYS_LANDLOCK_CREATE_RULESET: c_long = 444;
const SYS_LANDLOCK_RESTRICT_SELF: c_long = 446;
const LANDLOCK_SCOPE_SIGNAL: u64 = 2;
const SYS_OPEN_TREE: c_long = 428;
const SYS_MOVE_MOUNT: c_long = 429;
const AT_FDCWD: c_long = -100;
const AT_RECURSIVE: c_long = 0x8000;
const OPEN_TREE_CLONE: c_long = 1;
const MOVE_MOUNT_F_EMPTY_PATH: c_long = 4;
const CLONE_FS: c_int = 0x200;
const CLONE_NEWNS: c_int = 0x2_0000;
const CLONE_NEWPID: c_int = 0x2000_0000;
const MS_NOSUID_NODEV_NOEXEC: c_ulong = 0xE;
const MS_REC: c_ulong = 0x4000;
const MS_PRIVATE: c_ulong = 0x4_0000;
const MNT_DETACH: c_int = 2;
const UMOUNT_NOFOLLOW: c_int = 8;
/// A command that has not reached its program by then counts as started.
const EXEC_PATIENCE_MILLIS: c_int = 10_000;

#[cfg(target_arch = "x86_64")]
const SYS_SETRESUID: c_long = 117;
#[cfg(not(target_arch = "x86_64"))]
const SYS_SETRESUID: c_long = 147;

type SignalSet = [u64; 16];
/// One bit for each of the 8,192 cores that Linux can have.
type CoreMask = [u64; 128];

#[repr(C)]
struct PollFd(c_int, i16, i16);

#[repr(C)]
struct IoVec(*mut u8, usize);

#[repr(C)]
struct MessageHeader {
    name: [usize; 2],
    parts: *mut IoVec,
    part_count: usize,
    rights: *mut Rights,
    rights_size: usize,
    flags: c_int,
}

#[repr(C)]
struct Rights {
    size: usize,
    level_and_type: [c_int; 2],
    files: [c_int; 4],
}

/// A `sock_fprog`.
#[repr(C)]
struct Filter(u16, *const crate::filter::Instruction);

/// Effective, permitted and inheritable sets for capabilities 0 to 31, then the same for the rest.
type Capabilities = [[u32; 3]; 2];

unsafe extern "C" {
    fn capget(header: *mut [u32; 2], sets: *mut Capabilities) -> c_int;
    fn capset(header: *mut [u32; 2], sets: *const Capabilities) -> c_int;
    fn chdir(path: *const c_char) -> c_int;
    fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    fn fork() -> c_int;
    fn ioctl(file: c_int, request: c_ulong, ...) -> c_int;
    fn mount(
        source: *const c_char,
        target: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        data: *const u8,
    ) -> c_int;
    fn poll(files: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn recvmsg(socket: c_int, message: *mut MessageHeader, flags: c_int) -> isize;
    fn sched_getaffinity(thread: c_int, size: usize, mask: *mut CoreMask) -> c_int;
    fn sched_setaffinity(thread: c_int, size: usize, mask: *const CoreMask) -> c_int;
    fn setgroups(count: usize, groups: *const u32) -> c_int;
    fn signalfd(file: c_int, set: *const SignalSet, flags: c_int) -> c_int;
    fn sigprocmask(how: c_int, set: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn umount2(target: *const c_char, flags: c_int) -> c_int;
    fn unshare(flags: c_int) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    safe fn _exit(code: c_int) -> !;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn setfsgid(gid: u32) -> c_int;
    safe fn setfsuid(uid: u32) -> c_int;
    safe fn sched_getcpu() -> c_int;
    safe fn setgid(gid: u32) -> c_int;
    safe fn setns(namespace: c_int, kind: c_int) -> c_int;
    safe fn setresgid(real: u32, effective: u32, saved: u32) -> c_int;
    safe fn setsid() -> c_int;
    safe fn setuid(uid: u32) -> c_int;
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn set(option: c_int, first: c_ulong, second: c_ulong) -> io::Result<c_int> {
    // SAFETY: callers pass numbers, or the address of a value that outlives the call.
    check(unsafe { prctl(option, first, second, c_ulong::MIN, c_ulong::MIN) })
}

fn change_capabilities(change: impl FnOnce(&mut Capabilities)) -> io::Result<()> {
    let (mut header, mut sets) = ([CAPABILITY_VERSION_3, 0], Capabilities::default());
    // SAFETY: both arrays have the size that version 3 reads and writes.
    unsafe {
        check(capget(&raw mut header, &raw mut sets))?;
        change(&mut sets);
        check(capset(&raw mut header, &raw const sets)).map(drop)
    }
}

pub(crate) fn take_control_socket() -> io::Result<File> {
    // SAFETY: the runtime hands these two descriptors to this process, and nothing else here owns them.
    unsafe {
        check(fcntl(CONTROL_FD, F_SETFD, 1))?;
        drop(OwnedFd::from_raw_fd(CONTROL_FD + 1));
        Ok(File::from_raw_fd(CONTROL_FD))
    }
}

pub(crate) fn take_mount_namespace() -> OwnedFd {
    // SAFETY: the runtime hands this descriptor to a process that is asked to join, and nothing else here owns it.
    unsafe { OwnedFd::from_raw_fd(MOUNTS_FD) }
}

/// Puts this process out of reach of its children, even of those that are root. Call it before any thread starts.
pub fn harden() -> io::Result<()> {
    set(PR_SET_NAME, c"init".as_ptr() as c_ulong, 0)?;
    set(PR_SET_CHILD_SUBREAPER, 1, 0)?;
    // SAFETY: the set outlives the call.
    check(unsafe { sigprocmask(SIG_BLOCK, &[u64::MAX; 16], std::ptr::null_mut()) })?;
    // A process may lower the limits of another whose real, effective and saved ids all equal its own, and a limit on
    // CPU time or open files is fatal. See prlimit(2).
    setresgid(u32::MAX, u32::MAX, 1);
    set(PR_SET_DUMPABLE, 0, 0).map(drop)
}

/// Keeps `CAP_SYS_ADMIN` from every command. This process holds on to it, because the kernel lets nobody change the
/// priority of a process that has a capability which they lack.
pub(crate) fn withhold_administration() -> io::Result<()> {
    set(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0).map(drop)
}

/// A copy of the mounts at and below a path, attached nowhere.
pub(crate) fn copy_mounts(path: &CStr) -> io::Result<OwnedFd> {
    let flags = OPEN_TREE_CLONE | AT_RECURSIVE | c_long::from(O_CLOEXEC);
    // SAFETY: the path outlives the call, and a non-negative result is a new descriptor.
    unsafe {
        let made = syscall(SYS_OPEN_TREE, AT_FDCWD, path.as_ptr(), flags);
        Ok(OwnedFd::from_raw_fd(check(c_int::try_from(made).unwrap_or(-1))?))
    }
}

pub(crate) fn attach_mounts(mounts: &OwnedFd, path: &CStr) -> io::Result<()> {
    let from = c_long::from(mounts.as_raw_fd());
    // SAFETY: both strings outlive the call.
    let result =
        unsafe { syscall(SYS_MOVE_MOUNT, from, c"".as_ptr(), AT_FDCWD, path.as_ptr(), MOVE_MOUNT_F_EMPTY_PATH) };
    check(c_int::try_from(result).unwrap_or(-1)).map(drop)
}

/// Does nothing if the path is no mount point.
pub(crate) fn unmount(path: &CStr) {
    // SAFETY: the path outlives the call.
    unsafe { umount2(path.as_ptr(), MNT_DETACH | UMOUNT_NOFOLLOW) };
}

/// Moves this thread into a copy of a mount namespace, from which no change spreads to the original.
pub(crate) fn enter_copy_of_mounts(namespace: BorrowedFd<'_>) -> io::Result<()> {
    let none = std::ptr::null();
    // SAFETY: the descriptor table is not unshared, and `mount` ignores the null arguments of a change of propagation.
    unsafe {
        check(unshare(CLONE_FS))?;
        check(setns(namespace.as_raw_fd(), CLONE_NEWNS))?;
        check(unshare(CLONE_NEWNS))?;
        check(mount(none, c"/".as_ptr(), none, MS_REC | MS_PRIVATE, none.cast())).map(drop)
    }
}

/// Makes the next child PID 1 of a new namespace, which later children join.
pub(crate) fn nest_children() -> io::Result<()> {
    // SAFETY: the descriptor table is not unshared.
    check(unsafe { unshare(CLONE_NEWPID) }).map(drop)
}

pub(crate) fn start_children_in(namespace: BorrowedFd<'_>) {
    setns(namespace.as_raw_fd(), CLONE_NEWPID);
}

/// Whether the PID namespace of this process's children has lost its first process. See `pid_namespaces(7)`.
pub(crate) fn is_namespace_closed() -> bool {
    // SAFETY: the child only exits.
    match check(unsafe { fork() }) {
        Ok(0) => _exit(0),
        Ok(child) => {
            discard(child);
            false
        }
        Err(error) => error.kind() == io::ErrorKind::OutOfMemory,
    }
}

/// Has the command mount the `/proc` of its own PID namespace, and put these mounts over parts of it.
pub(crate) fn mount_proc_before_exec(command: &mut Command, masks: Vec<(CString, OwnedFd)>) {
    let mount_proc = move || {
        let kind = c"proc".as_ptr();
        // SAFETY: the strings are static, and `proc` takes no data.
        check(unsafe { mount(kind, c"/proc".as_ptr(), kind, MS_NOSUID_NODEV_NOEXEC, std::ptr::null()) })?;
        masks.iter().try_for_each(|(path, mask)| attach_mounts(mask, path))
    };
    // SAFETY: the closure makes system calls only, and takes no lock.
    unsafe { command.pre_exec(mount_proc) };
}

/// Does something with another user's right to files. Only this thread is affected.
pub fn with_file_access_of<T>(uid: u32, gid: u32, work: impl FnOnce() -> T) -> T {
    let own_gid = setfsgid(gid);
    let own_uid = setfsuid(uid);
    let result = work();
    setfsuid(own_uid.cast_unsigned());
    setfsgid(own_gid.cast_unsigned());
    result
}

fn discard(child: i32) {
    kill(child, SIGKILL);
    // SAFETY: the status may be null.
    unsafe { waitpid(child, std::ptr::null_mut(), 0) };
}

/// As [`Command::spawn`], which would wait for ever if another process stopped the child before its program began.
pub(crate) fn spawn(command: &mut Command) -> io::Result<i32> {
    let (mut report, mut reporter) = io::pipe()?;
    // SAFETY: the child only allocates, which the C library keeps possible after `fork`, and then execs or exits.
    let pid = check(unsafe { fork() })?;
    if pid == 0 {
        let errno = command.exec().raw_os_error().unwrap_or(EINVAL);
        let _ = reporter.write_all(&errno.to_ne_bytes());
        _exit(127);
    }
    drop(reporter);
    // SAFETY: the pointer leads to one entry.
    let has_news = unsafe { poll(&mut PollFd(report.as_raw_fd(), POLLIN, 0), 1, EXEC_PATIENCE_MILLIS) } > 0;
    let mut errno = [0; 4];
    if !has_news || report.read_exact(&mut errno).is_err() {
        return Ok(pid);
    }
    discard(pid);
    Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
}

/// Whether this kernel can confine signals to a container's own processes.
pub fn can_scope() -> bool {
    // SAFETY: with no attributes and flag 1, the call only returns Landlock's version.
    unsafe { syscall(SYS_LANDLOCK_CREATE_RULESET, std::ptr::null::<u8>(), usize::MIN, c_ulong::from(true)) >= 6 }
}

/// Enters a Landlock domain (Linux 6.12), from which no outside process can be signalled or opened through `/proc`.
pub fn scope() -> bool {
    let attributes = [0, 0, LANDLOCK_SCOPE_SIGNAL];
    // SAFETY: the array is a `landlock_ruleset_attr`, and a non-negative result is a new descriptor.
    unsafe {
        let made = syscall(SYS_LANDLOCK_CREATE_RULESET, &raw const attributes, size_of_val(&attributes), c_ulong::MIN);
        let Some(ruleset) = c_int::try_from(made).ok().filter(|file| *file >= 0) else { return false };
        let _closed_on_return = OwnedFd::from_raw_fd(ruleset);
        syscall(SYS_LANDLOCK_RESTRICT_SELF, made, c_ulong::MIN) == 0
    }
}

/// A descriptor that becomes readable when a child ends.
pub fn child_signals() -> io::Result<File> {
    let mut signals = SignalSet::default();
    signals[0] = 1 << (SIGCHLD - 1);
    // SAFETY: the set outlives both calls, and `signalfd` returns a new descriptor.
    unsafe {
        check(sigprocmask(SIG_BLOCK, &raw const signals, std::ptr::null_mut()))?;
        Ok(File::from_raw_fd(check(signalfd(-1, &raw const signals, O_CLOEXEC | O_NONBLOCK))?))
    }
}

/// Waits for a request or a child's end, and says whether there is a request.
pub(crate) fn wait(control: &File, mut children: &File) -> io::Result<bool> {
    let mut files = [PollFd(control.as_raw_fd(), POLLIN, 0), PollFd(children.as_raw_fd(), POLLIN, 0)];
    // SAFETY: the count is the array's length.
    match check(unsafe { poll(files.as_mut_ptr(), 2, -1) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
        _ => {}
    }
    let _ = children.read(&mut [0; 128]);
    Ok(files[0].2 != 0)
}

/// A child that has ended, and its status.
pub fn reap() -> Option<(i32, i32)> {
    let mut status = 0;
    // SAFETY: `status` is a valid place to write to.
    let pid = unsafe { waitpid(-1, &raw mut status, WNOHANG) };
    (pid > 0).then_some((pid, status))
}

pub(crate) fn signal(pid: i32, signal: c_int) {
    kill(pid, signal);
}

pub(crate) fn may_signal(pid: i32) -> bool {
    kill(pid, 0) == 0
}

pub(crate) fn send(mut control: &File, message: &[u8]) -> io::Result<()> {
    control.write_all(message)
}

/// One request and its descriptors, or `None` when the host has hung up.
pub(crate) fn receive(control: &File) -> io::Result<Option<(u8, Vec<OwnedFd>)>> {
    let mut byte = 0;
    let mut part = IoVec(&raw mut byte, 1);
    let mut rights = Rights { size: 0, level_and_type: [0; 2], files: [-1; 4] };
    let mut message = MessageHeader {
        name: [0; 2],
        parts: &raw mut part,
        part_count: 1,
        rights: &raw mut rights,
        rights_size: size_of::<Rights>(),
        flags: 0,
    };
    // SAFETY: every pointer in the message leads to a local of the stated size.
    match unsafe { recvmsg(control.as_raw_fd(), &raw mut message, MSG_CMSG_CLOEXEC) } {
        ..0 => return Err(io::Error::last_os_error()),
        0 => return Ok(None),
        _ => {}
    }
    // SAFETY: the kernel has just made the descriptors that it wrote over the placeholders.
    let files = rights.files.into_iter().filter(|file| *file >= 0).map(|file| unsafe { OwnedFd::from_raw_fd(file) });
    Ok(Some((byte, files.collect())))
}

pub(crate) fn current_core() -> usize {
    usize::try_from(sched_getcpu()).unwrap_or(0)
}

/// The cores on which a thread may run. 0 is the calling thread.
pub(crate) fn affinity(thread: i32) -> io::Result<Cores> {
    let mut mask: CoreMask = [0; 128];
    // SAFETY: the size is the mask's.
    check(unsafe { sched_getaffinity(thread, size_of::<CoreMask>(), &raw mut mask) })?;
    Ok((0..mask.len() * 64).filter(|core| mask[core / 64] & (1 << (core % 64)) != 0).collect())
}

pub(crate) fn set_affinity(thread: i32, cores: &Cores) -> io::Result<()> {
    let mut mask: CoreMask = [0; 128];
    for core in cores {
        mask[core / 64] |= 1 << (core % 64);
    }
    // SAFETY: the size is the mask's.
    check(unsafe { sched_setaffinity(thread, size_of::<CoreMask>(), &raw const mask) }).map(drop)
}

/// Does something with another effective user id. Only this thread is affected, unlike with the C library's `seteuid`.
pub(crate) fn as_user(uid: u32, work: impl FnOnce()) {
    let unchanged: c_long = -1;
    // SAFETY: the call takes only numbers. The real id stays root's, so the way back is open.
    let switch = |uid: u32| unsafe { syscall(SYS_SETRESUID, unchanged, c_long::from(uid), unchanged) };
    switch(uid);
    work();
    switch(0);
    // A change of user resets this to the machine's `fs.suid_dumpable`.
    let _ = set(PR_SET_DUMPABLE, 0, 0);
}

/// This needs `CAP_SYS_ADMIN` or `no_new_privs`.
fn add_filter(instructions: &[crate::filter::Instruction]) -> io::Result<()> {
    let length = u16::try_from(instructions.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
    let filter = Filter(length, instructions.as_ptr());
    set(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (&raw const filter) as c_ulong).map(drop)
}

/// Has this process and all that it starts stop for their tracer at these calls. Setuid bits then give nothing.
pub fn stop_for_tracer(calls: &[crate::TracedCall]) -> io::Result<()> {
    set(PR_SET_NO_NEW_PRIVS, 1, 0)?;
    add_filter(&crate::filter::stopping_at(calls))
}

/// Gives the command its session, filter, working directory and user.
pub(crate) fn become_before_exec(command: &mut Command, launch: &Launch) -> io::Result<()> {
    let Launch { uid, gid, groups, no_new_privileges, terminal, .. } = launch.clone();
    let workdir = CString::new(launch.workdir.as_str())?;
    // Only a grader has one of these. The kernel lets no process look into one that has a capability which it
    // lacks, so the grader keeps it even when it is not root.
    let is_held = |capability: &c_ulong| set(PR_CAPBSET_READ, *capability, 0).is_ok_and(|held| held == 1);
    let shield = [CAP_WAKE_ALARM, CAP_MKNOD].into_iter().find(is_held).filter(|_| uid != 0);
    let without_mounts = crate::filter::without_mounts();
    let without_raw_sockets = crate::raw_sockets::filter();
    let cores = crate::cores::for_command();
    let has_net_raw = is_held(&CAP_NET_RAW);
    let prepare = move || {
        // When memory runs out, the kernel should pick the command and not this process.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        check(setsid())?;
        if let Some(cores) = &cores {
            // This fails only if the cores have since been taken from the container.
            let _ = set_affinity(0, cores);
        }
        if no_new_privileges {
            set(PR_SET_NO_NEW_PRIVS, 1, 0)?;
        }
        // This needs the capability that the calls themselves need, so where it fails they were never of any use.
        let _ = add_filter(&without_mounts);
        if has_net_raw && without_raw_sockets.as_ref().is_none_or(|filter| add_filter(filter).is_err()) {
            set(PR_CAPBSET_DROP, CAP_NET_RAW, 0)?;
        }
        // SAFETY: each pointer leads to a live value of the size that the call expects.
        unsafe {
            check(sigprocmask(SIG_SETMASK, &SignalSet::default(), std::ptr::null_mut()))?;
            if terminal {
                check(ioctl(0, TIOCSCTTY, 0))?;
            }
            check(chdir(c"/".as_ptr()))?;
            check(chdir(workdir.as_ptr()))?;
            // A user namespace with a single id forbids this call, and has no other user to become.
            if setgroups(groups.len(), groups.as_ptr()) < 0 && uid != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        set(PR_SET_KEEPCAPS, shield.is_some().into(), 0)?;
        check(setgid(gid))?;
        check(setuid(uid))?;
        if let Some(shield) = shield {
            change_capabilities(|sets| {
                *sets = Capabilities::default();
                sets[usize::from(shield >= 32)] = [1 << (shield % 32); 3];
            })?;
            set(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, shield)?;
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls only, and takes no lock.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}
