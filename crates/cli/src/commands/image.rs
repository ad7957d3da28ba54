//! `sealrun image`

use std::path::PathBuf;

use sealrun_image::{Options, Summary};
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
            let (cancelled, progress) =
                (|| context.cancel.is_cancelled(), |line: &str| display.image("bootstrap", line));
            (
                "Stored",
                store.bootstrap(&Options {
                    no_cache: *no_cache,
                    cancelled: &cancelled,
                    progress: &progress,
                    ..Options::default()
                })?,
            )
        }
        Args::Rm { name } => ("Removed", store.remove(name)?),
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

fn describe(image: &Summary) -> String {
    let mut names = image.names.clone();
    names.extend(image.built_from.as_ref().map(|dir| format!("built from {}", dir.display())));
    let marks = [(image.stand_in, " (stand-in)"), (image.private, " (private)")];
    marks.into_iter().filter(|(applies, _)| *applies).fold(safe_line(&names.join(", ")), |text, (_, mark)| text + mark)
}

pub(crate) fn short(id: &str) -> String {
    id.trim_start_matches("sha256:").chars().take(12).collect()
}
