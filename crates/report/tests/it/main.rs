//! The report crate at its boundary.

mod analysis;
mod pages;
mod sources;
mod transcripts;
