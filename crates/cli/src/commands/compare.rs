//! `sealrun compare`

use std::path::PathBuf;
use std::slice;

use sealrun_report::analysis::{self, Selection};
use sealrun_report::sources;

use super::Answer;
use super::report::ReadingArgs;
use crate::context::Context;
use crate::failure::Status;
use crate::{terminal, views};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The baseline: a run, a Harbor job, a folder of those, or a table
    a: PathBuf,
    /// What to compare with it; differences are B minus A
    b: PathBuf,
    /// If A holds several groups, the agent, model, version or condition of the one to take; may be repeated
    #[arg(long, value_name = "NAME")]
    only_a: Vec<String>,
    /// The same for B
    #[arg(long, value_name = "NAME")]
    only_b: Vec<String>,
    #[command(flatten)]
    reading: ReadingArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let load = |source| sources::load(slice::from_ref(source), &args.reading.options());
    let (a, b) = (load(&args.a)?, load(&args.b)?);
    let comparison = analysis::compare(
        Selection { results: &a, only: &args.only_a },
        Selection { results: &b, only: &args.only_b },
    )?;
    terminal::warn_all(&comparison.warnings);
    context.answer(&comparison, || views::compare::render(&comparison, [&args.a, &args.b]));
    Ok(Status::Done)
}
