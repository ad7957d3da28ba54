//! All that runs and audits keep on disk: the types of the JSON files, and the names of the files.
//!
//! Whoever writes a file and whoever reads it use the same type from here. The files are a public format: fields may be
//! added, and readers ignore those that they do not know. This crate decides nothing about a trial, and starts nothing.

mod audit;
mod error;
mod fault;
mod folder;
mod json;
mod manifest;
mod model;
pub mod names;
mod note;
mod outcome;
mod process;
mod role;
mod spending;
mod trial;
mod usage;
mod work;

pub use audit::{Audit, AuditVerdict, Finding, FindingKind, RunAs, Severity, TaskAudit, Tried, TriedFix, Watched};
pub use error::Error;
pub use fault::{Fault, FaultKind, Phase, log_tail};
pub use folder::{RunFolder, create_private_dir, slugs};
pub use json::{FORMAT, read_json, write_json};
pub use manifest::{AgentChoice, Arm, Manifest, Overrides, StoppingRule, StoredBackend};
pub use model::{Model, ModelError, Provider};
pub use note::{Note, NoteKind, Notes};
pub use outcome::{Cause, Grade, Outcome, OutcomeKind, Replaced};
pub use process::{Captured, EndingKind, ProcessRecord};
pub use role::Role;
pub use sealrun_guest::trace::{Access, Action, BlindSpot, Trace};
pub use sealrun_guest::tree::{ChangeKind, Entry, EntryKind, Exported, RawPath};
pub use spending::{Limits, Spending, Spent, add_dollars};
pub use trial::{Digests, Gap, GradingKind, Left, StepSummary, TrialRecord, TrialSummary};
pub use usage::{Counted, Usage};
pub use work::{Artifacts, Change, Changes, Exchange, GradingStudy, StoredArtifact};
