//! Runs git with none of the user's settings, hooks or filters, and no way to reach a remote.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use sealrun_runner::Error;

pub(crate) fn command<A: AsRef<OsStr>>(dir: &Path, arguments: impl IntoIterator<Item = A>) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.envs(["GIT_CONFIG_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS", "GIT_NO_LAZY_FETCH"].map(|name| (name, "1")));
    git.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_ALLOW_PROTOCOL", "").env("GIT_LITERAL_PATHSPECS", "1");
    // Under sudo the checkout is someone else's. Nothing that is run here takes a program from its settings.
    git.args(["-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
    git.arg("-C").arg(dir).args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    git
}

pub(crate) fn spawn(command: &mut Command) -> Result<Child, Error> {
    command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            Error::refused("git is not installed", "install it; on Debian and Ubuntu: `sudo apt-get install git`")
        }
        _ => Error::io("start", Path::new("git"))(error),
    })
}

/// How git ended, well or not.
pub(crate) fn attempt(command: &mut Command) -> Result<Output, Error> {
    spawn(command)?.wait_with_output().map_err(Error::io("wait for", Path::new("git")))
}

pub(crate) fn run<A: AsRef<OsStr>>(dir: &Path, arguments: impl IntoIterator<Item = A>) -> Result<Vec<u8>, Error> {
    succeeded(dir, attempt(&mut command(dir, arguments))?)
}

pub(crate) fn succeeded(dir: &Path, output: Output) -> Result<Vec<u8>, Error> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let message = format!("git failed in {}: {}", dir.display(), String::from_utf8_lossy(&output.stderr).trim());
    Err(Error::refused(message, "check the repository with `git fsck`; a shallow or partial clone may lack objects"))
}
