//! Runs git with none of the user's settings, hooks or filters, and no way to reach a remote.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use sealrun_host::{Deadline, Output, Process, Program, install_hint};

use crate::Error;

const TIMEOUT: Duration = Duration::from_mins(30);
/// The list of a large tree is longer than a program's usual output.
const MAX_OUTPUT_BYTES: usize = 1 << 30;

pub fn command<A: AsRef<OsStr>>(dir: &Path, arguments: impl IntoIterator<Item = A>) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.envs(["GIT_CONFIG_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS", "GIT_NO_LAZY_FETCH"].map(|name| (name, "1")));
    git.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_ALLOW_PROTOCOL", "").env("GIT_LITERAL_PATHSPECS", "1");
    // Under sudo the checkout is someone else's. Nothing that is run here takes a program from its settings.
    git.args(["-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
    git.arg("-C").arg(dir).args(arguments);
    git
}

fn explain(error: sealrun_host::Error) -> Error {
    match error {
        sealrun_host::Error::Missing { .. } => Error::refused("git is not installed", install_hint("git")),
        other => Error::io("run", Path::new("git"))(other.into()),
    }
}

/// Starts git with a pipe to its input.
pub(crate) fn start(command: &mut Command, stderr: Stdio) -> Result<Process, Error> {
    Program::new(command).stdin(Stdio::piped()).stderr(stderr).start().map_err(explain)
}

pub(crate) fn finish(git: &mut Process) -> Result<Output, Error> {
    git.wait(Deadline::after(TIMEOUT)).map_err(explain)
}

/// How git ended, well or not.
pub fn attempt(command: &mut Command) -> Result<Output, Error> {
    Program::new(command).max_stdout(MAX_OUTPUT_BYTES).output(Deadline::after(TIMEOUT)).map_err(explain)
}

pub fn run<A: AsRef<OsStr>>(dir: &Path, arguments: impl IntoIterator<Item = A>) -> Result<Vec<u8>, Error> {
    succeeded(dir, attempt(&mut command(dir, arguments))?)
}

pub fn succeeded(dir: &Path, output: Output) -> Result<Vec<u8>, Error> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let message = format!("git failed in {}: {}", dir.display(), output.stderr.trim());
    Err(Error::refused(message, "check the repository with `git fsck`; a shallow or partial clone may lack objects"))
}
