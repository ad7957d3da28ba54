//! Why a trial has no verdict.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;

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

/// What cuts a trial short.
#[derive(Debug, Clone)]
pub(crate) enum Stop {
    Fault(Box<Fault>),
    Cancelled,
}

impl Fault {
    pub(crate) fn new(phase: Phase, kind: FaultKind, message: impl Into<String>, hint: &str) -> Self {
        Self { phase, kind, message: message.into(), hint: Some(hint.into()), log: None }
    }

    pub(crate) fn from_error(phase: Phase, error: &Error) -> Self {
        use sealrun_sandbox::Error as Sandbox;
        let kind = match error {
            Error::Sandbox(Sandbox::DiskFull(_)) => FaultKind::DiskFull,
            Error::Sandbox(Sandbox::Gone { out_of_memory: false, .. } | Sandbox::Unreachable(_)) => FaultKind::Lost,
            Error::Sandbox(Sandbox::Gone { .. }) => FaultKind::OverLimit,
            Error::Io { source, .. } | Error::Sandbox(Sandbox::Io { source, .. })
                if matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
            {
                FaultKind::DiskFull
            }
            Error::Image(sealrun_image::Error::Unsealed { .. }) => FaultKind::Unsealed,
            Error::Image(_) => FaultKind::Image,
            Error::Cluster(_) => FaultKind::Cluster,
            _ => FaultKind::Sandbox,
        };
        Self { phase, kind, message: error.to_string(), hint: error.hint(), log: None }
    }

    /// Whether the agent took its whole sandbox past a limit, and so left nothing to grade.
    pub(crate) fn is_agents_overrun(&self) -> bool {
        self.kind == FaultKind::OverLimit && self.phase == Phase::Agent
    }

    pub(crate) fn with_log(self, log: &Path) -> Self {
        Self { log: log_tail(log), ..self }
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

/// Turns an error into the end of a trial.
pub(crate) trait During<T> {
    fn during(self, phase: Phase) -> Result<T, Stop>;
}

impl<T, E: Into<Error>> During<T> for Result<T, E> {
    fn during(self, phase: Phase) -> Result<T, Stop> {
        self.map_err(Into::into).map_err(|error| {
            if error.is_cancelled() { Stop::Cancelled } else { Fault::from_error(phase, &error).into() }
        })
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
