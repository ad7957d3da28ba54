//! The app of a repository task: its git checkout, and the sealed image that is made from one of its commits.
//!
//! A checkout is only ever read, and only through git's objects. This crate runs no trial, and never prints.

pub mod checkout;
mod error;
pub mod git;
mod image;
mod revisions;
mod roles;

pub use error::Error;
pub use image::{Builder, containerfile, visible_files};
pub use revisions::{MISSING_REVISION_HINT, admit, before_the_bug, check};
pub use roles::{FileRole, FileRoles};

/// In the `tests/` of a repository task: the names of the tests that must pass.
pub const REQUIRED_TESTS: &str = "required.txt";
