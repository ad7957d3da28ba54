//! An audit's findings. Titles, evidence and check names are untrusted text.

use std::path::PathBuf;

use sealrun_record::TaskAudit;

/// One task's audit, and where it was found.
#[derive(Debug, Clone, PartialEq)]
pub struct Audit {
    pub record: TaskAudit,
    /// The folder that holds `audit.json`. It is the `source` of the audit's trials.
    pub source: PathBuf,
    /// The version of the task that was audited, as in [`super::Trial::version`].
    pub version: Option<String>,
}
