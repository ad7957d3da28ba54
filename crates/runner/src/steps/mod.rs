//! Multi-step tasks: each step is played like a task of its own in the trial's one sandbox, and the verdicts are combined.
//!
//! A step has its own folder in the trial's, with the same files.

mod prepare;

use std::collections::BTreeMap;

pub(crate) use prepare::played;
use sealrun_record::{Cause, Fault, Grade, NoteKind, Outcome, Phase, StepSummary, TrialRecord, TrialSummary, Usage};
use sealrun_task::{Task, Verdict};

use crate::stop::During;
use crate::trial::{Recording, Trial};
use crate::{Agent, Preparation, blame};

/// How one step is played, given its index: by the agent, or from what an earlier trial stored.
type Play<'p, 'a> = &'p mut dyn FnMut(&mut Trial<'a>, usize) -> Outcome;

impl<'a> Trial<'a> {
    pub(crate) fn play_steps(&mut self, agent: &Agent) -> Outcome {
        let outcome = self.each_step(&mut |trial, _| trial.play(&agent.in_step(trial.task)));
        self.recording.record.summary.usage = self.spent.as_ref().map(Usage::from);
        outcome
    }

    pub(crate) fn regrade_steps(&mut self, earlier: &TrialRecord) -> Outcome {
        let steps = &earlier.summary.steps;
        if steps.is_empty() {
            return self.refusal("it began none of the task's steps").into();
        }
        if !steps.iter().map(|step| Some(step.name.as_str())).eq(self.task.steps.iter().map(Task::step_name)) {
            return self.refusal("the task's steps have changed").into();
        }
        self.each_step(&mut |trial, index| {
            if steps[index].outcome.is_none() {
                return trial.refusal("it ended before this step, and would now go on to it").into();
            }
            let stored = match TrialRecord::read(&earlier.summary.step_dir(&steps[index].name)).during(Phase::Start) {
                Ok(stored) => stored,
                Err(stop) => return stop.into(),
            };
            if stored.summary.fault().is_some_and(blame::is_failed_setup) {
                return stored.summary.outcome;
            }
            let outcome = trial.regrade(&stored);
            // Each step is restored in a sandbox of its own.
            drop(trial.release());
            outcome
        })
    }

    fn each_step(&mut self, play: Play<'_, 'a>) -> Outcome {
        let (task, steps) = (self.task, &self.prepared.steps);
        let names: Vec<&str> = task.steps.iter().filter_map(Task::step_name).collect();
        let unplayed = |name: &&str| StepSummary { name: (*name).into(), ..StepSummary::default() };
        self.recording.record.summary.steps = names.iter().map(unplayed).collect();
        let mut verdicts: Vec<Verdict> = Vec::new();
        let mut cause = None;
        for (index, (step, name)) in steps.iter().zip(&names).enumerate() {
            let grade = match self.play_step(step, index, play) {
                Outcome::Graded(grade) => grade,
                Outcome::Errored(fault)
                    if blame::had_failed_before(
                        &fault,
                        !task.strategy.is_lost(steps.len(), &verdicts, &task.scoring),
                    ) =>
                {
                    let note = format!("the trial had failed before step `{name}`, where {}", fault.message);
                    self.recording.notes().add(NoteKind::Blame, note);
                    break;
                }
                Outcome::Errored(fault) => {
                    let message = format!("step `{name}`: {}", fault.message);
                    return Outcome::Errored(Box::new(Fault { message, ..*fault }));
                }
                Outcome::Cancelled => return Outcome::Cancelled,
            };
            cause = cause.or(grade.cause);
            let verdict = Verdict { score: grade.score, passed: grade.passed, checks: grade.checks, notes: Vec::new() };
            let shortfall = step.task.step.as_ref().and_then(|step| step.shortfall(&verdict));
            verdicts.push(verdict);
            if index + 1 == steps.len() {
                break;
            }
            if let Some(why) = shortfall {
                self.recording
                    .notes()
                    .add(NoteKind::Score, format!("the trial ended after step `{name}`, where {why}"));
                break;
            }
            match self.can_go_on() {
                Ok(true) => {}
                Ok(false) => {
                    let note =
                        format!("the agent's sandbox did not outlast step `{name}`, so the later steps are failed");
                    self.recording.notes().add(NoteKind::Blame, note);
                    let lowest = task.scoring.range.0;
                    let failed = Verdict { score: lowest, passed: false, checks: BTreeMap::new(), notes: Vec::new() };
                    verdicts.resize(steps.len(), failed);
                    cause = cause.or(Some(Cause::OverLimit));
                    break;
                }
                Err(stop) => return stop.into(),
            }
        }
        let verdict = task.strategy.combine(&names, &verdicts, &task.scoring);
        self.recording.notes().add_all(NoteKind::Score, verdict.notes.clone());
        let cause = cause.filter(|_| !verdict.passed);
        Outcome::Graded(Grade { cause, ..blame::grade(verdict) })
    }

    /// Plays a step, writes its result, and adds that to the trial's.
    fn play_step(&mut self, step: &'a Preparation, index: usize, play: Play<'_, 'a>) -> Outcome {
        let name = step.task.step_name().unwrap_or_default();
        let whole = &self.recording.record;
        let TrialSummary { id, task, agent, role, model, agent_version, condition, .. } = whole.summary.clone();
        let (id, dir) = (format!("{id}/{name}"), whole.summary.step_dir(name));
        let summary =
            TrialSummary { id, task, agent, role, model, agent_version, condition, dir, ..Default::default() };
        let mut recording = Recording::new(self.engine, summary, step, &self.prepared.secrets);
        recording.record.digests.agent.clone_from(&whole.digests.agent);
        recording.record.stand_ins.clone_from(&whole.stand_ins);

        let goes_on = index + 1 < self.prepared.steps.len();
        let TrialRecord { summary, phase_seconds, .. } =
            self.record_step(step, recording, goes_on, |trial| play(trial, index));
        for (phase, seconds) in phase_seconds {
            self.recording.add_seconds(phase, seconds);
        }
        for note in &summary.notes.0 {
            self.recording.notes().add(note.kind, format!("step `{name}`: {}", note.text));
        }
        self.recording.record.summary.steps[index] = StepSummary {
            name: name.into(),
            outcome: Some(summary.outcome.kind()),
            score: summary.score(),
            passed: summary.passed(),
            seconds: summary.seconds,
            usage: summary.usage,
        };
        summary.outcome
    }
}

/// The task's axes, under the names that their checks have in its verdict.
pub(crate) fn axes(task: &Task) -> BTreeMap<String, Vec<String>> {
    let mut axes = if task.steps.is_empty() { task.scoring.axes.clone() } else { BTreeMap::new() };
    for step in &task.steps {
        let named = |check: &String| format!("{}/{check}", step.step_name().unwrap_or_default());
        axes.extend(step.scoring.axes.iter().map(|(axis, gated)| (named(axis), gated.iter().map(named).collect())));
    }
    axes
}
