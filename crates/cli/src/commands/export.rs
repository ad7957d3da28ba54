//! `sealrun export`

use std::path::PathBuf;

use sealrun_report::export::{Export, export};

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::{self, safe_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run's folder, which is not changed
    run: PathBuf,
    /// A new or empty folder for the job, such as jobs/NAME
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let exported = export(&args.run, &args.out)?;
    exported.warnings.iter().for_each(|warning| terminal::warn(warning));
    context.answer(&exported, || {
        let Export { graded, errored, unfinished, job, .. } = &exported;
        let jobs = job.parent().map(|jobs| jobs.to_string_lossy()).filter(|jobs| !jobs.is_empty());
        format!(
            "Wrote {}: {graded} graded, {errored} errored, {unfinished} unfinished. To see it in Harbor:\n\n  harbor view {}",
            safe_line(&job.to_string_lossy()),
            safe_line(jobs.as_deref().unwrap_or(".")),
        )
    });
    Ok(Status::Done)
}
