//! Compose tasks: preparing their services, and reaching into one of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sealrun_docker::{Composition, Project};
use sealrun_image::{Image, Options};
use sealrun_sandbox::provider::Services;
use sealrun_sandbox::{Command, Sandbox};
use sealrun_task::{CollectHook, EnvValue, Environment, Healthcheck, ImageSource, Network, Task};

use crate::prepare::{DEFAULT_PATH, Setting, environments, limits, resolve};
use crate::{Engine, Error};

const START_INTERVAL: Duration = Duration::from_millis(250);

/// Whether the task, or a grader of it, has a Compose file.
pub(crate) fn has_services(task: &Task) -> bool {
    environments(task).any(|environment| environment.compose.is_some()) || task.steps.iter().any(has_services)
}

/// Refuses a task whose hooks or artifacts name a service that is not among `known`.
pub(crate) fn require_services(task: &Task, known: Option<&Composition>) -> Result<(), Error> {
    let named = task.artifacts.iter().map(|it| &it.service).chain(task.grader.collect.iter().map(|it| &it.service));
    let Some(name) = named.flatten().find(|name| known.is_none_or(|all| !all.images.contains_key(*name))) else {
        return Ok(());
    };
    let message =
        format!("{} names the service `{name}`, which the task does not have", task.dir.join("task.toml").display());
    Err(Error::refused(message, "define it in environment/docker-compose.yaml, or remove `service`"))
}

impl Engine {
    /// Reads the environment's Compose file, if it has one, and builds or pulls the image of each service.
    pub(crate) fn compose(
        &self,
        environment: &Environment,
        task: &Task,
        options: &Options<'_>,
    ) -> Result<Option<Composition>, Error> {
        let Some(file) = &environment.compose else { return Ok(None) };
        let Some(docker) = &self.docker else {
            let message = format!("{} is a Compose task, which only the docker back end runs", task.dir.display());
            return Err(Error::refused(message, "use `--backend docker`"));
        };
        let scratch = self.temporary();
        std::fs::create_dir(&scratch).map_err(Error::io("make", &scratch))?;
        let owner = sealrun_task::task_of_version(&task.dir);
        let borrowed = environment.env.0.iter().filter(|(_, value)| matches!(value, EnvValue::Host { .. }));
        let project = Project {
            file,
            task_folder: owner.as_ref().unwrap_or(&task.dir),
            borrowed: &borrowed.map(|(name, _)| name).collect::<Vec<_>>(),
            image: if let ImageSource::Named(name) = &environment.image { Some(name) } else { None },
            variables: &resolve(&environment.env, task)?,
            limits: limits(environment),
            starts_open: environment.network == Network::Public,
            scratch: &scratch,
        };
        docker.compose(&project, self.store(), options).map(Some).map_err(|error| match error {
            sealrun_docker::Error::Compose { .. } | sealrun_docker::Error::Unusable { .. } => error.into(),
            other => Error::Image(other.into()),
        })
    }
}

impl Setting {
    pub(crate) fn services(&self) -> Option<&Arc<dyn Services>> {
        self.composition.as_ref().map(|composition| &composition.services)
    }

    /// Its own, and those of its services.
    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        [&self.image].into_iter().chain(self.composition.iter().flat_map(|composition| composition.images.values()))
    }

    /// The check that its Compose file gives `main`.
    pub(crate) fn compose_healthcheck(&self) -> Option<Healthcheck> {
        let health = self.composition.as_ref()?.main.health.clone()?;
        Some(Healthcheck {
            command: health.command,
            interval: health.interval,
            timeout: health.timeout,
            start_period: health.start_period,
            start_interval: START_INTERVAL,
            retries: health.retries,
        })
    }

    /// What its Compose file runs in `main`, in place of the endless sleep.
    pub(crate) fn own_command(&self) -> Option<&[String]> {
        self.composition.as_ref()?.main.command.as_deref()
    }
}

/// Does some work in a service's container. `None` if that has ended, which the agent may have brought about.
pub(crate) fn in_service<T>(
    main: &Sandbox,
    name: &str,
    work: impl FnOnce(&mut Sandbox) -> Result<T, sealrun_sandbox::Error>,
) -> Result<Option<T>, sealrun_sandbox::Error> {
    match main.service(name).and_then(|mut service| work(&mut service)) {
        // If it was removed, or the agent's own container has gone too, then the fault is the engine's.
        Err(sealrun_sandbox::Error::Gone { .. }) => main.failed_services().and(main.user("0")).map(|_| None),
        other => other.map(Some),
    }
}

/// As in Harbor, a hook in a service runs with `sh`, and with that service's variables, user and working directory.
pub(crate) fn hook_command(
    setting: &Setting,
    hook: &CollectHook,
    service: &Sandbox,
) -> Result<Command, sealrun_sandbox::Error> {
    let image = setting.composition.as_ref().zip(hook.service.as_ref()).and_then(|(all, name)| all.images.get(name));
    let config = image.map(|image| image.config.clone()).unwrap_or_default();
    let user = service.user(hook.user.as_deref().or(config.user.as_deref()).unwrap_or("0"))?;
    let mut env = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into()), ("HOME".into(), user.home.clone())]);
    env.extend(config.env);
    let argv = vec!["sh".into(), "-c".into(), hook.command.clone()];
    Ok(Command {
        argv,
        env,
        workdir: config.workdir.unwrap_or_else(|| "/".into()),
        user,
        timeout: Some(hook.timeout),
        spares_background: false,
    })
}
