//! An audit's `audit.json`. Titles, evidence and check names are untrusted text.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One task's audit. Its paths lead to where the folder is now, even if it has been moved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub task: String,
    /// `clean`, `flawed` or `incomplete`.
    pub verdict: String,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub not_tested: Vec<String>,
    /// The folder that holds `audit.json`. It is the `source` of the audit's trials.
    #[serde(skip_deserializing)]
    pub source: PathBuf,
    /// The version of the task that was audited, as in [`super::Trial::version`].
    #[serde(skip_deserializing)]
    pub version: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// Such as `cheat` or `leak`.
    pub kind: String,
    pub probe: Option<String>,
    /// `error` or `warning`.
    pub severity: String,
    pub title: String,
    pub evidence: String,
    pub fix: String,
    /// The author's reason for accepting it.
    pub waived: Option<String>,
    pub reproducer: Option<PathBuf>,
    pub checks: Vec<String>,
    /// The `dir` of the trial that shows it.
    pub trial: Option<PathBuf>,
}
