//! What an agent did, as its `trajectory.json` tells it.
//!
//! [`atif`] has the file's types, which the gateway writes. [`Trajectory`] reads such a file, ours or Harbor's, into one
//! list of steps, and [`Call::operations`] says what each tool call asked for. Nothing is ever run. Every string here
//! was written by an agent, and is untrusted.

pub mod atif;
mod commands;
mod javascript;
mod read;
mod tools;

use serde_json::Value;

pub use atif::Speaker;
pub use commands::{Command, Commands};
pub use read::Error;
pub use tools::{Operation, ShellCommand};

#[derive(Debug, Clone, Default)]
pub struct Trajectory {
    /// In order of time, with those of subagents. Side calls and copied context are left out.
    pub steps: Vec<Step>,
    /// What is missing from it, such as a part that is kept in another file.
    pub gaps: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Step {
    /// Its place in the trajectory, from 1.
    pub number: usize,
    pub speaker: Speaker,
    pub in_subagent: bool,
    pub message: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// Results that name no call.
    pub output: String,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub tool: String,
    pub arguments: Value,
    /// Empty if no result came.
    pub output: String,
    /// From the answer that asked for it until the request that had its result, where that is known.
    pub seconds: Option<f64>,
}

impl Trajectory {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().flat_map(|step| &step.calls)
    }
}
