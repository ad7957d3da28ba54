//! `sealrun gc`

use sealrun_runner::{FORMAT, remove_installations};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::terminal::{count, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also remove the current builds and the installed agents; named images and runs always stay
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let mut freed = context.store()?.gc(args.all)?;
    freed.bytes += sealrun_sandbox::sweep(&context::home()?);
    let (agents, bytes) = remove_installations(&context::home()?, args.all);
    freed.bytes += bytes;
    let mut document = json!({"format": FORMAT, "freed": freed});
    document["freed"]["agents"] = agents.into();
    context.answer(&document, || {
        let agents = if agents > 0 { format!(", {}", count(agents, "agent")) } else { String::new() };
        let kept = if freed.skipped_in_use {
            " Another sealrun is using the store, so some of it was left alone."
        } else {
            ""
        };
        format!(
            "Freed {}: {}, {}{agents}.{kept}",
            size(freed.bytes),
            count(freed.images, "image"),
            count(freed.layers, "layer")
        )
    });
    Ok(Status::Done)
}
