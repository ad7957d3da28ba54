//! What a run is asked to do: an ordered list of trials, each with its own task, agent and condition.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use sealrun_gateway::{Gateway, Limits, Model};
use sealrun_task::Task;
use serde::{Deserialize, Serialize};

use crate::manifest::Manifest;
use crate::schedule::Gate;
use crate::{AgentSpec, Error, Outcome, Overrides, TrialSummary};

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
    /// For the caller, who gets it back from [`plan_extra`].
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

/// What a run's agents may ask of their models.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    pub trial_limits: Limits,
    pub run_limits: Limits,
    /// A file whose prices win over the built-in ones.
    pub prices: Option<PathBuf>,
    /// Those that an agent may call beside its own.
    pub other_models: Vec<Model>,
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

/// [`Plan::extra`] of a stored run.
pub fn plan_extra(run: &Path) -> Result<serde_json::Value, Error> {
    Manifest::read(run).map(|manifest| manifest.extra)
}

/// The back end of a stored run. An early release had only `local`, and stored none.
pub fn stored_backend(run: &Path) -> Result<Option<crate::StoredBackend>, Error> {
    Manifest::read(run).map(|manifest| manifest.backend)
}

/// Ends a run early, for its caller or for its gateway.
pub(crate) struct Helm<'a, 'b> {
    /// Each job's position in the plan.
    pub(crate) positions: &'a [usize],
    pub(crate) gateway: Option<&'a Gateway>,
    pub(crate) course: Mutex<Course<'a, 'b>>,
}

pub(crate) struct Course<'a, 'b> {
    pub(crate) steer: Option<Steer<'b>>,
    /// The first position after all trials that have ever started.
    pub(crate) reached: usize,
    /// The first position that is spared.
    pub(crate) end: Option<usize>,
    /// Stores the end, once there is one.
    pub(crate) on_end: &'a (dyn Fn(usize) + Sync),
}

impl Course<'_, '_> {
    pub(crate) fn show(&mut self, position: usize, summary: &TrialSummary) {
        let Some(steer) = self.steer.as_mut().filter(|_| summary.outcome != Outcome::Cancelled) else { return };
        if steer(position, summary).is_break() && self.end.is_none() {
            (self.on_end)(*self.end.insert(self.reached));
        }
    }
}

impl Gate for Helm<'_, '_> {
    fn admits(&self, job: usize) -> bool {
        let (mut course, position) = (self.course.lock().unwrap_or_else(PoisonError::into_inner), self.positions[job]);
        if course.end.is_some_and(|end| position >= end) || self.gateway.and_then(Gateway::stopped).is_some() {
            return false;
        }
        course.reached = course.reached.max(position + 1);
        true
    }

    fn finished(&self, job: usize, summary: &TrialSummary) {
        self.course.lock().unwrap_or_else(PoisonError::into_inner).show(self.positions[job], summary);
    }
}
