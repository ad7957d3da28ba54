//! A command, and how it ends.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::{Error, ForeignEntry, User};

/// How often a running command's limits are checked.
pub(crate) const TICK: Duration = Duration::from_millis(20);

#[derive(Debug, Clone)]
pub struct Command {
    /// The program is looked up in the `PATH` of `env`.
    pub argv: Vec<String>,
    /// The whole environment; nothing is inherited.
    pub env: BTreeMap<String, String>,
    pub workdir: String,
    pub user: User,
    pub timeout: Option<Duration>,
    /// Whether what it has put in the background, such as a server, lives on when it times out or is stopped.
    pub spares_background: bool,
}

/// How a command ended. Unless it exited or was signalled, all that it started is dead too, but for what
/// [`Command::spares_background`] spares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    /// The sandbox reached its storage limit.
    StorageFull,
    /// Its [`Control`] asked for it.
    Stopped,
}

/// How a grader's script ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GraderEnding {
    pub ending: Ending,
    /// What other users put in `/logs/verifier` meanwhile. They may have been running the agent's code.
    pub foreign: Vec<ForeignEntry>,
}

/// What the caller gives a command, and how it ends one early.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// The command's whole input. It need not read it.
    pub input: &'a [u8],
    /// Asked many times a second. Once it says yes, the command is ended as by a timeout.
    pub stop: &'a dyn Fn() -> bool,
}

impl Ending {
    pub(crate) fn from_status(status: i32) -> Self {
        let status = ExitStatus::from_raw(status);
        status.code().map_or_else(|| Self::Signalled(status.signal().unwrap_or(0)), Self::Exited)
    }
}

impl Command {
    /// Its variables as `NAME=value`, if no text of its holds a NUL byte.
    pub(crate) fn checked_env(&self) -> Result<Vec<String>, Error> {
        let env: Vec<String> = self.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if self.argv.iter().chain(&env).chain([&self.workdir]).any(|text| text.contains('\0')) {
            return Err(self.not_started(io::Error::other("an argument or a variable holds a NUL byte")));
        }
        Ok(env)
    }

    pub(crate) fn not_started(&self, source: io::Error) -> Error {
        Error::Launch { program: self.argv.first().cloned().unwrap_or_default(), source }
    }
}
