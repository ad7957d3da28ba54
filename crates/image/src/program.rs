//! Runs buildah and mmdebstrap so that nothing of theirs outlives the job, or us.
//!
//! Each runs in new PID and mount namespaces. When the first process there dies, the kernel kills the rest, even those
//! that have left the process group, and drops their mounts.

use std::process::Command;

use sealrun_host::require_program;

use crate::error::Result;

/// A command for [`Job::run`](crate::job::Job::run).
pub(crate) fn contained(program: &str) -> Result<Command> {
    let program = require_program(program)?;
    let mut command = Command::new(require_program("unshare")?);
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as PID 1, to reap orphans, and keeps the user's umask out of the image.
    command.args(["/bin/sh", "-c", r#"umask 022; "$@"; exit $?"#, "sh"]).arg(program);
    Ok(command)
}
