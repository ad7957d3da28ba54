//! A [`Trial`]'s life, who is to blame for how it ends, and running many of them.
//!
//! Whatever attempts a task goes through the same pipeline, with the same rights. A trial that gets no verdict is
//! errored or cancelled, never scored. This crate never prints: it reports through [`Event`]s.

mod agent;
mod allowlist;
mod artifacts;
mod attempt;
mod backends;
mod blame;
mod cluster;
mod compose;
mod copy;
mod digests;
mod doctor;
mod engine;
mod error;
mod gate;
mod images;
mod ledger;
mod models;
mod plan;
mod prepare;
mod regrade;
mod relocate;
mod run;
mod schedule;
mod secrets;
mod steps;
mod stop;
mod stored_run;
mod trial;

pub use agent::{Agent, AgentSpec, Watch};
pub use backends::{
    BackendKind, BackendRequest, Console, KubernetesOptions, Tidied, UNUSUAL_WORKLOADS, open_store, tidy_docker,
};
pub use cluster::Scenario;
pub use doctor::{Diagnosis, Health, diagnose};
pub use engine::{Engine, Event, Observer};
pub use error::Error;
pub use images::{ImageRole, needed_images};
pub use models::{BUILT_IN, Definition, Installation, SHELL, installations, remove_installations};
pub use plan::{Plan, PlannedTrial, Resume, Steer};
pub use prepare::{Preparation, Prepared, admit};
pub use run::RunResult;
pub use schedule::{Job, Work};
pub use stop::Stop;
pub use trial::{SavedWork, Trial};
