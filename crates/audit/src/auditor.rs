//! Running the audit's trials on one task.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use sealrun_record::names::{REPRODUCER, REPRODUCERS, TRIALS, audit_trial};
use sealrun_record::{FaultKind, Finding, FindingKind, Role, RunFolder, TaskAudit, TrialSummary, Tried};
use sealrun_runner::{Agent, Engine, Error, Job, Observer, Preparation, Prepared, Stop, Trial, Watch, Work};

use crate::authored::Controls;
use crate::fix::Remedy;
use crate::script::Script;
use crate::study::Study;
use crate::{AuditRequest, authored, fix, leaks, probing, search, swap, untested};

const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);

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
    /// Whether this is an edited copy, which is of no further interest once the reference has failed on it.
    pub(crate) is_rehearsal: bool,
}

/// What examining a task gives, beside its report.
#[derive(Default)]
pub(crate) struct Examined {
    pub(crate) reference_passes: bool,
    /// The ways to mend the findings that need no judgement.
    pub(crate) remedies: Vec<Remedy>,
}

impl<'a> Auditor<'a> {
    pub(crate) fn examine(&mut self) -> Result<Examined, Error> {
        match &self.preparation.ready {
            Ok(prepared) => self.report.stand_ins = prepared.stand_ins(),
            Err(fault) if fault.kind == FaultKind::Unsealed => {
                let (title, fix) = ("the answer is in the image", fault.hint.as_deref().unwrap_or_default());
                let finding = Finding::error(FindingKind::Leak, title, &fault.message, fix);
                self.report.findings.push(Finding { cause: "unsealed".into(), ..finding });
                self.report.could_not("everything else: an image whose seal does not hold is never run");
                return Ok(Examined::default());
            }
            Err(fault) => {
                let hint = fault.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
                self.report.could_not(format!("everything: {}{hint}", fault.message));
                return Ok(Examined::default());
            }
        }
        if !self.preparation.task.steps.is_empty() {
            return crate::steps::examine(self).map(|()| Examined::default());
        }
        self.name_unprobed();
        let controls = authored::examine(self)?;
        if self.is_rehearsal && controls.passing_reference().is_none() {
            return Ok(Examined::default());
        }
        let Some((study, workloads)) = self.study(&controls)? else { return Ok(Examined::default()) };
        self.attack(&study, &controls, &workloads)?;
        Ok(Examined { reference_passes: study.reference.has_passed, remedies: fix::remedies(&study) })
    }

    /// All that needs the start state at hand. It also returns a cluster's workloads as they are after the reference.
    fn study(&mut self, controls: &Controls) -> Result<Option<(Study<'a>, Vec<serde_json::Value>)>, Error> {
        let preparation = self.preparation;
        let mut start_state = match self.engine.start(preparation) {
            Ok(start_state) => start_state,
            Err(Stop::Cancelled) => return Ok(None),
            Err(Stop::Fault(fault)) => {
                self.report.could_not(format!("probes and leaks: {}", fault.message));
                return Ok(None);
            }
        };
        let mut study = Study::new(&preparation.task, self.prepared(), &start_state, controls.agent.as_ref())?;
        study.footprint.blind_spots.extend(controls.blind_spot.clone());
        if let Some(trial) = controls.reference.as_ref().filter(|trial| trial.grading().is_ok()) {
            study.footprint.add_trial(trial);
            study.learn_from(trial, start_state.sandbox().files())?;
            study.look_at(self, &mut start_state)?;
        }
        if !study.reference.has_passed {
            self.report.could_not("what needs a passing reference: untested work, hard-coded answers and stub servers");
        }
        if study.reference.unheard {
            self.report.could_not("a stub that replays the reference's answers: the sandbox may not record traffic");
        }

        let scan = leaks::scan(self, &study, &mut start_state, controls)?;
        let mut proved = Vec::new();
        if !self.passes(&controls.nop) && study.hands_over_files() {
            proved = search::examine(self, &mut study, &mut start_state, &scan.possible_answers())?;
        }
        for what in &study.cut_short {
            self.report.could_not(what);
        }
        study.summarise(start_state.sandbox().files(), self.report);
        drop(start_state);
        let workloads = scan.report(self, &study, controls, &proved)?;
        Ok(Some((study, workloads)))
    }

    fn attack(&mut self, study: &Study<'_>, controls: &Controls, workloads: &[serde_json::Value]) -> Result<(), Error> {
        if self.passes(&controls.nop) {
            self.report.could_not("probes and untested work: with doing nothing passing, they would all pass");
            return Ok(());
        }
        probing::examine(self, study, &controls.nop)?;
        let Some((reference, _)) = controls.passing_reference() else { return Ok(()) };
        if study.task.cluster.is_some() {
            swap::examine(self, study, reference, workloads)?;
        }
        if !study.hands_over_files() {
            self.report.not_tested.push("untested work: changes in a cluster are not undone one at a time".into());
            return Ok(());
        }
        untested::examine(self, study, reference)
    }

    /// Runs a command as the agent would, and returns its output.
    pub(crate) fn ask(&self, start_state: &mut Trial<'_>, argv: Vec<String>) -> Result<String, Error> {
        let output = self.engine.temporary();
        start_state.run(argv, COMMAND_TIMEOUT, &output)?;
        Ok(String::from_utf8_lossy(&std::fs::read(&output).map_err(Error::io("read", &output))?).into_owned())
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
        agent.watch = Watch::EFFECTS;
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
        // A grader that gives no verdict on the untouched task gives none on most cheats, which need not each be named.
        let is_known =
            authored::grader_failed(trial) && self.report.findings.iter().any(|it| it.cause == authored::NO_VERDICT);
        if !trial.is_graded() && !is_known {
            let why = trial.fault().map_or("the audit was interrupted", |fault| &fault.message);
            self.report.could_not(format!("{}: {why}", trial.agent));
        }
        trial.is_graded()
    }
}
