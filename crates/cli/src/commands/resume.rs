//! `sealrun resume`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_runner::Resume;

use super::Answer;
use super::run::RunBudgetArgs;
use crate::context::Context;
use crate::progress::watching;
use crate::views::trials;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run's folder
    run: PathBuf,
    /// Trials at a time [default: as the run had]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// Also run errored trials again, replacing their results
    #[arg(long)]
    retry_errored: bool,
    #[command(flatten)]
    budget: RunBudgetArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let engine = context.engine()?;
    let resume = Resume {
        parallel: args.jobs,
        retry_errored: args.retry_errored,
        run_limits: args.budget.limits(),
        prices: args.budget.prices.clone(),
    };
    Ok(trials::conclude(&watching(|observe| engine.resume_plan(&args.run, &resume, observe, None))?, context))
}
