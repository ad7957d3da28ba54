//! How a trial ended. Only a graded one has a score, and only an errored one a fault.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Fault, FaultKind};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredOutcome", into = "StoredOutcome")]
pub enum Outcome {
    Graded(Grade),
    /// The machine, the provider or the task kept it from getting a score.
    Errored(Box<Fault>),
    /// The run was interrupted or stopped first.
    #[default]
    Cancelled,
}

/// An [`Outcome`] without its data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutcomeKind {
    Graded,
    Errored,
    Cancelled,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grade {
    pub score: f64,
    pub passed: bool,
    pub checks: BTreeMap<String, f64>,
    /// Set for a failure that is more than the grader's plain "no".
    pub cause: Option<Cause>,
}

/// What the work did, in a trial that failed by breaking something. Reports count these beside the pass rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// It left the sandbox such that its files could not be collected, or the next command could not start.
    BrokeSandbox,
    /// It left the sandbox such that the next step's setup or health check failed.
    BrokeSetup,
    /// It took a whole sandbox past its limit on memory or storage, and left nothing to grade.
    OverLimit,
    GraderTimeout,
    /// The grader, or a process of its, was killed at the memory limit.
    GraderOutOfMemory,
    NoVerdict,
    BadVerdict,
    /// A cause from a later release.
    #[serde(other)]
    Other,
}

/// As it is spelt in JSON.
impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Outcome {
    pub fn kind(&self) -> OutcomeKind {
        match self {
            Self::Graded(_) => OutcomeKind::Graded,
            Self::Errored(_) => OutcomeKind::Errored,
            Self::Cancelled => OutcomeKind::Cancelled,
        }
    }

    pub fn grade(&self) -> Option<&Grade> {
        if let Self::Graded(grade) = self { Some(grade) } else { None }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Errored(fault) = self { Some(fault) } else { None }
    }
}

/// In JSON an outcome is a tag beside fields, of which those that do not apply are null.
#[derive(Serialize, Deserialize)]
struct StoredOutcome {
    outcome: OutcomeKind,
    score: Option<f64>,
    passed: Option<bool>,
    #[serde(default)]
    checks: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
    fault: Option<Box<Fault>>,
}

impl From<Outcome> for StoredOutcome {
    fn from(outcome: Outcome) -> Self {
        let checks = BTreeMap::new();
        let blank = Self { outcome: outcome.kind(), score: None, passed: None, checks, cause: None, fault: None };
        match outcome {
            Outcome::Graded(Grade { score, passed, checks, cause }) => {
                Self { score: Some(score), passed: Some(passed), checks, cause, ..blank }
            }
            Outcome::Errored(fault) => Self { fault: Some(fault), ..blank },
            Outcome::Cancelled => blank,
        }
    }
}

impl TryFrom<StoredOutcome> for Outcome {
    type Error = &'static str;

    fn try_from(stored: StoredOutcome) -> Result<Self, Self::Error> {
        let StoredOutcome { outcome, score, passed, checks, cause, fault } = stored;
        match outcome {
            OutcomeKind::Graded => {
                let (score, passed) = score.zip(passed).ok_or("the trial is graded, but has no verdict")?;
                Ok(Self::Graded(Grade { score, passed, checks, cause }))
            }
            OutcomeKind::Errored => fault.map(Self::Errored).ok_or("the trial is errored, but has no fault"),
            OutcomeKind::Cancelled => Ok(Self::Cancelled),
        }
    }
}

/// The kind of fault of each earlier attempt at a trial, oldest first. The attempts are in the folder `attempts`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredReplaced", into = "StoredReplaced")]
pub struct Replaced(pub Vec<FaultKind>);

#[derive(Serialize, Deserialize)]
struct StoredReplaced {
    /// How many of them lost their sandbox. The first results of format 1 have only this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lost_attempts: Option<u16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<FaultKind>,
}

impl From<Replaced> for StoredReplaced {
    fn from(Replaced(replaced): Replaced) -> Self {
        let lost = replaced.iter().filter(|kind| **kind == FaultKind::Lost).count();
        Self { lost_attempts: lost.try_into().ok().filter(|lost| *lost > 0), replaced }
    }
}

impl From<StoredReplaced> for Replaced {
    fn from(StoredReplaced { lost_attempts, replaced }: StoredReplaced) -> Self {
        Self(if replaced.is_empty() { vec![FaultKind::Lost; lost_attempts.unwrap_or(0).into()] } else { replaced })
    }
}
