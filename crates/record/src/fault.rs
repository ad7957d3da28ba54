//! Why a trial has no score.

use std::fmt;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Image,
    Start,
    Setup,
    Agent,
    Collect,
    Grade,
    Record,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Image,
    /// The image of a repository task holds its answer.
    Unsealed,
    Sandbox,
    /// The machine that runs sealrun ran short of something, such as open files, or a file of its own failed.
    Machine,
    DiskFull,
    Setup,
    Healthcheck,
    GraderTimeout,
    NoVerdict,
    BadVerdict,
    NotRegradable,
    /// The agent's program could not work here, so the trial says nothing about the model.
    Agent,
    /// The model's provider failed.
    Provider,
    BadKey,
    /// The run's budget, not the trial's own, cut it short.
    RunBudget,
    /// The cluster failed, or could not be reached.
    Cluster,
    /// The sandbox was evicted or deleted, or its engine or node went down.
    Lost,
    /// The whole sandbox was ended for passing its own limit on memory or storage.
    OverLimit,
    /// The task needs something that this back end cannot give it, or not without letting the agent forge the verdict.
    Unsupported,
    /// A kind from a later release.
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub phase: Phase,
    pub kind: FaultKind,
    pub message: String,
    pub hint: Option<String>,
    /// The end of the log that shows the cause. It is untrusted text.
    pub log: Option<String>,
}

impl FaultKind {
    /// Whether it stopped the whole run, which says nothing about the trial that it happened to hit.
    pub fn stops_run(self) -> bool {
        matches!(self, Self::BadKey | Self::RunBudget)
    }
}

/// As it is spelt in JSON.
impl fmt::Display for FaultKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Fault {
    pub fn new(phase: Phase, kind: FaultKind, message: impl Into<String>, hint: &str) -> Self {
        Self { phase, kind, message: message.into(), hint: Some(hint.into()), log: None }
    }
}

/// The last lines of a log, if it has any.
pub fn log_tail(log: &Path) -> Option<String> {
    let mut file = std::fs::File::open(log).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim_end().lines().collect();
    Some(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")).filter(|tail| !tail.is_empty())
}
