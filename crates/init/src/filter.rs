//! A second seccomp filter, which takes from commands the calls that only the first process needs.

/// One instruction of classic BPF: the operation, how far to jump if true and if false, and the operand.
#[repr(C)]
pub(crate) struct Instruction(u16, u8, u8, u32);

const LOAD: u16 = 0x20;
const JUMP_IF_EQUAL: u16 = 0x15;
const RETURN: u16 = 0x06;
/// Offsets in `seccomp_data`.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ALLOW: u32 = 0x7FFF_0000;
const FAIL_WITH_EPERM: u32 = 0x5_0001;

/// For each `AUDIT_ARCH_*`, its numbers for `mount`, `umount2`, `unshare`, `setns`, `open_tree` and `move_mount`.
#[cfg(target_arch = "x86_64")]
const REFUSED: [(u32, [u32; 6]); 2] =
    [(0xC000_003E, [165, 166, 272, 308, 428, 429]), (0x4000_0003, [21, 52, 310, 346, 428, 429])];
#[cfg(not(target_arch = "x86_64"))]
const REFUSED: [(u32, [u32; 6]); 2] =
    [(0xC000_00B7, [40, 39, 97, 268, 428, 429]), (0x4000_0028, [21, 52, 337, 375, 428, 429])];

pub(crate) fn without_mounts() -> Vec<Instruction> {
    let mut program = Vec::new();
    for (architecture, calls) in REFUSED {
        program.push(Instruction(LOAD, 0, 0, ARCHITECTURE));
        // Past one load, and two instructions for each call.
        program.push(Instruction(JUMP_IF_EQUAL, 0, 13, architecture));
        program.push(Instruction(LOAD, 0, 0, CALL));
        for call in calls {
            program.push(Instruction(JUMP_IF_EQUAL, 0, 1, call));
            program.push(Instruction(RETURN, 0, 0, FAIL_WITH_EPERM));
        }
    }
    program.push(Instruction(RETURN, 0, 0, ALLOW));
    program
}
