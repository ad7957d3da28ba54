//! `sealrun build`

use std::path::{Path, PathBuf};

use sealrun_record::FORMAT;
use sealrun_runner::{Error, needed_images};
use sealrun_task::{ImageSource, Task};
use serde_json::json;

use super::Answer;
use crate::backend::BackendArgs;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::progress::watching;
use crate::terminal::{safe, safe_line, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tasks, or folders of tasks
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print what would be built, and build nothing
    #[arg(long)]
    print: bool,
    /// Repeat every step of each build
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    backend: BackendArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    if args.print {
        return print(&context::load_valid(&args.paths)?, context);
    }
    let host = context.enter();
    let tasks = context::load_valid(&args.paths)?;
    sealrun_app::admit(&tasks).map_err(sealrun_runner::Error::from)?;
    let engine = args.backend.open(host, context, None, &tasks)?;
    let mut images = Vec::new();
    let mut rows = Vec::new();
    for task in &tasks {
        for (role, image) in watching(|observe| engine.build_images(task, args.no_cache, observe))? {
            let role = role.to_string();
            let state = if image.cached { "cached" } else { "new" };
            rows.push(vec![
                safe_line(&task.name),
                safe_line(&role),
                super::image::short(&image.id),
                state.into(),
                safe_line(&image.stand_ins.join(", ")),
            ]);
            images.push(json!({
                "task": task.name, "for": role, "id": image.id, "cached": image.cached,
                "stand_ins": image.stand_ins, "private": image.private,
            }));
        }
    }
    context.answer(&json!({"format": FORMAT, "images": images}), || {
        table(&["TASK", "FOR", "IMAGE", "STATE", "STAND-IN FOR"], &rows)
    });
    Ok(Status::Done)
}

fn print(tasks: &[Task], context: &Context) -> Answer {
    let mut images = Vec::new();
    let mut text = Vec::new();
    for task in tasks {
        for (role, environment) in needed_images(task) {
            let containerfile = match environment.image {
                ImageSource::Repository(repository) => sealrun_app::containerfile(&repository.app),
                ImageSource::Named(name) => format!("FROM {name}\n"),
                ImageSource::Dockerfile(dir) => read_script(&dir.join("Dockerfile"))?,
                // A Compose file that builds the image itself is shown as it is.
                ImageSource::Compose(file) => read_script(&file)?,
            };
            text.push(format!("# {}: the {role}'s image\n{}", safe_line(&task.name), safe(&containerfile)));
            images.push(json!({"task": task.name, "for": role.to_string(), "containerfile": containerfile}));
        }
    }
    context.answer(&json!({"format": FORMAT, "images": images}), || text.join("\n"));
    Ok(Status::Done)
}

fn read_script(file: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(file).map_err(Error::io("read", file))?;
    Ok(String::from_utf8_lossy(&sealrun_task::clean_script(&bytes)).into_owned())
}
