//! Seccomp filters that are added to the runtime's for each command, and the classic BPF that they are written in.

/// One instruction: the operation, how far to jump if true and if false, and the operand.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Instruction(u16, u8, u8, u32);

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

// What is loaded are the fields of `struct seccomp_data`. See seccomp(2).
pub(crate) const LOAD_CALL: Instruction = Instruction(LOAD, 0, 0, 0);
pub(crate) const LOAD_ARCHITECTURE: Instruction = Instruction(LOAD, 0, 0, 4);
pub(crate) const ALLOW: Instruction = Instruction(RETURN, 0, 0, 0x7FFF_0000);
/// The call fails with `EPERM`.
pub(crate) const REFUSE: Instruction = Instruction(RETURN, 0, 0, 0x5_0001);

/// The call waits for the process's tracer.
const TRACE: Instruction = Instruction(RETURN, 0, 0, 0x7FF0_0000);

/// The `AUDIT_ARCH_*` of this machine's 64-bit programs.
pub const NATIVE_ARCHITECTURE: u32 = REFUSED[0].0;

/// For each `AUDIT_ARCH_*`, its numbers for `mount`, `umount2`, `unshare`, `setns`, `open_tree` and `move_mount`.
#[cfg(target_arch = "x86_64")]
const REFUSED: [(u32, [u32; 6]); 2] =
    [(0xC000_003E, [165, 166, 272, 308, 428, 429]), (0x4000_0003, [21, 52, 310, 346, 428, 429])];
#[cfg(not(target_arch = "x86_64"))]
const REFUSED: [(u32, [u32; 6]); 2] =
    [(0xC000_00B7, [40, 39, 97, 268, 428, 429]), (0x4000_0028, [21, 52, 337, 375, 428, 429])];

/// Takes from commands the calls that only the first process needs.
pub(crate) fn without_mounts() -> Vec<Instruction> {
    let mut program = vec![LOAD_ARCHITECTURE];
    for (architecture, calls) in REFUSED {
        let mut block = vec![LOAD_CALL];
        for call in calls {
            block.extend(if_equal(call, &[REFUSE]));
        }
        block.push(ALLOW);
        program.extend(if_equal(architecture, &block));
    }
    program.push(ALLOW);
    program
}

/// A system call that a tracer wants to see.
#[derive(Debug, Clone, Copy)]
pub struct TracedCall {
    pub number: u32,
    /// The index of its `AT_*` flags. With `AT_EMPTY_PATH` there, it is about an open file, and is not stopped.
    pub flags: Option<u32>,
}

/// Stops the process for its tracer at each of these calls, and at every call of a 32-bit program.
pub(crate) fn stopping_at(calls: &[TracedCall]) -> Vec<Instruction> {
    const AT_EMPTY_PATH: u32 = 0x1000;
    let mut native = vec![LOAD_CALL];
    for call in calls {
        let mut block = Vec::new();
        if let Some(index) = call.flags {
            block.extend([load_argument(index), mask(AT_EMPTY_PATH)]);
            block.extend(if_equal(AT_EMPTY_PATH, &[ALLOW]));
        }
        block.push(TRACE);
        native.extend(if_equal(call.number, &block));
    }
    native.push(ALLOW);
    [vec![LOAD_ARCHITECTURE], if_equal(NATIVE_ARCHITECTURE, &native), vec![TRACE]].concat()
}

/// Loads the lower half of an argument, which is all that the kernel reads of an `int`.
pub(crate) fn load_argument(index: u32) -> Instruction {
    Instruction(LOAD, 0, 0, 16 + 8 * index)
}

/// Keeps only these bits of the value that was loaded last.
pub(crate) fn mask(bits: u32) -> Instruction {
    Instruction(AND, 0, 0, bits)
}

/// Runs `block`, which must end in [`ALLOW`] or [`REFUSE`], if the value that was loaded last is `value`.
pub(crate) fn if_equal(value: u32, block: &[Instruction]) -> Vec<Instruction> {
    guarded(JUMP_IF_EQUAL, value, block)
}

pub(crate) fn if_at_least(value: u32, block: &[Instruction]) -> Vec<Instruction> {
    guarded(JUMP_IF_AT_LEAST, value, block)
}

fn guarded(jump: u16, value: u32, block: &[Instruction]) -> Vec<Instruction> {
    let length = u8::try_from(block.len()).expect("each block is short");
    [&[Instruction(jump, 0, length, value)], block].concat()
}
