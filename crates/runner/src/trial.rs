//! The pipeline of one trial: start, set up, agent, stop, collect, grade, record.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use sealrun_sandbox::{Baseline, Budget, Sandbox, User};
use sealrun_task::{GradingMode, Task, Verdict};

use crate::cluster::Session;
use crate::fault::{During, Stop};
use crate::grade::{self, Grading};
use crate::record::{AGENT_LOG, CHANGES, CHANGES_INDEX, ChangesIndex, GRADER_LOG, Left, RESULT, SETUP_LOG, StepRecord};
use crate::schedule::{Job, Stock, Work};
use crate::study::Watcher;
use crate::workplace::{Log, Workplace};
use crate::{Agent, Engine, Error, FORMAT, Fault, Outcome, Phase, Preparation, Prepared, TrialRecord, TrialSummary};
use crate::{artifacts, secrets, store};

const CHANGES_BUDGET: Budget = Budget { bytes: 512 << 20, entries: 100_000 };
pub(crate) const SOLUTION: &str = "/solution";

/// A trial, or one step of one.
pub(crate) struct Trial<'a, 'r> {
    pub(crate) engine: &'a Engine,
    pub(crate) task: &'a Task,
    pub(crate) prepared: &'a Prepared,
    pub(crate) dir: &'r Path,
    pub(crate) record: &'r mut TrialRecord,
    /// Whether another step may follow in the agent's sandbox.
    pub(crate) goes_on: bool,
    studied: bool,
    lap: Instant,
}

/// The sandboxes of a trial, kept outside it so that they can be retired however it ends.
#[derive(Default)]
pub(crate) struct Workplaces<'a> {
    pub(crate) grader: Option<Workplace<'a>>,
    pub(crate) agent: Option<Workplace<'a>>,
    cluster: Option<Session<'a>>,
}

impl<'a> Workplaces<'a> {
    pub(crate) fn of(agent: Workplace<'a>) -> Self {
        Self { agent: Some(agent), ..Self::default() }
    }
}

/// Runs a job and writes its result.
pub(crate) fn perform(engine: &Engine, job: &Job<'_>, stock: &Stock) -> TrialSummary {
    let started = Instant::now();
    let mut record = TrialRecord { backend: Some(engine.backend.name().into()), ..blank_record(job) };
    let result = attempt(engine, job, stock, &mut record);
    record.summary.conclude(result, started);
    record.summary.lost_attempts = crate::retry::shelved(&job.dir).try_into().ok();
    if let Err(error) = save(job, &mut record) {
        // A verdict that is not on disk would be lost to `resume`, so it does not count.
        let fault = record.summary.fault.take().unwrap_or_else(|| Box::new(Fault::from_error(Phase::Record, &error)));
        return TrialSummary { outcome: Outcome::Errored, fault: Some(fault), ..job.unstarted() };
    }
    record.summary
}

fn attempt(engine: &Engine, job: &Job<'_>, stock: &Stock, record: &mut TrialRecord) -> Result<Verdict, Stop> {
    // What is there was left by a trial that did not finish.
    crate::retry::clear(&job.dir);
    std::fs::create_dir_all(&job.dir).map_err(Error::io("make", &job.dir)).during(Phase::Start)?;
    let prepared = job.task.ready.as_ref().map_err(Fault::clone)?;
    record.stand_ins = prepared.stand_ins();
    let studied = matches!(job.work, Work::Agent(Agent { studied: true, .. }));
    let mut trial = Trial { studied, ..Trial::new(engine, &job.task.task, prepared, &job.dir, record) };
    let mut places = Workplaces::default();
    let mut result = match &job.work {
        Work::Agent(agent) => {
            stock.take(engine, job).during(Phase::Start).and_then(|sandbox| trial.run(sandbox, agent, &mut places))
        }
        Work::Regrade(earlier) => trial.regrade(earlier, &mut places),
    };
    if let Some(session) = &places.cluster {
        result = session.review(result, places.grader.as_mut());
    }
    stock.retire([places.grader, places.agent].into_iter().flatten().map(|place| place.sandbox).collect());
    trial.record.summary.notes.extend(places.cluster.into_iter().flat_map(|session| session.close(&job.dir)));
    result
}

fn save(job: &Job<'_>, record: &mut TrialRecord) -> Result<(), Error> {
    if let Ok(prepared) = &job.task.ready {
        secrets::scrub_trial(record, &prepared.secrets)?;
    }
    store::write_json(&job.dir.join(RESULT), record)
}

impl TrialSummary {
    pub(crate) fn conclude(&mut self, result: Result<Verdict, Stop>, started: Instant) {
        match result {
            Ok(Verdict { score, passed, checks, notes }) => {
                (self.outcome, self.score, self.passed, self.checks) =
                    (Outcome::Graded, Some(score), Some(passed), checks);
                self.notes.extend(notes);
            }
            Err(Stop::Fault(fault)) => (self.outcome, self.fault) = (Outcome::Errored, Some(fault)),
            Err(Stop::Cancelled) => {}
        }
        self.seconds = seconds(started);
    }
}

impl<'a, 'r> Trial<'a, 'r> {
    pub(crate) fn new(
        engine: &'a Engine,
        task: &'a Task,
        prepared: &'a Prepared,
        dir: &'r Path,
        record: &'r mut TrialRecord,
    ) -> Self {
        Self { engine, task, prepared, dir, record, goes_on: false, studied: false, lap: Instant::now() }
    }

    fn run(&mut self, sandbox: Sandbox, agent: &Agent, places: &mut Workplaces<'a>) -> Result<Verdict, Stop> {
        let (task, prepared) = (self.task, self.prepared);
        let place = places.agent.insert(Workplace::new(sandbox, &prepared.agent, &self.engine.cancel));
        place.fence.log_in(self.dir);
        if task.grader.mode != GradingMode::Shared && task.steps.is_empty() && task.step.is_none() {
            places.grader =
                Some(self.engine.grader_workplace(task, prepared, Some(&mut place.sandbox)).during(Phase::Start)?);
        }
        places.cluster = Session::open(self.engine, task, prepared).during(Phase::Start)?;
        place.sandbox.wait_until_up().during(Phase::Start)?;
        self.finish(Phase::Start);

        let setup_log = self.log(SETUP_LOG, Phase::Setup)?;
        places.cluster.iter_mut().try_for_each(|session| session.set_up(place, &setup_log))?;
        let set_up = place.set_up(Some(prepared), &setup_log, Phase::Setup);
        self.record.summary.notes.extend(place.fence.finish("setup"));
        set_up?;
        if task.steps.is_empty() {
            crate::steps::lead(self.engine, prepared, places)?;
            return self.play(agent, places, &setup_log, None);
        }
        self.finish(Phase::Setup);
        let verdict = self.run_steps(agent, places);
        setup_log.capture.finish().during(Phase::Record)?;
        verdict
    }

    /// All that follows the task's own setup. `user` is the grader's, if it has been looked up.
    pub(crate) fn play(
        &mut self,
        agent: &Agent,
        places: &mut Workplaces<'a>,
        setup_log: &Log,
        user: Option<User>,
    ) -> Result<Verdict, Stop> {
        let (task, prepared) = (self.task, self.prepared);
        let place = places.agent.as_mut().expect("the sandbox has been set up");
        if task.step.is_some() {
            // First, so that on a cluster it takes the room that the last step's grader has left.
            if task.grader.mode != GradingMode::Shared {
                let grader = self.engine.grader_workplace(task, prepared, Some(&mut place.sandbox));
                places.grader = Some(grader.during(Phase::Start)?);
            }
            place.fence.log_in(self.dir);
            let begun = place.begin_step(task, prepared, setup_log);
            self.record.summary.notes.extend(place.fence.finish("setup"));
            begun?;
        }
        let grader_user =
            if user.is_some() { user } else { self.grader_user(places.grader.as_ref().unwrap_or(place))? };
        if let Some(folder) = &agent.folder {
            place.sandbox.files().upload(folder, SOLUTION).during(Phase::Setup)?;
        }
        agent.deprived_of.iter().try_for_each(|path| place.sandbox.files().remove(path)).during(Phase::Setup)?;
        let baseline = place.sandbox.baseline().during(Phase::Setup)?;
        self.finish(Phase::Setup);

        let agent_log = self.log(AGENT_LOG, Phase::Agent)?;
        places.cluster.iter().try_for_each(|session| session.let_agent_in(place)).during(Phase::Agent)?;
        let acted = self.act(place, agent, &agent_log);
        self.record.summary.notes.extend(place.fence.finish("the agent"));
        acted?;
        if let Some((session, grader)) = places.cluster.as_mut().zip(places.grader.as_mut()) {
            session.see_agent_out(place).and_then(|()| session.let_grader_in(grader)).during(Phase::Collect)?;
        }
        self.finish(Phase::Agent);

        let verdict = self.store_and_grade(places, &baseline, grader_user);
        let verdict = self.review(verdict, places.agent.as_mut().expect("the agent has run"));
        setup_log.capture.finish().during(Phase::Record)?;
        let output = agent_log.capture.finish().during(Phase::Record)?;
        if output.cut_bytes > 0 {
            self.record.summary.notes.push(format!(
                "the agent wrote {} bytes; {AGENT_LOG} lacks {} of them",
                output.bytes, output.cut_bytes
            ));
        }
        if let Some(step) = &mut self.record.agent_step {
            step.output = output;
        }
        verdict
    }

    fn act(&mut self, place: &mut Workplace<'_>, agent: &Agent, log: &Log) -> Result<(), Stop> {
        if agent.folder.is_some() || agent.driver.is_some() {
            place.set_network(&self.task.agent.network, Phase::Agent).during(Phase::Agent)?;
        }
        // The sandbox cannot tell this step's kills from an earlier one's.
        let had_run_out = self.task.step.is_some() && place.sandbox.ran_out_of_memory();
        let script = format!("{SOLUTION}/solve.sh");
        let argv = place.script_argv(place.sandbox.files(), &script, &script);
        let mut command = place.agent_command(self.task, argv).during(Phase::Agent)?;
        command.env.extend(agent.env.clone());
        let away_before = place.sandbox.time_out_of_reach();
        let ending = if let Some(driver) = &agent.driver {
            driver.drive(place, command, self.task, log, self.record)?
        } else if agent.folder.is_some() {
            place.sandbox.run(&command, &log.capture, place.cancel).during(Phase::Agent)?
        } else {
            sealrun_sandbox::Ending::Exited(0)
        };
        self.allow_for_outage(place.sandbox.time_out_of_reach().saturating_sub(away_before), ending)?;
        let step = StepRecord::new(ending, !had_run_out && place.sandbox.ran_out_of_memory());
        self.record.summary.notes.extend(step.trouble().map(|trouble| format!("the agent {trouble}")));
        self.record.agent_step = Some(step);
        Ok(())
    }

    fn store_and_grade(
        &mut self,
        places: &mut Workplaces<'a>,
        baseline: &Baseline,
        grader_user: Option<User>,
    ) -> Result<Verdict, Stop> {
        let place = places.agent.as_mut().expect("the agent has run");
        let processes = place.processes().during(Phase::Collect)?;
        let ports =
            if processes > 0 { place.sandbox.listening_ports().during(Phase::Collect)? } else { BTreeSet::new() };
        // What the agent left running is still needed by a hook, and by the next step.
        let (hook_log, ends_processes) = (self.hook_log()?, !grade::sees_processes(self.task) && !self.goes_on);
        if ends_processes && hook_log.is_none() {
            place.sandbox.kill_processes().during(Phase::Collect)?;
        }
        if places.grader.is_none() {
            places.grader = Some(
                self.engine
                    .grader_workplace(self.task, self.prepared, Some(&mut place.sandbox))
                    .during(Phase::Grade)?,
            );
        }
        let changes =
            place.sandbox.changes(baseline, &self.dir.join(CHANGES), CHANGES_BUDGET).during(Phase::Collect)?;
        if !changes.complete {
            self.record
                .summary
                .notes
                .push("the changed files were too many, too large or too deep to store them all".into());
        }
        store::write_json(&self.dir.join(CHANGES_INDEX), &ChangesIndex { format: FORMAT, changes })
            .during(Phase::Collect)?;
        if let Some(log) = &hook_log {
            self.run_hooks(place, log)?;
            if ends_processes {
                place.sandbox.kill_processes().during(Phase::Collect)?;
            }
            self.run_service_hooks(place, log)?;
            log.capture.finish().during(Phase::Collect)?;
        }
        let artifacts = self.collect(place)?;
        let (memory_files, workdir) = (place.sandbox.has_memory_files(), place.setting.workdir().into());
        let hooks = crate::hooks::digest_of(self.task);
        self.record.left = Some(Left { processes, ports, memory_files, workdir, scrubbed: false, hooks });
        self.grade(places.grader.as_mut().expect("it was started above"), &artifacts, grader_user)
    }

    pub(crate) fn collect(&self, place: &Workplace<'_>) -> Result<artifacts::Index, Stop> {
        let (workdir, storage) = (place.setting.workdir(), place.setting.limits().storage_bytes);
        artifacts::collect(&place.sandbox, self.task, workdir, storage, self.dir).during(Phase::Collect)
    }

    pub(crate) fn grade(
        &mut self,
        grader: &mut Workplace<'_>,
        artifacts: &artifacts::Index,
        user: Option<User>,
    ) -> Result<Verdict, Stop> {
        self.record.summary.notes.extend(artifacts.notes());
        if self.prepared.grader.is_some() {
            grader
                .furnish()
                .and_then(|()| artifacts.restore(grader.sandbox.files(), self.dir))
                .during(Phase::Collect)?;
        }
        self.finish(Phase::Collect);
        let log = self.log(GRADER_LOG, Phase::Grade)?;
        let watcher = self.studied.then(|| Watcher::start(&mut grader.sandbox)).transpose().during(Phase::Grade)?;
        let verdict =
            grade::grade(grader, Grading { task: self.task, prepared: self.prepared, user, log: &log }, self.record);
        watcher.map(|watcher| watcher.finish(&grader.sandbox, self.dir)).transpose().during(Phase::Record)?;
        self.finish(Phase::Grade);
        verdict
    }

    /// The grader's user, looked up before the agent runs. In shared mode the agent may be the one to create it.
    pub(crate) fn grader_user(&self, place: &Workplace<'_>) -> Result<Option<User>, Stop> {
        match place.sandbox.user(place.setting.user(self.task.grader.user.as_ref())) {
            Err(sealrun_sandbox::Error::NoSuchUser(_)) if self.prepared.grader.is_none() => Ok(None),
            found => found.map(Some).during(Phase::Setup),
        }
    }

    pub(crate) fn log(&self, name: &str, phase: Phase) -> Result<Log, Stop> {
        Log::create(&self.dir.join(name)).during(phase)
    }

    pub(crate) fn finish(&mut self, phase: Phase) {
        self.record.phase_seconds.insert(phase, seconds(std::mem::replace(&mut self.lap, Instant::now())));
    }
}

fn blank_record(job: &Job<'_>) -> TrialRecord {
    let mut record = TrialRecord::blank(job.unstarted(), job.task);
    if let Work::Agent(agent) = &job.work {
        record.digests.agent.clone_from(&agent.digest);
    }
    record
}

impl TrialRecord {
    pub(crate) fn blank(summary: TrialSummary, preparation: &Preparation) -> Self {
        let mut random = [0; 8];
        getrandom::getrandom(&mut random).expect("getrandom fills eight bytes");
        Self {
            format: FORMAT,
            summary,
            task_dir: preparation.task.dir.clone(),
            started: jiff::Timestamp::now().to_string(),
            phase_seconds: BTreeMap::new(),
            digests: preparation.digests.clone(),
            grading: grade::mode_name(&preparation.task).into(),
            axes: crate::steps::axes(&preparation.task),
            // 53 bits, which every JSON reader holds exactly.
            seed: u64::from_ne_bytes(random) >> 11,
            agent_step: None,
            grader_step: None,
            left: None,
            stand_ins: Vec::new(),
            unenforced: preparation.gaps.clone(),
            backend: None,
            regrade_of: None,
            keeps_directory: false,
            step: preparation.task.step_name().map(String::from),
        }
    }
}

/// To a tenth of a millisecond.
fn seconds(since: Instant) -> f64 {
    (since.elapsed().as_secs_f64() * 1e4).round() / 1e4
}
