//! Sealed, throw-away containers: on this machine, or wherever a [`provider`] makes them.
//!
//! For the `local` back end, call [`Host::enter`] first, while the process has one thread. This crate never sees a
//! score, and treats everything inside a sandbox as hostile. ARCHITECTURE.md explains the design and what was rejected.

mod backend;
mod call_limits;
mod cancel;
mod capture;
mod changes;
mod command;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
mod error;
mod files;
mod guest_program;
#[cfg(target_os = "linux")]
mod local;
pub mod provider;
mod remote;
mod sandbox;
mod scratch;
mod seccomp;
mod terminal;
mod traffic;
mod users;

pub use backend::{
    Backend, GraderSpec, Joiner, Limits, Needs, PROGRAM_FOLDER, Placement, Privilege, Root, SandboxSpec,
};
pub use cancel::Cancel;
pub use capture::Capture;
pub use changes::{Baseline, Export};
pub use command::{Command, Control, Ending, GraderEnding};
#[cfg(not(target_os = "linux"))]
pub use elsewhere::Host;
pub use error::Error;
pub use files::{Files, Seen, Surveyor};
pub use guest_program::guest_program;
#[cfg(target_os = "linux")]
pub use local::Host;
pub use sandbox::Sandbox;
pub use scratch::sweep;
pub use sealrun_guest::message::{ForeignEntry, VerdictAccess};
pub use sealrun_guest::processes::Process;
pub use sealrun_guest::tree::{Budget, ChangeKind, Entry, EntryKind, Exported, RawPath, Skipped, User};
pub use sealrun_record::{Captured, Change, Changes, Exchange, Gap};
pub use traffic::{Port, Tap};
