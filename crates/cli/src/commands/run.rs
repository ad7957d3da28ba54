//! `sealrun run`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_runner::{AgentSpec, Error, RunRequest};

use super::Answer;
use crate::context::{self, Context, SandboxArgs};
use crate::progress::watching;
use crate::views::trials;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tasks, or folders of tasks
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// `reference`, `nop` or `script:FILE`
    #[arg(long, short)]
    agent: AgentSpec,
    /// Trials for each task
    #[arg(long, short = 'n', default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    trials: u32,
    /// Trials at a time [default: the number of CPUs]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// A new folder for the results [default: runs/DATE]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The model, for an agent that uses one
    #[arg(long, hide = true)]
    model: Option<String>,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub(crate) fn run(args: Args, context: &Context) -> Answer {
    if args.model.is_some() {
        return Err(Error::refused(format!("the agent `{}` uses no model", args.agent), "leave out --model").into());
    }
    let (engine, tasks) = context.engine_for(&args.paths)?;
    let request = RunRequest {
        tasks: &tasks,
        agent: args.agent,
        trials: args.trials,
        parallel: context::parallel(args.jobs),
        overrides: args.sandbox.overrides(),
        out: args.out.as_deref(),
    };
    Ok(trials::conclude(&watching(|observe| engine.run(&request, observe))?, context))
}
