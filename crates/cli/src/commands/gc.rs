//! `sealrun gc`

use sealrun_record::FORMAT;
use sealrun_runner::{remove_installations, tidy_docker};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::terminal::{self, count, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also remove the current builds and the installed agents; named images and runs always stay
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let store = context.store()?;
    let mut freed = store.gc(args.all)?;
    freed.bytes += sealrun_sandbox::sweep(&context::home()?);
    let (agents, bytes) = remove_installations(&context::home()?, args.all);
    freed.bytes += bytes;
    let mut document = json!({"format": FORMAT, "freed": freed});
    document["freed"]["agents"] = agents.into();
    let docker = tidy_docker(&context::home()?, &store, !freed.skipped_in_use).unwrap_or_else(|error| {
        terminal::warn(&format!("nothing was removed from Docker: {error}"));
        None
    });
    document["freed"]["docker"] = json!(docker);
    context.answer(&document, || {
        let agents = if agents > 0 { format!(", {}", count(agents, "agent")) } else { String::new() };
        let docker = docker.map_or_else(String::new, |docker| {
            format!(
                " From Docker: {}, {} of killed runs.",
                count(docker.images, "image"),
                count(docker.leftovers, "leftover")
            )
        });
        let kept = if freed.skipped_in_use {
            " Another sealrun is using the store, so some of it was left alone."
        } else {
            ""
        };
        format!(
            "Freed {}: {}, {}{agents}.{docker}{kept}",
            size(freed.bytes),
            count(freed.images, "image"),
            count(freed.layers, "layer")
        )
    });
    Ok(Status::Done)
}
