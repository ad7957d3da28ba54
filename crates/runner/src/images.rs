//! From a task's environments to images in the store.

use sealrun_image::{Image, Options, Source};
use sealrun_task::{Environment, ImageSource, Task};

use crate::prepare::environments;
use crate::{Engine, Error, Event, Observer};

/// The images that a task needs, the agent's first, each with its time limit.
pub fn image_sources(task: &Task) -> Vec<(Source, std::time::Duration)> {
    let mut environments: Vec<_> = environments(task).collect();
    environments.dedup_by_key(|environment| &environment.image);
    environments.into_iter().map(|environment| (source(environment), environment.build_timeout)).collect()
}

impl Engine {
    pub(crate) fn image(&self, environment: &Environment, task: &Task, observe: Observer<'_>) -> Result<Image, Error> {
        let options = Options {
            no_cache: false,
            timeout: environment.build_timeout,
            cancelled: &|| self.is_cancelled(),
            progress: &|line| observe(Event::Image { task: &task.name, line }),
        };
        Ok(self.images.resolve(&source(environment), &options)?)
    }
}

fn source(environment: &Environment) -> Source {
    match &environment.image {
        ImageSource::Named(name) => Source::Named(name.clone()),
        // A Compose task is not admitted.
        ImageSource::Dockerfile(dir) | ImageSource::Compose(dir) => Source::Dockerfile(dir.clone()),
    }
}
