//! A seccomp filter that makes `CAP_NET_RAW` harmless, so that commands can have it.
//!
//! Debian's `ping` asks for that capability in its file, and the kernel refuses to start such a file unless the
//! capability is in the bounding set. `ping` does not use it where it may open an ICMP datagram socket. With this filter
//! nothing else can: no command gets a raw or packet socket, with which it could read or forge the traffic of a grader
//! or of the gateway, or a transparent one, with which it could send from another's address.
//!
//! The runtime's profile cannot do this job. A pod has none of ours, and libseccomp lets `socketcall` through with any
//! arguments once a rule allows `socket`.

use std::path::Path;

use crate::filter::{
    ALLOW, Instruction, LOAD_ARCHITECTURE, LOAD_CALL, REFUSE, if_at_least, if_equal, load_argument, mask,
};

/// The numbers of the system calls of one instruction set.
struct Calls {
    /// As in `linux/audit.h`.
    architecture: u32,
    socket: u32,
    setsockopt: u32,
    socketcall: Option<u32>,
}

#[cfg(target_arch = "x86_64")]
const INSTRUCTION_SETS: [Calls; 2] = [
    Calls { architecture: 0xC000_003E, socket: 41, setsockopt: 54, socketcall: None },
    Calls { architecture: 0x4000_0003, socket: 359, setsockopt: 366, socketcall: Some(102) },
];
#[cfg(not(target_arch = "x86_64"))]
const INSTRUCTION_SETS: [Calls; 2] = [
    Calls { architecture: 0xC000_00B7, socket: 198, setsockopt: 208, socketcall: None },
    Calls { architecture: 0x4000_0028, socket: 281, setsockopt: 294, socketcall: None },
];
const IO_URING_SETUP: u32 = 425;
/// From here on the numbers are those of x32, which has the same calls again.
const FIRST_X32_CALL: u32 = 0x4000_0000;

const AF_UNIX: u32 = 1;
const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;
const AF_NETLINK: u32 = 16;
const SOCK_TYPE_MASK: u32 = 0xF;
const SOCK_STREAM: u32 = 1;
const SOCK_DGRAM: u32 = 2;
const SOCK_SEQPACKET: u32 = 5;
/// The level and the name of `IP_TRANSPARENT` and `IPV6_TRANSPARENT`.
const TRANSPARENT_OPTIONS: [(u32, u32); 2] = [(0, 19), (41, 75)];
/// The first argument of `socketcall` for `socket` and for `setsockopt`.
const MULTIPLEXED_CALLS: [u32; 2] = [1, 14];

/// The loader of 32-bit x86 programs. Their C library opens every socket through `socketcall`, which the filter must
/// refuse. So where this file exists, commands go without the filter and without the capability.
pub const LOADER_FOR_32_BITS: &str = "/lib/ld-linux.so.2";

/// `None` where commands must not have the capability at all.
pub(crate) fn filter() -> Option<Vec<Instruction>> {
    if Path::new(LOADER_FOR_32_BITS).exists() {
        return None;
    }
    let mut program = vec![LOAD_ARCHITECTURE];
    for calls in &INSTRUCTION_SETS {
        program.extend(if_equal(calls.architecture, &judge_call(calls)));
    }
    program.push(REFUSE);
    Some(program)
}

fn judge_call(calls: &Calls) -> Vec<Instruction> {
    let mut block = vec![LOAD_CALL];
    block.extend(if_at_least(FIRST_X32_CALL, &[REFUSE]));
    block.extend(if_equal(calls.socket, &judge_socket()));
    block.extend(if_equal(calls.setsockopt, &judge_socket_option()));
    // These two keep their arguments in memory, where a filter cannot look.
    block.extend(if_equal(IO_URING_SETUP, &[REFUSE]));
    if let Some(socketcall) = calls.socketcall {
        let mut multiplexed = vec![load_argument(0)];
        for call in MULTIPLEXED_CALLS {
            multiplexed.extend(if_equal(call, &[REFUSE]));
        }
        multiplexed.push(ALLOW);
        block.extend(if_equal(socketcall, &multiplexed));
    }
    block.push(ALLOW);
    block
}

fn judge_socket() -> Vec<Instruction> {
    let mut by_type = vec![load_argument(1), mask(SOCK_TYPE_MASK)];
    for kind in [SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET] {
        by_type.extend(if_equal(kind, &[ALLOW]));
    }
    by_type.push(REFUSE);

    let mut block = vec![load_argument(0)];
    for family in [AF_UNIX, AF_NETLINK] {
        block.extend(if_equal(family, &[ALLOW]));
    }
    for family in [AF_INET, AF_INET6] {
        block.extend(if_equal(family, &by_type));
    }
    block.push(REFUSE);
    block
}

fn judge_socket_option() -> Vec<Instruction> {
    let mut block = vec![load_argument(1)];
    for (level, name) in TRANSPARENT_OPTIONS {
        let by_name = [vec![load_argument(2)], if_equal(name, &[REFUSE]), vec![ALLOW]].concat();
        block.extend(if_equal(level, &by_name));
    }
    block.push(ALLOW);
    block
}
