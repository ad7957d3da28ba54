//! `sealrun build`

use std::collections::BTreeMap;
use std::path::PathBuf;

use sealrun_image::{Options, Source};
use sealrun_record::FORMAT;
use sealrun_runner::{Engine, Error, has_services, image_environments, image_source};
use sealrun_task::{Environment, ImageSource, Task};
use serde_json::json;

use super::Answer;
use crate::backend::BackendArgs;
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
    #[command(flatten)]
    backend: BackendArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let host = (!args.print).then(|| context.enter());
    let tasks = context::load_valid(&args.paths)?;
    let Some(host) = host else { return print(&tasks, context) };
    sealrun_repo::admit(&tasks)?;
    let own = context::store(host.is_ok())?;
    // Only the proof of a seal needs a sandbox.
    let needs_engine =
        args.backend.names_another() || tasks.iter().any(|task| task.repository().is_some() || has_services(task));
    let engine = needs_engine.then(|| args.backend.open(host, context, None, &tasks)).transpose()?;
    let store = engine.as_ref().map_or(&own, Engine::store);
    let (mut images, mut rows) = (Vec::new(), Vec::new());
    for task in &tasks {
        for (environment, role) in environments(task) {
            let environment = &environment;
            let display = Progress::new();
            let (cancelled, progress) =
                (|| context.cancel.is_cancelled(), |line: &str| display.image(&task.name, line));
            let timeout = environment.build_timeout;
            let options = Options { no_cache: args.no_cache, timeout, cancelled: &cancelled, progress: &progress };
            let composed = engine.as_ref().map(|engine| engine.compose(environment, task, &options)).transpose()?;
            let (image, services) = match (
                composed.flatten(),
                engine.as_ref().filter(|_| role == "agent" && task.repository().is_some()),
            ) {
                (Some(composition), _) => (composition.main.image, composition.images),
                (None, Some(engine)) => (sealrun_repo::build(engine, task, &options)?, BTreeMap::new()),
                (None, None) => (store.resolve(&image_source(environment), &options)?, BTreeMap::new()),
            };
            let services = services.into_iter().map(|(name, image)| (format!("service {name}"), image));
            for (role, image) in [(role.to_owned(), image)].into_iter().chain(services) {
                let state = if image.cached { "cached" } else { "new" };
                rows.push(vec![
                    safe_line(&task.name),
                    safe_line(&role),
                    super::image::short(&image.id),
                    state.into(),
                    safe_line(&image.stand_ins.join(", ")),
                ]);
                images.push(json!({"task": task.name, "for": role, "id": image.id, "cached": image.cached, "stand_ins": image.stand_ins, "private": image.private}));
            }
        }
    }
    context.answer(&json!({"format": FORMAT, "images": images}), || {
        table(&["TASK", "FOR", "IMAGE", "STATE", "STAND-IN FOR"], &rows)
    });
    Ok(Status::Done)
}

/// One for each image, with whom it is for. Each step of a task may have a grader's image of its own.
fn environments(task: &Task) -> impl Iterator<Item = (Environment, &'static str)> {
    let roles = std::iter::once("agent").chain(std::iter::repeat("grader"));
    let builds = task.cluster.iter().flat_map(|cluster| cluster.builds.values());
    let of_pod =
        |dir: &PathBuf| Environment { image: ImageSource::Dockerfile(dir.clone()), ..task.environment.clone() };
    image_environments(task).into_iter().cloned().zip(roles).chain(builds.map(move |dir| (of_pod(dir), "pod")))
}

fn print(tasks: &[Task], context: &Context) -> Answer {
    let (mut images, mut text) = (Vec::new(), Vec::new());
    for task in tasks {
        for (environment, role) in environments(task) {
            let source = image_source(&environment);
            let containerfile = match (task.repository().filter(|_| role == "agent"), source) {
                (Some(repository), _) => sealrun_repo::containerfile(&repository.app),
                (None, Source::Named(name)) => format!("FROM {name}\n"),
                (None, Source::Dockerfile(dir)) => {
                    // A Compose file that builds the image itself is shown as it is.
                    let file = if dir.is_file() { dir } else { dir.join("Dockerfile") };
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
