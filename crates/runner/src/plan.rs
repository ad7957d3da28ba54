//! What a run is asked to do: an ordered list of trials, each with its own task, agent and condition.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use sealrun_record::{Limits, Model, Overrides, Spending, TrialSummary};
use sealrun_task::Task;

use crate::AgentSpec;

#[derive(Debug, Clone)]
pub struct PlannedTrial<'a> {
    pub task: &'a Task,
    pub agent: AgentSpec,
    pub model: Option<Model>,
    pub condition: Option<String>,
    /// Replaces the task's.
    pub instruction: Option<String>,
    /// How many such trials follow one another.
    pub times: u32,
}

impl<'a> PlannedTrial<'a> {
    pub fn new(task: &'a Task, agent: AgentSpec) -> Self {
        Self { task, agent, model: None, condition: None, instruction: None, times: 1 }
    }
}

#[derive(Debug, Clone)]
pub struct Plan<'a> {
    /// They start in this order.
    pub trials: Vec<PlannedTrial<'a>>,
    pub parallel: NonZeroUsize,
    pub overrides: Overrides,
    pub spending: Spending,
    /// For people.
    pub note: Option<String>,
    /// For the caller, who finds it again in the run's manifest.
    pub extra: serde_json::Value,
    pub out: Option<&'a Path>,
    /// Without `out`, the run's folder is `runs/{prefix}DATE`.
    pub prefix: &'a str,
}

impl<'a> Plan<'a> {
    pub fn new(trials: Vec<PlannedTrial<'a>>, parallel: NonZeroUsize) -> Self {
        let (overrides, spending, extra) = Default::default();
        Self { trials, parallel, overrides, spending, note: None, extra, out: None, prefix: "" }
    }
}

/// What may change when a run goes on.
#[derive(Debug, Clone, Default)]
pub struct Resume {
    pub parallel: Option<NonZeroUsize>,
    pub retry_errored: bool,
    /// Each that is given replaces the run's.
    pub run_limits: Limits,
    pub prices: Option<PathBuf>,
}

/// Sees each graded or errored trial with its position in the plan, one at a time, before that trial's worker takes
/// another. After a `Break` no later trial starts; those that are running finish, and are shown to it too.
///
/// On a resumed run it first sees the stored results, in order. Trials that are missing before the last of those still
/// run, since they are more likely the slow ones.
pub type Steer<'a> = &'a mut (dyn FnMut(usize, &TrialSummary) -> ControlFlow<()> + Send);
