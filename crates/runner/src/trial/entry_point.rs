//! Bringing a sandbox to life: the image's entry point, the task's setup script, and the health check.

use std::path::Path;
use std::time::{Duration, Instant};

use sealrun_record::{Fault, FaultKind, Phase};
use sealrun_sandbox::{Command, Ending};
use sealrun_task::Healthcheck;

use super::{Log, TaskSandbox, process_record};
use crate::stop::{During, Stop};

const SETUP: &str = "/.sealrun-setup";
/// The entry point's command makes this, which shows that the entry point's own work is done.
const ENTERED: &str = "/logs/agent/.sealrun-entered";
/// What stands in for the image's command.
const IDLER: [&str; 2] = ["sleep", "2147483647"];
/// An entry point need not run its command at all, so it gets only this long.
const ENTRY_GRACE: Duration = Duration::from_secs(2);

impl TaskSandbox<'_> {
    /// `setup` is the host's folder with the task's `setup.sh`.
    pub(super) fn set_up_for_agent(&mut self, setup: Option<&Path>, log: &Log) -> Result<(), Stop> {
        self.copy_task_files().during(Phase::Setup)?;
        let health = self.setting.healthcheck();
        let has_command = !self.setting.image.config.entrypoint.is_empty() || self.setting.own_command().is_some();
        if has_command || health.is_some() || setup.is_some() {
            self.set_network(&self.setting.environment.network, Phase::Setup).during(Phase::Setup)?;
        }
        self.enter(log).during(Phase::Setup)?;
        if let Some(dir) = setup {
            self.run_setup(dir, log)?;
        }
        health.map_or(Ok(()), |check| self.await_health(&check, None, log, Phase::Setup))
    }

    pub(super) fn set_up_for_grader(&mut self, log: &Log) -> Result<(), Stop> {
        self.enter(log).during(Phase::Grade)?;
        self.setting.healthcheck().map_or(Ok(()), |check| self.await_health(&check, None, log, Phase::Grade))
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
            let command = self.command(argv, self.user(None)?, None);
            return self.sandbox.start_entry_point(&command, &log.capture);
        }
        if argv.is_empty() {
            return Ok(());
        }
        argv.extend(["sh".into(), "-c".into(), format!(": > {ENTERED}; exec {}", IDLER.join(" "))]);
        let command = self.command(argv, self.user(None)?, None);
        self.sandbox.start_entry_point(&command, &log.capture)?;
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
        if let Some(trouble) = process_record(ending, self.sandbox.ran_out_of_memory()).trouble() {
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
        let command = self.command(argv, self.user(user).during(phase)?, Some(check.timeout));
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
}
