//! Harbor's job folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use sealrun_record::names::RESULT;
use sealrun_record::{FaultKind, OutcomeKind, StepSummary, Usage};
use sealrun_task::{MAX_VERDICT_FILE_BYTES, Scoring, may_hold_verdict, read_verdict};
use serde::Deserialize;
use serde_json::Value;

use super::trial::role_of_name;
use super::{Error, ErrorKind, Exported, Options, Origin, Outcome, Results, Revision, Trial, files};

const HINT: &str = "if Harbor is still writing it, try again; if not, move that folder out of the job";
const MOST_TEST_REPORTS: usize = 16;
/// After these the agent is graded on what it left. Older jobs do not say which exceptions leave a reward valid.
const AGENTS_OWN_FAULTS: [&str; 8] = [
    "AgentSafetyRefusalError",
    "AgentTimeoutError",
    "ContentPolicyViolationError",
    "ContextLengthExceededError",
    "ContextWindowExceededError",
    "NonZeroAgentExitCodeError",
    "OutputLengthExceededError",
    "OutputTokenExceededError",
];

#[derive(Deserialize)]
struct Record {
    id: Option<String>,
    task_name: String,
    task_checksum: Option<String>,
    #[serde(default)]
    config: Config,
    agent_info: Agent,
    agent_result: Option<Spent>,
    verifier_result: Option<Rewards>,
    exception_info: Option<Exception>,
    started_at: Option<String>,
    finished_at: Option<String>,
    step_results: Option<Vec<Step>>,
    sealrun: Option<Exported>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    agent: Value,
    extra_instructions: Value,
    extra_instruction_paths: Value,
    source_trial: Value,
}

#[derive(Deserialize)]
struct Agent {
    name: String,
    version: Option<String>,
    model_info: Option<Model>,
}

#[derive(Deserialize)]
struct Model {
    name: String,
    provider: Option<String>,
}

#[derive(Deserialize)]
struct Spent {
    n_input_tokens: Option<u64>,
    n_cache_tokens: Option<u64>,
    n_output_tokens: Option<u64>,
    cost_usd: Option<f64>,
}

#[derive(Deserialize)]
struct Rewards {
    rewards: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct Exception {
    #[serde(rename = "exception_type")]
    kind: String,
    #[serde(default, rename = "exception_message")]
    message: String,
    #[serde(default)]
    policy: Value,
}

#[derive(Deserialize)]
struct Step {
    #[serde(default, rename = "step_name")]
    name: String,
    verifier_result: Option<Rewards>,
    agent_result: Option<Spent>,
    exception_info: Option<Exception>,
}

impl Step {
    fn summary(&self) -> StepSummary {
        let rewards = self.verifier_result.as_ref().and_then(|result| result.rewards.as_ref());
        StepSummary {
            name: self.name.clone(),
            outcome: Some(if rewards.is_some() { OutcomeKind::Graded } else { OutcomeKind::Errored }),
            score: rewards.and_then(|rewards| rewards.get("reward")?.as_f64()),
            usage: self.agent_result.as_ref().map(|spent| usage(&[spent])),
            ..StepSummary::default()
        }
    }
}

impl Exception {
    /// Harbor keeps the reward after an exception that it does not know. That could count a fault as a zero.
    fn leaves_a_verdict(&self) -> bool {
        AGENTS_OWN_FAULTS.contains(&self.kind.as_str()) && self.policy["has_valid_reward"] != false
    }
}

pub(super) fn read_job(job: &Path, planned: u64, options: Options, results: &mut Results) -> Result<(), Error> {
    let before = results.trials.len();
    for dir in files::folders(job)? {
        let trial = results.unless_damaged(&dir, read_trial(&dir, job, options))?;
        results.trials.extend(trial);
    }
    let found = (results.trials.len() - before) as u64;
    if found < planned {
        results.warnings.push(format!("{} holds the results of {found} of its {planned} trials", job.display()));
    }
    Ok(())
}

pub(super) fn read_trial(dir: &Path, job: &Path, options: Options) -> Result<Option<Trial>, Error> {
    let Some(record) = files::json::<Record>(&dir.join(RESULT), HINT)? else { return Ok(None) };
    let steps = record.step_results.unwrap_or_default();
    let exceptions: Vec<&Exception> =
        record.exception_info.iter().chain(steps.iter().filter_map(|step| step.exception_info.as_ref())).collect();
    let rewards = record.verifier_result.and_then(|result| result.rewards).unwrap_or_default();
    let (outcome, checks) = judge(dir, &rewards, &exceptions, options);
    let spent: Vec<&Spent> = match &record.agent_result {
        Some(whole) => vec![whole],
        None => steps.iter().filter_map(|step| step.agent_result.as_ref()).collect(),
    };
    let [started, finished] = [&record.started_at, &record.finished_at].map(|time| time.as_deref().and_then(moment));
    let Config { agent, extra_instructions, extra_instruction_paths, source_trial } = record.config;
    let regrade = source_trial.is_object();
    let settings = [&agent["kwargs"], &extra_instructions, &extra_instruction_paths];
    let is_set = |value: &&Value| !matches!(value.to_string().as_str(), "null" | "{}" | "[]");
    let model = |Model { name, provider }| provider.map_or_else(|| name.clone(), |it| format!("{it}/{name}"));
    let trial = Trial {
        id: files::name(dir),
        origin: Origin::Harbor,
        source: job.into(),
        dir: Some(dir.into()),
        task: record.task_name,
        role: role_of_name(&record.agent_info.name),
        agent: record.agent_info.name,
        model: record.agent_info.model_info.map(model),
        agent_version: record.agent_info.version.filter(|version| version != "unknown"),
        outcome,
        checks,
        notes: exceptions.iter().map(|exception| format!("Harbor recorded {}", exception.kind)).collect(),
        started: started.map(|time| time.to_string()),
        seconds: started.zip(finished).filter(|_| !regrade).map(|(from, to)| to.duration_since(from).as_secs_f64()),
        usage: usage(&spent),
        revision: record.task_checksum.map(Revision::Checksum).unwrap_or_default(),
        agent_digest: Some(settings.into_iter().filter(is_set).map(Value::to_string).collect()),
        attempt: source_trial["trial_id"].as_str().map(String::from).or(record.id),
        regrade,
        steps: steps.iter().map(Step::summary).collect(),
        ..Trial::default()
    };
    let reward = rewards.get("reward").and_then(Value::as_f64).filter(|_| exceptions.is_empty());
    Ok(Some(match record.sealrun {
        Some(exported) => exported.complete(trial, reward, options),
        None => trial,
    }))
}

fn judge(
    dir: &Path,
    rewards: &BTreeMap<String, Value>,
    exceptions: &[&Exception],
    options: Options,
) -> (Outcome, BTreeMap<String, f64>) {
    let errored = |kind, message: String| (Outcome::Errored { kind, message }, BTreeMap::new());
    let fault =
        exceptions.iter().find(|it| !it.leaves_a_verdict()).or(exceptions.last().filter(|_| rewards.is_empty()));
    match fault {
        Some(fault) if fault.kind == "CancelledError" => return (Outcome::Unfinished, BTreeMap::new()),
        Some(fault) => return errored(ErrorKind::Exception(fault.kind.clone()), fault.message.clone()),
        None if rewards.is_empty() => {
            return errored(ErrorKind::Fault(FaultKind::NoVerdict), "the trial has no reward".into());
        }
        None => {}
    }
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    let numbers = rewards.iter().map(|(name, value)| Some((name.clone(), number(value)?)));
    let Some(mut checks) = numbers.collect::<Option<BTreeMap<_, _>>>() else {
        return errored(ErrorKind::Fault(FaultKind::BadVerdict), "a reward is not a number".into());
    };
    let score =
        checks.remove("reward").unwrap_or_else(|| checks.values().sum::<f64>() / sealrun_stats::real(checks.len()));
    let Some(outcome) = options.grade(score) else {
        return errored(
            ErrorKind::OutOfRange,
            format!("the reward {score} is not from 0 to 1; --pass-score allows any"),
        );
    };
    (outcome, if checks.is_empty() { tests(&dir.join("verifier")) } else { checks })
}

/// The tests in the CTRF or JUnit files of a folder. An agent could write there, so links are not followed.
fn tests(folder: &Path) -> BTreeMap<String, f64> {
    let read = |entry: fs::DirEntry| {
        let name =
            entry.file_name().into_string().ok().filter(|it| may_hold_verdict(it) && !it.starts_with("reward."))?;
        entry.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_VERDICT_FILE_BYTES)?;
        Some((name, fs::read(entry.path()).ok()?))
    };
    let entries = fs::read_dir(folder).ok().filter(|_| !folder.is_symlink()).into_iter().flatten().flatten();
    let reports: Vec<_> = entries.filter_map(read).take(MOST_TEST_REPORTS).collect();
    read_verdict(&reports, &Scoring::default()).map(|verdict| verdict.checks).unwrap_or_default()
}

/// A total is known only if each step's part of it is.
fn usage(steps: &[&Spent]) -> Usage {
    if steps.is_empty() {
        return Usage::default();
    }
    let total =
        |part: fn(&Spent) -> Option<u64>| steps.iter().try_fold(0_u64, |sum, step| sum.checked_add(part(step)?));
    Usage {
        input_tokens: total(|step| step.n_input_tokens),
        cached_tokens: total(|step| step.n_cache_tokens),
        output_tokens: total(|step| step.n_output_tokens),
        cost_usd: steps.iter().map(|step| step.cost_usd).sum(),
        ..Usage::default()
    }
}

/// Some releases wrote times with no zone.
fn moment(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| format!("{text}Z").parse()).ok()
}
