//! The trial pipeline (start, set up, agent, stop, collect, grade, record), its scheduling, and the result store.
//!
//! Whatever attempts a task goes through the same pipeline, with the same rights. A trial that gets no verdict is
//! errored or cancelled, never scored. This crate never prints: it reports through [`Event`]s.

mod agent;
mod allowlist;
mod artifacts;
mod cluster;
mod compose;
mod docker;
mod doctor;
mod engine;
mod error;
mod fault;
mod grade;
mod hooks;
mod images;
mod manifest;
mod mishaps;
mod models;
mod plan;
mod prepare;
mod record;
mod regrade;
mod retry;
mod run;
mod schedule;
mod secrets;
mod steps;
mod store;
mod study;
mod trial;
mod usage;
mod workplace;

pub use agent::{Agent, AgentSpec};
pub use cluster::Scenario;
pub use compose::has_services;
pub use docker::{Tidied, or_docker, tidy_docker};
pub use doctor::{Diagnosis, Health, diagnose};
pub use engine::{Engine, Event, Observer, StoredBackend};
pub use error::Error;
pub use fault::{Fault, FaultKind, Phase, log_tail};
pub use images::{AppBuilder, image_environments, image_source, image_sources};
pub use models::{BUILT_IN, Definition, Installation, SHELL, installations, remove_installations};
pub use plan::{Plan, PlannedTrial, Resume, Spending, Steer, plan_extra, stored_backend};
pub use prepare::{Overrides, Preparation, Prepared, admit};
pub use record::{Digests, EndingKind, Outcome, StepRecord, TrialRecord, TrialSummary};
pub use run::{RunRequest, RunResult};
pub use schedule::{Job, Work};
pub use sealrun_gateway::{Limits, Model};
pub use steps::StepSummary;
pub use store::{FORMAT, RunFolder, read_json, slugs, write_json};
pub use study::GradingStudy;
pub use usage::{Counted, Usage};
pub use workplace::Workplace;
