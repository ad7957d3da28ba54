//! `sealrun audit`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_audit::{AuditRequest, Verdict};

use super::Answer;
use crate::context::{self, Context, SandboxArgs};
use crate::failure::Status;
use crate::progress::watching;
use crate::views;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tasks, or folders of tasks
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// How often the reference solution runs
    #[arg(long, short = 'n', default_value = "8", value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Trials at a time [default: the number of CPUs]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// A new folder for the results [default: runs/audit-DATE]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let (engine, tasks) = context.engine_for(&args.paths)?;
    let request = AuditRequest {
        tasks: &tasks,
        repeats: args.repeats.into(),
        parallel: context::parallel(args.jobs),
        overrides: args.sandbox.overrides(),
        out: args.out.as_deref(),
    };
    let audit = watching(|observe| sealrun_audit::audit(&engine, &request, observe))?;
    context.answer(&audit, || views::audit::render(&audit));
    let any = |verdict| audit.tasks.iter().any(|task| task.verdict == verdict);
    Ok(match (any(Verdict::Flawed), any(Verdict::Incomplete)) {
        (true, _) => Status::No,
        (false, true) => Status::NoVerdict,
        (false, false) => Status::Done,
    })
}
