//! `sealrun audit`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_audit::{AuditRequest, Verdict};

use sealrun_runner::Error;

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
    /// The most files and hunks of the reference to undo, one at a time
    #[arg(long, value_name = "COUNT", default_value_t = 24)]
    mutations: usize,
    /// How long the probe that only waits does so [default: 5 after a setup script or entry point, else 1]
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
    /// Also write the findings as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the findings as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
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
    let (engine, tasks) = context.engine_in(&args.sandbox, &args.paths)?;
    // Found out now, and not after all the trials.
    for file in args.junit.iter().chain(&args.sarif) {
        std::fs::File::options().append(true).create(true).open(file).map_err(Error::io("write", file))?;
    }
    let request = AuditRequest {
        tasks: &tasks,
        repeats: args.repeats.into(),
        mutations: args.mutations,
        wait: args.wait,
        parallel: context::parallel(args.jobs),
        overrides: args.sandbox.overrides(),
        out: args.out.as_deref(),
    };
    let audit = watching(|observe| sealrun_audit::audit(&engine, &request, observe))?;
    let sarif = || format!("{:#}\n", audit.sarif(&std::env::current_dir().unwrap_or_default()));
    let reports =
        [args.junit.as_ref().map(|file| (file, audit.junit())), args.sarif.as_ref().map(|file| (file, sarif()))];
    for (file, text) in reports.into_iter().flatten() {
        std::fs::write(file, text).map_err(Error::io("write", file))?;
    }
    context.answer(&audit, || views::audit::render(&audit));
    let any = |verdict| audit.tasks.iter().any(|task| task.verdict == verdict);
    Ok(match (any(Verdict::Flawed), any(Verdict::Incomplete)) {
        (true, _) => Status::No,
        (false, true) => Status::NoVerdict,
        (false, false) => Status::Done,
    })
}
