//! What sealrun asks of the machine that it runs on: finding a program, running it, and locking files.
//!
//! - [`find_program`] is the one search of `PATH`.
//! - [`Program`] runs a program, with one rule for deadlines, cancellation and killing.
//! - [`Lock`] is a lock that a dead process no longer holds, and [`Claims`] uses it to find what dead processes left.
//!
//! This crate knows nothing of tasks, images or sandboxes.

mod claims;
mod deadline;
mod error;
mod find;
mod lines;
mod lock;
mod process;
mod program;

pub use claims::{Claim, Claims};
pub use deadline::Deadline;
pub use error::Error;
pub use find::{find_program, install_hint, require_program};
pub use lines::printable;
pub use lock::{Lock, LockMode};
pub use process::Process;
pub use program::{Log, Output, Program};
