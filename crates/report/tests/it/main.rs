//! The report crate at its boundary.

mod analysis;
mod changes;
mod pages;
mod rates;
mod sources;
mod stored;
mod tables;
mod transcripts;
