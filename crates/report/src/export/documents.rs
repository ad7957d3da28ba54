//! The JSON files of a job, as Harbor 0.26 reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use sealrun_record::{FaultKind, StepSummary, Usage};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::sources::{ErrorKind, Exported, Outcome, Trial};

const CANCELLED: &str = "CancelledError";

pub(super) fn trial_name(trial: &Trial) -> String {
    // An unfinished trial's id comes from a file.
    trial.id.replace('/', "-")
}

pub(super) fn trial_result(trial: &Trial, job: &Path) -> Value {
    let name = trial_name(trial);
    let model = trial.model.as_deref().map(|model| match model.split_once('/') {
        Some((provider, name)) => json!({"name": name, "provider": provider}),
        None => json!({"name": model}),
    });
    let (task, exception) = (task(trial), exception(trial));
    let ran = trial.steps.iter().filter(|step| step.outcome.is_some());
    let step = |step: &StepSummary| {
        json!({
            "step_name": step.name,
            "agent_result": step.usage.as_ref().map(spent),
            "verifier_result": rewards(step.score),
            "exception_info": if step.score.is_none() { &exception } else { &Value::Null },
        })
    };
    json!({
        "id": uuid(&json!([trial.id, trial.attempt, trial.started, trial.task])),
        "task_name": trial.task,
        "trial_name": name,
        "trial_uri": format!("file://{}", job.join(&name).display()),
        "task_id": {"path": task["path"]},
        "source": trial.condition,
        "task_checksum": hash(&json!(trial.revision.parts())),
        "config": {"task": task, "trial_name": name, "trials_dir": job.to_string_lossy(), "agent": agent(trial)},
        "agent_info": {
            "name": trial.agent,
            "version": trial.agent_version.as_deref().unwrap_or("unknown"),
            "model_info": model,
        },
        "agent_result": trial.steps.is_empty().then(|| spent(&trial.usage)),
        "verifier_result": rewards(trial.score()),
        "exception_info": exception,
        "started_at": trial.start_time().map(|time| time.to_string()),
        "finished_at": end(trial).map(|time| time.to_string()),
        "step_results": (!trial.steps.is_empty()).then(|| ran.map(step).collect::<Value>()),
        "sealrun": Exported::of(trial),
    })
}

pub(super) fn job_config(trials: &[Trial], job: &Path) -> Value {
    let distinct = |part: fn(&Trial) -> Value| -> Value {
        let by_text: BTreeMap<String, Value> = trials.iter().map(part).map(|it| (it.to_string(), it)).collect();
        by_text.into_values().collect()
    };
    json!({
        "job_name": job.file_name().unwrap_or_default().to_string_lossy(),
        "jobs_dir": job.parent().unwrap_or(job).to_string_lossy(),
        "agents": distinct(agent),
        "tasks": distinct(task),
    })
}

pub(super) fn job_result(trials: &[Trial], job: &Path) -> Value {
    let mut groups: BTreeMap<String, Vec<&Trial>> = BTreeMap::new();
    for trial in trials {
        let model = trial.model.as_deref().map(|model| model.split_once('/').map_or(model, |(_, name)| name));
        let parts = [Some(trial.agent.as_str()), model, trial.condition.as_deref().or(Some("adhoc"))];
        groups.entry(parts.into_iter().flatten().collect::<Vec<_>>().join("__")).or_default().push(trial);
    }
    let started = trials.iter().filter_map(Trial::start_time).min().unwrap_or_else(Timestamp::now);
    let finished = trials.iter().filter_map(end).max().unwrap_or(started).to_string();
    let tokens =
        |part: fn(&Usage) -> Option<u64>| trials.iter().filter_map(|it| part(&it.usage)).reduce(u64::saturating_add);
    json!({
        "id": uuid(&json!([job.to_string_lossy(), started.to_string()])),
        "started_at": started.to_string(),
        "updated_at": finished,
        "finished_at": finished,
        "n_total_trials": trials.len(),
        "stats": {
            "n_completed_trials": trials.len(),
            "n_errored_trials": trials.iter().filter(|trial| trial.score().is_none()).count(),
            "n_cancelled_trials": trials.iter().filter(|trial| trial.outcome == Outcome::Unfinished).count(),
            "evals": groups.into_iter().map(|(key, group)| (key, group_stats(&group))).collect::<Value>(),
            "n_input_tokens": tokens(|usage| usage.input_tokens),
            "n_cache_tokens": tokens(|usage| usage.cached_tokens),
            "n_output_tokens": tokens(|usage| usage.output_tokens),
            "cost_usd": trials.iter().filter_map(|trial| trial.usage.cost_usd).reduce(|sum, cost| sum + cost),
        },
    })
}

fn group_stats(trials: &[&Trial]) -> Value {
    let mut by_reward: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut by_exception: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for trial in trials {
        if let Some(score) = trial.score() {
            by_reward.entry(json!(score).to_string()).or_default().push(trial_name(trial));
        } else if let Some((kind, _)) = cause(&trial.outcome) {
            by_exception.entry(kind).or_default().insert(trial_name(trial));
        }
    }
    let scores: Vec<f64> = trials.iter().filter_map(|trial| trial.score()).collect();
    let mean = (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / sealrun_stats::real(scores.len()));
    json!({
        "n_trials": scores.len(),
        "n_errors": trials.len() - scores.len(),
        "metrics": Vec::from_iter(mean.map(|mean| json!({"mean": mean}))),
        "reward_stats": if scores.is_empty() { json!({}) } else { json!({"reward": by_reward}) },
        "exception_stats": by_exception,
    })
}

fn task(trial: &Trial) -> Value {
    let path = trial.task_dir.as_ref().map_or_else(|| trial.task.clone(), |dir| dir.to_string_lossy().into_owned());
    json!({"path": path, "source": trial.condition})
}

fn agent(trial: &Trial) -> Value {
    json!({"name": trial.agent, "model_name": trial.model})
}

/// Checks stay out of it: Harbor gives pass@k only where there is one key.
fn rewards(score: Option<f64>) -> Option<Value> {
    score.map(|score| json!({"rewards": {"reward": score}}))
}

fn spent(usage: &Usage) -> Value {
    json!({
        "n_input_tokens": usage.input_tokens,
        "n_cache_tokens": usage.cached_tokens,
        "n_output_tokens": usage.output_tokens,
        "cost_usd": usage.cost_usd,
    })
}

/// The name of Harbor's nearest exception, and the message.
fn cause(outcome: &Outcome) -> Option<(&'static str, &str)> {
    let (kind, message) = match outcome {
        Outcome::Graded { .. } => return None,
        Outcome::Unfinished => return Some((CANCELLED, "the trial did not finish")),
        Outcome::Errored { kind: ErrorKind::Fault(kind), message } => (*kind, message),
        Outcome::Errored { message, .. } => (FaultKind::Other, message),
    };
    let name = match kind {
        FaultKind::Image => "SandboxBuildFailedError",
        FaultKind::Healthcheck => "HealthcheckError",
        FaultKind::GraderTimeout => "VerifierTimeoutError",
        FaultKind::NoVerdict => "RewardFileNotFoundError",
        FaultKind::BadVerdict => "VerifierOutputParseError",
        FaultKind::Provider => "ApiError",
        FaultKind::BadKey => "AgentAuthenticationError",
        _ => "SealrunError",
    };
    Some((name, message))
}

fn exception(trial: &Trial) -> Value {
    let Some((name, message)) = cause(&trial.outcome) else { return Value::Null };
    json!({
        "exception_type": name,
        "exception_message": message,
        "exception_traceback": "",
        "occurred_at": end(trial).unwrap_or_else(Timestamp::now).to_string(),
    })
}

fn end(trial: &Trial) -> Option<Timestamp> {
    let took = SignedDuration::try_from_secs_f64(trial.seconds.unwrap_or(0.0)).ok()?;
    trial.start_time()?.checked_add(took).ok()
}

fn hash(value: &Value) -> String {
    hex::encode(Sha256::digest(value.to_string()))
}

/// One of version 8, so that a trial keeps its id however often it is exported.
fn uuid(value: &Value) -> String {
    let hash = hash(value);
    format!("{}-{}-8{}-8{}-{}", &hash[..8], &hash[8..12], &hash[12..15], &hash[15..18], &hash[18..30])
}
