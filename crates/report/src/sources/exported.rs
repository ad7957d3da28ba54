//! What a trial of sealrun's keeps in a Harbor job, under a key that Harbor ignores.

use std::collections::BTreeMap;

use sealrun_record::{Cause, FaultKind, StepSummary, Usage};
use sealrun_stats::{Band, Interval};
use sealrun_task::reaches;
use serde::{Deserialize, Serialize};

use super::steps::are_all_graded;
use super::{ErrorKind, Options, Outcome, Revision, Trial};

/// All that Harbor's own fields cannot say. The score, and whether there is one, are never taken from here.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Exported {
    passed: Option<bool>,
    fault: Option<FaultKind>,
    cause: Option<Cause>,
    replaced: Vec<FaultKind>,
    score_range: Option<Interval>,
    checks: BTreeMap<String, f64>,
    steps: Vec<StepSummary>,
    condition: Option<String>,
    notes: Vec<String>,
    run_note: Option<String>,
    seconds: Option<f64>,
    usage: Usage,
    /// Of the instruction, image, environment and grader.
    digests: Option<[String; 4]>,
    agent_digest: Option<String>,
    attempt: Option<String>,
    regrade: bool,
    calibrated_for: Option<Interval>,
    set_aside: bool,
}

impl Exported {
    pub(crate) fn of(trial: &Trial) -> Self {
        let trial = trial.clone();
        Self {
            passed: trial.passed(),
            fault: trial.fault.map(|fault| fault.kind),
            cause: trial.cause,
            replaced: trial.replaced,
            score_range: trial.score_range,
            checks: trial.checks,
            steps: trial.steps,
            condition: trial.condition,
            notes: trial.notes,
            run_note: trial.run_note,
            seconds: trial.seconds,
            usage: trial.usage,
            digests: trial.revision.parts().map(|parts| parts.map(String::clone)),
            agent_digest: trial.agent_digest,
            attempt: trial.attempt,
            regrade: trial.regrade,
            calibrated_for: trial.calibrated_for.map(|band| (band.low, band.high)),
            set_aside: trial.set_aside,
        }
    }

    /// Adds it to the trial as Harbor's fields give it. `reward` is from those too.
    pub(super) fn complete(self, trial: Trial, reward: Option<f64>, options: Options) -> Trial {
        let outcome = match (trial.outcome, reward.zip(self.passed)) {
            (_, Some((score, passed))) => {
                let passes_at = |needed| reaches(score, needed) && are_all_graded(&self.steps);
                Outcome::Graded { score, passed: options.pass_score.map_or(passed, passes_at) }
            }
            (Outcome::Errored { kind, message }, None) => {
                Outcome::Errored { kind: self.fault.map_or(kind, ErrorKind::Fault), message }
            }
            (other, None) => other,
        };
        let revision = self.digests.map_or(Revision::Unknown, |[instruction, image, environment, grader]| {
            Revision::Parts { instruction, image, environment, grader }
        });
        Trial {
            outcome,
            revision,
            cause: self.cause,
            replaced: self.replaced,
            score_range: self.score_range,
            checks: self.checks,
            steps: self.steps,
            condition: self.condition,
            notes: self.notes,
            run_note: self.run_note,
            seconds: self.seconds,
            usage: self.usage,
            agent_digest: self.agent_digest,
            attempt: self.attempt,
            regrade: self.regrade,
            calibrated_for: self.calibrated_for.map(|(low, high)| Band { low, high }),
            set_aside: self.set_aside,
            ..trial
        }
    }
}
