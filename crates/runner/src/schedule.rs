//! Running many trials, several at a time.
//!
//! Workers take jobs in order and report to the calling thread, which alone emits events. Starting and removing a
//! container costs more than a short trial does, so both happen beside the trials and not between them.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, PoisonError};

use sealrun_sandbox::Sandbox;

use crate::{Agent, Engine, Event, Observer, Outcome, Preparation, TrialRecord, TrialSummary, retry};

/// One trial to run.
pub struct Job<'a> {
    pub id: String,
    /// Where its result goes. Whatever is there is replaced.
    pub dir: PathBuf,
    pub task: &'a Preparation,
    pub work: Work<'a>,
}

pub enum Work<'a> {
    Agent(&'a Agent),
    /// Grade what this trial stored.
    Regrade(Box<TrialRecord>),
}

impl Job<'_> {
    /// The summary of this job before it has run.
    pub(crate) fn unstarted(&self) -> TrialSummary {
        let blank = |agent: &str| TrialSummary::cancelled(&self.id, &self.task.task.name, agent, self.dir.clone());
        match &self.work {
            Work::Agent(agent) => TrialSummary {
                model: agent.driver.as_ref().map(|driver| driver.model.to_string()),
                agent_version: agent.driver.as_ref().map(|driver| driver.version().into()),
                condition: agent.condition.clone(),
                ..blank(&agent.name)
            },
            Work::Regrade(earlier) => {
                let TrialSummary { agent, model, agent_version, condition, .. } = earlier.summary.clone();
                TrialSummary { model, agent_version, condition, ..blank(&agent) }
            }
        }
    }

    /// The host's folder with its agent's program.
    fn program(&self) -> Option<&Path> {
        let Work::Agent(agent) = &self.work else { return None };
        agent.driver.as_ref()?.program_folder()
    }

    /// Jobs that agree in this can use each other's fresh sandboxes.
    fn sandbox_kind(&self) -> SandboxKind {
        (std::ptr::from_ref(self.task).addr(), self.program().map(Path::to_owned))
    }
}

impl TrialSummary {
    pub(crate) fn cancelled(id: &str, task: &str, agent: &str, dir: PathBuf) -> Self {
        Self {
            id: id.into(),
            task: task.into(),
            agent: agent.into(),
            model: None,
            agent_version: None,
            condition: None,
            dir,
            outcome: Outcome::Cancelled,
            score: None,
            passed: None,
            checks: BTreeMap::new(),
            fault: None,
            notes: Vec::new(),
            seconds: 0.0,
            usage: None,
            lost_attempts: None,
            steps: Vec::new(),
        }
    }
}

/// The address of a job's task, and its agent's program.
type SandboxKind = (usize, Option<PathBuf>);

/// Decides which jobs start. Its methods are called on the workers' threads.
pub(crate) trait Gate: Sync {
    /// Once it refuses a job, it must refuse all later ones.
    fn admits(&self, job: usize) -> bool;
    /// Called before the same worker asks for another job.
    fn finished(&self, job: usize, summary: &TrialSummary);
}

/// Where a worker gets sandboxes, and leaves them.
pub(crate) struct Stock<'a> {
    /// A fresh sandbox that is starting for a job to come.
    spare: &'a Mutex<Option<(SandboxKind, Sandbox)>>,
    /// The job that is next in line.
    upcoming: Option<&'a Job<'a>>,
    janitor: &'a SyncSender<Vec<Sandbox>>,
}

impl Stock<'_> {
    pub(crate) fn take(&self, engine: &Engine, job: &Job<'_>) -> Result<Sandbox, sealrun_sandbox::Error> {
        let start = |job: &Job<'_>| {
            let prepared = job.task.ready.as_ref().ok()?;
            Some(engine.agent_sandbox(&job.task.task, prepared, job.program(), true))
        };
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);

        let waiting = spare().take_if(|(kind, _)| *kind == job.sandbox_kind());
        let sandbox = waiting.map(|(_, sandbox)| Ok(sandbox)).or_else(|| start(job)).expect("the task is ready")?;
        let mut spare = spare();
        if let Some(next) =
            self.upcoming.filter(|next| spare.as_ref().is_none_or(|(kind, _)| *kind != next.sandbox_kind()))
        {
            let unused = std::mem::replace(
                &mut *spare,
                start(next).and_then(Result::ok).map(|sandbox| (next.sandbox_kind(), sandbox)),
            );
            drop(spare);
            self.retire(unused.into_iter().map(|(_, sandbox)| sandbox).collect());
        }
        Ok(sandbox)
    }

    /// Ends the sandboxes' processes now, and has the rest removed in the background.
    pub(crate) fn retire(&self, sandboxes: Vec<Sandbox>) {
        if !sandboxes.is_empty() {
            sandboxes.iter().for_each(Sandbox::hang_up);
            // With no janitor left, the failed send drops them here.
            let _ = self.janitor.send(sandboxes);
        }
    }
}

enum Report {
    Started(usize),
    Finished(usize, Box<TrialSummary>),
}

impl Engine {
    /// Runs the jobs and returns a summary for each, in order. When it returns, no sandbox of theirs is left.
    pub fn execute(&self, jobs: &[Job<'_>], parallel: NonZeroUsize, observe: Observer<'_>) -> Vec<TrialSummary> {
        let summaries = self.execute_gated(jobs, parallel, observe, None);
        summaries.into_iter().zip(jobs).map(|(summary, job)| summary.unwrap_or_else(|| job.unstarted())).collect()
    }

    /// A job that did not start has no summary.
    pub(crate) fn execute_gated(
        &self,
        jobs: &[Job<'_>],
        parallel: NonZeroUsize,
        observe: Observer<'_>,
        gate: Option<&dyn Gate>,
    ) -> Vec<Option<TrialSummary>> {
        observe(Event::Queued(jobs.len()));
        let workers = parallel.get().min(jobs.len());
        let (next, spare) = (AtomicUsize::new(0), Mutex::new(None));
        let mut summaries: Vec<Option<TrialSummary>> = jobs.iter().map(|_| None).collect();
        std::thread::scope(|scope| {
            let (reporter, reports) = mpsc::channel();
            for _ in 0..workers {
                let (janitor, retired) = mpsc::sync_channel::<Vec<Sandbox>>(1);
                scope.spawn(move || retired.into_iter().for_each(drop));
                let (reporter, next, spare) = (reporter.clone(), &next, &spare);
                scope.spawn(move || {
                    while !self.is_cancelled() {
                        let index = next.fetch_add(1, Ordering::SeqCst);
                        let Some(job) = jobs.get(index).filter(|_| gate.is_none_or(|gate| gate.admits(index))) else {
                            break;
                        };
                        let _ = reporter.send(Report::Started(index));
                        let upcoming = jobs.get(next.load(Ordering::SeqCst)).filter(|_| !self.abilities().scarce_room);
                        let may_go_on = || !self.is_cancelled() && gate.is_none_or(|gate| gate.admits(index));
                        let summary =
                            retry::perform(self, job, &Stock { spare, upcoming, janitor: &janitor }, &may_go_on);
                        if let Some(gate) = gate {
                            gate.finished(index, &summary);
                        }
                        let _ = reporter.send(Report::Finished(index, Box::new(summary)));
                    }
                });
            }
            drop(reporter);
            for report in reports {
                match report {
                    Report::Started(index) => observe(Event::Started { id: &jobs[index].id }),
                    Report::Finished(index, summary) => observe(Event::Finished(summaries[index].insert(*summary))),
                }
            }
        });
        summaries
    }
}
