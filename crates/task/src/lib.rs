//! Formats in, checked types out. This crate never starts a process and never prints.
//!
//! [`discover`] finds task folders and [`load`] checks one, reporting all its problems at once. [`stage`] copies one
//! of its folders as a sandbox should see it, and [`read_verdict`] turns what a grader wrote into a score.

mod app;
mod cluster;
mod config;
mod diagnostic;
mod discover;
mod env;
mod folder;
mod lint;
mod load;
mod mcp;
mod model;
pub mod schema;
mod script;
pub mod shell;
mod spelling;
mod stage;
mod steps;
pub mod template;
mod text;
mod verdict;
mod version;

pub use app::{APP_FILE, APP_FOLDER, App, Database, Patterns, Repository, Services, app_named_by, load_app};
pub use cluster::{Cluster, NEEDS, RUNGS, Rule, Scope, Service};
pub use diagnostic::{Diagnostic, Severity};
pub use discover::{DiscoverError, discover, require_tasks_of_apps};
pub use env::UnsetVariable;
pub use folder::cluster::manifests;
pub use load::{Loaded, load};
pub use mcp::{McpServer, Transport};
pub use model::*;
pub use script::clean_script;
pub use stage::{StageError, stage};
pub use steps::{Step, Strategy};
pub use text::{decode, read_text};
pub use verdict::{MAX_VERDICT_FILE_BYTES, Verdict, VerdictError, may_hold_verdict, reaches, read_verdict};
pub use version::task_of_version;
