//! Starting, resuming and regrading a run.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use sealrun_gateway::{Gateway, Limits};
use sealrun_task::Task;
use serde::Serialize;

use crate::manifest::{MANIFEST, Manifest};
use crate::plan::{Course, Helm};
use crate::record::RESULT;
use crate::usage::Ledger;
use crate::{Agent, AgentSpec, Digests, Engine, Error, FORMAT, FaultKind, Job, Observer, Outcome, Overrides, Plan};
use crate::{PlannedTrial, Preparation, Resume, RunFolder, Steer, TrialRecord, TrialSummary, Usage, Work};
use crate::{admit, models};

/// The plan of a run in which one agent, with no model, attempts each task.
pub struct RunRequest<'a> {
    pub tasks: &'a [Task],
    pub agent: AgentSpec,
    /// For each task.
    pub trials: u32,
    pub parallel: NonZeroUsize,
    pub overrides: Overrides,
    pub out: Option<&'a Path>,
}

/// What `run`, `resume` and `regrade` print with `--json`.
#[derive(Debug, Serialize)]
pub struct RunResult {
    pub format: u32,
    pub run: PathBuf,
    /// In the plan's order, without those that a [`Steer`] spared.
    pub trials: Vec<TrialSummary>,
    /// Images that only stood in for those that the tasks name.
    pub stand_ins: Vec<String>,
    pub unenforced: Vec<sealrun_sandbox::Gap>,
    /// What all legs of the run asked of models.
    pub spent: Option<Usage>,
    /// The part of that which belongs to no result, since its trials were interrupted or replaced.
    pub abandoned: Option<Usage>,
    /// Why no more trials could start: a bad key, or the run's budget.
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

/// A trial of the plan.
struct Place {
    arm: usize,
    id: String,
    /// Its latest result, unless that is `cancelled`.
    result: Option<TrialSummary>,
    is_due: bool,
}

impl Engine {
    pub fn run(&self, request: &RunRequest<'_>, observe: Observer<'_>) -> Result<RunResult, Error> {
        let each = |task| PlannedTrial { times: request.trials, ..PlannedTrial::new(task, request.agent.clone()) };
        let plan = Plan::new(request.tasks.iter().map(each).collect(), request.parallel);
        self.run_plan(&Plan { overrides: request.overrides, out: request.out, ..plan }, observe, None)
    }

    pub fn run_plan(
        &self,
        plan: &Plan<'_>,
        observe: Observer<'_>,
        steer: Option<Steer<'_>>,
    ) -> Result<RunResult, Error> {
        let (manifest, firsts) = Manifest::of(plan)?;
        let (mut tasks, mut agents) = (Vec::new(), Vec::new());
        for (trial, arm) in firsts.into_iter().zip(&manifest.arms) {
            admit(trial.task)?;
            let agent = self.cast(&trial.agent, trial.model.as_ref(), &plan.spending, trial.task)?;
            agents.push(Agent { condition: arm.condition.clone(), ..agent });
            tasks.push(arm.instruct(trial.task.clone()));
        }
        // A missing key is said before any folder is made.
        models::open_gateway(agents.iter(), &plan.spending, None)?;
        let folder = RunFolder::create(plan.out, &RunFolder::dated(plan.prefix))?;
        self.begin(Run { folder, manifest, tasks, agents, retry_errored: false }, observe, steer)
    }

    /// Runs the trials that have no result, or were cancelled. The tasks must be as they were.
    pub fn resume(
        &self,
        run: &Path,
        parallel: Option<NonZeroUsize>,
        retry_errored: bool,
        observe: Observer<'_>,
    ) -> Result<RunResult, Error> {
        self.resume_plan(run, &Resume { parallel, retry_errored, ..Resume::default() }, observe, None)
    }

    /// As [`Engine::resume`]. Without `steer`, a run that was told to stop goes no further than it was told.
    pub fn resume_plan(
        &self,
        run: &Path,
        resume: &Resume,
        observe: Observer<'_>,
        steer: Option<Steer<'_>>,
    ) -> Result<RunResult, Error> {
        let mut manifest = Manifest::read(run)?;
        let folder = RunFolder::open(run)?;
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
        let tasks = manifest.load_tasks()?;
        let mut agents = Vec::new();
        for (arm, task) in manifest.arms.iter().zip(&tasks).filter(|_| manifest.regrade_of.is_none()) {
            let cast = manifest.cast(arm);
            let agent = self.cast(&cast.spec(run)?, cast.model.as_ref(), &manifest.spending, task)?;
            // A script keeps the name that it was first given, whatever the working directory is now.
            let name = if agent.driver.is_some() { agent.name } else { cast.agent.clone() };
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
        let tasks = manifest.load_tasks()?;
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
        run.manifest.write(&run.folder.path)?;
        self.complete(&mut run, observe, steer).inspect_err(|_| {
            // Nothing ran, so the folder is free for the next try.
            let folder = &run.folder.path;
            let _ = std::fs::remove_file(folder.join(MANIFEST)).and_then(|()| std::fs::remove_dir(folder));
        })
    }

    fn complete(&self, run: &mut Run, observe: Observer<'_>, steer: Option<Steer<'_>>) -> Result<RunResult, Error> {
        let mut places = run.places()?;
        let mut is_due = vec![false; run.tasks.len()];
        for place in &places {
            is_due[place.arm] |= place.is_due;
        }
        let ledger = Ledger::of(&run.folder.path);
        let spent = ledger.read()?;
        let due = run.agents.iter().zip(&is_due).filter(|(_, is_due)| **is_due).map(|(agent, _)| agent);
        let gateway = models::open_gateway(due, &run.manifest.spending, spent.clone())?;
        let preparations = self.prepare_arms(run, &is_due, gateway.as_ref(), observe)?;

        let run = &*run;
        let (mut jobs, mut positions) = (Vec::new(), Vec::new());
        for (position, Place { arm, id, .. }) in places.iter().enumerate().filter(|(_, place)| place.is_due) {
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
        let reached = places.iter().rposition(|place| place.result.is_some()).map_or(0, |last| last + 1);
        let mut course = Course { steer, reached, end: None, on_end: &on_end };
        for (position, place) in places.iter().enumerate().filter(|(_, place)| !place.is_due) {
            place.result.iter().for_each(|result| course.show(position, result));
        }
        let helm = Helm { positions: &positions, gateway: gateway.as_ref(), course: Mutex::new(course) };
        let execute = || self.execute_gated(&jobs, run.manifest.jobs, observe, Some(&helm));
        let fresh = gateway.as_ref().map_or_else(execute, |gateway| ledger.keep(gateway, execute));
        for ((summary, job), position) in fresh.into_iter().zip(&jobs).zip(&positions) {
            let result = &mut places[*position].result;
            *result = summary.or(result.take()).or_else(|| Some(job.unstarted()));
        }
        places.truncate(helm.course.into_inner().unwrap_or_else(PoisonError::into_inner).end.unwrap_or(usize::MAX));

        let trials: Vec<_> = places.into_iter().map(|place| run.summary(place)).collect();
        let spent = gateway.as_ref().map(Gateway::usage).or(spent).as_ref().map(Usage::from);
        let kept = trials.iter().filter(|trial| trial.outcome != Outcome::Cancelled);
        let ready = preparations.iter().filter_map(|preparation| preparation.ready.as_ref().ok());
        let is_short = trials.iter().any(|trial| trial.outcome == Outcome::Cancelled || fell_with_run(trial));
        Ok(RunResult {
            format: FORMAT,
            run: run.folder.path.clone(),
            stand_ins: distinct(ready.flat_map(crate::Prepared::stand_ins)),
            unenforced: distinct(preparations.iter().flat_map(|preparation| preparation.gaps.clone())),
            abandoned: spent.as_ref().and_then(|spent| spent.less(kept.filter_map(|trial| trial.usage.as_ref()))),
            spent,
            stopped: gateway.as_ref().and_then(Gateway::stopped).filter(|_| is_short).map(|ending| ending.to_string()),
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
                    run.manifest.arms[index]
                        .pin(&Digests { agent, ..preparation.digests.clone() }, &run.folder.path)?;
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
    fn places(&self) -> Result<Vec<Place>, Error> {
        let place = |(arm, id): (usize, String)| {
            let result = finished(&trial_dir(&self.folder.path, &id))?.map(|record| record.summary);
            let is_retried = |result: &TrialSummary| self.retry_errored && result.outcome == Outcome::Errored;
            let is_due = result
                .as_ref()
                .is_none_or(|result| is_retried(result) || fell_with_run(result) || crate::retry::was_lost(result));
            Ok(Place { arm, id, result, is_due })
        };
        self.manifest.trials().into_iter().take(self.manifest.stopped_after.unwrap_or(usize::MAX)).map(place).collect()
    }

    fn summary(&self, Place { arm, id, result, .. }: Place) -> TrialSummary {
        result.unwrap_or_else(|| {
            let arm = &self.manifest.arms[arm];
            let cast = self.manifest.cast(arm);
            TrialSummary {
                model: cast.model.as_ref().map(ToString::to_string),
                condition: arm.condition.clone(),
                ..TrialSummary::cancelled(&id, &arm.task, &cast.agent, trial_dir(&self.folder.path, &id))
            }
        })
    }
}

/// Whether the trial was ended by what stopped the whole run. Going on with the run gives it another try.
fn fell_with_run(trial: &TrialSummary) -> bool {
    trial.fault.as_ref().is_some_and(|fault| matches!(fault.kind, FaultKind::BadKey | FaultKind::RunBudget))
}

fn trial_dir(run: &Path, id: &str) -> PathBuf {
    run.join("trials").join(id)
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The record of a trial that was graded or errored.
fn finished(dir: &Path) -> Result<Option<TrialRecord>, Error> {
    // A power cut can leave a renamed file empty.
    if dir.join(RESULT).metadata().map_or(true, |file| file.len() == 0) {
        return Ok(None);
    }
    Ok(Some(TrialRecord::read(dir)?).filter(|record| record.summary.outcome != Outcome::Cancelled))
}
