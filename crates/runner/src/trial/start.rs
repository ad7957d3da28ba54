//! Starting a trial. The order in which a task is set up is written here, and nowhere else.

use std::path::Path;

use sealrun_record::{NoteKind, Phase, names};
use sealrun_sandbox::{Joiner, Sandbox, SandboxSpec};
use sealrun_task::{GradingMode, Task};

use super::{Recording, STARTED, TaskSandbox, Trial, agent_outbound};
use crate::cluster::Session;
use crate::stop::{During, Stop};
use crate::{Engine, Preparation, Prepared};

impl Engine {
    /// Sets a task up, and stops where its agent would begin. The trial's files go with the engine.
    pub fn start<'a>(&'a self, preparation: &'a Preparation) -> Result<Trial<'a>, Stop> {
        let mut trial = self.unstarted(preparation)?;
        trial.set_up_afresh()?;
        trial.begin_step()?;
        trial.open_turn()?;
        Ok(trial)
    }

    pub(super) fn unstarted<'a>(&'a self, preparation: &'a Preparation) -> Result<Trial<'a>, Stop> {
        let prepared = preparation.ready.as_ref().map_err(Clone::clone)?;
        let recording = Recording::temporary(self, preparation);
        recording.make_folders()?;
        Ok(Trial::new(self, preparation, prepared, recording))
    }

    /// Starts a sandbox for a trial that will be graded. It comes up in the background.
    pub(crate) fn agent_sandbox(
        &self,
        task: &Task,
        prepared: &Prepared,
        program: Option<&Path>,
    ) -> Result<Sandbox, sealrun_sandbox::Error> {
        let spec = sandbox_spec(task, prepared, program);
        self.backend_for(task).agent(&SandboxSpec { grader_follows: matches!(spec.joiner, Joiner::None), ..spec })
    }
}

pub(super) fn sandbox_spec<'a>(task: &Task, prepared: &'a Prepared, program: Option<&'a Path>) -> SandboxSpec<'a> {
    let joiner = match (&task.grader.mode, &prepared.grader) {
        _ if task.has_shared_grader() => Joiner::Shared,
        (GradingMode::Separate { live: true, .. }, Some(own)) => {
            Joiner::Live { root: own.root(), limits: own.limits() }
        }
        _ => Joiner::None,
    };
    let setting = &prepared.agent;
    let is_root = |part: &Task| setting.is_root(part.agent.user.as_ref());
    SandboxSpec {
        root: setting.root(),
        limits: setting.limits(),
        joiner,
        program,
        outbound: agent_outbound(task, prepared),
        grader_follows: false,
        needs_setuid: !crate::steps::played(task, prepared).all(is_root),
        services: setting.services(),
    }
}

impl<'a> Trial<'a> {
    /// Sets the task up in a sandbox from [`Engine::agent_sandbox`]. A grader of its own starts meanwhile.
    pub(crate) fn set_up_in(&mut self, sandbox: Sandbox, program: Option<&'a Path>) -> Result<(), Stop> {
        self.program = program;
        self.adopt(sandbox);
        if self.task.grader.mode != GradingMode::Shared && self.task.steps.is_empty() && self.task.step.is_none() {
            self.start_grader().during(Phase::Start)?;
        }
        self.set_up()
    }

    /// Sets the task up in a new sandbox. A grader starts only when it is needed.
    pub(super) fn set_up_afresh(&mut self) -> Result<(), Stop> {
        let spec = sandbox_spec(self.task, self.prepared, None);
        self.adopt(self.engine.backend_for(self.task).agent(&spec).during(Phase::Start)?);
        self.set_up()
    }

    /// Makes this the agent's sandbox.
    pub(super) fn adopt(&mut self, sandbox: Sandbox) {
        let mut agent = TaskSandbox::new(sandbox, &self.prepared.agent, &self.engine.cancel);
        agent.allowlist.log_in(&self.recording.dir);
        self.agent = Some(agent);
    }

    fn set_up(&mut self) -> Result<(), Stop> {
        self.cluster = Session::open(self.engine, self.task, self.prepared).during(Phase::Start)?;
        let agent = self.agent.as_mut().expect(STARTED);
        agent.sandbox.wait_until_up().during(Phase::Start)?;
        self.recording.end_phase(Phase::Start);

        let log = self.recording.log(names::SETUP_LOG, Phase::Setup)?;
        self.recording.setup_log = Some(log.clone());
        if let Some(session) = &mut self.cluster {
            session.set_up(agent, &log)?;
        }
        let set_up = agent.set_up_for_agent(self.prepared.setup.as_ref().map(|setup| setup.dir.as_path()), &log);
        self.recording.notes().add_all(NoteKind::Network, agent.allowlist.finish("setup"));
        set_up?;
        self.remember_grader_users()?;
        self.play_leading_steps()?;
        self.recording.end_phase(Phase::Setup);
        Ok(())
    }

    /// Looks up the graders' users before the agent can edit `/etc/passwd`. It may be the one to create a shared grader's.
    pub(super) fn remember_grader_users(&mut self) -> Result<(), Stop> {
        if let Some(grader) = &self.grader {
            // A user that a separate grader's image lacks is said before the agent has spent anything.
            grader.user(self.task.grader.user.as_ref()).during(Phase::Setup)?;
        }
        let agent = self.agent.as_ref().expect(STARTED);
        let parts = crate::steps::played(self.task, self.prepared);
        for named in parts.filter(|part| part.grader.mode == GradingMode::Shared).map(|part| part.grader.user.as_ref())
        {
            match agent.user(named) {
                Err(sealrun_sandbox::Error::NoSuchUser(_)) => {}
                found => {
                    self.grader_users.entry(agent.setting.user(named).into()).or_insert(found.during(Phase::Setup)?);
                }
            }
        }
        Ok(())
    }
}
