//! Sealed, throw-away containers on this machine: an overlay over unpacked layers, and an OCI runtime.
//!
//! Call [`Host::enter`] first, while the process has one thread. This crate never sees a score, and treats everything
//! inside a sandbox as hostile. ARCHITECTURE.md explains the design and what was rejected.

mod cancel;
mod capture;
mod cgroup;
mod changes;
mod container;
mod error;
mod export;
mod files;
mod host;
mod local;
mod network;
mod overlay;
pub mod provider;
mod sandbox;
mod scratch;
mod seccomp;
mod snapshot;
mod spec;
mod step;
mod storage;
mod survey;
mod sys;
mod terminal;
mod traffic;
mod users;
mod walk;
mod xattrs;

pub use cancel::Cancel;
pub use capture::{Capture, Captured};
pub use changes::{Baseline, Change, ChangeKind, Changes};
pub use error::Error;
pub use export::{Export, Exported, Skipped};
pub use files::Files;
pub use host::{Host, Privilege};
pub use local::{Gap, GraderSpec, Limits, Local, Needs, Placement, find_program};
pub use sandbox::Sandbox;
pub use scratch::sweep;
pub use snapshot::{Budget, Entry, EntryKind, RawPath};
pub use spec::PROGRAM_FOLDER;
pub use step::{Command, Ending, Leash};
pub use survey::{Seen, Surveyor};
pub use traffic::{Exchange, Tap};
pub use users::User;
