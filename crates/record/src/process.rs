//! How the agent's or the grader's command ran.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndingKind {
    Exited,
    Signalled,
    TimedOut,
    StorageFull,
    /// It was ended because it could no longer call its model.
    Stopped,
}

/// How much a command wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Captured {
    /// The true length of the output.
    pub bytes: u64,
    /// How much of its middle the log lacks.
    pub cut_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessRecord {
    pub ending: EndingKind,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Whether any process in its sandbox was killed at the memory limit.
    pub out_of_memory: bool,
    pub output: Captured,
}

impl ProcessRecord {
    /// What went wrong, in words that follow "the agent" or "the grader".
    pub fn trouble(&self) -> Option<String> {
        match (self.ending, self.exit_code, self.signal) {
            (EndingKind::TimedOut, ..) => Some("timed out".into()),
            (EndingKind::StorageFull, ..) => Some("reached its storage limit".into()),
            _ if self.out_of_memory => Some("ran out of memory".into()),
            (_, Some(code @ 1..), _) => Some(format!("exited with code {code}")),
            (_, _, Some(signal)) => Some(format!("was killed by signal {signal}")),
            _ => None,
        }
    }
}
