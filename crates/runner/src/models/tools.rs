//! Running the host's npm, pip and interpreters for an installation.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sealrun_host::{Deadline, Output, Program, find_program, install_hint};
use sealrun_sandbox::Cancel;

use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How much of a failed program's complaint is shown.
const SHOWN_LINES: usize = 15;

pub(super) struct Tools<'a> {
    /// An empty folder, so that no project's settings are picked up.
    pub(super) workdir: PathBuf,
    pub(super) cancel: &'a Cancel,
}

impl Tools<'_> {
    /// A command that gets no key.
    pub(super) fn command(&self, program: &str) -> Result<Command, Error> {
        if !cfg!(target_os = "linux") {
            let message = "an agent's program is installed with this machine's own tools, so only on Linux";
            return Err(Error::refused(message, "use the agent `shell`, or run sealrun on Linux"));
        }
        let mut command = Command::new(require(program)?);
        for name in sealrun_gateway::KEY_VARIABLES {
            command.env_remove(name);
        }
        command.current_dir(&self.workdir);
        Ok(command)
    }

    /// What the command prints. It must succeed.
    pub(super) fn output(&self, command: &mut Command, hint: &str) -> Result<String, Error> {
        let output = self.attempt(command)?;
        if output.status.success() {
            return Ok(output.stdout_text());
        }
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let lines: Vec<&str> = output.stderr.trim_end().lines().collect();
        let said = match &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
            [] => "it gave no reason".into(),
            last => last.join("\n"),
        };
        Err(Error::refused(format!("cannot install the agent, because `{}` failed:\n{said}", program.display()), hint))
    }

    /// How the command ended, well or not.
    pub(super) fn attempt(&self, command: &mut Command) -> Result<Output, Error> {
        let cancelled = || self.cancel.is_cancelled();
        Program::new(command).output(Deadline::after(TIMEOUT).or_when(&cancelled)).map_err(installation_error)
    }
}

pub(super) fn installation_error(error: sealrun_host::Error) -> Error {
    match error {
        sealrun_host::Error::Cancelled => sealrun_sandbox::Error::Cancelled.into(),
        sealrun_host::Error::Io { action, path, cause } => Error::io(action, &path)(cause),
        other => Error::refused(format!("cannot install the agent: {other}"), "check your way to the package registry"),
    }
}

pub(super) fn require(program: &str) -> Result<PathBuf, Error> {
    find_program(program).ok_or_else(|| {
        let message = format!("installing this agent needs `{program}`, which this machine lacks");
        Error::refused(message, install_hint(program))
    })
}
