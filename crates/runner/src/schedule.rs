//! Running many trials, several at a time.
//!
//! Workers take jobs in order and report to the calling thread, which alone emits events. Starting and removing a
//! container costs more than a short trial does, so both happen beside the trials and not between them.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, PoisonError};

use sealrun_sandbox::Sandbox;

use crate::{Agent, Engine, Event, Observer, Outcome, Preparation, TrialRecord, TrialSummary, trial};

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
        let agent = match &self.work {
            Work::Agent(agent) => &agent.name,
            Work::Regrade(earlier) => &earlier.summary.agent,
        };
        TrialSummary::cancelled(&self.id, &self.task.task.name, agent, self.dir.clone())
    }
}

impl TrialSummary {
    pub(crate) fn cancelled(id: &str, task: &str, agent: &str, dir: PathBuf) -> Self {
        Self {
            id: id.into(),
            task: task.into(),
            agent: agent.into(),
            dir,
            outcome: Outcome::Cancelled,
            score: None,
            passed: None,
            checks: BTreeMap::new(),
            fault: None,
            notes: Vec::new(),
            seconds: 0.0,
        }
    }
}

/// Where a worker gets sandboxes, and leaves them.
pub(crate) struct Stock<'a> {
    /// A fresh sandbox that is starting for a job to come, with the address of that job's task.
    spare: &'a Mutex<Option<(usize, Sandbox)>>,
    /// The task of the job that is next in line.
    upcoming: Option<&'a Preparation>,
    janitor: &'a SyncSender<Vec<Sandbox>>,
}

impl Stock<'_> {
    pub(crate) fn take(&self, engine: &Engine, job: &Job<'_>) -> Result<Sandbox, sealrun_sandbox::Error> {
        let address = |task: &Preparation| std::ptr::from_ref(task).addr();
        let start = |task: &Preparation| {
            task.ready.as_ref().ok().map(|prepared| engine.agent_sandbox(&task.task, &prepared.agent))
        };
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);

        let waiting = spare().take_if(|(task, _)| *task == address(job.task));
        let sandbox =
            waiting.map(|(_, sandbox)| Ok(sandbox)).or_else(|| start(job.task)).expect("the task is ready")?;
        let mut spare = spare();
        if let Some(next) = self.upcoming.filter(|next| spare.as_ref().is_none_or(|(task, _)| *task != address(next))) {
            let unused = std::mem::replace(
                &mut *spare,
                start(next).and_then(Result::ok).map(|sandbox| (address(next), sandbox)),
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
    Finished(usize, TrialSummary),
}

impl Engine {
    /// Runs the jobs and returns a summary for each, in order. When it returns, no sandbox of theirs is left.
    pub fn execute(&self, jobs: &[Job<'_>], parallel: NonZeroUsize, observe: Observer<'_>) -> Vec<TrialSummary> {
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
                        let Some(job) = jobs.get(index) else { break };
                        let _ = reporter.send(Report::Started(index));
                        let upcoming = jobs.get(next.load(Ordering::SeqCst)).map(|job| job.task);
                        let summary = trial::perform(self, job, &Stock { spare, upcoming, janitor: &janitor });
                        let _ = reporter.send(Report::Finished(index, summary));
                    }
                });
            }
            drop(reporter);
            for report in reports {
                match report {
                    Report::Started(index) => observe(Event::Started { id: &jobs[index].id }),
                    Report::Finished(index, summary) => observe(Event::Finished(summaries[index].insert(summary))),
                }
            }
        });
        summaries.into_iter().zip(jobs).map(|(summary, job)| summary.unwrap_or_else(|| job.unstarted())).collect()
    }
}
