//! What is counted beside every rate, so that nothing hides in it: failures that have a cause, and replaced attempts.

use std::collections::BTreeMap;

use sealrun_record::{Cause, FaultKind};
use serde::Serialize;

use super::words::{counted, listed};

/// This is a public format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Incidents {
    /// The graded trials whose failure is more than the grader's plain "no". They are in the rate.
    pub causes: BTreeMap<Cause, u32>,
    /// The attempts that errored and were run again. They are not in the rate.
    pub replaced: u32,
    /// How many of those errored in each way.
    pub replaced_faults: BTreeMap<String, u32>,
}

impl Incidents {
    /// Counts one trial's.
    pub fn add(&mut self, cause: Option<Cause>, replaced: &[FaultKind]) {
        if let Some(cause) = cause {
            *self.causes.entry(cause).or_default() += 1;
        }
        for kind in replaced {
            self.replaced += 1;
            *self.replaced_faults.entry(kind.to_string()).or_default() += 1;
        }
    }

    /// Such as `2 with a cause`.
    pub fn causes_in_brief(&self) -> Option<String> {
        let trials: u32 = self.causes.values().sum();
        (trials > 0).then(|| format!("{trials} with a cause"))
    }

    /// Such as `3 replaced`.
    pub fn replaced_in_brief(&self) -> Option<String> {
        (self.replaced > 0).then(|| format!("{} replaced", self.replaced))
    }

    /// The two above, where they apply.
    pub fn in_brief(&self) -> impl Iterator<Item = String> + use<> {
        self.causes_in_brief().into_iter().chain(self.replaced_in_brief())
    }

    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.causes.is_empty() {
            let each: Vec<String> = self.causes.iter().map(|(cause, trials)| format!("{trials} {cause}")).collect();
            sentences.push(format!(
                "The rate includes {} in which the sandbox or the grader broke on the work ({}).",
                counted(self.causes.values().sum::<u32>(), "trial"),
                listed(&each)
            ));
        }
        if self.replaced > 0 {
            let each: Vec<String> =
                self.replaced_faults.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
            sentences.push(format!(
                "The rate leaves out {} that errored and got replaced ({}).",
                counted(self.replaced, "earlier attempt"),
                listed(&each)
            ));
        }
        sentences
    }
}
