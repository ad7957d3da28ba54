//! Repository tasks: sealed images made from one commit of an app, and tasks made from its fixes.
//!
//! The author's checkout is only ever read, and only through git's objects. This crate never prints.

mod checkout;
mod git;
mod image;
mod plant;
mod revisions;
mod roles;
mod shell;

pub use image::{build, containerfile};
pub use plant::{AppChoice, NewApp, Outcome, Planted, Planting, Selection, plant, survey};
pub use revisions::{admit, check};
