//! From a task's environments to images in the store.

use std::collections::BTreeMap;
use std::time::Duration;

use sealrun_docker::Composition;
use sealrun_image::{Image, Options, Source, Store};
use sealrun_sandbox::{AgentSpec, Capture, Command, Ending, Root, Sandbox, User};
use sealrun_task::{Environment, ImageSource, Task};

use crate::prepare::{DEFAULT_PATH, environments};
use crate::{Engine, Error, Event, Observer};

const DELIVERY_TIMEOUT: Duration = Duration::from_mins(30);
const INSPECTION_TIMEOUT: Duration = Duration::from_mins(1);

/// Makes the image of a repository task. Proving its seal takes the audit, which lies above this crate.
pub type AppBuilder = fn(&Engine, &Task, &Options<'_>) -> Result<Image, Error>;

/// For each image that a task needs, the first of its environments that has it. The agent's comes first.
pub fn image_environments(task: &Task) -> Vec<&Environment> {
    let mut distinct: Vec<&Environment> = Vec::new();
    for environment in [task].into_iter().chain(&task.steps).flat_map(environments) {
        if distinct.iter().all(|other| other.image != environment.image) {
            distinct.push(environment);
        }
    }
    distinct
}

impl Engine {
    #[must_use]
    pub fn with_app_builder(mut self, builder: AppBuilder) -> Self {
        self.app_builder = Some(builder);
        self
    }

    pub fn store(&self) -> &Store {
        &self.images
    }

    /// The image, the name by which the back end knows it, and the services that go with it.
    pub(crate) fn image(
        &self,
        environment: &Environment,
        task: &Task,
        observe: Observer<'_>,
    ) -> Result<(Image, String, Option<Composition>), Error> {
        let options = Options {
            no_cache: false,
            timeout: environment.build_timeout,
            cancelled: &|| self.is_cancelled(),
            progress: &|line| observe(Event::Image { task: &task.name, line }),
        };
        let composition = self.compose(environment, task, &options)?;
        if let Some((file, Composition { main, notes, .. })) = environment.compose.as_ref().zip(composition.as_ref()) {
            for note in notes {
                observe(Event::Notice(&format!("{}: {note}", file.display())));
            }
            return Ok((main.image.clone(), self.depot.deliver(&self.images, &main.image, &options)?, composition));
        }
        let image = match (&environment.image, self.app_builder) {
            (ImageSource::Repository(_), Some(build)) => build(self, task, &options),
            (ImageSource::Repository(_), None) => Err(Error::refused(
                format!("{} names an app, and this engine cannot build one", task.dir.display()),
                "open the engine with an app builder",
            )),
            _ => Ok(self.depot.resolve(&self.images, &image_source(environment), &options)?),
        }?;
        let name = self.depot.deliver(&self.images, &image, &options)?;
        Ok((image, name, None))
    }

    /// Hands the back end an image that no task's preparation has, and returns its name there.
    pub(crate) fn deliver(&self, image: &Image) -> Result<String, Error> {
        let options = Options {
            no_cache: false,
            timeout: DELIVERY_TIMEOUT,
            cancelled: &|| self.is_cancelled(),
            progress: &|_| {},
        };
        Ok(self.depot.deliver(&self.images, image, &options)?)
    }

    fn inspect(&self, image: &Image) -> Result<Sandbox, Error> {
        let root = Root { layers: &image.layers, name: &self.deliver(image)? };
        Ok(self.backend.agent(&AgentSpec { root, ..AgentSpec::default() })?)
    }

    /// A user as the image's own files define it.
    pub fn user_in(&self, image: &Image, name: &str) -> Result<User, Error> {
        Ok(self.inspect(image)?.user(name)?)
    }

    /// Runs one command as root in a throw-away sandbox that also holds `file`. Returns its output if it exits with 0.
    pub fn run_in(&self, image: &Image, file: (&str, &[u8]), argv: Vec<String>) -> Result<Option<String>, Error> {
        let mut sandbox = self.inspect(image)?;
        sandbox.files().write(file.0, file.1, 0o644)?;
        let mut env = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
        env.extend(image.config.env.iter().cloned());
        let command = Command {
            argv,
            env,
            workdir: "/".into(),
            user: User::root(),
            timeout: Some(INSPECTION_TIMEOUT),
            spares_background: false,
        };
        let output = self.temporary();
        let capture = Capture::create(&output)?;
        let ending = sandbox.run(&command, &capture, &self.cancel)?;
        capture.finish()?;
        let bytes = std::fs::read(&output).map_err(Error::io("read", &output))?;
        Ok((ending == Ending::Exited(0)).then(|| String::from_utf8_lossy(&bytes).into_owned()))
    }
}

pub fn image_source(environment: &Environment) -> Source {
    match &environment.image {
        ImageSource::Named(name) => Source::Named(name.clone()),
        ImageSource::Dockerfile(dir) | ImageSource::Compose(dir) => Source::Dockerfile(dir.clone()),
        ImageSource::Repository(repository) => Source::Named(repository.app.image.clone()),
    }
}
