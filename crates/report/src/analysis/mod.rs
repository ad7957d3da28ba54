//! Trials in; rates, diagnoses, comparisons and histories out.
//!
//! The sentences are made here, so that the terminal, the pages and the JSON say the same.

mod checks;
mod compare;
mod diagnosis;
mod figures;
mod grouping;
mod history;
mod incidents;
mod projection;
mod rates;
mod report;
mod solutions;
mod versions;
pub mod words;

pub use compare::{Comparison, Selection, Side, TaskDifference, compare};
pub use figures::{
    Amount, Axis, CheckRate, Checks, DeclaredAxis, Diagnosis, Figures, Group, NextStep, PlannedAxis, Projection,
    Question, Report, ScoreChance, TaskReport,
};
pub use history::{histories, history, only_task};
pub use incidents::Incidents;
pub use report::{Gate, Settings, report};
use sealrun_record::FORMAT;
pub use sealrun_stats::{Band, BandChances, BandVerdict, Difference, Interval, Test};
pub use versions::{Effect, History, Solution, SolutionResult, Step, Version, VersionRate};

/// For the tests that sample shuffles, so that the same trials always give the same figures.
const SEED: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The question does not fit the results.
    #[error("{cause}")]
    Refused { cause: String, hint: String },
    #[error("there is nothing to compare: no task has a verdict on both sides")]
    NoVerdicts,
}

impl Error {
    pub fn hint(&self) -> String {
        match self {
            Self::Refused { hint, .. } => hint.clone(),
            Self::NoVerdicts => "`sealrun report` on each side shows its errored and unfinished trials".into(),
        }
    }

    fn refused(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { cause: cause.into(), hint: hint.into() }
    }
}

/// Counts are 32 bits wide, since that many trials would not fit in memory.
fn count<T>(items: impl IntoIterator<Item = T>) -> u32 {
    u32::try_from(items.into_iter().count()).unwrap_or(u32::MAX)
}
