//! sealrun's own runs and audits, finished or not.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::manifest::Manifest;
use super::{Audit, Error, Options, Origin, Outcome, Results, Revision, Trial, TrialStep, Usage, files, steps};

pub(super) const MANIFEST: &str = "run.json";
pub(super) const AUDIT: &str = "audit.json";
pub(super) const RESULT: &str = "result.json";
const SPENT: &str = "spent.json";
pub(super) const TRIALS: &str = "trials";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Digests {
    instruction: String,
    image: Option<String>,
    environment: String,
    grader: String,
    agent: String,
}

#[derive(Deserialize)]
struct Record {
    #[serde(default)]
    format: u32,
    task: String,
    agent: String,
    outcome: String,
    score: Option<f64>,
    passed: Option<bool>,
    #[serde(default)]
    checks: BTreeMap<String, f64>,
    #[serde(default)]
    axes: BTreeMap<String, Vec<String>>,
    fault: Option<Fault>,
    #[serde(default)]
    notes: Vec<String>,
    seconds: Option<f64>,
    started: Option<String>,
    task_dir: Option<PathBuf>,
    digests: Option<Digests>,
    seed: Option<u64>,
    regrade_of: Option<PathBuf>,
    model: Option<String>,
    agent_version: Option<String>,
    condition: Option<String>,
    usage: Option<Usage>,
    #[serde(default)]
    steps: Vec<TrialStep>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fault {
    kind: String,
    message: String,
}

impl Digests {
    pub(super) fn of_agent(&self) -> Option<String> {
        Some(self.agent.clone()).filter(|digest| !digest.is_empty())
    }

    /// A trial that got no image has digests of nothing but its instruction.
    pub(super) fn revision(&self) -> Revision {
        let Self { instruction, image, environment, grader, .. } = self.clone();
        image.map_or(Revision::Unknown, |image| Revision::Parts { instruction, image, environment, grader })
    }
}

/// Reads the trials under `trials/`, and counts as unfinished those that `run.json` plans and that have no result.
pub(super) fn read_run(run: &Path, options: Options, results: &mut Results) -> Result<(), Error> {
    let file = run.join(MANIFEST);
    let manifest: Manifest = files::json(&file, "restore it, or name the run's `trials` folder")?.unwrap_or_default();
    files::require_format(&file, manifest.format)?;
    let mut trials = read_trials(run, Origin::Run, run, options)?;
    results.warnings.extend(manifest.complete(run, &mut trials));
    results.warnings.extend(unseen_spending(run, &trials));
    results.trials.append(&mut trials);
    Ok(())
}

/// What all legs of a run spent, if that is more than its results account for.
fn unseen_spending(run: &Path, trials: &[Trial]) -> Option<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spent {
        input_tokens: Option<u64>,
        output_tokens: Option<u64>,
        known_cost_usd: f64,
    }
    let spent: Spent = files::json(&run.join(SPENT), "").ok()??;
    let tokens = spent.input_tokens.unwrap_or(0).saturating_add(spent.output_tokens.unwrap_or(0));
    let finished = trials.iter().filter(|trial| trial.outcome != Outcome::Unfinished).map(|trial| trial.usage);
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
    ["01-reference", "01-nop"].iter().any(|first| folder.join(TRIALS).join(first).is_dir())
}

pub(super) fn read_audit(folder: &Path, options: Options, results: &mut Results) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Stored {
        format: u32,
        out: PathBuf,
        tasks: Vec<Audit>,
    }
    let file = folder.join(AUDIT);
    if let Some(stored) = files::json::<Stored>(&file, "run the audit again")? {
        files::require_format(&file, stored.format)?;
        for mut audit in stored.tasks {
            for path in audit.findings.iter_mut().flat_map(|it| it.trial.iter_mut().chain(&mut it.reproducer)) {
                if let Ok(inside) = path.strip_prefix(&stored.out) {
                    *path = folder.join(inside);
                }
            }
            results.audits.push(Audit { source: folder.into(), ..audit });
        }
    }
    files::folders(folder)?.iter().try_for_each(|task| read_audited_task(task, folder, options, results))
}

pub(super) fn read_audited_task(
    task: &Path,
    audit: &Path,
    options: Options,
    results: &mut Results,
) -> Result<(), Error> {
    results.trials.extend(read_trials(task, Origin::Audit, audit, options)?);
    Ok(())
}

fn read_trials(parent: &Path, origin: Origin, source: &Path, options: Options) -> Result<Vec<Trial>, Error> {
    let folders = files::folders(&parent.join(TRIALS))?;
    folders.iter().filter_map(|dir| read_trial(dir, origin, source, options).transpose()).collect()
}

pub(super) fn read_trial(dir: &Path, origin: Origin, source: &Path, options: Options) -> Result<Option<Trial>, Error> {
    const HINT: &str = "the file is damaged: delete it, and `sealrun resume` runs that trial again";
    let file = dir.join(RESULT);
    let Some(record) = files::json::<Record>(&file, HINT)? else { return Ok(None) };
    files::require_format(&file, record.format)?;
    let outcome = match (record.outcome.as_str(), record.score.zip(record.passed)) {
        ("graded", Some((score, passed))) => {
            let reaches = |needed| sealrun_task::reaches(score, needed) && steps::are_all_graded(&record.steps);
            Outcome::Graded { score, passed: options.pass_score.map_or(passed, reaches) }
        }
        ("graded", None) => return Err(Error::invalid(&file, "the trial is graded, but has no verdict", HINT)),
        ("cancelled", _) => Outcome::Unfinished,
        (other, _) => {
            let Fault { kind, message } =
                record.fault.unwrap_or_else(|| Fault { kind: other.into(), ..Fault::default() });
            Outcome::Errored { kind, message }
        }
    };
    let (id, digests) = (files::name(dir), record.digests.unwrap_or_default());
    Ok(Some(Trial {
        attempt: record.seed.map(|seed| format!("{id} {seed}")),
        id,
        origin,
        source: source.into(),
        dir: Some(dir.into()),
        task: record.task,
        agent: record.agent,
        model: record.model,
        agent_version: record.agent_version,
        condition: record.condition,
        outcome,
        checks: record.checks,
        axes: record.axes,
        notes: record.notes,
        started: record.started,
        // A regrade's clock covers the grader alone.
        seconds: record.seconds.filter(|_| record.regrade_of.is_none()),
        usage: record.usage.unwrap_or_default(),
        steps: record.steps,
        revision: digests.revision(),
        agent_digest: digests.of_agent(),
        regrade: record.regrade_of.is_some(),
        task_dir: record.task_dir,
        ..Trial::default()
    }))
}
