//! `sealrun image`

use std::path::PathBuf;

use sealrun_image::{Options, Removed, Summary};
use sealrun_record::FORMAT;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::progress::Progress;
use crate::terminal::{safe_line, size, table};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Store a root file system tar, or an OCI or Docker archive
    Import {
        /// Plain, or compressed with gzip, zstd or xz
        file: PathBuf,
        /// The name that tasks will use, such as ubuntu:24.04
        #[arg(long, value_name = "NAME")]
        tag: String,
        /// It only stands in for the image of that name; results will say so
        #[arg(long)]
        stand_in: bool,
    },
    /// Make a stand-in for the examples' base image from the apt mirror, with no registry
    Bootstrap {
        /// Make it again, even if it is stored
        #[arg(long)]
        no_cache: bool,
    },
    /// Show the stored images
    #[command(visible_alias = "ls")]
    List,
    /// Remove an image by name or id, and free the space that only it needs
    Rm {
        /// A name, or at least 6 digits of an id, which removes all its names
        name: String,
    },
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let store = context.store()?;
    let (verb, image) = match args {
        Args::Import { file, tag, stand_in } => ("Imported", store.import(file, tag, *stand_in)?),
        Args::Bootstrap { no_cache } => {
            let display = Progress::new();
            let options = Options {
                no_cache: *no_cache,
                cancelled: &|| context.cancel.is_cancelled(),
                progress: &|line| display.image("bootstrap", line),
                ..Options::default()
            };
            ("Stored", store.bootstrap(&options)?)
        }
        Args::Rm { name } => {
            let removed = store.remove(name)?;
            let document =
                json!({"format": FORMAT, "image": removed.image, "kept": removed.kept, "freed": removed.freed});
            context.answer(&document, || describe_removal(&removed));
            return Ok(Status::Done);
        }
        Args::List => {
            let images = store.list()?;
            let rows: Vec<_> =
                images.iter().map(|image| vec![short(&image.id), size(image.size), describe(image)]).collect();
            context.answer(&json!({"format": FORMAT, "images": images}), || table(&["IMAGE", "SIZE", "NAME"], &rows));
            return Ok(Status::Done);
        }
    };
    context.answer(&json!({"format": FORMAT, "image": image}), || {
        format!("{verb} {}: {}, {}", describe(&image), short(&image.id), size(image.size))
    });
    Ok(Status::Done)
}

fn describe_removal(Removed { image, kept, freed }: &Removed) -> String {
    let id = short(&image.id);
    match kept {
        Some(kept) => {
            let names = safe_line(&image.names.join(", "));
            format!("Removed the name {names}. The image {id} stays, as {}.", describe(kept))
        }
        None if freed.images == 0 => {
            format!(
                "Removed {}: {id}. Another sealrun is at work, so `sealrun gc` will free its space.",
                describe(image)
            )
        }
        None => format!("Removed {}: {id}. Freed {}.", describe(image), size(freed.bytes)),
    }
}

fn describe(image: &Summary) -> String {
    let mut names = image.names.clone();
    names.extend(image.built_from.as_ref().map(|dir| format!("built from {}", dir.display())));
    let marks = [(image.stand_in, " (stand-in)"), (image.private, " (private)")];
    marks.into_iter().filter(|(applies, _)| *applies).fold(safe_line(&names.join(", ")), |text, (_, mark)| text + mark)
}

pub(crate) fn short(id: &str) -> String {
    id.trim_start_matches("sha256:").chars().take(12).collect()
}
