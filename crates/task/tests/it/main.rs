//! The crate's behaviour, seen through its public functions.

mod cluster;
mod config;
mod discover;
mod fixture;
mod folder;
mod lints;
mod properties;
mod stage;
mod steps;
mod verdict;
mod versions;
