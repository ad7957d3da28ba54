//! Multi-step tasks: what a step adds to a task, and how the steps' verdicts become the trial's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::{Healthcheck, Scoring, Task};
use crate::text::quote;
use crate::verdict::{Verdict, reaches, snapped};

/// What makes a [`Task`] one step of another.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub name: String,
    /// `workdir/`, whose contents go into the working directory. A `setup.sh` in it is then run.
    pub workdir: Option<PathBuf>,
    pub healthcheck: Option<Healthcheck>,
    /// The least value of each check with which the trial goes on. `reward` is the score.
    pub min_reward: BTreeMap<String, f64>,
    /// Whether this step or another has a shared grader.
    pub(crate) any_is_shared: bool,
}

/// `multi_step_reward_strategy`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Strategy {
    /// The mean score of the steps that ran.
    #[default]
    Mean,
    /// The score of the last step that ran.
    Final,
}

impl Step {
    /// Why the trial ends with this verdict, if it misses `min_reward`.
    pub fn shortfall(&self, verdict: &Verdict) -> Option<String> {
        self.min_reward.iter().find_map(|(key, least)| {
            let (what, value) = match key.as_str() {
                "reward" => ("the score".into(), Some(verdict.score)),
                _ => (quote(key), verdict.checks.get(key).copied()),
            };
            match value {
                Some(value) if reaches(value, *least) => None,
                Some(value) => Some(format!("{what} is {value}, and `min_reward` asks for {least}")),
                None => Some(format!("{what} is absent, and `min_reward` asks for {least}")),
            }
        })
    }
}

impl Task {
    /// The first step at which a trial could miss `min_reward`, end, and still have the score of a pass in Harbor.
    pub(crate) fn step_that_rewards_stopping(&self) -> Option<&str> {
        let (pass_score, highest) = (self.scoring.pass_score, self.scoring.range.1);
        let early = self.steps.split_last()?.1.iter().filter_map(|step| step.step.as_ref());
        let pays = |(before, step): &(usize, &Step)| {
            let before = if self.strategy == Strategy::Mean { *before } else { 0 };
            let with = |score: f64| mean(std::iter::repeat_n(highest, before).chain([score]));
            step.min_reward.iter().any(|(key, least)| key != "reward" || !reaches(pass_score, with(*least)))
        };
        early.enumerate().find(pays).map(|(_, step)| step.name.as_str())
    }
}

impl Strategy {
    /// The trial's verdict. `verdicts` are those of the first steps of `names`, and there is at least one.
    ///
    /// A trial with steps that did not run never passes. Its score is Harbor's, which leaves those steps out, unless
    /// that would be the score of a pass: then they count with the lowest score.
    pub fn combine(self, names: &[&str], verdicts: &[Verdict], scoring: &Scoring) -> Verdict {
        let counted = if self == Self::Final { &verdicts[verdicts.len() - 1..] } else { verdicts };
        let scores = || counted.iter().map(|verdict| verdict.score);
        let mut score = mean(scores());
        let is_enough = reaches(score, scoring.pass_score);
        let is_withheld = counted.iter().any(|verdict| reaches(verdict.score, scoring.pass_score) && !verdict.passed);
        let all = names.len();
        let not_run = all - verdicts.len();
        let lowest = scoring.range.0;
        let mut checks: BTreeMap<String, f64> = names.iter().map(|name| ((*name).into(), 0.0)).collect();
        for (name, verdict) in names.iter().zip(verdicts) {
            checks.insert((*name).into(), f64::from(verdict.passed));
            checks.extend(verdict.checks.iter().map(|(check, value)| (format!("{name}/{check}"), *value)));
        }
        let mut notes = Vec::new();
        if not_run > 0 && is_enough {
            score = match self {
                Self::Mean => mean(scores().chain(std::iter::repeat_n(lowest, not_run))),
                Self::Final => lowest,
            };
            notes.push(format!("the {not_run} of {all} steps that did not run count with the lowest score"));
        } else if not_run > 0 && score > lowest {
            notes.push(format!("the score leaves out the {not_run} of {all} steps that did not run"));
        }
        Verdict { score: snapped(score, scoring), passed: not_run == 0 && is_enough && !is_withheld, checks, notes }
    }

    /// Whether a trial with these verdicts fails, whatever the rest of its `steps` would score.
    pub fn is_lost(self, steps: usize, verdicts: &[Verdict], scoring: &Scoring) -> bool {
        let at_best = verdicts.iter().map(|verdict| verdict.score).chain(std::iter::repeat(scoring.range.1));
        self == Self::Mean && !verdicts.is_empty() && !reaches(mean(at_best.take(steps)), scoring.pass_score)
    }
}

/// Rounding never takes it outside the scores, so steps that each reach the pass score pass together.
fn mean(scores: impl Iterator<Item = f64>) -> f64 {
    let start = (0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY);
    let (sum, count, least, most) = scores
        .fold(start, |(sum, count, least, most), score| (sum + score, count + 1.0, score.min(least), score.max(most)));
    (sum / count).max(least).min(most)
}
