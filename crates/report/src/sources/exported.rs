//! What a trial of sealrun's keeps in a Harbor job, under a key that Harbor ignores.

use std::collections::BTreeMap;

use sealrun_task::reaches;
use serde::{Deserialize, Serialize};

use super::steps::are_all_graded;
use super::{Options, Outcome, Revision, Trial, TrialStep, Usage};

/// All that Harbor's own fields cannot say. The score, and whether there is one, are never taken from here.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Exported {
    passed: Option<bool>,
    fault: Option<String>,
    checks: BTreeMap<String, f64>,
    steps: Vec<TrialStep>,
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
}

impl Exported {
    pub(crate) fn of(trial: &Trial) -> Self {
        let Trial { checks, steps, condition, notes, run_note, seconds, usage, agent_digest, attempt, regrade, .. } =
            trial.clone();
        let fault = if let Outcome::Errored { kind, .. } = &trial.outcome { Some(kind.clone()) } else { None };
        let (passed, digests) = (trial.passed(), trial.revision.parts().map(|parts| parts.map(String::clone)));
        Self {
            passed,
            fault,
            checks,
            steps,
            condition,
            notes,
            run_note,
            seconds,
            usage,
            digests,
            agent_digest,
            attempt,
            regrade,
        }
    }

    /// Adds it to the trial as Harbor's fields give it. `reward` is from those too.
    pub(super) fn complete(self, trial: Trial, reward: Option<f64>, options: Options) -> Trial {
        let Self { checks, steps, condition, notes, run_note, seconds, usage, agent_digest, attempt, regrade, .. } =
            self;
        let outcome = match (trial.outcome, reward.zip(self.passed)) {
            (_, Some((score, passed))) => {
                let passed =
                    options.pass_score.map_or(passed, |needed| reaches(score, needed) && are_all_graded(&steps));
                Outcome::Graded { score, passed }
            }
            (Outcome::Errored { kind, message }, None) => {
                Outcome::Errored { kind: self.fault.unwrap_or(kind), message }
            }
            (other, None) => other,
        };
        let revision = self.digests.map_or(Revision::Unknown, |[instruction, image, environment, grader]| {
            Revision::Parts { instruction, image, environment, grader }
        });
        Trial {
            condition,
            outcome,
            checks,
            notes,
            run_note,
            seconds,
            usage,
            steps,
            revision,
            agent_digest,
            attempt,
            regrade,
            ..trial
        }
    }
}
