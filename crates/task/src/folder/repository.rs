//! The environment of a task that names an app.

use std::path::Path;
use std::time::Duration;

use super::Folder;
use crate::config::Config;
use crate::model::{Environment, Healthcheck, ImageSource};
use crate::{Repository, app};

pub(crate) fn environment(folder: &Folder<'_>, config: &Config) -> Option<Environment> {
    let (path, place) = config.sealrun.app.as_ref()?;
    if config.environment.names_image || folder.has("environment") {
        let error = place.error("conflicting-keys", "a task that names an app gets its image and its files from it");
        folder.problems.add(error.hint("remove `docker_image` and environment/, or remove `app`"));
    }
    let app = app::read(folder.root, Path::new(path), place, folder.problems)?;
    let id = folder.root.file_name().unwrap_or_default().to_string_lossy();
    let Some(start) = config.sealrun.start.clone().or_else(|| Some(format!("{}/{id}", app.prefix.as_ref()?))) else {
        let error = place.error("missing-key", "this task names no commit, and its app has no `prefix`");
        folder.problems.add(error.hint(format!("set `ref` here, or set `prefix` there and keep a branch PREFIX/{id}")));
        return None;
    };
    let image = ImageSource::Repository(Box::new(Repository { app, start, fix: config.sealrun.fix.clone() }));
    Some(with_services(config.environment.with_image(image, None, config.sealrun.max_processes)))
}

/// Waits for an app's services, unless the task has a health check of its own.
pub(crate) fn with_services(mut environment: Environment) -> Environment {
    if let ImageSource::Repository(repository) = &environment.image
        && let Some(services) = &repository.app.services
    {
        let second = Duration::from_secs(1);
        environment.healthcheck.get_or_insert_with(|| Healthcheck {
            command: services.ready.clone(),
            interval: second,
            timeout: 30 * second,
            start_period: Duration::ZERO,
            start_interval: second,
            retries: 60,
        });
    }
    environment
}
