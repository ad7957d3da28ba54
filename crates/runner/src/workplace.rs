//! A sandbox as the agent finds it: files uploaded, the image's entry point started, setup run and health checked.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use sealrun_sandbox::provider::Outbound;
use sealrun_sandbox::{AgentSpec, Cancel, Capture, Command, Ending, Files, Joiner, Sandbox, User};
use sealrun_task::{GradingMode, Healthcheck, Network, Task};

use crate::allowlist::Fence;
use crate::cluster::{Link, Session};
use crate::fault::{During, Stop};
use crate::prepare::Setting;
use crate::record::StepRecord;
use crate::{Engine, Error, Fault, FaultKind, Phase, Preparation, Prepared};

const SETUP: &str = "/.sealrun-setup";
/// The entry point's command makes this, which shows that the entry point's own work is done.
const ENTERED: &str = "/logs/agent/.sealrun-entered";
/// What stands in for the image's command.
const IDLER: [&str; 2] = ["sleep", "2147483647"];
/// An entry point need not run its command at all, so it gets only this long.
const ENTRY_GRACE: Duration = Duration::from_secs(2);
/// The allowlist of a public phase in a sandbox that cannot be opened.
const EVERY_HOST: [&str; 3] = ["*", "0.0.0.0/0", "::/0"];
/// The kernel takes no longer variable.
pub(crate) const MAX_VARIABLE_BYTES: usize = 120 << 10;

/// A sandbox with its setting. The agent has one, and so has a separate grader.
pub struct Workplace<'a> {
    pub(crate) sandbox: Sandbox,
    pub(crate) setting: &'a Setting,
    pub(crate) cancel: &'a Cancel,
    pub(crate) fence: Fence,
    pub(crate) link: Link,
    /// Only outside a trial, which holds its own.
    pub(crate) session: Option<Session<'a>>,
    /// Whether a step has begun here.
    pub(crate) has_begun: bool,
    /// What the agent has asked of its model here, over all steps.
    pub(crate) spent: Option<sealrun_gateway::Usage>,
}

impl Engine {
    pub(crate) fn agent_sandbox(
        &self,
        task: &Task,
        prepared: &Prepared,
        program: Option<&Path>,
        for_trial: bool,
    ) -> Result<Sandbox, sealrun_sandbox::Error> {
        let joiner = match (&task.grader.mode, &prepared.grader) {
            _ if task.has_shared_grader() => Joiner::Shared,
            (GradingMode::Separate { live: true, .. }, Some(own)) => {
                Joiner::Live { root: own.root(), limits: own.limits() }
            }
            _ => Joiner::None,
        };
        let setting = &prepared.agent;
        let is_root =
            |part: &Task| matches!(setting.user(part.agent.user.as_ref()).split(':').next(), Some("root" | "0"));
        self.backend_for(task).agent(&AgentSpec {
            root: setting.root(),
            limits: setting.limits(),
            joiner,
            program,
            outbound: agent_outbound(task, prepared),
            grader_follows: for_trial && matches!(joiner, Joiner::None),
            needs_setuid: !crate::steps::played(task, prepared).all(is_root),
            services: setting.services(),
        })
    }

    /// Sets a task up as for a trial, and stops where the agent would start. `None` when cancelled.
    pub fn workplace<'a>(&'a self, preparation: &'a Preparation) -> Result<Option<Workplace<'a>>, Fault> {
        let prepared = preparation.ready.as_ref().map_err(Fault::clone)?;
        let log = self.temporary();
        let open = || {
            let sandbox = self.agent_sandbox(&preparation.task, prepared, None, false).during(Phase::Start)?;
            let mut workplace = Workplace::new(sandbox, &prepared.agent, &self.cancel);
            let log = Log::create(&log).during(Phase::Setup)?;
            let mut session = Session::open(self, &preparation.task, prepared).during(Phase::Start)?;
            session.iter_mut().try_for_each(|session| session.set_up(&mut workplace, &log))?;
            workplace.set_up(Some(prepared), &log, Phase::Setup)?;
            let mut workplace = crate::steps::lead_alone(self, prepared, workplace)?;
            workplace.begin_step(&preparation.task, prepared, &log)?;
            session.iter().try_for_each(|session| session.let_agent_in(&mut workplace)).during(Phase::Setup)?;
            workplace.session = session;
            workplace.set_network(&preparation.task.agent.network, Phase::Agent).during(Phase::Setup)?;
            Ok(workplace)
        };
        match open() {
            Ok(workplace) => Ok(Some(workplace)),
            Err(Stop::Cancelled) => Ok(None),
            Err(Stop::Fault(fault)) => Err(*fault),
        }
    }
}

/// When the way out is open for the agent's sandbox, and for the graders that join it.
pub(crate) fn agent_outbound(task: &Task, prepared: &Prepared) -> Outbound {
    let played = || crate::steps::played(task, prepared);
    let networks = [&task.environment.network].into_iter().chain(played().map(|part| &part.agent.network));
    let graders = played().filter(|part| crate::grade::sees_processes(part));
    outbound(networks.chain(graders.map(|part| &part.grader.network)))
}

/// When the way out is open, for a sandbox that has these networks in turn.
pub(crate) fn outbound<'a>(networks: impl IntoIterator<Item = &'a Network>) -> Outbound {
    let each = |network: &Network| if *network == Network::Public { Outbound::Always } else { Outbound::Never };
    let both = |one, other| if one == other { one } else { Outbound::Sometimes };
    networks.into_iter().map(each).reduce(both).unwrap_or_default()
}

/// A capture that knows its file, for quoting in a fault.
pub(crate) struct Log {
    pub(crate) capture: Capture,
    pub(crate) path: std::path::PathBuf,
}

impl Log {
    pub(crate) fn create(path: &Path) -> Result<Self, sealrun_sandbox::Error> {
        Ok(Self { capture: Capture::create(path)?, path: path.into() })
    }

    /// Ends the log, and adds its last lines to the fault.
    pub(crate) fn explain(&self, fault: Fault) -> Stop {
        let _ = self.capture.finish();
        fault.with_log(&self.path).into()
    }
}

impl<'a> Workplace<'a> {
    pub(crate) fn new(sandbox: Sandbox, setting: &'a Setting, cancel: &'a Cancel) -> Self {
        Self {
            sandbox,
            setting,
            cancel,
            fence: Fence::default(),
            link: Link::default(),
            session: None,
            has_begun: false,
            spent: None,
        }
    }

    /// Opens a shell as the agent's user, on this process's input. Returns its exit code.
    pub fn shell(&mut self, task: &Task, argv: Vec<String>, screen: &mut dyn Write) -> Result<i32, Error> {
        let argv = if argv.is_empty() { vec![self.shell_name().into()] } else { argv };
        let mut command = self.agent_command(task, argv)?;
        command.env.extend(std::env::var("TERM").map(|terminal| ("TERM".into(), terminal)));
        Ok(match self.sandbox.interact(&command, screen, self.cancel)? {
            Ending::Exited(code) => code,
            Ending::Signalled(signal) => 128 + signal,
            Ending::TimedOut | Ending::StorageFull | Ending::Stopped => 1,
        })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The user and the variables that the agent gets.
    pub fn identity(&self, task: &Task) -> Result<(User, BTreeMap<String, String>), Error> {
        Ok(self.agent_command(task, Vec::new()).map(|command| (command.user, command.env))?)
    }

    /// Runs a command as the agent would, with its output in the host's file `output`. Returns whether it exited with 0.
    pub fn run(&mut self, task: &Task, argv: Vec<String>, timeout: Duration, output: &Path) -> Result<bool, Error> {
        let command = Command { timeout: Some(timeout), ..self.agent_command(task, argv)? };
        let capture = Capture::create(output)?;
        let ending = self.sandbox.run(&command, &capture, self.cancel)?;
        capture.finish()?;
        Ok(ending == Ending::Exited(0))
    }

    pub(crate) fn agent_command(&self, task: &Task, argv: Vec<String>) -> Result<Command, sealrun_sandbox::Error> {
        let user = self.sandbox.user(self.setting.user(task.agent.user.as_ref()))?;
        let mut command = self.command(argv, user, task.agent.timeout);
        command.env.extend(task.step_name().map(|name| ("SEALRUN_STEP".into(), name.into())));
        if task.instruction.len() <= MAX_VARIABLE_BYTES {
            command.env.insert("SEALRUN_INSTRUCTION".into(), task.instruction.replace('\0', ""));
        }
        Ok(command)
    }

    pub(crate) fn command(&self, argv: Vec<String>, user: User, timeout: Option<Duration>) -> Command {
        let mut env = BTreeMap::from([("HOME".into(), user.home.clone()), ("HOSTNAME".into(), "sandbox".into())]);
        env.extend(self.setting.env.clone());
        env.extend(self.fence.variables());
        env.extend(self.link.variables.clone());
        Command { argv, env, workdir: self.setting.workdir().into(), user, timeout }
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
        if runs_alone { vec![path.into()] } else { vec![self.shell_name().into(), path.into()] }
    }

    pub(crate) fn set_network(&mut self, network: &Network, phase: Phase) -> Result<(), Error> {
        self.fence.close();
        if *network == Network::Public && !self.sandbox.can_open() {
            return self.fence.open(&mut self.sandbox, &EVERY_HOST.map(String::from), phase);
        }
        self.sandbox.set_outbound(*network == Network::Public)?;
        match network {
            Network::Allowlist(hosts) => self.fence.open(&mut self.sandbox, hosts, phase),
            Network::Public | Network::None => Ok(()),
        }
    }

    /// Makes the working directory, with the files that the environment uploads.
    pub(crate) fn furnish(&self) -> Result<(), sealrun_sandbox::Error> {
        let (files, workdir) = (self.sandbox.files(), self.setting.workdir());
        self.setting
            .upload
            .as_ref()
            .map_or_else(|| files.make_dir(workdir), |upload| files.upload(&upload.dir, workdir))
    }

    /// With `prepared` this is the agent's sandbox, which is furnished and gets the task's setup script.
    pub(crate) fn set_up(&mut self, prepared: Option<&Prepared>, log: &Log, phase: Phase) -> Result<(), Stop> {
        let (environment, health) = (&self.setting.environment, self.setting.healthcheck());
        if prepared.is_some() {
            self.furnish().during(phase)?;
            let has_command = !self.setting.image.config.entrypoint.is_empty() || self.setting.own_command().is_some();
            let has_work = has_command || health.is_some();
            if has_work || prepared.is_some_and(|prepared| prepared.setup.is_some()) {
                self.set_network(&environment.network, phase).during(phase)?;
            }
        }
        self.enter(log).during(phase)?;
        if let Some(setup) = prepared.and_then(|prepared| prepared.setup.as_ref()) {
            self.run_setup(&setup.dir, log)?;
        }
        health.map_or(Ok(()), |check| self.await_health(&check, None, log, phase))
    }

    /// How many processes are running, beside the stand-in for the image's command.
    pub(crate) fn processes(&mut self) -> Result<usize, sealrun_sandbox::Error> {
        let all = self.sandbox.processes()?;
        Ok(all - usize::from(all > 0 && self.sandbox.is_running(&IDLER)?))
    }

    /// Starts the image's entry point, with an endless sleep for its command unless a Compose file has one.
    fn enter(&mut self, log: &Log) -> Result<(), sealrun_sandbox::Error> {
        let mut argv = self.setting.image.config.entrypoint.clone();
        if let Some(own) = self.setting.own_command() {
            argv.extend_from_slice(own);
            let command = self.command(argv, self.sandbox.user(self.setting.user(None))?, None);
            return self.sandbox.spawn(&command, &log.capture);
        }
        if argv.is_empty() {
            return Ok(());
        }
        argv.extend(["sh".into(), "-c".into(), format!(": > {ENTERED}; exec {}", IDLER.join(" "))]);
        let command = self.command(argv, self.sandbox.user(self.setting.user(None))?, None);
        self.sandbox.spawn(&command, &log.capture)?;
        let deadline = Instant::now() + ENTRY_GRACE;
        while !self.sandbox.files().exists(ENTERED) && Instant::now() < deadline && self.sandbox.processes()? > 0 {
            self.pause(Duration::from_millis(2))?;
        }
        self.sandbox.files().remove(ENTERED)
    }

    fn run_setup(&mut self, dir: &Path, log: &Log) -> Result<(), Stop> {
        self.sandbox.files().upload(dir, SETUP).during(Phase::Setup)?;
        let script = format!("{SETUP}/setup.sh");
        let argv = self.script_argv(self.sandbox.files(), &script, &script);
        let root = self.sandbox.user("0").during(Phase::Setup)?;
        let command = self.command(argv, root, Some(self.setting.environment.build_timeout));
        let ending = self.sandbox.run(&command, &log.capture, self.cancel).during(Phase::Setup)?;
        if let Some(trouble) = StepRecord::new(ending, self.sandbox.ran_out_of_memory()).trouble() {
            let message = format!("setup/setup.sh {trouble}");
            return Err(log.explain(Fault::new(
                Phase::Setup,
                FaultKind::Setup,
                message,
                "mend the script; it must exit with 0",
            )));
        }
        self.sandbox.files().remove(SETUP).during(Phase::Setup)
    }

    pub(crate) fn await_health(
        &mut self,
        check: &Healthcheck,
        user: Option<&String>,
        log: &Log,
        phase: Phase,
    ) -> Result<(), Stop> {
        let argv = vec![self.shell_name().into(), "-c".into(), check.command.clone()];
        let command =
            self.command(argv, self.sandbox.user(self.setting.user(user)).during(phase)?, Some(check.timeout));
        let (started, mut failures) = (Instant::now(), 0);
        loop {
            let is_free = started.elapsed() < check.start_period;
            if self.sandbox.run(&command, &log.capture, self.cancel).during(phase)? == Ending::Exited(0) {
                return Ok(());
            }
            failures += u32::from(!is_free);
            if !is_free && failures >= check.retries {
                let message = format!("the health check `{}` failed {failures} times", check.command);
                let hint = "mend the service, or give it longer with `retries` or `start_period_sec`";
                return Err(log.explain(Fault::new(phase, FaultKind::Healthcheck, message, hint)));
            }
            if self
                .healthy_within(&command, if is_free { check.start_interval } else { check.interval }, log)
                .during(phase)?
            {
                return Ok(());
            }
        }
    }

    /// Waits out an interval with extra tries that count for nothing, so a quick service does not cost all of it.
    fn healthy_within(
        &mut self,
        command: &Command,
        interval: Duration,
        log: &Log,
    ) -> Result<bool, sealrun_sandbox::Error> {
        let (started, mut gap) = (Instant::now(), Duration::from_millis(20));
        while started.elapsed() + gap < interval {
            self.pause(gap)?;
            if self.sandbox.run(command, &log.capture, self.cancel)? == Ending::Exited(0) {
                return Ok(true);
            }
            gap += gap / 2;
        }
        self.pause(interval.saturating_sub(started.elapsed())).map(|()| false)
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
