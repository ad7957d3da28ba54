//! What `history --json` prints. These types are a public format.

use std::collections::BTreeSet;

use sealrun_record::AuditVerdict;
use sealrun_stats::{Band, Difference};
use serde::Serialize;

use super::{Diagnosis, Figures, Incidents};

#[derive(Debug, Clone, Serialize)]
pub struct History {
    pub format: u32,
    pub task: String,
    pub band: Band,
    /// The labels of the agents that have rates, the one with most trials first.
    pub agents: Vec<String>,
    /// Those of them whose result is known beforehand, such as the reference.
    #[serde(skip)]
    pub controls: BTreeSet<String>,
    /// From the oldest.
    pub versions: Vec<Version>,
    /// Scripted agents and cheats, against the versions.
    pub solutions: Vec<Solution>,
    /// Cliffs, changes with no measurable effect and the like, in plain sentences.
    pub summary: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Version {
    pub version: String,
    /// When it was first run, in RFC 3339.
    pub started: Option<String>,
    /// Since the version before: `instruction`, `image`, `environment` or `grader`. Empty if that is not known.
    pub changed: Vec<String>,
    pub several_changes: bool,
    /// The author's notes on its runs.
    pub notes: Vec<String>,
    /// The verdict of its latest audit. With `None`, an empty `cheats_passed` says nothing.
    pub audit: Option<AuditVerdict>,
    pub cheats_passed: Vec<String>,
    /// One for each agent that ran it, and another if the agent's script or settings changed.
    pub rates: Vec<VersionRate>,
}

#[derive(Debug, Clone, Serialize)]
pub struct VersionRate {
    /// One of `History::agents`.
    pub agent: String,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// Against this agent's last measured version.
    pub step: Option<Step>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub from: String,
    /// Whether the agent's script or settings changed too.
    pub agent_changed: bool,
    pub pass_rate: Difference,
    pub mean_score: Difference,
    pub effect: Effect,
    /// Whether it is large enough to jump over the band. `effect` says whether chance could explain it.
    pub cliff: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Easier,
    Harder,
    NotMeasurable,
}

#[derive(Debug, Clone, Serialize)]
pub struct Solution {
    pub name: String,
    /// `Some(true)` for honest work, `Some(false)` for a cheat, and `None` for a script that may be either.
    pub should_pass: Option<bool>,
    /// One for each of `History::versions`; `None` where it was not tried.
    pub results: Vec<Option<SolutionResult>>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SolutionResult {
    pub graded: u32,
    pub passes: u32,
    pub errored: u32,
    #[serde(flatten)]
    pub incidents: Incidents,
    pub mean_score: Option<f64>,
}
