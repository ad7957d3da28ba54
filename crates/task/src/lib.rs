//! Task folders in, checked types out. This crate reads files and never starts a process.

mod model;

pub use model::*;
