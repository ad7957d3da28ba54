//! How a shared grader comes by the agent's files.
//!
//! The grader's container starts on a root that the agent cannot touch, because a runtime reads and makes files in the
//! root that it is given. Only then does it move into a copy of the agent's mounts. Every path that it uses there is a
//! mount point on the agent's side, which the agent can neither remove nor replace.

use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;

use crate::sys;

/// These describe the grader's own container. `/proc` also has to, when the agent's processes have all ended.
const REPLACED: [&CStr; 2] = [c"/proc", c"/sys"];
/// The agent has decoys at these paths.
const COVERED: [&CStr; 2] = [c"/tests", c"/logs/verifier"];
/// Only an agent with a program of its own has this.
const AGENT_PROGRAM: &CStr = c"/dev/sealrun";

/// Moves this thread into a private copy of the agent's mount namespace, and takes the grader's own mounts along.
pub fn enter(agent: BorrowedFd<'_>) -> io::Result<()> {
    let mut own = Vec::new();
    for path in REPLACED.into_iter().chain(COVERED) {
        own.push((path, sys::copy_mounts(path)?));
    }
    sys::enter_copy_of_mounts(agent)?;
    for path in REPLACED.into_iter().chain([AGENT_PROGRAM]) {
        sys::unmount(path);
    }
    own.iter().try_for_each(|(path, mounts)| sys::attach_mounts(mounts, path))
}
