//! `sealrun build`

use std::path::PathBuf;

use sealrun_image::{Options, Source, Store};
use sealrun_runner::{Error, FORMAT, image_sources};
use sealrun_task::{Feature, Task};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::progress::Progress;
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
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let host = (!args.print).then(|| context.enter());
    let tasks = context::load_valid(&args.paths)?;
    tasks.iter().filter(|task| task.features.contains(&Feature::Compose)).try_for_each(sealrun_runner::admit)?;
    let Some(host) = host.transpose()? else { return print(&tasks, context) };
    sealrun_repo::admit(&tasks)?;
    let store = Store::open(&context::home()?)?;
    // Only the proof of a seal needs a sandbox.
    let engine = tasks.iter().any(|task| task.repository().is_some()).then(|| context.engine_on(&host)).transpose()?;
    let (mut images, mut rows) = (Vec::new(), Vec::new());
    for task in &tasks {
        for ((source, timeout), role) in image_sources(task).into_iter().zip(roles()) {
            let display = Progress::new();
            let (cancelled, progress) =
                (|| context.cancel.is_cancelled(), |line: &str| display.image(&task.name, line));
            let options = Options { no_cache: args.no_cache, timeout, cancelled: &cancelled, progress: &progress };
            let image = match engine.as_ref().filter(|_| role == "agent" && task.repository().is_some()) {
                Some(engine) => sealrun_repo::build(engine, task, &options)?,
                None => store.resolve(&source, &options)?,
            };
            let state = if image.cached { "cached" } else { "new" };
            rows.push(vec![
                safe_line(&task.name),
                role.into(),
                super::image::short(&image.id),
                state.into(),
                safe_line(&image.stand_ins.join(", ")),
            ]);
            images.push(json!({"task": task.name, "for": role, "id": image.id, "cached": image.cached, "stand_ins": image.stand_ins, "private": image.private}));
        }
    }
    context.answer(&json!({"format": FORMAT, "images": images}), || {
        table(&["TASK", "FOR", "IMAGE", "STATE", "STAND-IN FOR"], &rows)
    });
    Ok(Status::Done)
}

/// Each step of a task may have a grader's image of its own.
fn roles() -> impl Iterator<Item = &'static str> {
    std::iter::once("agent").chain(std::iter::repeat("grader"))
}

fn print(tasks: &[Task], context: &Context) -> Answer {
    let (mut images, mut text) = (Vec::new(), Vec::new());
    for task in tasks {
        for ((source, _), role) in image_sources(task).into_iter().zip(roles()) {
            let containerfile = match (task.repository().filter(|_| role == "agent"), source) {
                (Some(repository), _) => sealrun_repo::containerfile(&repository.app),
                (None, Source::Named(name)) => format!("FROM {name}\n"),
                (None, Source::Dockerfile(dir)) => {
                    let file = dir.join("Dockerfile");
                    String::from_utf8_lossy(&sealrun_task::clean_script(
                        &std::fs::read(&file).map_err(Error::io("read", &file))?,
                    ))
                    .into_owned()
                }
            };
            text.push(format!("# {}: the {role}'s image\n{}", safe_line(&task.name), safe(&containerfile)));
            images.push(json!({"task": task.name, "for": role, "containerfile": containerfile}));
        }
    }
    context.answer(&json!({"format": FORMAT, "images": images}), || text.join("\n"));
    Ok(Status::Done)
}
