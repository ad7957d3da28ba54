//! Trying a trial again when its sandbox was taken away.
//!
//! Each such attempt stays on record in the trial's `attempts/NUMBER`, where no reader of results looks. Only the last one is
//! the trial's result, so the trial counts once.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::record::{AGENT_LOG, RESULT, TRAJECTORY};
use crate::schedule::{Job, Stock, Work};
use crate::{Agent, Engine, FaultKind, Outcome, TrialRecord, TrialSummary, store, trial};

const ATTEMPTS: &str = "attempts";
/// In one leg of a run. `resume` gives as many again.
const MOST_ATTEMPTS: usize = 4;

/// Whether the trial lost its sandbox through no doing of the agent's.
pub(crate) fn was_lost(trial: &TrialSummary) -> bool {
    trial.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Lost)
}

/// Runs a job until it has a result that another try would not mend. `may_go_on` is asked before each further try.
pub(crate) fn perform(engine: &Engine, job: &Job<'_>, stock: &Stock, may_go_on: &dyn Fn() -> bool) -> TrialSummary {
    let attempt = || {
        if TrialRecord::read(&job.dir).is_ok_and(|earlier| was_lost(&earlier.summary)) {
            // A disk that refuses this also errors the trial.
            let _ = shelve(&job.dir);
        }
        trial::perform(engine, job, stock)
    };
    let mut summary = attempt();
    for _ in 1..MOST_ATTEMPTS {
        if !was_lost(&summary) || !may_go_on() {
            break;
        }
        summary = attempt();
    }
    let overran = summary.fault.as_ref().is_some_and(|fault| fault.is_agents_overrun());
    match &job.work {
        // Earlier steps have verdicts of their own, which an idle agent would not earn again.
        Work::Agent(agent) if overran && job.task.task.steps.is_empty() => {
            grade_nothing(engine, job, agent, stock).unwrap_or(summary)
        }
        _ => summary,
    }
}

/// An agent that took its whole sandbox past a limit has left nothing. That is graded, or it would be a way out of a zero.
fn grade_nothing(engine: &Engine, job: &Job<'_>, agent: &Agent, stock: &Stock) -> Option<TrialSummary> {
    let (lost, shelf) = (TrialRecord::read(&job.dir).ok()?, shelve(&job.dir).ok()?);
    let idle = Agent { folder: None, driver: None, ..agent.clone() };
    let job = Job { id: job.id.clone(), dir: job.dir.clone(), task: job.task, work: Work::Agent(&idle) };
    let summary = trial::perform(engine, &job, stock);
    let Ok(mut record) = summary.record() else { return Some(summary) };
    for name in [AGENT_LOG, TRAJECTORY] {
        let _ = fs::copy(shelf.join(name), job.dir.join(name));
    }
    let TrialSummary { model, agent_version, usage, fault, .. } = lost.summary;
    let why = fault.map(|fault| fault.message).unwrap_or_default();
    record.summary = TrialSummary { model, agent_version, usage, ..record.summary };
    record.agent_step = None;
    if record.summary.outcome == Outcome::Graded {
        record
            .summary
            .notes
            .push(format!("the agent's files went with its sandbox, so an untouched one was graded: {why}"));
    }
    Some(store::write_json(&job.dir.join(RESULT), &record).map_or(summary, |()| record.summary))
}

/// How many attempts at this trial are on the shelf.
pub(crate) fn shelved(trial: &Path) -> u32 {
    (0..u32::MAX).find(|count| !shelf(trial, count + 1).join(RESULT).exists()).unwrap_or(0)
}

fn shelf(trial: &Path, number: u32) -> PathBuf {
    trial.join(ATTEMPTS).join(number.to_string())
}

fn own_entries(trial: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(trial).into_iter().flatten().flatten().filter(|entry| entry.file_name() != ATTEMPTS)
}

/// The result moves last, so that after a kill the next call finishes the same shelf.
fn shelve(trial: &Path) -> io::Result<PathBuf> {
    let shelf = shelf(trial, shelved(trial) + 1);
    fs::create_dir_all(&shelf)?;
    let mut names: Vec<_> = own_entries(trial).map(|entry| entry.file_name()).collect();
    names.sort_by_key(|name| name == RESULT);
    names.iter().try_for_each(|name| fs::rename(trial.join(name), shelf.join(name)))?;
    Ok(shelf)
}

/// Empties a trial's folder of all but its shelved attempts.
pub(crate) fn clear(trial: &Path) {
    for entry in own_entries(trial) {
        let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shelving_that_was_cut_short_is_finished_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let trial = folder.path();
        for file in ["attempts/1/result.json", "attempts/2/agent.log", "result.json", "changes/a"] {
            fs::create_dir_all(trial.join(file).parent().unwrap()).unwrap();
            fs::write(trial.join(file), "").unwrap();
        }
        assert_eq!(shelve(trial).unwrap(), trial.join("attempts/2"));
        fs::create_dir(trial.join("artifacts")).unwrap();
        clear(trial);
        assert_eq!((shelved(trial), own_entries(trial).count()), (2, 0));
        assert!(trial.join("attempts/2/changes/a").exists() && trial.join("attempts/2/agent.log").exists());
    }
}
