//! A sandbox together with the task's settings for it: its variables, users, working directory and network.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use sealrun_record::{Captured, EndingKind, Phase, ProcessRecord};
use sealrun_sandbox::provider::Outbound;
use sealrun_sandbox::{Cancel, Command, Ending, Files, Sandbox, User};
use sealrun_task::{Network, Task};

use crate::allowlist::Allowlist;
use crate::cluster::Link;
use crate::prepare::Setting;
use crate::{Error, Prepared};

/// The allowlist of a public phase in a sandbox that cannot be opened.
const EVERY_HOST: [&str; 3] = ["*", "0.0.0.0/0", "::/0"];
/// The kernel takes no longer variable.
pub(crate) const MAX_VARIABLE_BYTES: usize = 120 << 10;

/// The agent has one, and so has the grader.
pub(crate) struct TaskSandbox<'a> {
    pub(crate) sandbox: Sandbox,
    pub(crate) setting: &'a Setting,
    pub(crate) cancel: &'a Cancel,
    pub(crate) allowlist: Allowlist,
    pub(crate) link: Link,
    /// When setup ended, with the entry point running. `None` if there is none, or if its end has been dealt with.
    pub(super) entry_point_ready: Option<Instant>,
}

/// When the way out is open for the agent's sandbox, and for the graders that join it.
pub(crate) fn agent_outbound(task: &Task, prepared: &Prepared) -> Outbound {
    let played = || crate::steps::played(task, prepared);
    let networks = [&task.environment.network].into_iter().chain(played().map(|part| &part.agent.network));
    let graders = played().filter(|part| super::sees_processes(part));
    outbound(networks.chain(graders.map(|part| &part.grader.network)))
}

/// When the way out is open, for a sandbox that has these networks in turn.
pub(crate) fn outbound<'a>(networks: impl IntoIterator<Item = &'a Network>) -> Outbound {
    let each = |network: &Network| if *network == Network::Public { Outbound::Always } else { Outbound::Never };
    let both = |one, other| if one == other { one } else { Outbound::Sometimes };
    networks.into_iter().map(each).reduce(both).unwrap_or_default()
}

pub(crate) fn process_record(ending: Ending, out_of_memory: bool) -> ProcessRecord {
    let (ending, exit_code, signal) = match ending {
        Ending::Exited(code) => (EndingKind::Exited, Some(code), None),
        Ending::Signalled(signal) => (EndingKind::Signalled, None, Some(signal)),
        Ending::TimedOut => (EndingKind::TimedOut, None, None),
        Ending::StorageFull => (EndingKind::StorageFull, None, None),
        Ending::Stopped => (EndingKind::Stopped, None, None),
    };
    ProcessRecord { ending, exit_code, signal, out_of_memory, output: Captured::default() }
}

impl<'a> TaskSandbox<'a> {
    pub(crate) fn new(sandbox: Sandbox, setting: &'a Setting, cancel: &'a Cancel) -> Self {
        Self {
            sandbox,
            setting,
            cancel,
            allowlist: Allowlist::default(),
            link: Link::default(),
            entry_point_ready: None,
        }
    }

    /// Looks up the user that a phase names, or else the image's, in the sandbox's files as they are now.
    pub(crate) fn user(&self, named: Option<&String>) -> Result<User, sealrun_sandbox::Error> {
        self.sandbox.user(self.setting.user(named))
    }

    pub(crate) fn agent_command(&self, task: &Task, argv: Vec<String>) -> Result<Command, sealrun_sandbox::Error> {
        let user = self.user(task.agent.user.as_ref())?;
        let mut command = self.command(argv, user, task.agent.timeout);
        // As in Harbor, a server that the agent has started is graded even if the agent then runs out of time.
        command.spares_background = true;
        command.env.extend(task.step_name().map(|name| ("SEALRUN_STEP".into(), name.into())));
        if task.instruction.len() <= MAX_VARIABLE_BYTES {
            command.env.insert("SEALRUN_INSTRUCTION".into(), task.instruction.replace('\0', ""));
        }
        Ok(command)
    }

    pub(crate) fn command(&self, argv: Vec<String>, user: User, timeout: Option<Duration>) -> Command {
        let mut env = BTreeMap::from([("HOME".into(), user.home.clone()), ("HOSTNAME".into(), "sandbox".into())]);
        env.extend(self.setting.env.clone());
        env.insert("PWD".into(), self.setting.workdir().into());
        env.extend(self.allowlist.variables());
        env.extend(self.link.variables.clone());
        Command { argv, env, workdir: self.setting.workdir().into(), user, timeout, spares_background: false }
    }

    pub(crate) fn shell_name(&self) -> &'static str {
        if self.has_program("bash") { "bash" } else { "sh" }
    }

    pub(crate) fn has_program(&self, name: &str) -> bool {
        let mut folders = self.setting.env.get("PATH").map_or("", String::as_str).split(':');
        folders.any(|dir| self.sandbox.files().exists(Path::new(dir).join(name)))
    }

    /// How to start the script at `path`, which is `name` in `files`. As in a shell, one with no `#!` goes to bash.
    pub(crate) fn script_argv(&self, files: &Files, name: &str, path: &str) -> Vec<String> {
        let runs_alone = files.read(name, 4).is_none_or(|start| start.starts_with(b"#!") || start == b"\x7FELF");
        if !runs_alone {
            vec![self.shell_name().into(), path.into()]
        } else if self.setting.env.contains_key("BASH_ENV") {
            // Harbor starts every script through bash, which first reads that file.
            vec![self.shell_name().into(), "-c".into(), r#"exec "$0""#.into(), path.into()]
        } else {
            vec![path.into()]
        }
    }

    pub(crate) fn set_network(&mut self, network: &Network, phase: Phase) -> Result<(), Error> {
        self.allowlist.close();
        if *network == Network::Public && !self.sandbox.can_open() {
            return self.allowlist.open(&mut self.sandbox, &EVERY_HOST.map(String::from), phase);
        }
        self.sandbox.set_outbound(*network == Network::Public)?;
        match network {
            Network::Allowlist(hosts) => self.allowlist.open(&mut self.sandbox, hosts, phase),
            Network::Public | Network::None => Ok(()),
        }
    }

    /// Makes the image's volumes and the working directory, with the files that the environment uploads.
    pub(crate) fn copy_task_files(&self) -> Result<(), sealrun_sandbox::Error> {
        let (files, workdir) = (self.sandbox.files(), self.setting.workdir());
        self.setting.image.volumes.iter().try_for_each(|volume| files.make_dir(volume))?;
        self.setting
            .upload
            .as_ref()
            .map_or_else(|| files.make_dir(workdir), |upload| files.upload(&upload.dir, workdir))
    }

    pub(crate) fn pause(&self, time: Duration) -> Result<(), sealrun_sandbox::Error> {
        let started = Instant::now();
        while let Some(left) = time.checked_sub(started.elapsed()) {
            if self.cancel.is_cancelled() {
                return Err(sealrun_sandbox::Error::Cancelled);
            }
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        Ok(())
    }
}
