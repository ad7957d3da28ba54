//! sealrun's own runs and audits, finished or not.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sealrun_record::names::{AUDIT, TRIALS, audit_trial};
use sealrun_record::{Digests, Grade, Manifest, Role, Spent, TrialRecord};
use sealrun_task::reaches;

use super::{Audit, Error, ErrorKind, Options, Origin, Outcome, Results, Revision, Trial, files, plan, steps};

/// With fewer trials for each, a thread costs more than it saves.
const TRIALS_FOR_A_THREAD: usize = 200;

pub(super) fn agent_digest(digests: &Digests) -> Option<String> {
    Some(digests.agent.clone()).filter(|digest| !digest.is_empty())
}

/// A trial that got no image has digests of nothing but its instruction.
pub(super) fn revision(digests: Digests) -> Revision {
    let Digests { instruction, image, environment, grader, .. } = digests;
    image.map_or(Revision::Unknown, |image| Revision::Parts { instruction, image, environment, grader })
}

/// Reads the trials under `trials/`, and counts as unfinished those that `run.json` plans and that have no result.
pub(super) fn read_run(run: &Path, options: Options, results: &mut Results) -> Result<(), Error> {
    let manifest = Manifest::read(run)?;
    let damaged_before = results.damaged.len();
    let mut trials = read_trials(run, Origin::Run, run, options, results)?;
    let warning = plan::complete(&manifest, run, &results.damaged[damaged_before..], &mut trials);
    results.warnings.extend(warning);
    results.warnings.extend(unseen_spending(run, &trials));
    results.trials.append(&mut trials);
    Ok(())
}

/// What all legs of a run spent, if that is more than its results account for.
fn unseen_spending(run: &Path, trials: &[Trial]) -> Option<String> {
    let spent = Spent::read(run).ok()??;
    let tokens = spent.input_tokens.unwrap_or(0).saturating_add(spent.output_tokens.unwrap_or(0));
    let finished = trials.iter().filter(|trial| trial.outcome != Outcome::Unfinished).map(|trial| &trial.usage);
    let seen =
        finished.flat_map(|usage| [usage.input_tokens, usage.output_tokens]).flatten().fold(0, u64::saturating_add);
    let cost = if spent.known_cost_usd > 0.0 { format!(" and ${:.2}", spent.known_cost_usd) } else { String::new() };
    (tokens > seen).then(|| {
        format!(
            "{} has spent at least {tokens} tokens{cost}. The figures leave out trials that are unfinished, were replaced, \
             or had a call with no usage",
            run.display()
        )
    })
}

/// Whether this is one task's folder of an audit, whose first trial is always one of these.
pub(super) fn is_audited_task(folder: &Path) -> bool {
    ["reference", "nop"].iter().any(|first| folder.join(TRIALS).join(audit_trial(1, first)).is_dir())
}

pub(super) fn read_audit(folder: &Path, options: Options, results: &mut Results) -> Result<(), Error> {
    // A power cut can leave the file empty.
    if folder.join(AUDIT).metadata().is_ok_and(|found| found.len() > 0) {
        let tasks = sealrun_record::Audit::read(folder)?.tasks;
        results.audits.extend(tasks.into_iter().map(|record| Audit { record, source: folder.into(), version: None }));
    }
    files::folders(folder)?.iter().try_for_each(|task| read_audited_task(task, folder, options, results))
}

pub(super) fn read_audited_task(
    task: &Path,
    audit: &Path,
    options: Options,
    results: &mut Results,
) -> Result<(), Error> {
    let mut trials = read_trials(task, Origin::Audit, audit, options, results)?;
    results.trials.append(&mut trials);
    Ok(())
}

/// The results that cannot be read are noted in `results`.
fn read_trials(
    parent: &Path,
    origin: Origin,
    source: &Path,
    options: Options,
    results: &mut Results,
) -> Result<Vec<Trial>, Error> {
    let folders = files::folders(&parent.join(TRIALS))?;
    let read_all =
        |folders: &[PathBuf]| folders.iter().map(|dir| read_trial(dir, origin, source, options)).collect::<Vec<_>>();
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let mut shares = folders.chunks(folders.len().div_ceil(threads).max(TRIALS_FOR_A_THREAD));
    let own_share = shares.next().unwrap_or_default();
    let read = std::thread::scope(|scope| {
        let readers: Vec<_> = shares.map(|share| scope.spawn(|| read_all(share))).collect();
        let mut read = read_all(own_share);
        for reader in readers {
            read.extend(reader.join().expect("reading a result never panics"));
        }
        read
    });
    let mut trials = Vec::with_capacity(folders.len());
    for (dir, trial) in folders.iter().zip(read) {
        trials.extend(results.unless_damaged(dir, trial)?);
    }
    Ok(trials)
}

pub(super) fn read_trial(dir: &Path, origin: Origin, source: &Path, options: Options) -> Result<Option<Trial>, Error> {
    let Some(record) = TrialRecord::read_if_written(dir)? else { return Ok(None) };
    let summary = record.summary;
    let id = files::name(dir);
    let regrade = record.regrade_of.is_some();
    let is_probe_by_name_only = origin != Origin::Audit && matches!(summary.role, Role::Probe { .. });
    let mut trial = Trial {
        // A seed is never 0 but by being absent.
        attempt: (record.seed != 0).then(|| format!("{id} {}", record.seed)),
        id,
        origin,
        source: source.into(),
        dir: Some(dir.into()),
        task: summary.task,
        agent: summary.agent,
        role: if is_probe_by_name_only { Role::Unknown } else { summary.role },
        only_step: record.step,
        model: summary.model,
        agent_version: summary.agent_version,
        condition: summary.condition,
        replaced: summary.replaced.0,
        score_range: record.score_range,
        axes: record.axes,
        notes: summary.notes.0.into_iter().map(|note| note.text).collect(),
        started: Some(record.started).filter(|time| !time.is_empty()),
        // A regrade's clock covers the grader alone.
        seconds: Some(summary.seconds).filter(|seconds| *seconds > 0.0 && !regrade),
        usage: summary.usage.unwrap_or_default(),
        steps: summary.steps,
        agent_digest: agent_digest(&record.digests),
        revision: revision(record.digests),
        regrade,
        task_dir: Some(record.task_dir).filter(|dir| dir != Path::new("")),
        ..Trial::default()
    };
    match summary.outcome {
        sealrun_record::Outcome::Graded(Grade { score, passed, checks, cause }) => {
            let passes_at = |needed| reaches(score, needed) && steps::are_all_graded(&trial.steps);
            trial.outcome = Outcome::Graded { score, passed: options.pass_score.map_or(passed, passes_at) };
            trial.checks = checks;
            trial.cause = cause;
        }
        sealrun_record::Outcome::Errored(fault) => {
            trial.outcome = Outcome::Errored { kind: ErrorKind::Fault(fault.kind), message: fault.message.clone() };
            trial.fault = Some(fault);
        }
        sealrun_record::Outcome::Cancelled => {}
    }
    Ok(Some(trial))
}
