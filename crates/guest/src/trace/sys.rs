//! `ptrace` and the few other calls that rustix lacks.
#![expect(unsafe_code, reason = "ptrace has no safe wrapper that reads a stopped call on both architectures")]

use std::io;
use std::mem::MaybeUninit;

use libc::{c_int, c_long, c_ulong, user_regs_struct};

/// A thread's id.
pub(super) type Thread = i32;

const PTRACE_PEEKDATA: c_long = 2;
const PTRACE_CONT: c_long = 7;
const PTRACE_SYSCALL: c_long = 24;
const PTRACE_GETEVENTMSG: c_long = 0x4201;
const PTRACE_GETREGSET: c_long = 0x4204;
const PTRACE_SETREGSET: c_long = 0x4205;
const PTRACE_SEIZE: c_long = 0x4206;
const PTRACE_LISTEN: c_long = 0x4208;
const PTRACE_GET_SYSCALL_INFO: c_long = 0x420E;
const NT_PRSTATUS: usize = 1;
const OPTIONS: c_int = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_EXITKILL;

/// A `struct ptrace_syscall_info`, as it is at a seccomp stop.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct StoppedCall {
    _kind: u32,
    pub(super) architecture: u32,
    _pointers: [u64; 2],
    pub(super) number: u64,
    pub(super) arguments: [u64; 6],
}

/// # Safety
/// `data` must be a number, or the address of what this request reads or writes.
unsafe fn ptrace(request: c_long, thread: Thread, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller vouches for `data`. No request here takes `address` for memory of this process.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(thread), address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether this is the child. The process must have one thread.
pub(super) fn fork() -> io::Result<bool> {
    // SAFETY: with one thread, no lock is held by a thread that the child lacks.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok(pid == 0),
    }
}

/// Ends a child of [`fork`].
pub(super) fn exit() -> ! {
    // SAFETY: it takes a number, and does not return.
    unsafe { libc::_exit(0) }
}

/// Under Yama, only an ancestor may trace a process, unless that allows it.
pub(super) fn allow_any_tracer(is_allowed: bool) {
    // SAFETY: it takes numbers only. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, if is_allowed { c_ulong::MAX } else { 0 }, 0, 0, 0) };
}

pub(super) fn seize(thread: Thread) -> io::Result<()> {
    // SAFETY: the data is a number.
    unsafe { ptrace(PTRACE_SEIZE, thread, 0, OPTIONS as usize) }
}

/// The next thread that stops or ends, and its status. `None` when none is left.
pub(super) fn wait() -> Option<(Thread, c_int)> {
    let mut status = 0;
    // SAFETY: `status` is a valid place to write to.
    let thread = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) };
    (thread > 0).then_some((thread, status))
}

/// How a stopped thread goes on.
#[derive(Debug, Clone, Copy)]
pub(super) enum Resume {
    /// With this signal, or with none if that is 0.
    Run(c_int),
    UntilTheCallEnds,
    /// It stays stopped until it gets `SIGCONT`.
    Stopped,
}

pub(super) fn resume(thread: Thread, how: Resume) {
    let (request, signal) = match how {
        Resume::Run(signal) => (PTRACE_CONT, signal),
        Resume::UntilTheCallEnds => (PTRACE_SYSCALL, 0),
        Resume::Stopped => (PTRACE_LISTEN, 0),
    };
    // SAFETY: the data is a number. It fails only if the thread has been killed.
    let _ = unsafe { ptrace(request, thread, 0, signal.unsigned_abs() as usize) };
}

pub(super) fn stopped_call(thread: Thread) -> io::Result<StoppedCall> {
    let mut call = StoppedCall::default();
    // SAFETY: the kernel writes no more than the given size.
    unsafe { ptrace(PTRACE_GET_SYSCALL_INFO, thread, size_of::<StoppedCall>(), (&raw mut call).expose_provenance())? };
    Ok(call)
}

/// At the event of an `exec`, the id that the thread had before.
pub(super) fn former_id(thread: Thread) -> Option<Thread> {
    let mut id: c_ulong = 0;
    // SAFETY: the kernel writes one `unsigned long`.
    unsafe { ptrace(PTRACE_GETEVENTMSG, thread, 0, (&raw mut id).expose_provenance()).ok()? };
    id.try_into().ok()
}

/// Reads a thread's memory in one call, which is quicker than [`peek`]. The kernel allows it only for the same user.
pub(super) fn read_memory(thread: Thread, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let address = std::ptr::without_provenance_mut(usize::try_from(address).map_err(io::Error::other)?);
    let here = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let there = libc::iovec { iov_base: address, iov_len: buffer.len() };
    // SAFETY: the first vector describes the buffer, and the second is an address in the other process.
    let count = unsafe { libc::process_vm_readv(thread, &raw const here, 1, &raw const there, 1, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// Eight bytes of a thread's memory. Unlike the other ways to read it, this does not compare users.
pub(super) fn peek(thread: Thread, address: u64) -> io::Result<u64> {
    let mut word = 0_u64;
    let address = usize::try_from(address).map_err(io::Error::other)?;
    // SAFETY: the kernel writes one word.
    unsafe { ptrace(PTRACE_PEEKDATA, thread, address, (&raw mut word).expose_provenance())? };
    Ok(word)
}

/// # Safety
/// `value` must point to a `T`, which must be what the kernel keeps in this set.
unsafe fn register_set<T>(request: c_long, thread: Thread, set: usize, value: *mut T) -> io::Result<()> {
    let mut part = libc::iovec { iov_base: value.cast(), iov_len: size_of::<T>() };
    // SAFETY: the vector describes one value, for which the caller vouches.
    unsafe { ptrace(request, thread, set, (&raw mut part).expose_provenance()) }
}

fn set_registers(thread: Thread, mut registers: user_regs_struct) -> io::Result<()> {
    // SAFETY: this is the type of the general registers.
    unsafe { register_set(PTRACE_SETREGSET, thread, NT_PRSTATUS, &raw mut registers) }
}

/// The registers of a call that has been put off.
pub(super) struct PutOff(user_regs_struct);

/// Has a thread that is stopped at a call run `prctl(PR_SET_DUMPABLE, 1)` in its place.
pub(super) fn make_readable(thread: Thread) -> io::Result<PutOff> {
    let mut place = MaybeUninit::<user_regs_struct>::zeroed();
    // SAFETY: this is the type of the general registers, and any bytes are a value of it.
    let original = unsafe {
        register_set(PTRACE_GETREGSET, thread, NT_PRSTATUS, place.as_mut_ptr())?;
        place.assume_init()
    };
    let mut changed = original;
    let option = u64::from(libc::PR_SET_DUMPABLE.cast_unsigned());
    #[cfg(target_arch = "x86_64")]
    {
        (changed.orig_rax, changed.rdi, changed.rsi) = (libc::SYS_prctl.cast_unsigned(), option, 1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        (changed.regs[0], changed.regs[1]) = (option, 1);
        let mut number = c_int::try_from(libc::SYS_prctl).map_err(io::Error::other)?;
        // SAFETY: this set is one `int`.
        unsafe { register_set(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &raw mut number)? };
    }
    set_registers(thread, changed)?;
    Ok(PutOff(original))
}

/// Once the call in its place has ended, steps back to the instruction that made the original one.
pub(super) fn repeat(thread: Thread, PutOff(mut registers): PutOff) -> io::Result<()> {
    #[cfg(target_arch = "x86_64")]
    {
        (registers.rip, registers.rax) = (registers.rip - 2, registers.orig_rax);
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        registers.pc -= 4;
    }
    set_registers(thread, registers)
}
