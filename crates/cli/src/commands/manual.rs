//! `sealrun manual`

use std::path::PathBuf;

use clap::CommandFactory;
use sealrun_record::FORMAT;
use sealrun_runner::Error;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::{count, safe_line};
use crate::views::manual;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write a man page for each command into this folder, such as ~/.local/share/man/man1
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let mut root = crate::Cli::command().disable_help_subcommand(true);
    root.build();
    let Some(dir) = &args.man else {
        let text = manual::markdown(&root);
        context.answer(&json!({"format": FORMAT, "text": text}), || text.clone());
        return Ok(Status::Done);
    };
    std::fs::create_dir_all(dir).map_err(Error::io("make", dir))?;
    let mut files = Vec::new();
    for (name, page) in manual::man_pages(&root) {
        let file = dir.join(name);
        std::fs::write(&file, page).map_err(Error::io("write", &file))?;
        files.push(file.to_string_lossy().into_owned());
    }
    context.answer(&json!({"format": FORMAT, "files": files}), || {
        format!("Wrote {} to {}.", count(files.len(), "page"), safe_line(&dir.to_string_lossy()))
    });
    Ok(Status::Done)
}
