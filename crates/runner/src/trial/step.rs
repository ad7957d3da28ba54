//! Playing one step of a multi-step task in the trial's sandbox. To the trial, a step is a task with a result of its own.

use std::collections::BTreeMap;
use std::path::Path;

use sealrun_record::{Fault, FaultKind, NoteKind, Outcome, Phase, TrialRecord, names};
use sealrun_sandbox::{Entry, EntryKind, RawPath};
use sealrun_task::{GradingMode, Step, Task};

use super::{Log, Recording, SOLUTION, STARTED, SavedWork, TaskSandbox, Trial, process_record};
use crate::stop::{During, Stop};
use crate::{Preparation, Prepared};

/// What an earlier step left in these is in that step's results, and Harbor empties them too.
const EMPTIED: [&str; 2] = ["/logs/agent", "/logs/artifacts"];

impl<'a> Trial<'a> {
    /// Has `play` work on one step, and returns the step's result. The step's grader is gone before the next one begins.
    pub(crate) fn record_step(
        &mut self,
        step: &'a Preparation,
        recording: Recording,
        goes_on: bool,
        play: impl FnOnce(&mut Self) -> Outcome,
    ) -> TrialRecord {
        let (outcome, recording) = self.in_step(step, recording, goes_on, |trial| {
            trial.recording.make_folders().map_or_else(Outcome::from, |()| play(trial))
        });
        let record = recording.close(outcome);
        self.last_step = SavedWork::of(&record);
        self.progress.steps_played += 1;
        record
    }

    fn in_step<T>(
        &mut self,
        step: &'a Preparation,
        recording: Recording,
        goes_on: bool,
        play: impl FnOnce(&mut Self) -> T,
    ) -> (T, Recording) {
        let (task, prepared) = (self.task, self.prepared);
        let whole = std::mem::replace(&mut self.recording, recording);
        self.task = &step.task;
        self.prepared = step.ready.as_ref().expect("a task is ready only if each of its steps is");
        self.progress.goes_on = goes_on;
        let result = play(self);
        if goes_on {
            self.dismiss_grader();
        }
        (self.task, self.prepared) = (task, prepared);
        self.progress.goes_on = false;
        (result, std::mem::replace(&mut self.recording, whole))
    }

    /// Whether the agent's sandbox can take another step.
    pub(crate) fn can_go_on(&mut self) -> Result<bool, Stop> {
        if self.progress.is_forfeit {
            return Ok(false);
        }
        match self.agent.as_mut().map_or(Ok(true), |place| place.sandbox.is_alive()) {
            Err(sealrun_sandbox::Error::Gone { out_of_memory: true, .. }) => Ok(false),
            is_alive => is_alive.during(Phase::Collect),
        }
    }

    /// Has the reference solution play the steps before the one in [focus](crate::Engine::focus). Nothing of them is kept.
    pub(super) fn play_leading_steps(&mut self) -> Result<(), Stop> {
        for (step, reference) in &self.prepared.lead {
            let recording = Recording::temporary(self.engine, step);
            recording.make_folders()?;
            let (grading, recording) = self.in_step(step, recording, true, |trial| trial.play_once(reference));
            crate::copy::remove(&recording.dir);
            let why = match grading.result {
                Ok(verdict) => step.task.step.as_ref().and_then(|step| step.shortfall(&verdict)),
                Err(Stop::Fault(fault)) if fault.kind != FaultKind::Lost => Some(fault.message),
                Err(stop) => return Err(stop),
            };
            if let Some(why) = why {
                let name = step.task.step_name().unwrap_or_default();
                let message = format!("the reference solution did not get past step `{name}`: {why}");
                let hint = "`sealrun run --agent reference` keeps that step's logs";
                return Err(Fault::new(Phase::Setup, FaultKind::Other, message, hint).into());
            }
        }
        Ok(())
    }

    /// Uploads the step's `workdir/`, runs its `setup.sh` and checks its health. It does nothing for a whole task.
    pub(super) fn begin_step(&mut self) -> Result<(), Stop> {
        let Some(step) = &self.task.step else { return Ok(()) };
        self.baseline = None;
        self.progress.has_run_script = false;
        // It starts first, so that on a cluster it takes the room that the last step's grader has left.
        if self.task.grader.mode != GradingMode::Shared {
            self.start_grader().during(Phase::Start)?;
        }
        let log = match &self.recording.setup_log {
            Some(log) => log.clone(),
            None => self.recording.log(names::SETUP_LOG, Phase::Setup)?,
        };
        self.recording.setup_log = Some(log.clone());
        let place = self.agent.as_mut().expect(STARTED);
        place.allowlist.log_in(&self.recording.dir);
        self.progress.steps_begun += 1;
        if self.progress.steps_begun > 1 {
            place.clear_last_step().during(Phase::Setup)?;
        }
        let begun = place.set_up_step(self.task, step, self.prepared, &log);
        self.recording.notes().add_all(NoteKind::Network, place.allowlist.finish("setup"));
        begun
    }
}

impl TaskSandbox<'_> {
    fn set_up_step(&mut self, task: &Task, step: &Step, prepared: &Prepared, log: &Log) -> Result<(), Stop> {
        let workdir = self.setting.workdir();
        let mut script = None;
        if let Some(files) = &prepared.step_files {
            // An earlier step's agent can make this fail, as it can the script.
            self.sandbox.files().upload(&files.dir, workdir).during(Phase::Setup).map_err(|stop| match stop {
                Stop::Fault(fault) if fault.kind == FaultKind::Sandbox => {
                    Fault { kind: FaultKind::Setup, ..*fault }.into()
                }
                other => other,
            })?;
            script = files.dir.join("setup.sh").is_file().then(|| Path::new(workdir).join("setup.sh"));
        }
        let has_work = script.is_some() || step.healthcheck.is_some();
        let network = if has_work { &task.environment.network } else { &task.agent.network };
        self.set_network(network, Phase::Setup).during(Phase::Setup)?;
        let user = task.agent.user.as_ref();
        if let Some(script) = script {
            let argv = vec![self.shell_name().into(), script.to_string_lossy().into_owned()];
            let mut command =
                self.command(argv, self.user(user).during(Phase::Setup)?, Some(task.environment.build_timeout));
            command.env.insert("SEALRUN_STEP".into(), step.name.clone());
            let trouble = match self.sandbox.run(&command, &log.capture, self.cancel) {
                Err(error @ sealrun_sandbox::Error::Launch { .. }) => Some(format!("did not start: {error}")),
                ending => process_record(ending.during(Phase::Setup)?, false).trouble(),
            };
            if let Some(trouble) = trouble {
                let hint = "mend the script; it runs as the agent's user, and must exit with 0";
                let fault = Fault::new(Phase::Setup, FaultKind::Setup, format!("workdir/setup.sh {trouble}"), hint);
                return Err(log.explain(fault));
            }
        }
        step.healthcheck.as_ref().map_or(Ok(()), |check| self.await_health(check, user, log, Phase::Setup))
    }

    fn clear_last_step(&self) -> Result<(), sealrun_sandbox::Error> {
        let files = self.sandbox.files();
        files.remove(SOLUTION)?;
        let empty = |path: &str| Entry {
            path: RawPath(path.into()),
            kind: EntryKind::Directory { replaces: true },
            mode: 0o777,
            uid: 0,
            gid: 0,
            mtime: (jiff::Timestamp::now().as_second(), 0),
            xattrs: BTreeMap::new(),
        };
        // They hold nothing secret, and an agent that makes this fail must not be spared the next grade.
        let _ = files.restore(&EMPTIED.map(empty), Path::new("/"), Path::new("/"));
        Ok(())
    }
}
