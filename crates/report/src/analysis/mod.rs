//! Trials in; rates, diagnoses, comparisons and histories out.

mod figures;
mod versions;

pub use figures::{
    Amount, Axis, CheckRate, Checks, Diagnosis, Figures, Group, NextStep, PlannedAxis, Projection, Question, Report,
    ScoreChance, TaskReport,
};
pub use sealrun_stats::{Band, BandChances, BandVerdict, Difference, Interval, Test};
pub use versions::{Effect, History, Solution, SolutionResult, Step, Version, VersionRate};
