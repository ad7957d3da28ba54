//! Chooses where sandboxes run, and opens an [`Engine`] there.

mod docker;
mod kubernetes;

use std::path::Path;
use std::sync::Arc;

use sealrun_docker::Standby;
use sealrun_host::find_program;
use sealrun_image::{Store, Stored};
use sealrun_record::StoredBackend;
use sealrun_sandbox::{Backend, Cancel, Host};
use sealrun_task::Task;

pub(crate) use self::docker::diagnose_docker;
pub use self::docker::{Tidied, tidy_docker};
pub use self::kubernetes::{KubernetesOptions, UNUSUAL_WORKLOADS};
use crate::compose::has_services;
use crate::{Engine, Error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendKind {
    Local,
    Docker,
    Kubernetes,
}

/// What decides where sandboxes run: first the user's choice, then a stored run, then what the tasks need.
#[derive(Debug, Default)]
pub struct BackendRequest<'a> {
    pub kind: Option<BackendKind>,
    pub kubernetes: KubernetesOptions,
    /// Where the run that is being resumed or regraded was made.
    pub stored: Option<StoredBackend>,
    pub tasks: &'a [Task],
}

/// How a back end speaks to the user.
#[derive(Debug, Clone, Copy)]
pub struct Console {
    pub note: fn(&str),
    pub warn: fn(&str),
    /// Is given the name of a Kubernetes context, and returns what the user typed to agree to it, if anything.
    pub ask: fn(&str) -> Option<String>,
}

/// The result of [`Host::enter`]. Only `local` and buildah need it to have worked.
type Entered = Result<Host, sealrun_sandbox::Error>;

impl BackendRequest<'_> {
    /// `None` leaves the choice to what works on this machine.
    fn required_kind(&self) -> Result<Option<BackendKind>, Error> {
        let kind = match (self.kind, &self.stored) {
            (None, Some(stored)) => Some(kind_of(stored).ok_or_else(|| {
                let message = format!("the run was made on the back end `{}`, which this release lacks", stored.name);
                Error::refused(message, "name another with `--backend`")
            })?),
            (kind, _) => kind,
        };
        if self.kubernetes != KubernetesOptions::default() && kind != Some(BackendKind::Kubernetes) {
            return Err(Error::refused("an option for a cluster was given", "add `--backend kubernetes`"));
        }
        Ok(kind)
    }

    /// What the user left out is as the stored run had it, if that ran on Kubernetes too.
    fn kubernetes_options(&self) -> Result<KubernetesOptions, Error> {
        match self.stored.as_ref().filter(|stored| kind_of(stored) == Some(BackendKind::Kubernetes)) {
            Some(stored) => self.kubernetes.clone().or_stored(&stored.settings),
            None => Ok(self.kubernetes.clone()),
        }
    }

    pub fn open(&self, host: Entered, home: &Path, cancel: Cancel, console: Console) -> Result<Engine, Error> {
        match self.required_kind()? {
            None => open_what_works(host, home, cancel, self.tasks, console),
            Some(BackendKind::Local) => Engine::open(&host?, home, cancel),
            Some(BackendKind::Docker) => docker::open(home, cancel),
            Some(BackendKind::Kubernetes) => {
                let cluster = self.kubernetes_options()?.connect(home, &cancel, console)?;
                let backend = Backend::remote(cluster.clone(), home, cancel.clone())?;
                Ok(Engine::new(backend, cluster, open_store(home, host.is_ok())?, home, cancel))
            }
        }
    }
}

fn kind_of(stored: &StoredBackend) -> Option<BackendKind> {
    match stored.name.as_str() {
        "local" => Some(BackendKind::Local),
        "docker" => Some(BackendKind::Docker),
        "kubernetes" => Some(BackendKind::Kubernetes),
        _ => None,
    }
}

impl Engine {
    /// An engine on the `local` back end.
    pub fn open(host: &Host, home: &Path, cancel: Cancel) -> Result<Self, Error> {
        let backend = Backend::local(host, home)?.cancelled_by(&cancel);
        Ok(Self::new(backend, Arc::new(Stored), open_store(home, true)?, home, cancel))
    }
}

/// `local` if it can run the tasks, else Docker if there is one.
fn open_what_works(
    host: Entered,
    home: &Path,
    cancel: Cancel,
    tasks: &[Task],
    console: Console,
) -> Result<Engine, Error> {
    if let Some(task) = tasks.iter().find(|task| has_services(task)) {
        (console.note)(&format!("note: using Docker, since {} is a Compose task", task.name));
        return docker::open(home, cancel);
    }
    let local = host.map_err(Error::from).and_then(|host| Engine::open(&host, home, cancel.clone()));
    let obstacle = match &local {
        Ok(engine) => engine.backend.check_outbound().err().map(|error| error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    let Some(obstacle) = obstacle else { return local };
    match docker::open(home, cancel) {
        Ok(engine) => {
            (console.note)(&format!("note: using Docker, since the local back end cannot work: {obstacle}"));
            Ok(engine)
        }
        Err(error) if !cfg!(target_os = "linux") => Err(error),
        Err(error) => {
            // A `local` that lacks only a way out still runs the tasks that need none.
            if local.is_err() {
                (console.note)(&format!("note: Docker cannot take the local back end's place: {error}"));
            }
            local
        }
    }
}

/// Opens the image store. It builds with buildah if that can work, and with Docker whatever buildah cannot build.
pub fn open_store(home: &Path, has_namespaces: bool) -> Result<Store, Error> {
    let store = Store::open(home)?;
    if has_namespaces && find_program("buildah").is_some() {
        return Ok(store.with_second_builder(Arc::new(Standby::new(home, false))));
    }
    Ok(store.with_builder(Arc::new(Standby::new(home, has_namespaces))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::BackendKind::{Docker, Kubernetes, Local};
    use super::*;

    fn request(kind: Option<BackendKind>, stored: Option<&str>) -> BackendRequest<'static> {
        let stored = stored.map(|name| StoredBackend { name: name.into(), settings: json!({"namespace": "stored"}) });
        BackendRequest { kind, stored, ..BackendRequest::default() }
    }

    #[test]
    fn the_users_choice_wins_over_a_stored_run() {
        for (named, stored, chosen) in [
            (None, None, None),
            (None, Some("local"), Some(Local)),
            (None, Some("docker"), Some(Docker)),
            (None, Some("kubernetes"), Some(Kubernetes)),
            (Some(Local), Some("kubernetes"), Some(Local)),
            (Some(Docker), Some("future"), Some(Docker)),
        ] {
            assert_eq!(request(named, stored).required_kind().unwrap(), chosen);
        }
        assert!(request(None, Some("future")).required_kind().unwrap_err().to_string().contains("`future`"));
    }

    #[test]
    fn a_clusters_options_are_never_ignored() {
        let kubernetes = KubernetesOptions { max_wait: Some(1), ..KubernetesOptions::default() };
        let is_accepted = |named, stored| {
            BackendRequest { kubernetes: kubernetes.clone(), ..request(named, stored) }.required_kind().is_ok()
        };
        assert!(is_accepted(Some(Kubernetes), None) && is_accepted(None, Some("kubernetes")));
        assert!(!is_accepted(None, None) && !is_accepted(Some(Docker), Some("kubernetes")));
    }

    #[test]
    fn only_a_run_on_kubernetes_lends_its_settings() {
        let namespace = |stored| request(Some(Kubernetes), Some(stored)).kubernetes_options().unwrap().namespace;
        assert_eq!((namespace("kubernetes").as_deref(), namespace("future")), (Some("stored"), None));
    }
}
