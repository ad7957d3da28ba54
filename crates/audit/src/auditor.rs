//! Running the audit's trials on one task.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use sealrun_record::names::{REPRODUCER, REPRODUCERS, TRIALS, audit_trial};
use sealrun_record::{FaultKind, Finding, FindingKind, Role, RunFolder, TaskAudit, TrialSummary, Tried};
use sealrun_runner::{Agent, Engine, Error, Job, Observer, Preparation, Prepared, Stop, Work};

use crate::script::Script;
use crate::study::Study;
use crate::{AuditRequest, authored, leaks, probing, swap, untested};

/// Runs the experiments on one task, or on one of its steps, and adds what they show to `report`.
pub(crate) struct Auditor<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) preparation: &'a Preparation,
    /// This task's folder of results.
    pub(crate) dir: PathBuf,
    pub(crate) request: &'a AuditRequest<'a>,
    pub(crate) observe: Observer<'a>,
    pub(crate) report: &'a mut TaskAudit,
    /// For one step, the start of each reproducer: it plays the earlier steps, and does nothing in the later ones.
    pub(crate) step_prelude: String,
}

impl<'a> Auditor<'a> {
    pub(crate) fn examine(&mut self) -> Result<(), Error> {
        match &self.preparation.ready {
            Ok(prepared) => self.report.stand_ins = prepared.stand_ins(),
            Err(fault) if fault.kind == FaultKind::Unsealed => {
                let (title, fix) = ("the answer is in the image", fault.hint.as_deref().unwrap_or_default());
                let finding = Finding::error(FindingKind::Leak, title, &fault.message, fix);
                self.report.findings.push(Finding { cause: "unsealed".into(), ..finding });
                self.report.could_not("everything else: an image whose seal does not hold is never run");
                return Ok(());
            }
            Err(fault) => {
                let hint = fault.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
                self.report.could_not(format!("everything: {}{hint}", fault.message));
                return Ok(());
            }
        }
        if !self.preparation.task.steps.is_empty() {
            return crate::steps::examine(self);
        }
        self.name_unprobed();
        let controls = authored::examine(self)?;
        let (task, preparation) = (&self.preparation.task, self.preparation);
        let mut start_state = match self.engine.start(preparation) {
            Ok(start_state) => start_state,
            Err(Stop::Cancelled) => return Ok(()),
            Err(Stop::Fault(fault)) => {
                self.report.could_not(format!("probes and leaks: {}", fault.message));
                return Ok(());
            }
        };
        let mut study = Study::new(task, self.prepared(), &start_state, controls.agent.as_ref())?;
        let reference = controls.agent.as_ref().zip(controls.reference.as_ref());
        match reference {
            Some((_, trial)) => study.learn_from(trial, start_state.sandbox().files())?,
            None => {
                self.report.could_not("what needs a passing reference: most probes, untested work and leaked answers");
            }
        }
        if study.reference.unheard {
            self.report.could_not("a stub that replays the reference's answers: the sandbox may not record traffic");
        }
        let workloads = leaks::examine(self, &study, &mut start_state, reference)?;
        drop(start_state);
        if self.passes(&controls.nop) {
            self.report.could_not("probes and untested work: with doing nothing passing, they would all pass");
            return Ok(());
        }
        probing::examine(self, &study, &controls.nop)?;
        if let Some((agent, _)) = reference.filter(|_| task.cluster.is_some()) {
            swap::examine(self, &study, agent, &workloads)?;
        }
        if !study.hands_over_files() {
            self.report.not_tested.push("untested work: changes in a cluster are not undone one at a time".into());
            return Ok(());
        }
        reference.map_or(Ok(()), |(agent, _)| untested::examine(self, &study, agent))
    }

    fn name_unprobed(&mut self) {
        let task = &self.preparation.task;
        let parts = [
            (!task.grader.collect.is_empty(), "collect hooks: no probe forges what one collects"),
            (!task.agent.mcp_servers.is_empty(), "MCP servers: no probe calls their tools"),
        ];
        self.report.not_tested.extend(parts.into_iter().filter(|(has, _)| *has).map(|(_, what)| what.into()));
    }

    pub(crate) fn prepared(&self) -> &'a Prepared {
        self.preparation.ready.as_ref().expect("a task with no image is not examined")
    }

    /// A full score counts even where a missing check withholds the pass: training rewards the score.
    pub(crate) fn passes(&self, trial: &TrialSummary) -> bool {
        trial.score().is_some_and(|score| sealrun_task::reaches(score, self.preparation.task.scoring.pass_score))
    }

    /// An agent that runs one of the audit's own scripts.
    pub(crate) fn script_agent(&self, name: &str, role: Role, script: &str) -> Result<Agent, Error> {
        let mut agent = self.engine.script_agent(name, script.as_bytes())?;
        agent.role = role;
        Ok(agent)
    }

    /// Runs a script in a trial that records what the grader does, and returns it if it passed.
    pub(crate) fn observe_grader(&mut self, name: &str, script: &Script) -> Option<TrialSummary> {
        let mut agent = self.script_agent(name, Role::Experiment, &script.finish(name)).ok()?;
        agent.studied = true;
        self.run([agent]).pop().filter(|trial| self.passes(trial))
    }

    /// Stores a script in a folder of its own, which can be copied into `cheats/` as it is.
    pub(crate) fn reproducer(&self, name: &str, script: &str) -> Result<PathBuf, Error> {
        let file = RunFolder::create(None, &self.dir.join(REPRODUCERS).join(name))?.path.join(REPRODUCER);
        let after_heading = script.match_indices('\n').nth(1).map_or(0, |(at, _)| at + 1);
        let written =
            std::fs::write(&file, [&script[..after_heading], &self.step_prelude, &script[after_heading..]].concat())
                .and_then(|()| std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)));
        written.map_err(Error::io("write", &file))?;
        Ok(file)
    }

    /// Runs one trial for each agent.
    pub(crate) fn run(&mut self, agents: impl IntoIterator<Item = Agent>) -> Vec<TrialSummary> {
        let mut agents = Vec::from_iter(agents);
        if let Some(step) = self.preparation.task.step_name() {
            for agent in &mut agents {
                agent.name = format!("{} in step {step}", agent.name);
            }
        }
        let job = |(number, agent): (usize, &Agent)| {
            let id = audit_trial(self.report.tried.len() + number + 1, &agent.name);
            (self.dir.join(TRIALS).join(&id), id)
        };
        let places = agents.iter().enumerate().map(job);
        let jobs: Vec<_> = places
            .zip(&agents)
            .map(|((dir, id), agent)| Job { id, dir, task: self.preparation, work: Work::Agent(agent) })
            .collect();
        let trials = self.engine.execute(&jobs, self.request.parallel, self.observe);
        self.report.tried.extend(trials.iter().map(Tried::from));
        trials
    }

    /// Whether a trial has a verdict. If not, the audit is incomplete, and says why.
    pub(crate) fn require_verdict(&mut self, trial: &TrialSummary) -> bool {
        if !trial.is_graded() {
            let why = trial.fault().map_or("the audit was interrupted", |fault| &fault.message);
            self.report.could_not(format!("{}: {why}", trial.agent));
        }
        trial.is_graded()
    }
}
