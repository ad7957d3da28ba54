//! Results in, figures and pages out. This crate never runs a trial and never prints.

pub mod analysis;
mod confined;
pub mod export;
pub mod pages;
mod private;
pub mod sources;
pub mod transcripts;
