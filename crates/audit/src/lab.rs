//! Running the audit's trials on one task.

use std::path::PathBuf;

use sealrun_runner::{Agent, Engine, Error, Job, Observer, Outcome, Preparation, TrialSummary, Work, slugs};

use crate::{AuditRequest, TaskAudit, Tried, authored};

pub(crate) struct Lab<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) preparation: &'a Preparation,
    /// This task's folder of results.
    pub(crate) dir: PathBuf,
    pub(crate) request: &'a AuditRequest<'a>,
    pub(crate) observe: Observer<'a>,
    pub(crate) report: &'a mut TaskAudit,
}

impl Lab<'_> {
    pub(crate) fn examine(&mut self) -> Result<(), Error> {
        match &self.preparation.ready {
            Ok(prepared) => self.report.stand_ins = prepared.stand_ins(),
            Err(fault) => {
                let hint = fault.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
                self.report.could_not(format!("everything: {}{hint}", fault.message));
                return Ok(());
            }
        }
        authored::examine(self).map(drop)
    }

    /// Runs one trial for each agent.
    pub(crate) fn run(&mut self, agents: &[&Agent]) -> Vec<TrialSummary> {
        let job = |(number, agent): (usize, &&Agent)| {
            let id = format!("{:02}-{}", self.report.tried.len() + number + 1, slugs([agent.name.as_str()]).concat());
            (self.dir.join("trials").join(&id), id)
        };
        let places = agents.iter().enumerate().map(job);
        let jobs: Vec<_> = places
            .zip(agents)
            .map(|((dir, id), agent)| Job { id, dir, task: self.preparation, work: Work::Agent(agent) })
            .collect();
        let trials = self.engine.execute(&jobs, self.request.parallel, self.observe);
        self.report.tried.extend(trials.iter().map(|trial| Tried {
            agent: trial.agent.clone(),
            dir: trial.dir.clone(),
            outcome: trial.outcome,
            score: trial.score,
            passed: trial.passed,
        }));
        trials
    }

    /// Whether a trial has a verdict. If not, the audit is incomplete, and says why.
    pub(crate) fn require_verdict(&mut self, trial: &TrialSummary) -> bool {
        if trial.outcome != Outcome::Graded {
            let why = trial.fault.as_ref().map_or("the audit was interrupted", |fault| &fault.message);
            self.report.could_not(format!("{}: {why}", trial.agent));
        }
        trial.outcome == Outcome::Graded
    }
}
