//! `sealrun resume`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_runner::Resume;

use super::Answer;
use super::run::RunBudgetArgs;
use crate::backend::BackendArgs;
use crate::context::{Context, EnvironmentArg};
use crate::progress::watching;
use crate::views::answers;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run's folder
    run: PathBuf,
    #[command(flatten)]
    resume: ResumeArgs,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    environment: EnvironmentArg,
}

/// What may change when a run goes on.
#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    /// Trials at a time [default: as the run had, else the number of CPUs]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// Also run errored trials again, replacing their results
    #[arg(long)]
    retry_errored: bool,
    #[command(flatten)]
    budget: RunBudgetArgs,
}

impl ResumeArgs {
    pub(crate) fn resume(&self) -> Resume {
        Resume {
            parallel: self.jobs,
            retry_errored: self.retry_errored,
            run_limits: self.budget.limits(),
            prices: self.budget.prices.clone(),
        }
    }
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let (engine, resume) =
        (args.backend.engine_of(&args.run, context)?.with_environment(args.environment.handle()), args.resume.resume());
    Ok(answers::conclude(&watching(|observe| sealrun_measure::resume(&engine, &args.run, &resume, observe))?, context))
}
