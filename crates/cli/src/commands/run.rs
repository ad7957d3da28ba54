//! `sealrun run`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_record::{Limits, Model, Spending};
use sealrun_runner::{AgentSpec, Error, Plan, PlannedTrial};
use sealrun_task::Task;

use super::Answer;
use crate::context::{self, Context, SandboxArgs};
use crate::progress::watching;
use crate::views::trials;

const MODELS: &str = "Models";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tasks, or folders of tasks
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Trials for each task
    #[arg(long, short = 'n', default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    trials: u32,
    #[command(flatten)]
    each: TrialArgs,
}

/// The options of every command in which one agent attempts tasks.
#[derive(clap::Args)]
pub(crate) struct TrialArgs {
    /// `reference`, `nop`, `script:FILE`, `script:FOLDER`, a name from `sealrun agent list`, or a definition in FILE.toml
    #[arg(long, short)]
    agent: AgentSpec,
    /// Trials at a time [default: the number of CPUs]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// A new folder for the results [default: runs/DATE]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What you changed or want to learn; it is kept with the run
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    pub(crate) sandbox: SandboxArgs,
    /// The agent's model; PROVIDER is anthropic, openai or gemini
    #[arg(long, short, value_name = "PROVIDER/NAME", help_heading = MODELS)]
    model: Option<Model>,
    #[command(flatten)]
    spending: SpendingArgs,
}

/// The options of every command that starts a run with models.
#[derive(clap::Args)]
pub(crate) struct SpendingArgs {
    /// Another model that the agent may call, as for its side jobs
    #[arg(long, value_name = "PROVIDER/NAME", help_heading = MODELS)]
    allow_model: Vec<Model>,
    /// Input and output tokens for each trial, which is graded when they are spent
    #[arg(long, value_name = "N", value_parser = amount, help_heading = MODELS)]
    max_tokens: Option<u64>,
    /// US dollars for each trial
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = MODELS)]
    max_cost: Option<f64>,
    /// Model calls for each trial
    #[arg(long, value_name = "N", value_parser = amount, help_heading = MODELS)]
    max_calls: Option<u64>,
    #[command(flatten)]
    run: RunBudgetArgs,
}

/// Those that `resume` may change.
#[derive(clap::Args)]
pub(crate) struct RunBudgetArgs {
    /// Tokens for the whole run; a trial that this cuts short gets no score
    #[arg(long, value_name = "N", value_parser = amount, help_heading = MODELS)]
    max_run_tokens: Option<u64>,
    /// US dollars for the whole run
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = MODELS)]
    max_run_cost: Option<f64>,
    /// Model calls for the whole run
    #[arg(long, value_name = "N", value_parser = amount, help_heading = MODELS)]
    max_run_calls: Option<u64>,
    /// Prices that win over the built-in table
    #[arg(long, value_name = "FILE", help_heading = MODELS)]
    pub(crate) prices: Option<PathBuf>,
}

impl SpendingArgs {
    pub(crate) fn spending(&self) -> Spending {
        Spending {
            trial_limits: Limits { tokens: self.max_tokens, cost_usd: self.max_cost, calls: self.max_calls },
            run_limits: self.run.limits(),
            prices: self.run.prices.clone(),
            other_models: self.allow_model.clone(),
        }
    }
}

impl RunBudgetArgs {
    pub(crate) fn limits(&self) -> Limits {
        Limits { tokens: self.max_run_tokens, cost_usd: self.max_run_cost, calls: self.max_run_calls }
    }
}

fn amount(text: &str) -> Result<u64, &'static str> {
    let plain = text.trim().replace('_', "").to_lowercase();
    let scaled =
        [("k", 1000), ("m", 1_000_000)].into_iter().find_map(|(unit, by)| Some((plain.strip_suffix(unit)?, by)));
    let (digits, factor) = scaled.unwrap_or((&plain, 1));
    let number = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(factor));
    number.filter(|number| *number > 0).ok_or("write a whole number above 0, such as 50, 200k or 3M")
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_start_matches('$').parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number > 0.0).ok_or("write an amount above 0, such as 2.50")
}

impl TrialArgs {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.agent.uses_model() && (self.model.is_some() || self.spending.spending() != Spending::default()) {
            let hint = "leave out --model, and the limits and prices that go with it";
            return Err(Error::refused(format!("the agent `{}` uses no model", self.agent), hint));
        }
        Ok(())
    }

    pub(crate) fn plan<'a>(&'a self, tasks: &'a [Task], times: u32) -> Plan<'a> {
        let each =
            |task| PlannedTrial { model: self.model.clone(), times, ..PlannedTrial::new(task, self.agent.clone()) };
        Plan {
            overrides: self.sandbox.overrides(),
            spending: self.spending.spending(),
            note: self.note.clone(),
            out: self.out.as_deref(),
            ..Plan::new(tasks.iter().map(each).collect(), context::parallel(self.jobs))
        }
    }
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    args.each.check()?;
    let (engine, tasks) = context.engine_in(&args.each.sandbox, &args.paths)?;
    let plan = args.each.plan(&tasks, args.trials);
    Ok(trials::conclude(&watching(|observe| engine.run_plan(&plan, observe, None))?, context))
}
