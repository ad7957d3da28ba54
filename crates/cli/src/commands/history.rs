//! `sealrun history`

use std::path::PathBuf;

use sealrun_report::analysis::{self, Band};
use sealrun_report::transcripts::Behaviours;
use sealrun_report::{pages, sources};

use super::Answer;
use super::report::{PageArgs, ReadingArgs};
use crate::context::Context;
use crate::failure::Status;
use crate::{terminal, views};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A task's folder or name, or a table or run that holds only that task
    task: PathBuf,
    /// Runs, audits, Harbor jobs, folders of those, or tables [default: runs/ and jobs/]
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The pass rates that you want, in percent [default: the band that `calibrate` used, else 30..70]
    #[arg(long, value_name = "LOW..HIGH")]
    band: Option<Band>,
    /// Also show how each scripted solution and cheat did on each version
    #[arg(long)]
    solutions: bool,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    page: PageArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let behaviours = Behaviours::load(args.page.behaviours.as_deref())?;
    let (results, task) = sources::load_about(&args.task, &args.sources, &args.reading.options())?;
    let task = task.map_or_else(|| analysis::only_task(&results), Ok)?;
    let history = analysis::history(&results, &task, results.band(args.band))?;
    terminal::warn_all(&history.warnings);
    if let Some(file) = &args.page.html {
        pages::write_history(file, &results, &history, &behaviours)?;
    }
    context.answer(&history, || views::history::render(&history, args.solutions));
    Ok(Status::Done)
}
