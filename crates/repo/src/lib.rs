//! Repository tasks: sealed images made from one commit of an app, and tasks made from its fixes. Also, which
//! tasks a change to their own repository touches.
//!
//! An app's checkout is only ever read, and only through git's objects. This crate never prints.

mod changes;
mod checkout;
mod git;
mod image;
mod plant;
mod revisions;
mod roles;

pub use changes::{ChangedTask, Changes, changed_since};
pub use image::{build, containerfile};
pub use plant::{AppChoice, NewApp, PlantOutcome, Planted, Planting, Selection, plant, survey};
pub use revisions::{admit, check};
