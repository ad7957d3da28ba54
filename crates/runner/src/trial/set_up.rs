//! Getting a sandbox ready for an agent or for a separate grader, in the order that Harbor has.

use std::path::Path;
use std::time::Instant;

use sealrun_record::{Fault, FaultKind, Phase};
use sealrun_task::Task;

use super::{Log, TaskSandbox, process_record, sees_processes};
use crate::stop::{During, Stop};

const SETUP: &str = "/.sealrun-setup";

impl TaskSandbox<'_> {
    /// `setup` is the host's folder with the task's `setup.sh`.
    pub(super) fn set_up_for_agent(&mut self, setup: Option<&Path>, log: &Log) -> Result<(), Stop> {
        let setting = self.setting;
        let task_check = setting.environment.healthcheck.as_ref();
        self.copy_task_files().during(Phase::Setup)?;
        let is_checked =
            task_check.is_some() || setting.compose_healthcheck().is_some() || setting.image.health_check.is_some();
        if self.has_entry_point() || is_checked || setup.is_some() {
            self.set_network(&setting.environment.network, Phase::Setup).during(Phase::Setup)?;
        }
        self.start_entry_point(log, Phase::Setup)?;
        let set_up = self.run_setup_and_checks(setup, log);
        // An entry point that ends takes the running command with it, and is then the better explanation.
        if self.has_entry_point() && !matches!(set_up, Err(Stop::Cancelled)) {
            self.require_entry_point(log, Phase::Setup)?;
            self.entry_point_ready = Some(Instant::now());
        }
        set_up
    }

    fn run_setup_and_checks(&mut self, setup: Option<&Path>, log: &Log) -> Result<(), Stop> {
        if let Some(dir) = setup {
            self.run_setup(dir, log)?;
        }
        self.await_container_health(log, Phase::Setup)?;
        let task_check = self.setting.environment.healthcheck.as_ref();
        task_check.map_or(Ok(()), |check| self.await_health(check, None, log, Phase::Setup))
    }

    /// Starts what a separate grader's image starts, and has `bring_artifacts` put the agent's work in place.
    pub(super) fn set_up_for_grader(
        &mut self,
        task: &Task,
        log: &Log,
        bring_artifacts: impl FnOnce(&Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let own = &self.setting.environment;
        self.copy_task_files().during(Phase::Collect)?;
        // A copy of the agent's environment would start rivals to a live agent's servers, or wait for what setup starts.
        if *own == task.environment && (sees_processes(task) || task.setup.is_some()) {
            return bring_artifacts(self);
        }
        // The services of a repository task may run the app's code, which has to be the agent's.
        if task.repository().is_some() {
            bring_artifacts(self)?;
            self.start_entry_point(log, Phase::Grade)?;
            return own.healthcheck.iter().try_for_each(|check| self.await_health(check, None, log, Phase::Grade));
        }

        self.start_entry_point(log, Phase::Grade)?;
        self.await_container_health(log, Phase::Grade)?;
        // Harbor runs no check of the task's here. The agent's check fits only the agent's image, before any work.
        let is_inherited = own.healthcheck == task.environment.healthcheck;
        if let Some(check) = own.healthcheck.as_ref().filter(|_| is_inherited && own.image == task.environment.image) {
            self.await_health(check, None, log, Phase::Grade)?;
        }
        if self.has_entry_point() {
            self.require_entry_point(log, Phase::Grade)?;
        }
        bring_artifacts(self)?;
        if let Some(check) = own.healthcheck.as_ref().filter(|_| !is_inherited) {
            self.await_health(check, None, log, Phase::Grade)?;
        }
        Ok(())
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
            let hint = "mend the script; it must exit with 0";
            return Err(log.explain(Fault::new(Phase::Setup, FaultKind::Setup, message, hint)));
        }
        self.sandbox.files().remove(SETUP).during(Phase::Setup)
    }
}
