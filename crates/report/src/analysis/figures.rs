//! What `report --json` prints. These types are a public format.
//!
//! Rates run from 0 to 1, intervals are 95%, and an undefined figure is `None`. Sentences may quote names of tasks and
//! checks, so they are untrusted text.

use std::collections::BTreeMap;

use sealrun_stats::{Band, BandChances, BandVerdict, Interval, Stopping};
use serde::Serialize;

use super::Incidents;

#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub format: u32,
    pub band: Band,
    pub groups: Vec<Group>,
    /// How many results could not be read.
    pub damaged: u32,
    pub warnings: Vec<String>,
}

/// One agent, model, version and condition. Each task is in it once, and counts once in its rates.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    pub agent: String,
    pub model: Option<String>,
    pub agent_version: Option<String>,
    /// `None` unless the sources name a version, or hold several of one of these tasks.
    pub version: Option<String>,
    pub condition: Option<String>,
    /// All of the above on one line.
    pub label: String,
    /// Whether the result is known beforehand, as that of the reference is. It then says nothing of difficulty.
    #[serde(skip)]
    pub is_control: bool,
    #[serde(flatten)]
    pub figures: Figures,
    /// The question that `interval` and `score_interval` answer.
    pub interval_for: Question,
    /// With several tasks: the pass rate's interval if these exact tasks were run again.
    pub rerun_interval: Option<Interval>,
    /// The figures in plain sentences. Empty with one task, which has its own.
    pub summary: Vec<String>,
    pub tasks: Vec<TaskReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    /// How the agent would do on these exact tasks, run again.
    TheseTasks,
    /// How it would do on other tasks of the same kind.
    TasksLikeThese,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Figures {
    /// Graded and errored.
    pub trials: u32,
    pub graded: u32,
    pub errored: u32,
    /// Cancelled, running or not started. They are in no other figure.
    pub unfinished: u32,
    /// Finished trials that `calibrate` does not count. They are only in the time, tokens and cost.
    pub set_aside: u32,
    /// The rule by which `interval` and the band are found.
    pub stopping: Stopping,
    pub passes: u32,
    /// Among the graded trials.
    pub pass_rate: Option<f64>,
    pub interval: Option<Interval>,
    /// The pass rate if every errored trial had failed, and if every one had passed. `None` if none errored.
    pub errored_range: Option<Interval>,
    /// How many trials errored in each way.
    pub faults: BTreeMap<String, u32>,
    #[serde(flatten)]
    pub incidents: Incidents,
    pub mean_score: Option<f64>,
    pub score_interval: Option<Interval>,
    /// The chance that at least one of k trials passes.
    pub pass_at_k: BTreeMap<u32, f64>,
    /// The chance that all of k trials pass.
    pub pass_hat_k: BTreeMap<u32, f64>,
    pub seconds: Option<Amount>,
    pub input_tokens: Option<Amount>,
    pub cached_tokens: Option<Amount>,
    pub output_tokens: Option<Amount>,
    pub cost_usd: Option<Amount>,
    pub tool_calls: Option<Amount>,
}

/// Time, tokens or cost, over the trials for which it is known. Errored trials spend too, and are included.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Amount {
    pub total: f64,
    pub mean: f64,
    pub median: f64,
    pub known: u32,
    /// If any trials lack the figure, `total` is only a lower limit.
    pub unknown: u32,
}

#[derive(Debug, Clone, Serialize)]
pub struct TaskReport {
    pub task: String,
    pub version: Option<String>,
    /// Whether the sources hold a later version of this task, or of this agent's script or settings.
    pub superseded: bool,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    #[serde(flatten)]
    pub checks: Checks,
    pub projection: Option<Projection>,
    /// The rates, the band and the next step in plain sentences.
    pub summary: Vec<String>,
    /// Its trials, as indexes into `Results::trials`.
    #[serde(skip)]
    pub members: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Diagnosis {
    /// Decided only when the whole interval is on one side of each edge.
    pub band: BandVerdict,
    pub band_chances: Option<BandChances>,
    /// The likeliest of inside, too easy and too hard.
    pub leaning: Option<BandVerdict>,
    /// About how many more trials would decide. `None` if it is decided, or the rate is too near an edge.
    pub more_trials: Option<u32>,
    /// Whether the band would be another if the errored trials had all passed, or all failed.
    pub errored_could_change_band: bool,
    pub next_step: NextStep,
    /// Such as "probably too easy, not yet certain".
    pub reading: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NextStep {
    Ship,
    Harden,
    Relax,
    CheckSolvable,
    RunMore,
    FixErrors,
    /// An honest solution fails, so the task is broken, and has no place against the band.
    FixTask,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Checks {
    /// By name.
    pub checks: Vec<CheckRate>,
    pub never_fail: Vec<String>,
    pub never_pass: Vec<String>,
    /// Each check that both passes and fails is in one axis. The largest come first.
    pub axes: Vec<Axis>,
    /// Those of `[sealrun.axes]`, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declared_axes: Vec<DeclaredAxis>,
    /// Whether there are too few trials to tell which checks move together.
    pub too_few_for_axes: bool,
    /// All of this in plain sentences.
    pub checks_summary: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CheckRate {
    pub check: String,
    /// The graded trials that report it.
    pub trials: u32,
    pub passes: u32,
    pub pass_rate: f64,
    pub interval: Interval,
}

/// A check that the task names as an axis.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DeclaredAxis {
    pub axis: String,
    /// The checks that fail whenever it does.
    pub gates: Vec<String>,
    /// The graded ones.
    pub trials: u32,
    pub failures: u32,
    /// The failures in which every other axis passed.
    pub failures_alone: u32,
}

/// Checks that pass and fail together.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Axis {
    pub checks: Vec<String>,
    /// The share of trials in which any of them fails.
    pub failure_rate: f64,
    /// Whether chance is an unlikely reason for their moving together. Always true of a single check.
    pub established: bool,
}

/// What planned axes would do to a task. It is arithmetic on assumptions, not a measurement.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Projection {
    pub axes: Vec<PlannedAxis>,
    pub pass_rate: f64,
    /// From the measured rate's interval; the planned failure rates are taken as exact.
    pub interval: Interval,
    pub mean_score: f64,
    /// Each score and its chance, from the lowest.
    pub scores: Vec<ScoreChance>,
    pub summary: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct ScoreChance {
    pub score: f64,
    pub chance: f64,
}

/// A difficulty that the author means to add.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PlannedAxis {
    pub name: String,
    pub failure_rate: f64,
    /// Present checks that fail when it does.
    pub checks: Vec<String>,
    /// How many checks it adds.
    pub new_checks: u32,
}
