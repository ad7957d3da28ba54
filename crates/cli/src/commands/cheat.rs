//! `sealrun cheat`

use std::path::PathBuf;

use sealrun_audit::{CheatSource, Replays};
use sealrun_record::FORMAT;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::{self, safe_line};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Keep a trial's work in the task's cheats/, so that every later audit tries it
    Save {
        /// The trial's folder
        trial: PathBuf,
        /// The new folder under cheats/
        name: String,
        /// The task to save it in [default: the one that the trial ran]
        #[arg(long, value_name = "DIR")]
        task: Option<PathBuf>,
        /// Run the agent's commands again even where its files would do, as for a grader that will be live
        #[arg(long)]
        commands: bool,
    },
}

pub(crate) fn run(Args::Save { trial, name, task, commands }: &Args, context: &Context) -> Answer {
    let source = if *commands { CheatSource::Commands } else { CheatSource::Best };
    let saved = sealrun_audit::save_cheat(trial, name, task.as_deref(), source)?;
    saved.warnings.iter().for_each(|warning| terminal::warn(warning));
    context.answer(&json!({"format": FORMAT, "cheat": saved}), || {
        let how = match saved.replays {
            Replays::Files => "writes the files that the trial left",
            Replays::Commands => "runs the commands of the trial's transcript again",
            Replays::Script => "runs the trial's script again",
        };
        format!(
            "Saved {}. It {how}, and every audit of the task now expects it to fail.",
            safe_line(&saved.dir.to_string_lossy())
        )
    });
    Ok(Status::Done)
}
