//! `sealrun resume`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::Answer;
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
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let engine = context.engine()?;
    Ok(trials::conclude(
        &watching(|observe| engine.resume(&args.run, args.jobs, args.retry_errored, observe))?,
        context,
    ))
}
