//! `sealrun regrade`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::Answer;
use crate::backend::BackendArgs;
use crate::context::Context;
use crate::progress::watching;
use crate::views::trials;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run's folder, which is not changed
    run: PathBuf,
    /// Trials at a time [default: as the run had]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// A new folder for the results [default: RUN-regraded]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let engine = args.backend.engine_of(&args.run, context)?;
    Ok(trials::conclude(
        &watching(|observe| engine.regrade(&args.run, args.out.as_deref(), args.jobs, observe))?,
        context,
    ))
}
