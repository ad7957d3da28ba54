//! `sealrun view`

use std::path::PathBuf;

use sealrun_record::FORMAT;
use sealrun_report::analysis::Band;
use sealrun_report::pages::{Server, Viewer};
use sealrun_report::transcripts::Behaviours;
use serde_json::json;

use super::Answer;
use super::report::ReadingArgs;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Runs, audits, Harbor jobs, folders of those, or tables [default: runs/ and jobs/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The port on 127.0.0.1; 0 takes any that is free [default: 7325 if it is free]
    #[arg(long)]
    port: Option<u16>,
    /// The pass rates that you want, in percent [default: the band that `calibrate` used, else 30..70]
    #[arg(long, value_name = "LOW..HIGH")]
    band: Option<Band>,
    /// A TOML file that names more behaviours to look for in transcripts
    #[arg(long, alias = "behaviors", value_name = "FILE")]
    behaviours: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadingArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let behaviours = Behaviours::load(args.behaviours.as_deref())?;
    let viewer = Viewer::new(args.runs.clone(), args.band, args.reading.options(), behaviours)?;
    let server = Server::bind(args.port)?;
    let url = server.url(&viewer);
    context.answer(&json!({"format": FORMAT, "url": url}), || format!("Open {url} in a browser. Ctrl-C stops it."));
    // Nobody could open a viewer whose address was not printed.
    if terminal::stdout_error().is_none() {
        server.serve(&viewer);
    }
    Ok(Status::Done)
}
