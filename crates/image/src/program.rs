//! Runs buildah and mmdebstrap so that nothing of theirs outlives the job, or us.
//!
//! Each runs in new PID and mount namespaces. When the first process there dies, the kernel kills the rest, even those
//! that have left the process group, and drops their mounts.

use std::path::PathBuf;
use std::process::Command;

use sealrun_host::find_program;

use crate::error::{Error, Result};

pub(crate) fn require(program: &'static str) -> Result<PathBuf> {
    find_program(program).ok_or(Error::MissingProgram(program))
}

/// A command for [`Job::run`](crate::job::Job::run).
pub(crate) fn contained(program: &'static str) -> Result<Command> {
    let program = require(program)?;
    let mut command = Command::new(require("unshare")?);
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as PID 1, to reap orphans, and keeps the user's umask out of the image.
    command.args(["/bin/sh", "-c", r#"umask 022; "$@"; exit $?"#, "sh"]).arg(program);
    Ok(command)
}
