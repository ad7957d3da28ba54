//! Running many trials, several at a time.
//!
//! Workers take jobs in order and report to the calling thread, which alone emits events. Starting and removing a
//! container costs more than a short trial does, so both happen beside the trials and not between them.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, PoisonError};

use sealrun_record::{TrialRecord, TrialSummary};
use sealrun_sandbox::Sandbox;

use crate::{Agent, Engine, Event, Observer, Preparation, attempt};

/// One trial to run.
pub struct Job<'a> {
    pub id: String,
    /// Where its result goes. An earlier result that is there is kept as a replaced attempt.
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
        let blank = TrialSummary {
            id: self.id.clone(),
            task: self.task.task.name.clone(),
            dir: self.dir.clone(),
            ..Default::default()
        };
        match &self.work {
            Work::Agent(agent) => TrialSummary {
                agent: agent.name.clone(),
                role: agent.role.clone(),
                model: agent.driver.as_ref().map(|driver| driver.model.to_string()),
                agent_version: agent.driver.as_ref().map(|driver| driver.version().into()),
                condition: agent.condition.clone(),
                ..blank
            },
            Work::Regrade(earlier) => {
                let TrialSummary { agent, role, model, agent_version, condition, replaced, .. } =
                    earlier.summary.clone();
                TrialSummary { agent, role, model, agent_version, condition, replaced, ..blank }
            }
        }
    }

    /// The host's folder with its agent's program.
    pub(crate) fn program(&self) -> Option<&Path> {
        let Work::Agent(agent) = &self.work else { return None };
        agent.driver.as_ref()?.program_folder()
    }

    /// Jobs that agree in this can use each other's fresh sandboxes.
    fn sandbox_kind(&self) -> SandboxKind {
        (std::ptr::from_ref(self.task).addr(), self.program().map(Path::to_owned))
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
pub(crate) struct SandboxPool<'a> {
    /// A fresh sandbox that is starting for a job to come.
    spare: &'a Mutex<Option<(SandboxKind, Sandbox)>>,
    /// The job that is next in line.
    upcoming: Option<&'a Job<'a>>,
    janitor: &'a SyncSender<Vec<Sandbox>>,
}

impl SandboxPool<'_> {
    pub(crate) fn take(&self, engine: &Engine, job: &Job<'_>) -> Result<Sandbox, sealrun_sandbox::Error> {
        let start = |job: &Job<'_>| {
            let prepared = job.task.ready.as_ref().ok()?;
            Some(engine.agent_sandbox(&job.task.task, prepared, job.program()))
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

/// Lowers the number of trials at a time to what this process's limit on open files allows.
fn affordable(workers: usize, observe: Observer<'_>) -> usize {
    /// A trial has two sandboxes, a third that is being removed, logs, and connections to its model.
    const FILES_FOR_EACH: u64 = 40;
    const OTHER_FILES: u64 = 64;
    let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current else { return workers };
    let most = usize::try_from(limit.saturating_sub(OTHER_FILES) / FILES_FOR_EACH).unwrap_or(usize::MAX).max(1);
    if workers > most {
        observe(Event::Notice(&format!(
            "running {most} trials at a time, not {workers}, since this process may have only {limit} files open; \
             to run more, raise `ulimit -Hn`"
        )));
    }
    workers.min(most)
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
        let workers = affordable(parallel.get().min(jobs.len()), observe);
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
                        let summary = attempt::perform(
                            self,
                            job,
                            &SandboxPool { spare, upcoming, janitor: &janitor },
                            &may_go_on,
                        );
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
