//! `sealrun report`

use std::path::PathBuf;

use sealrun_report::analysis::{self, Band, Gate, PlannedAxis, Report, Settings};
use sealrun_report::pages;
use sealrun_report::sources::{self, Options};
use sealrun_report::transcripts::{self, Behaviours, Playbook};

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::{terminal, views};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Runs, Harbor jobs, folders of those, or CSV or JSONL tables
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The pass rates that you want, in percent [default: the band that `calibrate` used, else 30..70]
    #[arg(long, value_name = "LOW..HIGH")]
    band: Option<Band>,
    /// Exit with 1 unless every task's latest version is shown to be inside the band
    #[arg(long)]
    gate: bool,
    /// Project a planned axis of difficulty, such as retries:40%:login,+2 (+2 is two new checks); may be repeated
    #[arg(long, value_name = "NAME:FAILURE_RATE:CHECKS")]
    axis: Vec<PlannedAxis>,
    /// Diagnose every task in full, however many there are
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    page: PageArgs,
}

#[derive(clap::Args)]
pub(crate) struct PageArgs {
    /// Also write one self-contained page, with each trial's transcript, file changes and grader log
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// A TOML file that names more behaviours to look for in transcripts
    #[arg(long, alias = "behaviors", value_name = "FILE")]
    pub(crate) behaviours: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    playbooks: &'a [Playbook],
}

/// The options of every command that reads results.
#[derive(clap::Args)]
pub(crate) struct ReadingArgs {
    /// The score at which a trial passes [default: a run's own verdicts, else 1]
    #[arg(long, value_name = "SCORE", value_parser = pass_score, allow_negative_numbers = true)]
    pass_score: Option<f64>,
}

impl ReadingArgs {
    pub(crate) fn options(&self) -> Options {
        Options { pass_score: self.pass_score }
    }
}

fn pass_score(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let score = number.replace(',', ".").parse::<f64>().ok().filter(|score| score.is_finite());
    score.map(|score| score / whole).ok_or("write a number, such as 0.8 or 80%")
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let behaviours = Behaviours::load(args.page.behaviours.as_deref())?;
    let results = sources::load(&args.sources, &args.reading.options())?;
    let report = analysis::report(&results, &Settings { band: args.band, axes: args.axis.clone() })?;
    terminal::warn_all(&report.warnings);
    let playbooks = &transcripts::playbooks(&results, &report, &behaviours);
    if let Some(file) = &args.page.html {
        pages::write_report(file, &results, &report, playbooks)?;
    }
    context.answer(&Document { report: &report, playbooks }, || {
        views::report::render(&report, args.all) + &views::playbook::render(playbooks, args.all)
    });
    if !args.gate {
        return Ok(Status::Done);
    }
    let (status, verdict) = match report.gate() {
        Gate::Passed => (Status::Done, format!("passed: every task is inside {}", report.band)),
        Gate::Failed(why) => (Status::No, format!("failed: {why}")),
        Gate::Incomplete(why) => (Status::NoVerdict, format!("incomplete: {why}")),
    };
    terminal::note(&format!("\ngate {}", terminal::safe_line(&verdict)));
    Ok(status)
}
