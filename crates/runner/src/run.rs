//! Starting, resuming and regrading a run.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use sealrun_gateway::Gateway;
use sealrun_record::names::{MANIFEST, TRIALS};
use sealrun_record::{Digests, FORMAT, FaultKind, Gap, Limits, Manifest, Outcome, Role, RunFolder};
use sealrun_record::{TrialRecord, TrialSummary, Usage};
use sealrun_task::Task;
use serde::Serialize;

use crate::gate::{RunGate, Steering};
use crate::relocate::relocate;
use crate::stored_run::{agent_spec, instruct, load_tasks, manifest_of, pin};
use crate::{Agent, Engine, Error, Job, Observer, Plan, Preparation, Resume, Steer, Work, admit, ledger, models};

/// What `run`, `resume` and `regrade` print with `--json`.
#[derive(Debug, Serialize)]
pub struct RunResult {
    pub format: u32,
    pub run: PathBuf,
    /// In the plan's order, without those that a [`Steer`] spared.
    pub trials: Vec<TrialSummary>,
    /// Images that only stood in for those that the tasks name.
    pub stand_ins: Vec<String>,
    pub unenforced: Vec<Gap>,
    /// What all legs of the run asked of models.
    pub spent: Option<Usage>,
    /// The part of that which belongs to no result, since its trials were interrupted or replaced.
    pub abandoned: Option<Usage>,
    /// Why no more trials could start: a bad key, a spent budget, or a folder of results that cannot be written.
    pub stopped: Option<String>,
}

struct Run {
    folder: RunFolder,
    manifest: Manifest,
    /// One for each arm.
    tasks: Vec<Task>,
    /// One for each arm, or none when regrading.
    agents: Vec<Agent>,
    retry_errored: bool,
}

/// One trial of the plan, whether or not it has run.
struct Slot {
    arm: usize,
    id: String,
    /// Its latest result, unless that is `cancelled`.
    result: Option<TrialSummary>,
    is_due: bool,
}

impl Engine {
    pub fn run_plan(
        &self,
        plan: &Plan<'_>,
        observe: Observer<'_>,
        steer: Option<Steer<'_>>,
    ) -> Result<RunResult, Error> {
        let (manifest, firsts) = manifest_of(plan)?;
        let (mut tasks, mut agents) = (Vec::new(), Vec::new());
        for (trial, arm) in firsts.into_iter().zip(&manifest.arms) {
            admit(trial.task)?;
            let agent = self.agent_with_model(&trial.agent, trial.model.as_ref(), &plan.spending, trial.task)?;
            agents.push(Agent { condition: arm.condition.clone(), ..agent });
            tasks.push(instruct(arm, trial.task.clone()));
        }
        // A missing key is said before any folder is made.
        models::open_gateway(agents.iter(), &plan.spending, None)?;
        let folder = RunFolder::create(plan.out, &RunFolder::dated(plan.prefix))?;
        self.begin(Run { folder, manifest, tasks, agents, retry_errored: false }, observe, steer)
    }

    /// Runs the trials that have no result, or were cancelled. The tasks must be as they were. Without `steer`, a run that
    /// was told to stop goes no further than it was told.
    pub fn resume_plan(
        &self,
        run: &Path,
        resume: &Resume,
        observe: Observer<'_>,
        steer: Option<Steer<'_>>,
    ) -> Result<RunResult, Error> {
        let mut manifest = Manifest::read(run)?;
        let folder = RunFolder::open(run)?;
        relocate(&mut manifest, run, observe)?;
        manifest.backend = Some(self.stored_backend());
        manifest.jobs = resume.parallel.unwrap_or(manifest.jobs);
        manifest.stopped_after = manifest.stopped_after.filter(|_| steer.is_none());
        let (new, old) = (resume.run_limits, manifest.spending.run_limits);
        manifest.spending.run_limits = Limits {
            tokens: new.tokens.or(old.tokens),
            cost_usd: new.cost_usd.or(old.cost_usd),
            calls: new.calls.or(old.calls),
        };
        if let Some(file) = &resume.prices {
            manifest.spending.prices = Some(std::path::absolute(file).map_err(Error::io("find", file))?);
        }
        let tasks = load_tasks(&manifest)?;
        let mut agents = Vec::new();
        for (arm, task) in manifest.arms.iter().zip(&tasks).filter(|_| manifest.regrade_of.is_none()) {
            let choice = manifest.agent_of(arm);
            let agent =
                self.agent_with_model(&agent_spec(choice, run)?, choice.model.as_ref(), &manifest.spending, task)?;
            // A script keeps the name that it was first given, whatever the working directory is now.
            let name = if agent.driver.is_some() { agent.name } else { choice.name.clone() };
            agents.push(Agent { name, condition: arm.condition.clone(), ..agent });
        }
        let retry_errored = resume.retry_errored;
        self.complete(&mut Run { folder, manifest, tasks, agents, retry_errored }, observe, steer)
    }

    /// Grades a run's stored work with the tasks' present graders, into a new run. The old one is not changed.
    pub fn regrade(
        &self,
        run: &Path,
        out: Option<&Path>,
        parallel: Option<NonZeroUsize>,
        observe: Observer<'_>,
    ) -> Result<RunResult, Error> {
        let mut manifest = Manifest::read(run)?;
        let _unchanging = RunFolder::open(run)?;
        relocate(&mut manifest, run, observe)?;
        let tasks = load_tasks(&manifest)?;
        let source = run.canonicalize().map_err(Error::io("find", run))?;
        let mut default = if run.file_name().is_some() { run.components().collect() } else { source.clone() };
        default.as_mut_os_string().push("-regraded");
        manifest.arms.iter_mut().for_each(|arm| arm.digests = None);
        (manifest.created, manifest.regrade_of) = (jiff::Timestamp::now().to_string(), Some(source));
        manifest.jobs = parallel.unwrap_or(manifest.jobs);
        let folder = RunFolder::create(out, &default)?;
        self.begin(Run { folder, manifest, tasks, agents: Vec::new(), retry_errored: false }, observe, None)
    }

    fn begin(&self, mut run: Run, observe: Observer<'_>, steer: Option<Steer<'_>>) -> Result<RunResult, Error> {
        run.manifest.backend = Some(self.stored_backend());
        run.manifest.location = run.folder.path.canonicalize().ok();
        run.manifest.write(&run.folder.path)?;
        self.complete(&mut run, observe, steer).inspect_err(|error| {
            if matches!(error, Error::Record(sealrun_record::Error::Moved(_))) {
                return;
            }
            // Nothing ran, so the folder is free for the next try.
            let folder = &run.folder.path;
            let _ = std::fs::remove_file(folder.join(MANIFEST)).and_then(|()| std::fs::remove_dir(folder));
        })
    }

    fn complete(&self, run: &mut Run, observe: Observer<'_>, steer: Option<Steer<'_>>) -> Result<RunResult, Error> {
        let mut slots = run.slots()?;
        let mut is_due = vec![false; run.tasks.len()];
        for slot in &slots {
            is_due[slot.arm] |= slot.is_due;
        }
        let spent = ledger::read(&run.folder.path)?;
        let due = run.agents.iter().zip(&is_due).filter(|(_, is_due)| **is_due).map(|(agent, _)| agent);
        let gateway = models::open_gateway(due, &run.manifest.spending, spent.clone())?;
        let preparations = self.prepare_arms(run, &is_due, gateway.as_ref(), observe)?;

        let run = &*run;
        let (mut jobs, mut positions) = (Vec::new(), Vec::new());
        for (position, Slot { arm, id, .. }) in slots.iter().enumerate().filter(|(_, slot)| slot.is_due) {
            let work = match &run.manifest.regrade_of {
                Some(source) => finished(&trial_dir(source, id))?.map(|earlier| Work::Regrade(Box::new(earlier))),
                None => run.agents.get(*arm).map(Work::Agent),
            };
            if let Some((work, task)) = work.zip(preparations.get(*arm)) {
                jobs.push(Job { id: id.clone(), dir: trial_dir(&run.folder.path, id), task, work });
                positions.push(position);
            }
        }
        let on_end = |end| {
            let mut manifest = run.manifest.clone();
            manifest.stopped_after = Some(end);
            // Without it a plain `resume` runs trials that were not needed, which harms no result.
            let _ = manifest.write(&run.folder.path);
        };
        let reached = slots.iter().rposition(|slot| slot.result.is_some()).map_or(0, |last| last + 1);
        let mut steering = Steering { steer, reached, end: None, on_end: &on_end };
        for (position, slot) in slots.iter().enumerate().filter(|(_, slot)| !slot.is_due) {
            slot.result.iter().for_each(|result| steering.show(position, result));
        }
        let gate = RunGate {
            folder: &run.folder,
            positions: &positions,
            gateway: gateway.as_ref(),
            steering: Mutex::new(steering),
            unstored: OnceLock::new(),
        };
        let execute = || self.execute_gated(&jobs, run.manifest.jobs, observe, Some(&gate));
        let fresh = gateway.as_ref().map_or_else(execute, |gateway| ledger::keep(&run.folder.path, gateway, execute));
        run.folder.check_in_place()?;
        for ((summary, job), position) in fresh.into_iter().zip(&jobs).zip(&positions) {
            let result = &mut slots[*position].result;
            *result = summary.or(result.take()).or_else(|| Some(job.unstarted()));
        }
        slots.truncate(gate.steering().end.unwrap_or(usize::MAX));

        let trials: Vec<_> = slots.into_iter().map(|slot| run.summary(slot)).collect();
        let spent = gateway.as_ref().map(Gateway::usage).or(spent).as_ref().map(Usage::from);
        let kept = trials.iter().filter(|trial| trial.outcome != Outcome::Cancelled);
        let ready = preparations.iter().filter_map(|preparation| preparation.ready.as_ref().ok());
        let is_short = trials.iter().any(|trial| trial.outcome == Outcome::Cancelled || is_worth_another_try(trial));
        Ok(RunResult {
            format: FORMAT,
            run: run.folder.path.clone(),
            stand_ins: distinct(ready.flat_map(crate::Prepared::stand_ins)),
            unenforced: distinct(preparations.iter().flat_map(|preparation| preparation.gaps.clone())),
            abandoned: spent.as_ref().and_then(|spent| spent.less(kept.filter_map(|trial| trial.usage.as_ref()))),
            spent,
            stopped: gate.stopped().filter(|_| is_short),
            trials,
        })
    }

    /// Gets each arm's images and program, and fixes its version. If interrupted, it returns those that are ready.
    fn prepare_arms(
        &self,
        run: &mut Run,
        is_due: &[bool],
        gateway: Option<&Gateway>,
        observe: Observer<'_>,
    ) -> Result<Vec<Preparation>, Error> {
        let mut preparations = Vec::new();
        for (index, task) in run.tasks.iter().enumerate() {
            let mut prepare = || {
                let prepare = if run.manifest.regrade_of.is_some() { Self::prepare_sandboxes } else { Self::prepare };
                let preparation = prepare(self, task, run.manifest.overrides, observe)?;
                if let Ok(prepared) = &preparation.ready {
                    let agent = run.agents.get(index).map(|agent| agent.digest.clone()).unwrap_or_default();
                    pin(
                        &mut run.manifest.arms[index],
                        &Digests { agent, ..preparation.digests.clone() },
                        &run.folder.path,
                    )?;
                    let driver = run.agents.get_mut(index).and_then(|agent| agent.driver.as_mut());
                    if let Some((driver, gateway)) = driver.zip(gateway).filter(|_| is_due[index]) {
                        driver.equip(self, gateway, task, prepared, observe)?;
                    }
                }
                Ok::<_, Error>(preparation)
            };
            match prepare() {
                Err(error) if error.is_cancelled() => break,
                preparation => preparations.push(preparation?),
            }
        }
        run.manifest.write(&run.folder.path)?;
        Ok(preparations)
    }
}

impl Run {
    fn slots(&self) -> Result<Vec<Slot>, Error> {
        let slot = |(arm, id): (usize, String)| {
            let result = finished(&trial_dir(&self.folder.path, &id))?.map(|record| record.summary);
            let is_retried = |result: &TrialSummary| self.retry_errored && result.fault().is_some();
            let is_due = result.as_ref().is_none_or(|result| is_retried(result) || is_worth_another_try(result));
            Ok(Slot { arm, id, result, is_due })
        };
        self.manifest.planned().map(slot).collect()
    }

    fn summary(&self, Slot { arm, id, result, .. }: Slot) -> TrialSummary {
        result.unwrap_or_else(|| {
            let arm = &self.manifest.arms[arm];
            let agent = self.manifest.agent_of(arm);
            TrialSummary {
                task: arm.task.clone(),
                agent: agent.name.clone(),
                role: if agent.model.is_some() { Role::Model } else { Role::of_name(&agent.name) },
                model: agent.model.as_ref().map(ToString::to_string),
                condition: arm.condition.clone(),
                dir: trial_dir(&self.folder.path, &id),
                id,
                ..TrialSummary::default()
            }
        })
    }
}

/// Whether a plain `resume` gives the trial another try: it lost its sandbox, or was ended by what stopped the whole run.
fn is_worth_another_try(trial: &TrialSummary) -> bool {
    trial
        .fault()
        .is_some_and(|fault| fault.kind.stops_run() || matches!(fault.kind, FaultKind::Lost | FaultKind::DiskFull))
}

fn trial_dir(run: &Path, id: &str) -> PathBuf {
    run.join(TRIALS).join(id)
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The record of a trial that was graded or errored.
fn finished(dir: &Path) -> Result<Option<TrialRecord>, Error> {
    Ok(TrialRecord::read_if_written(dir)?.filter(|record| record.summary.outcome != Outcome::Cancelled))
}
