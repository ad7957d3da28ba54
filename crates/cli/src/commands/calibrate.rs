//! `sealrun calibrate`

use std::path::PathBuf;

use sealrun_runner::Error;
use sealrun_stats::{Band, BandVerdict};

use super::Answer;
use super::run::TrialArgs;
use crate::context::Context;
use crate::failure::Status;
use crate::progress::watching;
use crate::views::answers;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A task's folder
    task: PathBuf,
    /// The pass rates that you want, in percent
    #[arg(long, value_name = "LOW..HIGH", default_value = "30..70")]
    band: Band,
    /// The most trials to run
    #[arg(long, short = 'n', alias = "max-trials", default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    trials: u32,
    /// Exit with 1 unless the task is shown to be inside the band
    #[arg(long)]
    gate: bool,
    #[command(flatten)]
    each: TrialArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    args.each.check()?;
    let (engine, tasks) = context.engine_in(&args.each.sandbox, std::slice::from_ref(&args.task))?;
    if tasks.len() > 1 {
        let message = format!("{} holds {} tasks", args.task.display(), tasks.len());
        return Err(Error::refused(message, "name one; each has a pass rate of its own").into());
    }
    let plan = args.each.plan(&tasks, args.trials);
    let answered = watching(|observe| sealrun_measure::calibrate(&engine, plan, args.band, observe))?;
    let status = answers::conclude(&answered, context);
    let is_inside = answered.calibration.is_some_and(|calibration| calibration.band == BandVerdict::Inside);
    Ok(if args.gate && !is_inside { Status::No } else { status })
}
