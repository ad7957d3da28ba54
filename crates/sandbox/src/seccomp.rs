//! The capabilities that a sandbox has, and the system calls that it may make.
//!
//! As in Docker's default profile, whatever is not listed fails. Left out on purpose: mounts, new namespaces, kernel
//! modules, keyrings, BPF, `io_uring`, `userfaultfd`, performance counters, file handles and setting the clock.

use serde_json::{Value, json};

/// Docker's defaults, less `MKNOD` (an ordinary user has no device cgroup). `NET_RAW` only lets `ping` start: a command
/// has it only under a filter that refuses every raw socket (`raw_sockets` in `sealrun-init`).
pub(crate) const CAPABILITIES: [&str; 13] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_NET_RAW",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

const EPERM: u32 = 1;
const ENOSYS: u32 = 38;
/// Every `CLONE_NEW*` flag.
const NEW_NAMESPACES: u64 = 0x7E02_0000;
/// Socket families past the network namespace (vsock) or into rarely used kernel code (the crypto interface) are out.
/// These are Unix, IPv4, IPv6 and netlink.
const SOCKET_FAMILIES: [u64; 4] = [1, 2, 10, 16];
/// The default, 32-bit, no address randomisation (debuggers), both of those, and the query.
const PERSONALITIES: [u64; 5] = [0, 8, 0x4_0000, 0x4_0008, 0xFFFF_FFFF];

const FILES: &str = "access cachestat chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 \
    faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock \
    fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 ioctl lchown link linkat lseek lstat mkdir \
    mkdirat mknod mknodat name_to_handle_at newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 \
    pwritev pwritev2 read readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat \
    statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat \
    utimes vmsplice write writev fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr \
    lremovexattr lsetxattr removexattr setxattr";
const EVENTS: &str = "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex \
    futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents \
    io_pgetevents io_setup io_submit poll ppoll pselect6 select";
const MEMORY: &str = "brk get_mempolicy madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 mlockall \
    mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect remap_file_pages";
const PROCESSES: &str = "arch_prctl execve execveat exit exit_group fork get_robust_list get_thread_area getcpu \
    getpgid getpgrp getpid getppid getpriority getrandom getrlimit getrusage getsid gettid ioprio_get ioprio_set \
    landlock_add_rule landlock_create_ruleset landlock_restrict_self modify_ldt pidfd_open prctl prlimit64 \
    process_mrelease process_vm_readv process_vm_writev ptrace restart_syscall rseq sched_get_priority_max \
    sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval \
    sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp set_robust_list \
    set_thread_area set_tid_address setpgid setpriority setrlimit setsid sysinfo times uname vfork wait4 waitid";
const IDENTITY: &str = "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid \
    setgid setgroups setregid setresgid setresuid setreuid setuid";
const SIGNALS_AND_TIME: &str = "adjtimex alarm clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer \
    gettimeofday kill nanosleep pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo \
    rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 tgkill time \
    timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime \
    timerfd_settime tkill";
const MESSAGES: &str = "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg \
    recvmsg sendmmsg sendmsg sendto setsockopt shutdown socketpair mq_getsetattr mq_notify mq_open mq_timedreceive \
    mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget";
/// The names that only 32-bit programs use.
const NARROW: &str = "_llseek _newselect chown32 clock_getres_time64 clock_gettime64 clock_nanosleep_time64 \
    fadvise64_64 fchown32 fcntl64 fstat64 fstatat64 fstatfs64 ftruncate64 futex_time64 getegid32 geteuid32 getgid32 \
    getgroups32 getresgid32 getresuid32 getuid32 ipc lchown32 lstat64 mmap2 ppoll_time64 pselect6_time64 recv \
    recvmmsg_time64 rt_sigtimedwait_time64 send sendfile64 set_tls setfsgid32 setfsuid32 setgid32 setgroups32 \
    setregid32 setresgid32 setresuid32 setreuid32 setuid32 sigprocmask sigreturn stat64 statfs64 timer_gettime64 \
    timer_settime64 timerfd_gettime64 timerfd_settime64 truncate64 ugetrlimit utimensat_time64 waitpid";

pub(crate) fn profile() -> Value {
    let groups = [FILES, EVENTS, MEMORY, PROCESSES, IDENTITY, SIGNALS_AND_TIME, MESSAGES, NARROW];
    let allowed: Vec<&str> = groups.iter().flat_map(|group| group.split_whitespace()).collect();
    let when = |name: &str, first: Value| json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [first]});
    let equal = |name, value: u64| when(name, json!({"index": 0, "value": value, "op": "SCMP_CMP_EQ"}));
    let mut rules = vec![
        json!({"names": allowed, "action": "SCMP_ACT_ALLOW"}),
        when("clone", json!({"index": 0, "value": NEW_NAMESPACES, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"})),
        // Its flags are behind a pointer, where a filter cannot look. On ENOSYS the C library falls back to `clone`.
        json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS}),
    ];
    rules.extend(SOCKET_FAMILIES.map(|family| equal("socket", family)));
    rules.extend(PERSONALITIES.map(|personality| equal("personality", personality)));
    let architectures = if cfg!(target_arch = "x86_64") {
        ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"]
    } else {
        ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]
    };
    json!({"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": EPERM, "architectures": architectures, "syscalls": rules})
}

/// For a guest that enters another container's mounts. Its commands lack the capability that these calls need, and
/// can make no user namespace in which they would have it.
pub(crate) fn profile_with_mounts() -> Value {
    const NEW_USER_NAMESPACE: u64 = 0x1000_0000;
    let no_user = json!({"index": 0, "value": NEW_USER_NAMESPACE, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"});
    let mut profile = profile();
    profile["syscalls"].as_array_mut().expect("the profile has rules").extend([
        json!({"names": ["mount", "move_mount", "open_tree", "setns", "umount2"], "action": "SCMP_ACT_ALLOW"}),
        json!({"names": ["unshare"], "action": "SCMP_ACT_ALLOW", "args": [no_user]}),
    ]);
    profile
}
