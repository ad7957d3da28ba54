//! Recording every path that a command, and all that it starts, opens, looks for or executes.
//!
//! The guest program is put in front of the command. It starts a tracer beside itself, installs a seccomp filter that
//! stops only the calls that take a path, and becomes the command. So nothing is needed from the image, and static
//! programs are seen like any other.
//!
//! Seccomp notification was rejected. It would leave `ptrace` free for a grader that uses a debugger, but with no
//! `CAP_SYS_PTRACE` it cannot read the memory of a process that has changed user, and a pod cannot have that capability.

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(target_os = "linux")]
mod tracer;

use serde::{Deserialize, Serialize};
#[cfg(target_os = "linux")]
pub use tracer::run;

use crate::wire::Wire;

/// The guest program's arguments are this word, the file for the trace, and then the command.
pub const COMMAND: &str = "trace";
pub const MAX_ACCESSES: usize = 200_000;

/// What was done with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Asking whether it exists, or what it is.
    Look,
    Read,
    /// Opening a folder, as for a list of its names.
    List,
    /// Creating, changing or removing it.
    Write,
    Run,
    /// The program that a [`Action::Run`] came to: the file behind its links, or a script's interpreter.
    Load,
}

/// One use of a path. A use that is the same in every field is recorded only the first time.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub action: Action,
    /// Absolute and with no `..`. A read through a link is recorded for both paths.
    pub path: String,
    /// Whether something was there beforehand.
    pub found: bool,
    /// The effective user id.
    pub user: u32,
    /// The file name of the program that did it. For a script, that is its interpreter.
    pub program: String,
    /// For [`Action::Run`], the files that exist and that the arguments name.
    pub operands: Vec<String>,
}

/// Why a trace lacks something.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlindSpot {
    /// The command could not be traced at all, for this reason.
    Refused(String),
    /// This program is built for 32 bits.
    NarrowProgram(String),
    /// There were more than [`MAX_ACCESSES`].
    TooMany,
}

/// Paths and names are untrusted text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// In the order in which they happened.
    pub accesses: Vec<Access>,
    pub blind_spots: Vec<BlindSpot>,
}

/// The tracer writes each as it happens, since it is killed with the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Line {
    Access(Access),
    BlindSpot(BlindSpot),
}

impl Trace {
    pub fn refused(why: impl Into<String>) -> Self {
        Self { accesses: Vec::new(), blind_spots: vec![BlindSpot::Refused(why.into())] }
    }

    /// Reads the tracer's file, as far as it is whole.
    pub fn parse(mut bytes: &[u8]) -> Self {
        let mut trace = Self::default();
        while let Some(line) = Line::take_from(&mut bytes) {
            match line {
                Line::Access(access) => trace.accesses.push(access),
                Line::BlindSpot(spot) => trace.blind_spots.push(spot),
            }
        }
        if trace == Self::default() { Self::refused("the tracer recorded nothing") } else { trace }
    }
}
