//! Collect hooks: commands that turn the state which the agent left into files, before the artifacts are taken.
//!
//! A hook that fails is noted, and the trial is graded: an agent could make one fail to escape its zero.

use sealrun_task::{CollectHook, Task};
use serde_json::json;

use crate::compose::{hook_command, in_service};
use crate::engine::digest;
use crate::fault::{During, Stop};
use crate::trial::Trial;
use crate::workplace::{Log, Workplace};
use crate::{Phase, StepRecord};

pub(crate) const LOG: &str = "collect.log";

/// The digest of a task's hooks, if it has any.
pub(crate) fn digest_of(task: &Task) -> Option<String> {
    let hooks = &task.grader.collect;
    let shape = |hook: &CollectHook| json!([hook.command, hook.service, hook.timeout, hook.user]);
    (!hooks.is_empty()).then(|| digest(&hooks.iter().map(shape).collect()))
}

impl Trial<'_, '_> {
    /// Opens the hooks' log, unless the task has none.
    pub(crate) fn hook_log(&self) -> Result<Option<Log>, Stop> {
        (!self.task.grader.collect.is_empty()).then(|| self.log(LOG, Phase::Collect)).transpose()
    }

    /// Runs the hooks of the agent's own sandbox.
    pub(crate) fn run_hooks(&mut self, place: &mut Workplace<'_>, log: &Log) -> Result<(), Stop> {
        for hook in self.task.grader.collect.iter().filter(|hook| hook.service.is_none()) {
            log.capture.push(format!("$ {}\n", hook.command.trim_end()).as_bytes());
            let ending = place.sandbox.user(place.setting.user(hook.user.as_ref())).and_then(|user| {
                let argv = vec![place.shell_name().into(), "-c".into(), hook.command.clone()];
                let command = place.command(argv, user, Some(hook.timeout));
                place.sandbox.run(&command, &log.capture, place.cancel)
            });
            let is_gone = place.sandbox.ran_out_of_memory() && matches!(place.sandbox.is_alive(), Ok(false));
            self.note_hook(hook, ending, is_gone)?;
        }
        Ok(())
    }

    /// Runs the hooks of the Compose services.
    pub(crate) fn run_service_hooks(&mut self, place: &Workplace<'_>, log: &Log) -> Result<(), Stop> {
        for hook in &self.task.grader.collect {
            let Some(name) = &hook.service else { continue };
            log.capture.push(format!("{name}$ {}\n", hook.command.trim_end()).as_bytes());
            let (setting, cancel) = (place.setting, place.cancel);
            let ending = in_service(&place.sandbox, name, |service| {
                let command = hook_command(setting, hook, service)?;
                service.run(&command, &log.capture, cancel)
            });
            match ending.transpose() {
                Some(ending) => self.note_hook(hook, ending, false)?,
                None => {
                    self.record.summary.notes.push(format!("the service `{name}` had ended, so its hook did not run"));
                }
            }
        }
        Ok(())
    }

    fn note_hook(
        &mut self,
        hook: &CollectHook,
        ending: Result<sealrun_sandbox::Ending, sealrun_sandbox::Error>,
        ran_out_of_memory: bool,
    ) -> Result<(), Stop> {
        use sealrun_sandbox::Error::{Launch, Lost, NoSuchUser};
        let trouble = match ending {
            Err(error @ (Launch { .. } | NoSuchUser(_))) => Some(format!("did not start: {error}")),
            Err(Lost) if ran_out_of_memory => Some("did not start: the sandbox had run out of memory".into()),
            ending => StepRecord::new(ending.during(Phase::Collect)?, false).trouble(),
        };
        let start: String = hook.command.trim().lines().next().unwrap_or_default().chars().take(60).collect();
        self.record.summary.notes.extend(trouble.map(|trouble| format!("the collect hook `{start}` {trouble}")));
        Ok(())
    }
}
