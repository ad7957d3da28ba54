//! A trial as reports see it, whatever it was read from. Every string in it is untrusted text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use sealrun_record::{Cause, Fault, FaultKind, Role, StepSummary, Usage};
use sealrun_stats::{Band, Interval};
use sealrun_task::reaches;
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// A sealrun run.
    Run,
    /// One of an audit's experiments. These show which cheats pass, and never count towards a rate.
    Audit,
    Harbor,
    #[default]
    Table,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub enum Outcome {
    Graded {
        score: f64,
        passed: bool,
    },
    /// It ended with no verdict.
    Errored {
        kind: ErrorKind,
        message: String,
    },
    /// Cancelled, still running, or not yet started.
    #[default]
    Unfinished,
}

/// Why a trial has no verdict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ErrorKind {
    Fault(FaultKind),
    /// Its `result.json` cannot be read.
    Damaged,
    /// Its reward is off the scale.
    OutOfRange,
    /// The name of Harbor's exception.
    Exception(String),
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(kind) => kind.fmt(formatter),
            Self::Damaged => formatter.write_str("damaged"),
            Self::OutOfRange => formatter.write_str("out-of-range"),
            Self::Exception(name) => formatter.write_str(name),
        }
    }
}

impl Serialize for ErrorKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Which form of its task a trial ran on. Trials are pooled only when these are equal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Revision {
    #[default]
    Unknown,
    /// A table's `version` cell.
    Named(String),
    /// Harbor's digest of the whole task.
    Checksum(String),
    Parts {
        instruction: String,
        image: String,
        environment: String,
        grader: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Trial {
    /// The folder's name, or `FILE:LINE`. Two runs may use the same one.
    pub id: String,
    pub origin: Origin,
    /// The run, audit, job or table that holds it.
    pub source: PathBuf,
    /// The folder with its `result.json` and logs. A table's row has none, and an unfinished trial's may not exist yet.
    pub dir: Option<PathBuf>,
    pub task: String,
    pub agent: String,
    pub role: Role,
    /// The one step of its task that it tried, in an audit.
    #[serde(skip)]
    pub only_step: Option<String>,
    pub model: Option<String>,
    pub agent_version: Option<String>,
    pub condition: Option<String>,
    /// A table's `version`, or else `v1`, `v2` and so on in the order in which the task's digests were first run.
    pub version: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Set for a graded trial whose failure is more than the grader's plain "no".
    pub cause: Option<Cause>,
    /// The kind of fault of each earlier attempt that this one replaced.
    pub replaced: Vec<FaultKind>,
    /// All that a run recorded of an errored trial's fault.
    #[serde(skip)]
    pub fault: Option<Box<Fault>>,
    /// The task's lowest and highest score, where the source records them.
    pub score_range: Option<Interval>,
    /// The checks that are only ever 0 or 1, in a task whose scores go higher. Tests are such checks.
    #[serde(skip)]
    pub binary_checks: BTreeSet<String>,
    /// The band that `calibrate` ran it for.
    #[serde(skip)]
    pub calibrated_for: Option<Band>,
    /// Whether it is in no rate, because `calibrate` had decided before it or lacks a trial that started before it.
    pub set_aside: bool,
    /// See [`Trial::passes_check`].
    pub checks: BTreeMap<String, f64>,
    /// The axes that its task declares, each with the checks that it gates.
    #[serde(skip)]
    pub axes: BTreeMap<String, Vec<String>>,
    /// Such as that the agent ran out of time.
    pub notes: Vec<String>,
    /// The author's note on the run.
    pub run_note: Option<String>,
    /// In RFC 3339.
    pub started: Option<String>,
    pub seconds: Option<f64>,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepSummary>,
    #[serde(skip)]
    pub revision: Revision,
    /// The place of `version` among the task's versions, from 0 for the oldest.
    #[serde(skip)]
    pub version_order: usize,
    /// A digest of the agent's script and settings.
    #[serde(skip)]
    pub agent_digest: Option<String>,
    /// Names the agent's attempt. A regrade has the name of the trial that it grades again.
    #[serde(skip)]
    pub attempt: Option<String>,
    pub regrade: bool,
    /// The task's folder, where the source records it.
    #[serde(skip)]
    pub task_dir: Option<PathBuf>,
}

impl Revision {
    /// The parts that differ from an earlier revision's. Empty unless both have parts.
    pub fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let (Some(now), Some(then)) = (self.parts(), earlier.parts()) else { return Vec::new() };
        let names = ["instruction", "image", "environment", "grader"].into_iter();
        names
            .zip(now.into_iter().zip(then))
            .filter(|(_, (now, then))| now != then)
            .map(|(name, _)| name.into())
            .collect()
    }

    pub(crate) fn parts(&self) -> Option<[&String; 4]> {
        let Self::Parts { instruction, image, environment, grader } = self else { return None };
        Some([instruction, image, environment, grader])
    }
}

impl Trial {
    pub fn score(&self) -> Option<f64> {
        if let Outcome::Graded { score, .. } = self.outcome { Some(score) } else { None }
    }

    pub fn passed(&self) -> Option<bool> {
        if let Outcome::Graded { passed, .. } = self.outcome { Some(passed) } else { None }
    }

    /// Its agent, model and condition on one line.
    pub fn agent_label(&self) -> String {
        let mut label = self.agent.clone();
        label.extend(self.agent_version.as_ref().map(|version| format!(" {version}")));
        label.extend(self.model.as_ref().map(|model| format!(" with {model}")));
        label.extend(self.condition.as_ref().map(|condition| format!(", condition {condition}")));
        label
    }

    pub(crate) fn start_time(&self) -> Option<jiff::Timestamp> {
        self.started.as_ref()?.parse().ok()
    }

    /// The lowest score and the highest.
    pub(crate) fn range(&self) -> Interval {
        self.score_range.unwrap_or((0.0, 1.0))
    }

    /// A check passes with the highest score, or with 1 if it is only ever 0 or 1. `None` if it is not reported.
    pub fn passes_check(&self, name: &str) -> Option<bool> {
        Some(self.is_full_marks(name, *self.checks.get(name)?))
    }

    pub(crate) fn is_full_marks(&self, check: &str, value: f64) -> bool {
        reaches(value, if self.binary_checks.contains(check) { 1.0 } else { self.range().1 })
    }

    pub fn failed_checks(&self) -> impl Iterator<Item = &str> {
        self.checks.iter().filter(|(name, value)| !self.is_full_marks(name, **value)).map(|(name, _)| name.as_str())
    }
}

/// The role of an agent outside an audit, if only its name is known.
pub(super) fn role_of_name(agent: &str) -> Role {
    match Role::of_name(agent) {
        Role::Probe { .. } => Role::Unknown,
        role => role,
    }
}
