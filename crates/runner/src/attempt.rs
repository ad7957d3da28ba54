//! Running a job as a trial, and again if its sandbox was taken away.
//!
//! No attempt is erased. One that a later attempt replaces moves to `attempts/NUMBER` in the trial's folder, and the
//! trial's result lists why it ended, so that reports can count it beside the rate.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sealrun_record::names::{ATTEMPTS, RESULT};
use sealrun_record::{FaultKind, Outcome, Phase, TrialRecord, TrialSummary};

use crate::schedule::{Job, SandboxPool, Work};
use crate::secrets::Secrets;
use crate::stop::{During, Stop};
use crate::trial::{Recording, Trial};
use crate::{Agent, Engine, Error, copy};

/// In one leg of a run. `resume` gives as many again.
const MOST_ATTEMPTS: usize = 4;

/// Runs a job until it has a result that another try would not mend. `may_go_on` is asked before each further try.
pub(crate) fn perform(
    engine: &Engine,
    job: &Job<'_>,
    pool: &SandboxPool,
    may_go_on: &dyn Fn() -> bool,
) -> TrialSummary {
    let mut summary = attempt(engine, job, pool);
    for _ in 1..MOST_ATTEMPTS {
        let was_lost = summary.fault().is_some_and(|fault| fault.kind == FaultKind::Lost);
        if !was_lost || !may_go_on() {
            break;
        }
        summary = attempt(engine, job, pool);
    }
    summary
}

fn attempt(engine: &Engine, job: &Job<'_>, pool: &SandboxPool) -> TrialSummary {
    let mut summary = job.unstarted();
    if let Err(stop) = make_room(&job.dir).map_err(Error::io("write", &job.dir)).during(Phase::Record) {
        return TrialSummary { outcome: stop.into(), ..summary };
    }
    summary.replaced.0.extend(shelves(&job.dir).map(|shelf| why_replaced(&shelf)));
    let no_secrets = Secrets::default();
    let secrets = job.task.ready.as_ref().map_or(&no_secrets, |prepared| &prepared.secrets);
    let mut recording = Recording::new(engine, summary, job.task, secrets);
    if let Work::Agent(agent) = &job.work {
        recording.record.digests.agent.clone_from(&agent.digest);
    }
    let ready = recording.make_folders().and_then(|()| job.task.ready.as_ref().map_err(|fault| fault.clone().into()));
    let mut trial = match ready {
        Ok(prepared) => Trial::new(engine, job.task, prepared, recording),
        Err(stop) => return recording.close(stop.into()).summary,
    };
    let outcome = match &job.work {
        Work::Agent(agent) => play(&mut trial, engine, job, agent, pool).unwrap_or_else(Outcome::from),
        Work::Regrade(earlier) => trial.regrade(earlier),
    };
    trial.finish(outcome, |sandboxes| pool.retire(sandboxes))
}

fn play<'a>(
    trial: &mut Trial<'a>,
    engine: &Engine,
    job: &'a Job<'_>,
    agent: &Agent,
    pool: &SandboxPool,
) -> Result<Outcome, Stop> {
    trial.set_up_in(pool.take(engine, job).during(Phase::Start)?, job.program())?;
    Ok(if job.task.task.steps.is_empty() { trial.play(agent) } else { trial.play_steps(agent) })
}

/// Shelves an earlier attempt that has a result, and removes what one that was interrupted has left.
fn make_room(trial: &Path) -> io::Result<()> {
    if TrialRecord::read(trial).is_ok_and(|earlier| earlier.summary.fault().is_some()) {
        shelve(trial)?;
    }
    own_entries(trial).for_each(|entry| copy::remove(&entry.path()));
    Ok(())
}

fn why_replaced(shelf: &Path) -> FaultKind {
    let record = TrialRecord::read(shelf).ok();
    record.as_ref().and_then(|record| record.summary.fault()).map_or(FaultKind::Other, |fault| fault.kind)
}

/// The folders of the trial's earlier attempts, oldest first.
fn shelves(trial: &Path) -> impl Iterator<Item = PathBuf> {
    (1..usize::MAX).map(|number| shelf(trial, number)).take_while(|shelf| shelf.join(RESULT).exists())
}

fn shelf(trial: &Path, number: usize) -> PathBuf {
    trial.join(ATTEMPTS).join(number.to_string())
}

fn own_entries(trial: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(trial).into_iter().flatten().flatten().filter(|entry| entry.file_name() != ATTEMPTS)
}

/// The result moves last, so that after a kill the next call finishes the same shelf.
fn shelve(trial: &Path) -> io::Result<()> {
    let shelf = shelf(trial, shelves(trial).count() + 1);
    fs::create_dir_all(&shelf)?;
    let mut names: Vec<_> = own_entries(trial).map(|entry| entry.file_name()).collect();
    names.sort_by_key(|name| name == RESULT);
    names.iter().try_for_each(|name| fs::rename(trial.join(name), shelf.join(name)))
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
        shelve(trial).unwrap();
        fs::create_dir(trial.join("artifacts")).unwrap();
        make_room(trial).unwrap();
        assert_eq!((shelves(trial).count(), own_entries(trial).count()), (2, 0));
        assert!(trial.join("attempts/2/changes/a").exists() && trial.join("attempts/2/agent.log").exists());
    }
}
