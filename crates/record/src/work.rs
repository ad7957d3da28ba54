//! The indexes of the files that a trial took out of its sandboxes. Each has a folder beside it with the copies.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::json::{read_json_within, write_versioned};
use crate::names::{ARTIFACTS_INDEX, CHANGES_INDEX, STUDY_INDEX};
use crate::{ChangeKind, Entry, Error, Exported, RawPath, Trace};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: RawPath,
    pub change: ChangeKind,
}

/// `changes.json`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    /// What changed after setup, by path.
    pub changed: Vec<Change>,
    /// All that differs from the image, setup's files too: restoring these gives the same files again.
    pub entries: Vec<Entry>,
    /// False when something did not fit the limit on size or names.
    pub complete: bool,
}

/// `artifacts.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Artifacts {
    pub artifacts: Vec<StoredArtifact>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredArtifact {
    /// Its absolute path in the sandbox.
    pub source: PathBuf,
    /// Where the copy is, under `artifacts/`.
    pub destination: PathBuf,
    pub exclude: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    #[serde(flatten)]
    pub exported: Exported,
}

/// `grading.json`: what the grader did, in a trial that the audit asked to have watched.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GradingStudy {
    /// The files that changed while the grader ran.
    pub changes: Changes,
    /// What was said to servers on the grader's network, and to a cluster's workloads through its API server.
    pub exchanges: Vec<Exchange>,
    /// Set if the sandbox could not record them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unheard: bool,
    /// The paths that the grader used, if they were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

/// One request and the answer to it. Each character stands for the byte of the same number.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub port: u16,
    pub request: String,
    pub response: String,
}

/// Ties an index to its file in a trial's folder.
macro_rules! stored_as {
    ($index:ty, $name:expr) => {
        impl $index {
            pub fn read(trial: &Path) -> Result<Self, Error> {
                // An agent decides how large it is, and could make its trial errored by passing a limit here.
                read_json_within(&trial.join($name), u64::MAX)
            }

            pub fn write(&self, trial: &Path) -> Result<(), Error> {
                write_versioned(&trial.join($name), self)
            }
        }
    };
}

stored_as!(Changes, CHANGES_INDEX);
stored_as!(Artifacts, ARTIFACTS_INDEX);
stored_as!(GradingStudy, STUDY_INDEX);
