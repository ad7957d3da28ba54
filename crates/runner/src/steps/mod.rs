//! Multi-step tasks: one sandbox for the agent, in which each step is played like a trial of its own.
//!
//! A step has its own folder in the trial's, with the same files. Its grader is gone before the next step begins.

mod entry;
mod prepare;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealrun_sandbox::User;
use sealrun_task::{GradingMode, Verdict};
use serde::{Deserialize, Serialize};

use crate::fault::{During, Stop};
use crate::record::{RESULT, SETUP_LOG};
use crate::trial::{Trial, Workplaces};
use crate::workplace::Workplace;
use crate::{Agent, Engine, Error, Fault, FaultKind, Outcome, Phase, Preparation, Prepared, TrialRecord, TrialSummary};
use crate::{Usage, secrets, store};

pub(crate) use prepare::{played, shape};

const FOLDER: &str = "steps";

/// One step in a trial's result. The rest is in the `result.json` of the step's own folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepSummary {
    pub name: String,
    /// `None` if the trial ended before it.
    pub outcome: Option<Outcome>,
    pub score: Option<f64>,
    pub passed: Option<bool>,
    pub seconds: f64,
    pub usage: Option<Usage>,
}

impl TrialSummary {
    /// The folder of one of its steps.
    pub fn step_dir(&self, name: &str) -> PathBuf {
        self.dir.join(FOLDER).join(name)
    }
}

/// How one step is played: by the agent, or from what an earlier trial stored.
type Play<'p, 'a> = &'p mut dyn FnMut(&mut Trial<'a, '_>, usize, &mut Workplaces<'a>) -> Result<Verdict, Stop>;

impl<'a> Trial<'a, '_> {
    pub(crate) fn run_steps(&mut self, agent: &Agent, places: &mut Workplaces<'a>) -> Result<Verdict, Stop> {
        // As in any trial, a shared grader's user is looked up before the agent can edit /etc/passwd.
        let place = places.agent.as_ref().expect("the sandbox has been set up");
        let user = |step: &Preparation| {
            let name = place.setting.user(step.task.grader.user.as_ref());
            place.sandbox.user(name).ok().filter(|_| step.task.grader.mode == GradingMode::Shared)
        };
        let users: Vec<Option<User>> = self.prepared.steps.iter().map(user).collect();
        let verdict = self.each_step(places, &mut |step, index, places| {
            step.play_step(&agent.in_step(step.task), places, users[index].clone())
        });
        let spent = places.agent.as_ref().and_then(|place| place.spent.as_ref());
        self.record.summary.usage = spent.map(Usage::from);
        verdict
    }

    pub(crate) fn regrade_steps(
        &mut self,
        earlier: &TrialRecord,
        places: &mut Workplaces<'a>,
    ) -> Result<Verdict, Stop> {
        let names = earlier.summary.steps.iter().map(|step| Some(step.name.as_str()));
        if !names.eq(self.task.steps.iter().map(sealrun_task::Task::step_name)) {
            let why = if earlier.summary.steps.is_empty() { "it began none of the task's steps" } else { CHANGED };
            return Err(crate::regrade::refusal(earlier, why));
        }
        self.each_step(places, &mut |step, index, places| {
            let StepSummary { name, outcome, .. } = &earlier.summary.steps[index];
            if outcome.is_none() {
                return Err(crate::regrade::refusal(earlier, "it ended before this step, and would now go on to it"));
            }
            let stored = TrialRecord::read(&earlier.summary.step_dir(name)).during(Phase::Start)?;
            if let Some(fault) = stored.summary.fault.clone().filter(|fault| is_unready(fault)) {
                return Err(Stop::Fault(fault));
            }
            let verdict = step.regrade(&stored, places);
            // Each step is restored in a sandbox of its own.
            (places.grader, places.agent) = (None, None);
            verdict
        })
    }

    fn each_step(&mut self, places: &mut Workplaces<'a>, play: Play<'_, 'a>) -> Result<Verdict, Stop> {
        let (task, steps) = (self.task, &self.prepared.steps);
        let names: Vec<&str> = steps.iter().filter_map(|step| step.task.step_name()).collect();
        self.record.summary.steps = names.iter().map(|name| StepSummary::unplayed(name)).collect();
        let mut verdicts: Vec<Verdict> = Vec::new();
        for (index, (step, name)) in steps.iter().zip(&names).enumerate() {
            let goes_on = index + 1 < steps.len();
            let ending = match self.record_step(step, index, places, play) {
                Ok(verdict) => {
                    let shortfall = step.task.step.as_ref().and_then(|step| step.shortfall(&verdict));
                    verdicts.push(verdict);
                    shortfall.map(|why| format!("the trial ended after step `{name}`, where {why}"))
                }
                // Work that was left undone can break a later setup, which must be no escape from a failure.
                Err(Stop::Fault(fault))
                    if is_unready(&fault) && task.strategy.is_lost(steps.len(), &verdicts, &task.scoring) =>
                {
                    let why = fault.message;
                    self.record.summary.notes.push(format!("the trial had failed before step `{name}`, where {why}"));
                    break;
                }
                Err(Stop::Fault(fault)) if fault.is_agents_overrun() => {
                    return Ok(self.fail_the_rest(
                        &names,
                        verdicts,
                        format!("step `{name}` and any later are failed: {}", fault.message),
                    ));
                }
                Err(Stop::Fault(mut fault)) => {
                    fault.message = format!("step `{name}`: {}", fault.message);
                    if goes_on && fault.hint.as_deref() == Some(crate::grade::RETRY) {
                        fault.hint =
                            Some("mend the grader, then run the agent again; it never got the later steps".into());
                    }
                    return Err(Stop::Fault(fault));
                }
                Err(Stop::Cancelled) => return Err(Stop::Cancelled),
            };
            if let Some(ending) = ending.filter(|_| goes_on) {
                self.record.summary.notes.push(ending);
                break;
            }
            let is_alive = places.agent.as_mut().filter(|_| goes_on).map_or(Ok(true), |place| place.sandbox.is_alive());
            if let Ok(false) | Err(sealrun_sandbox::Error::Gone { out_of_memory: true, .. }) = is_alive {
                let note = format!("the agent's sandbox did not outlast step `{name}`, so the later steps are failed");
                return Ok(self.fail_the_rest(&names, verdicts, note));
            }
            is_alive.during(Phase::Collect)?;
        }
        Ok(task.strategy.combine(&names, &verdicts, &task.scoring))
    }

    /// Gives the lowest score to the steps that have no verdict.
    fn fail_the_rest(&mut self, names: &[&str], mut verdicts: Vec<Verdict>, note: String) -> Verdict {
        self.record.summary.notes.push(note);
        let (scoring, (checks, notes)) = (&self.task.scoring, Default::default());
        verdicts.resize(names.len(), Verdict { score: scoring.range.0, passed: false, checks, notes });
        Verdict { passed: false, ..self.task.strategy.combine(names, &verdicts, scoring) }
    }

    /// Plays a step, writes its result, and adds that to the trial's.
    fn record_step(
        &mut self,
        step: &'a Preparation,
        index: usize,
        places: &mut Workplaces<'a>,
        play: Play<'_, 'a>,
    ) -> Result<Verdict, Stop> {
        let (whole, name) = (&mut *self.record, step.task.step_name().unwrap_or_default());
        let (started, dir) = (std::time::Instant::now(), whole.summary.step_dir(name));
        std::fs::create_dir_all(&dir).map_err(Error::io("make", &dir)).during(Phase::Start)?;
        let summary =
            TrialSummary { id: format!("{}/{name}", whole.summary.id), dir: dir.clone(), ..whole.summary.clone() };
        let summary = TrialSummary { notes: Vec::new(), steps: Vec::new(), usage: None, ..summary };
        let mut record = TrialRecord::blank(summary, step);
        record.digests.agent.clone_from(&whole.digests.agent);
        record.stand_ins.clone_from(&whole.stand_ins);

        let mut trial = Trial::new(self.engine, &step.task, ready(step), &dir, &mut record);
        trial.goes_on = index + 1 < self.prepared.steps.len();
        let result = play(&mut trial, index, places);
        record.summary.conclude(result.clone(), started);
        secrets::scrub_trial(&mut record, &self.prepared.secrets)
            .and_then(|()| store::write_json(&dir.join(RESULT), &record))
            .during(Phase::Record)?;

        for (phase, seconds) in record.phase_seconds {
            let sum = whole.phase_seconds.entry(phase).or_default();
            *sum = ((*sum + seconds) * 1e4).round() / 1e4;
        }
        let TrialSummary { outcome, score, passed, seconds, usage, notes, .. } = record.summary;
        whole.summary.notes.extend(notes.iter().map(|note| format!("step `{name}`: {note}")));
        whole.summary.steps[index] =
            StepSummary { name: name.into(), outcome: Some(outcome), score, passed, seconds, usage };
        result
    }

    fn play_step(&mut self, agent: &Agent, places: &mut Workplaces<'a>, user: Option<User>) -> Result<Verdict, Stop> {
        let log = self.log(SETUP_LOG, Phase::Setup)?;
        let verdict = self.play(agent, places, &log, user);
        if let Some(grader) = places.grader.take_if(|_| self.goes_on && verdict.is_ok()) {
            grader.sandbox.dismiss();
        }
        verdict
    }
}

/// The task's axes, under the names that their checks have in its verdict.
pub(crate) fn axes(task: &sealrun_task::Task) -> BTreeMap<String, Vec<String>> {
    if task.steps.is_empty() {
        return task.scoring.axes.clone();
    }
    let of_step = |step: &sealrun_task::Task| {
        let named = |check: &String| format!("{}/{check}", step.step_name().unwrap_or_default());
        step.scoring
            .axes
            .iter()
            .map(|(axis, gated)| (named(axis), gated.iter().map(named).collect()))
            .collect::<Vec<_>>()
    };
    task.steps.iter().flat_map(of_step).collect()
}

const CHANGED: &str = "the task's steps have changed";

/// Has the reference solution play the steps before the one in [focus](Engine::focus). Nothing of them is kept.
pub(crate) fn lead<'a>(engine: &'a Engine, prepared: &'a Prepared, places: &mut Workplaces<'a>) -> Result<(), Stop> {
    for (step, reference) in &prepared.lead {
        let (name, dir) = (step.task.step_name().unwrap_or_default(), engine.temporary());
        std::fs::create_dir(&dir).map_err(Error::io("make", &dir)).during(Phase::Setup)?;
        let summary = TrialSummary::cancelled(name, &step.task.name, &reference.name, dir.clone());
        let mut record = TrialRecord::blank(summary, step);
        let mut trial = Trial::new(engine, &step.task, ready(step), &dir, &mut record);
        trial.goes_on = true;
        let result = trial.play_step(reference, places, None);
        forget(&dir, places);
        let why = match result {
            Ok(verdict) => step.task.step.as_ref().and_then(|step| step.shortfall(&verdict)),
            Err(Stop::Fault(fault)) if fault.kind == FaultKind::Lost => return Err(Stop::Fault(fault)),
            Err(Stop::Fault(fault)) => Some(fault.message),
            Err(Stop::Cancelled) => return Err(Stop::Cancelled),
        };
        if let Some(why) = why {
            let message = format!("the reference solution did not get past step `{name}`: {why}");
            let hint = "`sealrun run --agent reference` keeps that step's logs";
            return Err(Fault::new(Phase::Setup, FaultKind::Other, message, hint).into());
        }
    }
    Ok(())
}

/// As [`lead`], outside a trial.
pub(crate) fn lead_alone<'a>(
    engine: &'a Engine,
    prepared: &'a Prepared,
    place: Workplace<'a>,
) -> Result<Workplace<'a>, Stop> {
    let mut places = Workplaces::of(place);
    lead(engine, prepared, &mut places)?;
    Ok(places.agent.expect("it was put there above"))
}

fn forget(dir: &Path, places: &mut Workplaces<'_>) {
    let _ = std::fs::remove_dir_all(dir);
    if let Some(place) = &mut places.agent {
        place.fence = crate::allowlist::Fence::default();
    }
}

fn ready(step: &Preparation) -> &Prepared {
    step.ready.as_ref().expect("a task is ready only if each of its steps is")
}

/// Whether a step's own script or health check kept it from starting.
fn is_unready(fault: &Fault) -> bool {
    fault.phase == Phase::Setup && matches!(fault.kind, FaultKind::Setup | FaultKind::Healthcheck)
}

impl StepSummary {
    fn unplayed(name: &str) -> Self {
        Self { name: name.into(), outcome: None, score: None, passed: None, seconds: 0.0, usage: None }
    }
}
