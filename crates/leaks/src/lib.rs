//! The leak scanner: it finds an answer in files, however it is wrapped.
//!
//! A [`SecretMaker`] picks the telling parts of a file, and a [`Scanner`] streams bytes past them. This crate knows
//! nothing of tasks or sandboxes, and leaves it to its callers to judge whether a [`Hit`] is a leak.

pub mod bytecode;
mod encoded;
mod file;
mod git;
mod language;
mod location;
mod matcher;
mod scanner;
mod secrets;
#[cfg(test)]
mod tests;
pub mod text;

pub use file::{File, MAX_FILE_BYTES, Output, is_system};
pub use git::is_bundle;
pub use language::Language;
pub use location::{Location, Root, Wrapping};
pub use matcher::Hit;
pub use scanner::Scanner;
pub use secrets::{MIN_BYTES, Origin, Secret, SecretMaker, telling_lines};
