//! Agents that use a model: `shell`, whose loop runs here, and programs that run in the sandbox.
//!
//! Either reaches its model only through a lease on the run's gateway, which ends before anything is graded.

mod dead_tool;
mod definition;
mod driver;
mod extras;
mod install;
mod program;
mod runtime;
mod shell;
mod tools;

pub(crate) use dead_tool::DeadTool;
pub use definition::{BUILT_IN, Definition};
pub(crate) use driver::{Driver, open_gateway};
pub(crate) use extras::shape;
pub use install::{Installation, installations, remove_installations};
pub use shell::SHELL;
