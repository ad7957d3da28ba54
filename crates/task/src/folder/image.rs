//! Which image the agent and the grader get, in Harbor's order of precedence.

use std::path::{Path, PathBuf};

use super::Folder;
use crate::config::{Config, EnvironmentConfig};
use crate::discover::sorted_names;
use crate::model::{Environment, GradingMode, ImageSource};

const COMPOSE: &str = "docker-compose.yaml";

/// The Dockerfile in `dir`, else its Compose file.
pub(crate) fn definition(folder: &Folder<'_>, dir: &str) -> Option<ImageSource> {
    let compose = Path::new(dir).join(COMPOSE);
    let has_compose = folder.has_file(&compose);
    if folder.has_file(Path::new(dir).join("Dockerfile")) {
        Some(ImageSource::Dockerfile(folder.path(dir)))
    } else {
        has_compose.then(|| ImageSource::Compose(folder.path(compose)))
    }
}

pub(crate) fn agent(folder: &Folder<'_>, config: &Config) -> Option<Environment> {
    if config.sealrun.names_app {
        return super::repository::environment(folder, config);
    }
    let dir = Path::new("environment");
    let defined = definition(folder, "environment");
    let other_spellings = ["docker-compose.yml", "compose.yaml", "compose.yml"].map(|name| dir.join(name));
    if !folder.has(dir.join(COMPOSE))
        && let Some(found) =
            other_spellings.into_iter().find(|file| folder.has(file)).or_else(|| folder.misnamed(&dir.join(COMPOSE)))
    {
        folder.warn_ignored(&found, &dir.join(COMPOSE));
    }
    let (image, upload) = match (&config.environment.docker_image, defined) {
        (Some(name), Some(_)) => (ImageSource::Named(name.clone()), None),
        (Some(name), None) => (ImageSource::Named(name.clone()), upload(folder, dir)),
        (None, Some(image)) => (image, None),
        (None, None) if config.environment.names_image => return None,
        (None, None) => {
            let hint = "add it, or set `docker_image` in [environment]";
            folder.problems.add(folder.missing(&dir.join("Dockerfile"), "missing-image", hint));
            return None;
        }
    };
    let compose = folder.has_file(dir.join(COMPOSE)).then(|| folder.path(dir.join(COMPOSE)));
    Some(Environment { compose, ..config.environment.with_image(image, upload, config.sealrun.max_processes) })
}

fn upload(folder: &Folder<'_>, dir: &Path) -> Option<PathBuf> {
    let path = folder.path(dir);
    sorted_names(&path).is_ok_and(|names| !names.is_empty()).then_some(path)
}

/// The image that a separate grader has for itself, which then brings `/tests/test.sh`.
pub(crate) fn own(folder: &Folder<'_>, settings: Option<&EnvironmentConfig>, tests: &str) -> Option<ImageSource> {
    let defined = definition(folder, tests);
    settings.and_then(|settings| settings.docker_image.clone()).map(ImageSource::Named).or(defined)
}

pub(crate) fn grading_mode(config: &Config, agent: &Environment, own: Option<ImageSource>) -> GradingMode {
    if config.verifier.separate != Some(true) {
        return GradingMode::Shared;
    }
    separate(config, config.verifier.environment.as_ref(), agent, own)
}

pub(super) fn separate(
    config: &Config,
    settings: Option<&EnvironmentConfig>,
    agent: &Environment,
    own: Option<ImageSource>,
) -> GradingMode {
    // The grader's table replaces the agent's as a whole; the two are not merged.
    let settings = settings.unwrap_or(&config.environment);
    let compose = match &own {
        None => agent.compose.clone(),
        Some(ImageSource::Dockerfile(dir)) => Some(dir.join(COMPOSE)).filter(|file| file.is_file()),
        Some(ImageSource::Compose(file)) => Some(file.clone()),
        Some(ImageSource::Named(_) | ImageSource::Repository(_)) => None,
    };
    let (image, upload) = own.map_or_else(|| (agent.image.clone(), agent.upload.clone()), |image| (image, None));
    let environment = Environment { compose, ..settings.with_image(image, upload, config.sealrun.max_processes) };
    let environment = Box::new(super::repository::with_services(environment));
    GradingMode::Separate { environment, live: config.sealrun.live }
}
