//! Choosing where sandboxes run, and opening an engine there.

use std::path::Path;

use clap::ValueEnum;
use sealrun_record::StoredBackend;
use sealrun_runner::Engine;
use sealrun_sandbox::{Cancel, Host};
use sealrun_task::Task;

use crate::context::{self, Context};
use crate::failure::Failure;
use crate::kubernetes::KubernetesArgs;
use crate::terminal;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Kind {
    /// This machine, with no daemon
    Local,
    /// A Docker engine
    Docker,
    /// Pods in one namespace of a cluster
    Kubernetes,
}

#[derive(clap::Args, Clone, Default)]
pub(crate) struct BackendArgs {
    /// Where sandboxes run [default: local, or docker where that cannot work or a task needs Compose; for a stored run, where it ran]
    #[arg(long, value_enum, ignore_case = true)]
    backend: Option<Kind>,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
}

impl BackendArgs {
    /// Whether any option asks for another back end than `local`.
    pub(crate) fn names_another(&self) -> bool {
        self.backend.is_some_and(|kind| kind != Kind::Local) || self.kubernetes.any_given()
    }

    /// An engine for a stored run, on the run's back end unless another is named.
    pub(crate) fn engine_of(&self, run: &Path, context: &Context) -> Result<Engine, Failure> {
        let host = context.enter();
        // The command itself says what is wrong with a folder that holds no run.
        self.open(host, context, sealrun_record::Manifest::read(run).ok().and_then(|manifest| manifest.backend), &[])
    }

    /// Only `local` needs `host`.
    pub(crate) fn open(
        &self,
        host: Result<Host, sealrun_sandbox::Error>,
        context: &Context,
        stored: Option<StoredBackend>,
        tasks: &[Task],
    ) -> Result<Engine, Failure> {
        let known = |stored: &StoredBackend| {
            Kind::from_str(&stored.name, false).map_err(|_| {
                let message = format!("the run was made on the back end `{}`, which this release lacks", stored.name);
                Failure::new(message, "name another with `--backend`".to_owned())
            })
        };
        let kind = self.backend.map(Ok).or_else(|| stored.as_ref().map(known)).transpose()?;
        if self.kubernetes.any_given() && kind != Some(Kind::Kubernetes) {
            return Err(Failure::new("an option for a cluster was given", "add `--backend kubernetes`".to_owned()));
        }
        let settings = stored.filter(|stored| known(stored).ok() == kind).map(|stored| stored.settings);
        let (home, cancel) = (context::home()?, context.cancel.clone());
        let engine = match kind {
            None => pick(host, &home, cancel, tasks)?,
            Some(Kind::Local) => Engine::open(&host?, &home, cancel)?.or_building_with_docker(true),
            Some(Kind::Docker) => Engine::open_docker(&home, cancel)?,
            Some(Kind::Kubernetes) => {
                let stored = settings.map(serde_json::from_value).transpose().map_err(|error| {
                    Failure::new(
                        format!("the run's Kubernetes settings cannot be read: {error}"),
                        "mend its run.json".to_owned(),
                    )
                })?;
                let cluster = self.kubernetes.or_stored(stored.unwrap_or_default()).open(&home, &cancel)?;
                Engine::open_remote(cluster.clone(), cluster, &home, cancel)?.or_building_with_docker(host.is_ok())
            }
        };
        Ok(engine.with_app_builder(sealrun_repo::build))
    }
}

/// `local` if it can run the tasks, else Docker if there is one.
fn pick(
    host: Result<Host, sealrun_sandbox::Error>,
    home: &Path,
    cancel: Cancel,
    tasks: &[Task],
) -> Result<Engine, Failure> {
    let say = |reason: &str| terminal::note(&terminal::safe_line(&format!("note: using Docker, since {reason}")));
    if let Some(task) = tasks.iter().find(|task| sealrun_runner::has_services(task)) {
        say(&format!("{} is a Compose task", task.name));
        return Ok(Engine::open_docker(home, cancel)?);
    }
    let local = host.map_err(Into::into).and_then(|host| Engine::open(&host, home, cancel.clone()));
    let obstacle = match &local {
        Ok(engine) => engine.check_outbound().err().map(|error| error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    match obstacle.map(|obstacle| (obstacle, Engine::open_docker(home, cancel))) {
        Some((obstacle, Ok(engine))) => {
            say(&format!("the local back end cannot work: {obstacle}"));
            Ok(engine)
        }
        Some((_, Err(error))) if !cfg!(target_os = "linux") => Err(error.into()),
        Some((_, Err(error))) if local.is_err() => {
            terminal::note(&terminal::safe_line(&format!(
                "note: Docker cannot take the local back end's place: {error}"
            )));
            Ok(local?)
        }
        _ => Ok(local?.or_building_with_docker(true)),
    }
}
