//! Running the host's npm, pip and interpreters for an installation.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use sealrun_sandbox::{Cancel, find_program};

use crate::{Error, log_tail};

pub(super) const POLL: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

pub(super) struct Tools<'a> {
    /// An empty folder, so that no project's settings are picked up. It also takes the output.
    pub(super) workdir: PathBuf,
    pub(super) cancel: &'a Cancel,
}

impl Tools<'_> {
    /// A command that gets no key, and does not outlive this thread.
    pub(super) fn command(&self, program: &str) -> Result<Command, Error> {
        if !cfg!(target_os = "linux") {
            let message = "an agent's program is installed with this machine's own tools, so only on Linux";
            return Err(Error::refused(message, "use the agent `shell`, or run sealrun on Linux"));
        }
        let mut command = Command::new(require("setpriv")?);
        command.args(["--pdeathsig", "KILL"]).arg(require(program)?);
        for name in sealrun_gateway::KEY_VARIABLES {
            command.env_remove(name);
        }
        command.current_dir(&self.workdir).process_group(0).stdin(Stdio::null());
        Ok(command)
    }

    /// What the command prints. It must succeed.
    pub(super) fn output(&self, command: &mut Command, hint: &str) -> Result<String, Error> {
        let (succeeded, output) = self.attempt(command)?;
        if succeeded {
            return Ok(output);
        }
        let program = command.get_args().nth(2).map(Path::new).and_then(Path::file_name).unwrap_or_default();
        let said = log_tail(&self.workdir.join("errors")).unwrap_or_else(|| "it gave no reason".into());
        Err(Error::refused(format!("cannot install the agent, because `{}` failed:\n{said}", program.display()), hint))
    }

    /// Whether the command succeeded, and what it printed.
    pub(super) fn attempt(&self, command: &mut Command) -> Result<(bool, String), Error> {
        let [output, errors] = ["output", "errors"].map(|name| self.workdir.join(name));
        let mut start = || command.stdout(File::create(&output)?).stderr(File::create(&errors)?).spawn();
        let mut child = start().map_err(Error::io("run a program in", &self.workdir))?;
        let started = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait().map_err(Error::io("wait for a program in", &self.workdir))? {
                break status;
            }
            if self.cancel.is_cancelled() || started.elapsed() > TIMEOUT {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                let _ = child.wait();
                return Err(if self.cancel.is_cancelled() {
                    sealrun_sandbox::Error::Cancelled.into()
                } else {
                    Error::refused(
                        "installing the agent took over 30 minutes",
                        "check your way to the package registry",
                    )
                });
            }
            std::thread::sleep(POLL);
        };
        let mut bytes = Vec::new();
        let read = File::open(&output).and_then(|file| file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
        read.map_err(Error::io("read", &output))?;
        Ok((status.success(), String::from_utf8_lossy(&bytes).into_owned()))
    }
}

pub(super) fn require(program: &str) -> Result<PathBuf, Error> {
    let package = match program {
        "ldd" => "libc-bin",
        "node" => "nodejs",
        "rg" => "ripgrep",
        "setpriv" => "util-linux",
        other => other,
    };
    find_program(program).ok_or_else(|| {
        let message = format!("installing this agent needs `{program}`, which this machine lacks");
        Error::refused(message, format!("install it: `sudo apt-get install {package}`"))
    })
}
