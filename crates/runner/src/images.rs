//! From a task's environments to images in the store.

use std::time::Duration;

use sealrun_docker::Composition;
use sealrun_image::{Image, Options, Source, Store};
use sealrun_task::{Environment, ImageSource, Task};

use crate::prepare::environments;
use crate::{Engine, Error, Event, Observer};

const DELIVERY_TIMEOUT: Duration = Duration::from_mins(30);

/// Whom an image is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageRole {
    Agent,
    Grader,
    /// The pods of a cluster task.
    Pod,
    /// The Compose service of this name.
    Service(String),
}

impl std::fmt::Display for ImageRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Agent => f.write_str("agent"),
            Self::Grader => f.write_str("grader"),
            Self::Pod => f.write_str("pod"),
            Self::Service(name) => write!(f, "service {name}"),
        }
    }
}

/// For each image that a task needs, the first of its environments that has it. The agent's comes first.
///
/// Each step may have a grader's image of its own. Services are left out, since only Compose can tell them.
pub fn needed_images(task: &Task) -> Vec<(ImageRole, Environment)> {
    let mut needed: Vec<(ImageRole, Environment)> = Vec::new();
    for environment in [task].into_iter().chain(&task.steps).flat_map(environments) {
        if needed.iter().all(|(_, other)| other.image != environment.image) {
            let role = if needed.is_empty() { ImageRole::Agent } else { ImageRole::Grader };
            needed.push((role, environment.clone()));
        }
    }
    for dir in task.cluster.iter().flat_map(|cluster| cluster.builds.values()) {
        let image = ImageSource::Dockerfile(dir.clone());
        needed.push((ImageRole::Pod, Environment { image, compose: None, ..task.environment.clone() }));
    }
    needed
}

impl Engine {
    /// Finds the image of a repository task, or else builds it and proves its seal.
    pub fn app_image(&self, task: &Task, options: &Options<'_>) -> Result<Image, Error> {
        let builder = sealrun_app::Builder {
            store: &self.images,
            depot: &*self.depot,
            backend: &self.backend,
            cancel: &self.cancel,
        };
        Ok(builder.build(task, options)?)
    }

    pub fn store(&self) -> &Store {
        &self.images
    }

    /// Builds or pulls each image of a task, and hands the back end those that it will run, as a run would.
    pub fn build_images(
        &self,
        task: &Task,
        no_cache: bool,
        observe: Observer<'_>,
    ) -> Result<Vec<(ImageRole, Image)>, Error> {
        let mut images = Vec::new();
        for (role, environment) in needed_images(task) {
            let options = Options {
                no_cache,
                timeout: environment.build_timeout,
                cancelled: &|| self.is_cancelled(),
                progress: &|line| observe(Event::Image { task: &task.name, line }),
            };
            let (image, composition) = self.make_image(&environment, task, &options, observe)?;
            if role != ImageRole::Pod {
                self.depot.deliver(&self.images, &image, &options)?;
            }
            images.push((role, image));
            let services = composition.into_iter().flat_map(|composition| composition.images);
            images.extend(services.map(|(name, image)| (ImageRole::Service(name), image)));
        }
        Ok(images)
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
        let (image, composition) = self.make_image(environment, task, &options, observe)?;
        let name = self.depot.deliver(&self.images, &image, &options)?;
        Ok((image, name, composition))
    }

    fn make_image(
        &self,
        environment: &Environment,
        task: &Task,
        options: &Options<'_>,
        observe: Observer<'_>,
    ) -> Result<(Image, Option<Composition>), Error> {
        let composition = self.compose(environment, task, options)?;
        if let Some((file, composition)) = environment.compose.as_ref().zip(composition) {
            for note in &composition.notes {
                observe(Event::Notice(&format!("{}: {note}", file.display())));
            }
            return Ok((composition.main.image.clone(), Some(composition)));
        }
        let image = match &environment.image {
            ImageSource::Named(name) => self.images.resolve(&Source::Named(name.clone()), options)?,
            ImageSource::Dockerfile(dir) | ImageSource::Compose(dir) => {
                self.images.resolve(&Source::Dockerfile(dir.clone()), options)?
            }
            ImageSource::Repository(_) => self.app_image(task, options)?,
        };
        Ok((image, None))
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
}
