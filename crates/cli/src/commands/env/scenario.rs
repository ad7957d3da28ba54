//! `sealrun env chaos`, `health`, `reset` and `agent`

use std::fmt::Write;
use std::path::{Path, PathBuf};

use console::style;
use sealrun_cluster::{Handle, Rung};
use sealrun_record::{FORMAT, log_tail};
use sealrun_runner::{Engine, Error, Scenario};
use sealrun_task::Task;
use serde_json::json;

use super::Target;
use crate::commands::run::TrialArgs;
use crate::commands::{Answer, init};
use crate::context::{self, Context};
use crate::failure::{Failure, Status};
use crate::progress::watching;
use crate::terminal::{safe, safe_line};
use crate::views::trials;

/// What the names of the shipped cluster tasks start with.
const PREFIX: &str = "k8s-";

#[derive(clap::Args)]
pub(crate) struct ChaosArgs {
    /// A shipped scenario, such as bad-rollout, or the folder of a cluster task
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct AgentArgs {
    /// agent-ro, agent-ns or agent-harden [default: the scenario's]
    #[arg(long)]
    rung: Option<Rung>,
    /// What to ask of the agent, in place of the scenario's instruction
    #[arg(long, value_name = "TEXT")]
    instruction: Option<String>,
    /// The same as --env
    #[arg(long, conflicts_with = "environment")]
    handle: Option<Handle>,
    #[command(flatten)]
    trial: TrialArgs,
}

fn one_task(dir: &Path) -> Result<Task, Failure> {
    match <[Task; 1]>::try_from(context::load_valid(&[dir.into()])?) {
        Ok([task]) => Ok(task),
        Err(all) => Err(Failure::new(format!("{} holds {} tasks", dir.display(), all.len()), "name one".to_owned())),
    }
}

/// The folder of a scenario. A shipped one is written out beside the environment.
fn folder(name: &str, engine: &Engine) -> Result<PathBuf, Failure> {
    let short = name.strip_prefix(PREFIX).unwrap_or(name).to_lowercase().replace('_', "-");
    let shipped: Vec<_> = init::examples().filter_map(|example| example.strip_prefix(PREFIX)).collect();
    if Path::new(name).join("task.toml").is_file() {
        return Ok(name.into());
    }
    if !shipped.contains(&short.as_str()) {
        let hint = format!("name the folder of a cluster task, or one of {}", shipped.join(", "));
        return Err(Failure::new(format!("there is no scenario `{name}`"), hint));
    }
    let dir = engine.cluster()?.folder().join("scenarios").join(&short);
    init::write_example(&format!("{PREFIX}{short}"), &dir).map_err(Error::io("write in", &dir))?;
    Ok(dir)
}

pub(crate) fn chaos(args: &ChaosArgs, context: &Context) -> Answer {
    let mut engine = context.engine()?.with_environment(args.target.handle.clone());
    let task = one_task(&folder(&args.name, &engine)?)?;
    watching(|observe| engine.start_scenario(&task, observe))??;
    let cluster = engine.cluster()?;
    let (namespace, kubeconfig) = (cluster.home_namespace(), cluster.kubeconfig());
    let document = json!({"format": FORMAT, "task": task.name, "namespace": namespace.name(),
        "kubeconfig": kubeconfig, "instruction": task.instruction});
    context.answer(&document, || {
        format!(
            "{}\n\nIt is set up in {}. To work on it, and to be graded:\n\n  export KUBECONFIG={}\n  sealrun env health",
            safe(task.instruction.trim_end()),
            namespace.name(),
            shlex::try_quote(&safe_line(&kubeconfig.to_string_lossy())).unwrap_or_default()
        )
    });
    Ok(Status::Done)
}

pub(crate) fn health(target: &Target, context: &Context) -> Answer {
    let mut engine = context.engine()?.with_environment(target.handle.clone());
    let task = one_task(&engine.join_scenario()?)?;
    let trial = watching(|observe| engine.grade_scenario(&task, observe))?;
    let log = log_tail(&trial.grader_log()).unwrap_or_default();
    let Some(passed) = trial.passed() else {
        return Err(trial
            .fault()
            .map_or_else(|| sealrun_sandbox::Error::Cancelled.into(), |fault| fault.clone().into()));
    };
    let document = json!({"format": FORMAT, "task": task.name, "passed": passed, "score": trial.score(),
        "checks": trial.checks(), "log": log});
    context.answer(&document, || {
        let verdict = if passed { style("healthy").green() } else { style("not healthy").red() };
        let earned = trial.checks().values().filter(|value| **value >= 1.0).count();
        let mut text = format!("{}: {}", safe_line(&task.name), verdict.bold());
        if trial.checks().len() > 1 {
            let _ = write!(text, ", with {earned} of {} checks", trial.checks().len());
        }
        safe(&log).lines().fold(text, |text, line| text + "\n  " + line)
    });
    Ok(if passed { Status::Done } else { Status::No })
}

pub(crate) fn reset(target: &Target, context: &Context) -> Answer {
    let cluster = target.open()?;
    Scenario::end(&cluster)?;
    let namespace = cluster.home_namespace();
    context.answer(&json!({"format": FORMAT, "namespace": namespace.name()}), || {
        format!("{} is as `env up` left it.", namespace.name())
    });
    Ok(Status::Done)
}

pub(crate) fn agent(args: &AgentArgs, context: &Context) -> Answer {
    args.trial.check()?;
    let handle = args.handle.clone().or_else(|| args.trial.sandbox.environment.handle());
    let mut engine = context.engine_on(&args.trial.sandbox)?.with_environment(handle);
    let mut task = one_task(&engine.join_scenario()?)?;
    if let Some(rung) = args.rung {
        task = Scenario::at_rung(task, rung);
    }
    let mut plan = args.trial.plan(std::slice::from_ref(&task), 1);
    plan.trials[0].instruction.clone_from(&args.instruction);
    Ok(trials::conclude(&watching(|observe| engine.run_plan(&plan, observe, None))?, context))
}
