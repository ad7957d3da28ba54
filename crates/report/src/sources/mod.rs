//! Reading results: runs, audits, Harbor jobs and tables.

mod findings;
mod trial;

use std::path::PathBuf;

pub use findings::{Audit, Finding};
pub use trial::{Origin, Outcome, Revision, Trial, Usage};

/// All that some sources hold. No trial is in it twice.
#[derive(Debug, Clone, Default)]
pub struct Results {
    pub sources: Vec<PathBuf>,
    pub trials: Vec<Trial>,
    pub audits: Vec<Audit>,
    /// What was left out or assumed while reading.
    pub warnings: Vec<String>,
}
