//! Tasks made from the fixes in an app's repository, and which tasks a change to their own repository touches.
//!
//! An app's checkout is only ever read. This crate never prints.

mod changes;
mod plant;

pub use changes::{ChangedTask, Changes, changed_since};
pub use plant::{AppChoice, NewApp, PlantOutcome, Planted, Planting, Selection, plant, survey};
