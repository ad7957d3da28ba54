//! `sealrun cheat`

use std::path::PathBuf;

use sealrun_runner::FORMAT;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::safe_line;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Keep a trial's work in the task's cheats/, so that every later audit tries it
    Save {
        /// The trial's folder
        trial: PathBuf,
        name: String,
        /// The task to save it in [default: the one that the trial ran]
        #[arg(long, value_name = "DIR")]
        task: Option<PathBuf>,
    },
}

pub(crate) fn run(Args::Save { trial, name, task }: &Args, context: &Context) -> Answer {
    let saved = sealrun_audit::save_cheat(trial, name, task.as_deref())?;
    context.answer(&json!({"format": FORMAT, "cheat": saved}), || {
        let how = if saved.replays == "files" {
            "writes the files that the trial left"
        } else {
            "runs the trial's script again"
        };
        format!(
            "Saved {}. It {how}, and every audit of the task now expects it to fail.",
            safe_line(&saved.dir.to_string_lossy())
        )
    });
    Ok(Status::Done)
}
