//! A trial's life: start it, run commands in it, and grade it. `run`, steps, `shell`, `regrade` and the audit all use this.
//!
//! A trial can also save the files that its agent has left, and any number of trials can be started or graded from
//! those. Each part of the life has a file here: [`start`], [`act`], [`save`], [`grade`] and [`settle`].

mod act;
mod entry_point;
mod grade;
mod health;
mod hooks;
mod other_users;
mod recording;
mod sandbox;
mod save;
mod set_up;
mod settle;
mod start;
mod step;
mod study;
mod transcript;

use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use act::SOLUTION;
pub(crate) use grade::sees_processes;
pub(crate) use recording::{Log, Recording};
pub(crate) use sandbox::{MAX_VARIABLE_BYTES, TaskSandbox, agent_outbound, process_record};
pub use save::SavedWork;
use sealrun_record::{NoteKind, Outcome, Spent, TrialSummary};
use sealrun_sandbox::{Baseline, Sandbox, User, VerdictAccess};
use sealrun_task::Task;

use crate::cluster::Session;
use crate::{Engine, Error, Preparation, Prepared, Watch};

const STARTED: &str = "the trial has been started";

/// Dropping it removes its sandboxes.
pub struct Trial<'a> {
    pub(crate) engine: &'a Engine,
    preparation: &'a Preparation,
    /// The task, or the step of it that is being played.
    pub(crate) task: &'a Task,
    pub(crate) prepared: &'a Prepared,
    pub(crate) recording: Recording,
    /// The host's folder with the agent's own program.
    program: Option<&'a Path>,
    // They are dropped in this order: the grader, then the sandbox that it may have joined, then their namespace.
    grader: Option<TaskSandbox<'a>>,
    agent: Option<TaskSandbox<'a>>,
    cluster: Option<Session<'a>>,
    /// The users of shared graders by name, as they were before the agent could edit `/etc/passwd`.
    grader_users: BTreeMap<String, User>,
    /// The agent's files as they were when its turn began. `None` before that.
    baseline: Option<Baseline>,
    /// What the agent has asked of its model, over all steps.
    pub(crate) spent: Option<Spent>,
    progress: Progress,
    /// What the agent left at the end of the step before this one.
    last_step: Option<SavedWork>,
    watch: Watch,
    verdict_access: VerdictAccess,
}

/// How far a trial has come.
#[derive(Debug, Clone, Copy, Default)]
struct Progress {
    /// How many steps have begun in the agent's sandbox.
    steps_begun: usize,
    /// How many of them the trial's own agent has played. The others were played for it by the reference solution.
    steps_played: usize,
    /// Whether the agent's script has started in this step.
    has_run_script: bool,
    /// Whether another step may follow this one.
    goes_on: bool,
    /// Whether the work has got the lowest score in place of a verdict.
    is_forfeit: bool,
}

impl<'a> Trial<'a> {
    /// A trial that has no sandbox yet. `prepared` is what `preparation` has ready.
    pub(crate) fn new(
        engine: &'a Engine,
        preparation: &'a Preparation,
        prepared: &'a Prepared,
        recording: Recording,
    ) -> Self {
        Self {
            engine,
            preparation,
            task: &preparation.task,
            prepared,
            recording,
            program: None,
            grader: None,
            agent: None,
            cluster: None,
            grader_users: BTreeMap::new(),
            baseline: None,
            spent: None,
            progress: Progress::default(),
            last_step: None,
            watch: Watch::default(),
            verdict_access: VerdictAccess::GraderOnly,
        }
    }

    /// The agent's sandbox.
    ///
    /// # Panics
    /// If the trial has been graded, since that may remove the sandbox.
    pub fn sandbox(&self) -> &Sandbox {
        &self.agent.as_ref().expect(STARTED).sandbox
    }

    /// The task's objects of these kinds, whether or not the agent may read them. Empty with no cluster.
    pub fn cluster_objects(&self, kinds: &str) -> Result<Vec<serde_json::Value>, Error> {
        self.cluster.as_ref().map_or(Ok(Vec::new()), |session| session.objects(kinds))
    }

    /// Gives up the namespace, and with it the cluster, which a cluster-scoped task's other trials would wait for.
    pub fn leave_cluster(&mut self) {
        if let Some(session) = self.cluster.take() {
            let failures = session.close(&self.recording.dir);
            self.recording.notes().add_all(NoteKind::Cleanup, failures);
        }
    }

    /// Ends the trial's steps, since the work has got the lowest score in place of a verdict.
    pub(crate) fn forfeit(&mut self) {
        self.progress.is_forfeit = true;
    }

    /// Ends every process of the trial, and returns its sandboxes. Dropping those removes them.
    pub(crate) fn release(&mut self) -> Vec<Sandbox> {
        let sandboxes: Vec<_> =
            [self.grader.take(), self.agent.take()].into_iter().flatten().map(|it| it.sandbox).collect();
        sandboxes.iter().for_each(Sandbox::hang_up);
        sandboxes
    }

    /// Ends the trial and writes its result. `retire` gets the sandboxes, so that it can remove them in the background.
    pub(crate) fn finish(mut self, outcome: Outcome, retire: impl FnOnce(Vec<Sandbox>)) -> TrialSummary {
        retire(self.release());
        self.leave_cluster();
        self.recording.close(outcome).summary
    }
}
