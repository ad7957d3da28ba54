//! `sealrun audit`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealrun_audit::AuditRequest;
use sealrun_record::AuditVerdict;
use sealrun_runner::Error;

use super::Answer;
use crate::context::{self, Context, SandboxArgs};
use crate::failure::Status;
use crate::progress::watching;
use crate::selection::SelectionArgs;
use crate::views;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// How often the reference solution runs
    #[arg(long, short = 'n', default_value = "8", value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Edit the tasks where that mends a finding, and honest work is seen to pass as before
    #[arg(long)]
    fix: bool,
    /// The most files and hunks of the reference to undo, one at a time
    #[arg(long, value_name = "COUNT", default_value_t = 200)]
    mutations: usize,
    /// The most submissions to make up for a task that has no passing reference
    #[arg(long, value_name = "COUNT", default_value = "80", value_parser = clap::value_parser!(u16).range(1..))]
    search: u16,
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
    let selection = args.selection.select()?;
    let ready = (!selection.paths.is_empty()).then(|| context.engine_in(&args.sandbox, &selection.paths));
    // Not earlier, since making an engine may start the program again.
    selection.announce();
    let (engine, tasks) = ready.transpose()?.unzip();
    // Found out now, and not after all the trials.
    for file in args.junit.iter().chain(&args.sarif) {
        std::fs::File::options().append(true).create(true).open(file).map_err(Error::io("write", file))?;
    }
    let request = AuditRequest {
        tasks: &tasks.unwrap_or_default(),
        repeats: args.repeats.into(),
        mutations: args.mutations,
        search: args.search.into(),
        fix: args.fix,
        wait: args.wait,
        parallel: context::parallel(args.jobs),
        overrides: args.sandbox.overrides(),
        out: args.out.as_deref(),
    };
    let audit = match &engine {
        Some(engine) => watching(|observe| sealrun_audit::audit(engine, &request, observe))?,
        None => sealrun_audit::audit_nothing(request.out)?,
    };
    if let Some(file) = &args.junit {
        std::fs::write(file, sealrun_audit::junit(&audit)).map_err(Error::io("write", file))?;
    }
    if let Some(file) = &args.sarif {
        let sarif = sealrun_audit::sarif(&audit, &std::env::current_dir().unwrap_or_default());
        std::fs::write(file, format!("{sarif:#}\n")).map_err(Error::io("write", file))?;
    }
    context.answer(&selection.beside(&audit), || views::audit::render(&audit));
    let any = |verdict| audit.tasks.iter().any(|task| task.verdict == verdict);
    Ok(match (any(AuditVerdict::Flawed), any(AuditVerdict::Incomplete)) {
        (true, _) => Status::No,
        (false, true) => Status::NoVerdict,
        (false, false) => Status::Done,
    })
}
