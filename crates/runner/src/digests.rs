//! The digests that say which version of a task a trial ran on.
//!
//! Each type is taken apart here with no `..`, so a new setting does not compile until it has been put into a digest or
//! left out on purpose. Stored runs are compared with these digests, so a new setting may add to one only where a task
//! uses it. That is why they are not a hash of each type as a whole.

use std::collections::BTreeSet;

use sealrun_record::{Digests, GradingKind};
use sealrun_task::{AgentSettings, Artifact, CollectHook, Env, EnvValue, Environment, Grader, GradingMode};
use sealrun_task::{Healthcheck, Network, Resources, Scoring, Task};
use serde_json::{Value, json};
use sha2::Digest;

use crate::engine::Staged;
use crate::prepare::Setting;
use crate::{Preparation, Prepared};

/// The digest of a JSON value. Its keys are sorted, so it depends on the content alone.
pub(crate) fn digest(value: &Value) -> String {
    format!("sha256:{}", hex::encode(sha2::Sha256::digest(value.to_string())))
}

pub(crate) fn grading_kind(task: &Task) -> GradingKind {
    match task.grader.mode {
        _ if !task.steps.is_empty() => GradingKind::Steps,
        GradingMode::Shared => GradingKind::Shared,
        GradingMode::Separate { live: false, .. } => GradingKind::Separate,
        GradingMode::Separate { live: true, .. } => GradingKind::Live,
    }
}

/// The digests of a task with no steps, or of one step. Those of a task with no image have only the instruction.
pub(crate) fn of_task(task: &Task, prepared: Option<&Prepared>) -> Digests {
    let Task {
        instruction,
        // A model is refused for a task that has one, and it means nothing to a script.
        prior_session: _,
        agent,
        grader,
        scoring,
        artifacts,
        step,
        // These count as they were prepared, or in `of_steps`.
        environment: _,
        setup: _,
        cluster: _,
        steps: _,
        strategy: _,
        // These are part of the agent's digest, when they are the agent.
        reference: _,
        solution_env: _,
        solutions: _,
        cheats: _,
        // No score depends on these.
        name: _,
        dir: _,
        waivers: _,
        defect_files: _,
        features: _,
    } = task;
    let instruction = digest(&json!(instruction));
    let Some(prepared) = prepared else { return Digests { instruction, ..Digests::default() } };

    let AgentSettings { timeout, user, network, allow_web, mcp_servers: _, skills_dir: _ } = agent;
    let mut environment =
        vec![setting(&prepared.agent), staged(prepared.setup.as_ref()), json!(timeout), json!(user), reach(network)];
    if *allow_web {
        environment.push(json!("allow_web"));
    }
    environment.extend(crate::cluster::shape(task, prepared));
    if let Some(step) = step {
        environment.push(json!([staged(prepared.step_files.as_ref()), step.healthcheck.as_ref().map(health)]));
    }
    // The servers and the skills.
    environment.extend(crate::models::shape(task));

    let Grader { timeout, user, env, network, mode: _, tests: _, common_tests: _, collect: _ } = grader;
    let collected: Vec<_> = artifacts.iter().map(artifact).chain(of_hooks(task).map(Value::from)).collect();
    let grader = json!([
        staged(prepared.tests.as_ref()),
        grading_kind(task),
        prepared.grader.as_ref().map(|own| json!([own.image.id, setting(own)])),
        [json!(timeout), json!(user), variables(env), reach(network)],
        collected,
        marking(scoring),
    ]);
    Digests {
        instruction,
        image: Some(prepared.agent.image.id.clone()),
        environment: digest(&environment.into()),
        grader: digest(&grader),
        agent: String::new(),
    }
}

/// The digests of a multi-step task, from those of its steps.
pub(crate) fn of_steps(whole: &Task, image: Option<String>, steps: &[Preparation]) -> Digests {
    let each = |part: fn(&Preparation) -> Value| -> Value {
        steps.iter().map(|step| json!([step.task.step_name(), part(step)])).collect()
    };
    let graders = each(|step| json!([step.digests.grader, step.task.step.as_ref().map(|step| &step.min_reward)]));
    let strategy = format!("{:?}", whole.strategy);
    Digests {
        instruction: digest(&each(|step| json!(step.digests.instruction))),
        image,
        environment: digest(&each(|step| json!(step.digests.environment))),
        grader: digest(&json!([graders, strategy, whole.scoring.pass_score, whole.scoring.range])),
        agent: String::new(),
    }
}

/// The digest of a task's collect hooks, if it has any.
pub(crate) fn of_hooks(task: &Task) -> Option<String> {
    let hooks = &task.grader.collect;
    let shape =
        |CollectHook { command, service, timeout, user }: &CollectHook| json!([command, service, timeout, user]);
    (!hooks.is_empty()).then(|| digest(&hooks.iter().map(shape).collect()))
}

/// Variables as the task writes them. A value from the host may be a secret, and changing it is no new version.
pub(crate) fn variables(env: &Env) -> Value {
    let shape = |value: &EnvValue| match value {
        EnvValue::Literal(text) => json!(text),
        EnvValue::Host { name, default } => json!([name, default]),
    };
    env.0.iter().map(|(key, value)| (key.clone(), shape(value))).collect()
}

fn setting(setting: &Setting) -> Value {
    // The image, the Compose file and the uploaded files count as they were prepared.
    let Environment {
        resources,
        network,
        env,
        workdir,
        healthcheck,
        image: _,
        compose: _,
        upload: _,
        build_timeout: _,
    } = &setting.environment;
    let Resources { cpus, memory_mb, storage_mb, processes } = resources;
    let mut all = vec![
        staged(setting.upload.as_ref()),
        json!([cpus, memory_mb, storage_mb, processes]),
        reach(network),
        variables(env),
        json!(workdir),
        json!(healthcheck.as_ref().map(health)),
    ];
    all.extend(setting.composition.as_ref().map(|composition| json!(composition.digest)));
    all.into()
}

fn staged(folder: Option<&Staged>) -> Value {
    json!(folder.map(|folder| &folder.digest))
}

fn reach(network: &Network) -> Value {
    match network {
        Network::Allowlist(hosts) => json!(hosts.iter().collect::<BTreeSet<_>>()),
        Network::Public => json!(true),
        Network::None => json!(false),
    }
}

fn health(Healthcheck { command, interval, timeout, start_period, start_interval, retries }: &Healthcheck) -> Value {
    json!([command, interval, timeout, start_period, start_interval, retries])
}

/// Where the copy of an artifact goes makes no difference to the grader.
fn artifact(Artifact { source, exclude, service, destination: _ }: &Artifact) -> Value {
    [json!(source), json!(exclude)].into_iter().chain(service.as_ref().map(|name| json!(name))).collect()
}

fn marking(Scoring { pass_score, range, weights, axes }: &Scoring) -> Value {
    let mut all = vec![json!(pass_score), json!(range), json!(weights)];
    if !axes.is_empty() {
        all.push(json!(axes));
    }
    all.into()
}
