//! `sealrun gc`

use sealrun_runner::FORMAT;
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::terminal::{count, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also remove the current builds; named images and runs always stay
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let mut freed = context.store()?.gc(args.all)?;
    freed.bytes += sealrun_sandbox::sweep(&context::home()?);
    context.answer(&json!({"format": FORMAT, "freed": freed}), || {
        let kept = if freed.skipped_in_use {
            " Another sealrun is using the store, so some of it was left alone."
        } else {
            ""
        };
        format!(
            "Freed {}: {}, {}.{kept}",
            size(freed.bytes),
            count(freed.images, "image"),
            count(freed.layers, "layer")
        )
    });
    Ok(Status::Done)
}
