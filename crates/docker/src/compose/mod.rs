//! Compose tasks. The real Compose program reads the file, once; each trial then starts the services through the API.
//!
//! Only what `rules` lists is ever passed on, so a key that Compose gains later is refused and not granted.

mod files;
mod plan;
mod reach;
mod read;
mod rules;
mod service;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sealrun_image::{Image, Options, Recipe, Source, Store};
use sealrun_sandbox::Limits;
use sealrun_sandbox::provider::Services;
use serde_json::{Value, json};

pub(crate) use self::plan::Plan;
use crate::engine::{Docker, digest};
use crate::error::{Error, Result};
use crate::program::Clock;

/// The agent's service.
pub(crate) const MAIN: &str = "main";

/// A Compose file, and what its task says about it.
#[derive(Debug, Clone)]
pub struct Project<'a> {
    pub file: &'a Path,
    /// Nothing outside it is built, or given to a service.
    pub task_folder: &'a Path,
    /// `docker_image`, which is then the image of `main`.
    pub image: Option<&'a str>,
    /// `[environment.env]`, which the file can refer to.
    pub variables: &'a BTreeMap<String, String>,
    /// Those of `variables` whose values come from the host.
    pub borrowed: &'a [&'a String],
    pub limits: Limits,
    /// Whether the services have a way out until they are all ready.
    pub starts_open: bool,
    /// An empty folder that lasts as long as the trials.
    pub scratch: &'a Path,
}

/// A project with all its images in the store and in the engine.
#[derive(Debug, Clone)]
pub struct Composition {
    pub main: Main,
    /// Of the other services, by name, each with the file's settings in its `config`.
    pub images: BTreeMap<String, Image>,
    /// For `GroupRequest::services`.
    pub services: Arc<dyn Services>,
    /// Covers the services' settings, images and files, but no value from the host's environment.
    pub digest: String,
    /// What the file asks for and gets in another form, or not at all.
    pub notes: Vec<String>,
    /// The host's variables that the file reads.
    pub host_variables: Vec<String>,
}

/// What the file says about the agent's container.
#[derive(Debug, Clone)]
pub struct Main {
    /// With the file's variables, user, working directory and entry point in its `config`.
    pub image: Image,
    /// Takes the place of the endless sleep.
    pub command: Option<Vec<String>>,
    pub health: Option<Health>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Health {
    /// For a shell.
    pub command: String,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub retries: u32,
}

impl Docker {
    /// Reads and checks the file, and only then builds or pulls. `store` should have this engine as its builder.
    pub fn compose(&self, project: &Project<'_>, store: &Store, options: &Options<'_>) -> Result<Composition, Error> {
        if self.0.api.is_podman {
            // It would leave mounted folders empty, with no error.
            let message = format!("{} needs Docker, and the engine is Podman", project.file.display());
            return Err(Error::unusable(message, "name a Docker engine in DOCKER_HOST"));
        }
        let clock = Clock::start(options);
        let read::Reading { model, shape, host_variables } = self.read(project, &clock)?;
        let refuse = |problems| Error::Compose { file: project.file.into(), problems };
        let notes = rules::check(&model, project).map_err(refuse)?;
        let order = plan::order(&model).map_err(|problem| refuse(vec![problem]))?;
        let mut files = files::Files::new(project.scratch, &model)?;

        let (mut images, mut services) = (BTreeMap::new(), Vec::new());
        for name in order {
            let settings = &model["services"][name];
            let image = image(settings, project.image.filter(|_| name == MAIN), project.scratch, store, options)?;
            let loaded = self.load(image.stored(), &clock)?;
            let mut service = self.0.service(name, &model, &loaded, &image.stored().settings());
            files.add(settings, &mut service)?;
            services.push(service);
            images.insert(name.to_owned(), service::configured(settings, image));
        }
        let (volumes, contents) = files.finish()?;
        let ids: BTreeMap<_, _> = images.iter().map(|(name, image)| (name, &image.id)).collect();
        let digest = format!("sha256:{}", digest(json!([shape, ids, contents]).to_string()));
        let plan = Plan {
            engine: self.0.clone(),
            services,
            volumes,
            starts_open: project.starts_open,
            patience: options.timeout,
        };
        plan.check().map_err(refuse)?;
        let main = images.remove(MAIN).ok_or_else(|| refuse(vec!["it has no service `main`".into()]))?;
        let main = service::main(&model["services"][MAIN], main);
        Ok(Composition { main, images, services: Arc::new(plan), digest, notes, host_variables })
    }
}

fn image(service: &Value, named: Option<&str>, scratch: &Path, store: &Store, options: &Options<'_>) -> Result<Image> {
    let build = &service["build"];
    let Some(context) = build["context"].as_str().map(Path::new).filter(|_| named.is_none()) else {
        let name = named.or(service["image"].as_str()).unwrap_or_default();
        return Ok(store.resolve(&Source::Named(name.into()), options)?);
    };
    let mut dockerfile = context.join(build["dockerfile"].as_str().unwrap_or("Dockerfile"));
    if let Some(text) = build["dockerfile_inline"].as_str() {
        dockerfile = scratch.join("Dockerfile");
        std::fs::write(&dockerfile, text).map_err(Error::io("write", &dockerfile))?;
    }
    let mut arguments = service::pairs(&build["args"]);
    // buildah drops a HEALTHCHECK, so a build of the same folder by it must not be taken for this one.
    arguments.insert("SEALRUN_COMPOSE".into(), "1".into());
    let target = build["target"].as_str().map(Into::into);
    Ok(store.build(&Recipe { context: context.into(), dockerfile, arguments, target }, options)?)
}

/// An object's members. Anything else has none.
fn members(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn strings(array: &Value) -> impl Iterator<Item = &str> {
    items(array).filter_map(Value::as_str)
}
