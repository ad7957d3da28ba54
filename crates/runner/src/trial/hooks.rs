//! Collect hooks: commands that turn the state which the agent left into files, before the artifacts are taken.
//!
//! A hook that fails is noted, and the trial is graded: an agent could make one fail to escape its zero.

use sealrun_record::{NoteKind, Phase, names};
use sealrun_sandbox::{Ending, Error};
use sealrun_task::CollectHook;

use super::{Log, STARTED, TaskSandbox, Trial, process_record};
use crate::compose::{hook_command, in_service};
use crate::stop::{During, Stop};

impl Trial<'_> {
    /// Runs the hooks of the agent's own sandbox, and then those of the Compose services. With `ends_processes`, what the
    /// agent left running is ended in between.
    pub(super) fn run_hooks(&mut self, ends_processes: bool) -> Result<(), Stop> {
        let hooks = &self.task.grader.collect;
        if hooks.is_empty() {
            return Ok(());
        }
        let log = self.recording.log(names::COLLECT_LOG, Phase::Collect)?;
        let place = self.agent.as_mut().expect(STARTED);
        for hook in hooks.iter().filter(|hook| hook.service.is_none()) {
            self.recording.notes().add_all(NoteKind::Collect, place.run_hook(hook, &log).during(Phase::Collect)?);
        }
        if ends_processes {
            place.sandbox.kill_processes().during(Phase::Collect)?;
        }
        for hook in hooks {
            let Some(service) = &hook.service else { continue };
            let failure = place.run_service_hook(hook, service, &log).during(Phase::Collect)?;
            self.recording.notes().add_all(NoteKind::Collect, failure);
        }
        log.capture.finish().map(drop).during(Phase::Record)
    }
}

impl TaskSandbox<'_> {
    /// Returns a note if the hook failed.
    fn run_hook(&mut self, hook: &CollectHook, log: &Log) -> Result<Option<String>, Error> {
        log.capture.push(format!("$ {}\n", hook.command.trim_end()).as_bytes());
        let ending = self.user(hook.user.as_ref()).and_then(|user| {
            let argv = vec![self.shell_name().into(), "-c".into(), hook.command.clone()];
            let command = self.command(argv, user, Some(hook.timeout));
            self.sandbox.run(&command, &log.capture, self.cancel)
        });
        let has_collapsed = self.sandbox.ran_out_of_memory() && matches!(self.sandbox.is_alive(), Ok(false));
        match ending {
            Err(Error::Lost) if has_collapsed => {
                Ok(Some(note(hook, "did not start: the sandbox had run out of memory")))
            }
            ending => failure(hook, ending),
        }
    }

    /// Returns a note if the hook failed.
    fn run_service_hook(&self, hook: &CollectHook, name: &str, log: &Log) -> Result<Option<String>, Error> {
        log.capture.push(format!("{name}$ {}\n", hook.command.trim_end()).as_bytes());
        let ending = in_service(&self.sandbox, name, |service| {
            let command = hook_command(self.setting, hook, service)?;
            service.run(&command, &log.capture, self.cancel)
        });
        match ending.transpose() {
            Some(ending) => failure(hook, ending),
            None => Ok(Some(format!("the service `{name}` had ended, so its hook did not run"))),
        }
    }
}

fn failure(hook: &CollectHook, ending: Result<Ending, Error>) -> Result<Option<String>, Error> {
    let trouble = match ending {
        Err(error @ (Error::Launch { .. } | Error::NoSuchUser(_))) => Some(format!("did not start: {error}")),
        ending => process_record(ending?, false).trouble(),
    };
    Ok(trouble.map(|trouble| note(hook, &trouble)))
}

fn note(hook: &CollectHook, trouble: &str) -> String {
    let start: String = hook.command.trim().lines().next().unwrap_or_default().chars().take(60).collect();
    format!("the collect hook `{start}` {trouble}")
}
