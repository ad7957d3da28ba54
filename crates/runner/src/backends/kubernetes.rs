//! The settings of the `kubernetes` back end. Each comes from the first of these that has it: an option, the stored
//! run, a variable, the default.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealrun_cluster::{Byo, Watch};
use sealrun_kube::{Kubernetes, Repository, Settings, StoredSettings};
use sealrun_sandbox::Cancel;
use serde::Deserialize;

use super::Console;
use crate::Error;

/// By default, a cluster whose kube-system holds more unusual workloads than this is taken for one in real use.
pub const UNUSUAL_WORKLOADS: usize = 3;
const OVERCOMMIT: f64 = 4.0;
const MAX_WAIT_SECONDS: u64 = 600;

/// What the user said about the cluster. [`Settings`] and [`Byo`] explain the fields.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KubernetesOptions {
    pub namespace: Option<String>,
    pub registry: Option<Repository>,
    pub acknowledge: Option<String>,
    pub context: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub runtime_class: Option<String>,
    pub pull_secret: Option<String>,
    pub overcommit: Option<f64>,
    /// In seconds.
    pub max_wait: Option<u64>,
    pub max_system_workloads: Option<usize>,
    pub api_calls: Option<PathBuf>,
}

impl KubernetesOptions {
    pub(super) fn or_stored(self, stored: &serde_json::Value) -> Result<Self, Error> {
        let damaged = |why: &str| {
            let message = format!("the Kubernetes settings in the run's run.json cannot be read: {why}");
            Error::refused(message, "mend `backend.settings` in that file")
        };
        let stored = StoredSettings::deserialize(stored).map_err(|error| damaged(&error.to_string()))?;
        let registry = stored.registry.map(|text| text.parse()).transpose().map_err(damaged)?;
        Ok(Self {
            namespace: self.namespace.or(stored.namespace),
            registry: self.registry.or(registry),
            context: self.context.or(stored.context),
            runtime_class: self.runtime_class.or(stored.runtime_class),
            pull_secret: self.pull_secret.or(stored.pull_secret),
            overcommit: self.overcommit.or(stored.overcommit.filter(|factor| *factor >= 1.0)),
            max_wait: self.max_wait.or(stored.max_wait),
            ..self
        })
    }

    fn settings(&self, variable: &dyn Fn(&str) -> Option<String>) -> Result<Settings, Error> {
        let lacking = |what, hint| Error::refused(format!("the kubernetes back end needs {what}"), hint);
        let Some(namespace) = self.namespace.clone().or_else(|| variable("SEALRUN_NAMESPACE")) else {
            return Err(lacking("a namespace", "name one that exists with --namespace or SEALRUN_NAMESPACE"));
        };
        let registry = match (&self.registry, variable("SEALRUN_REGISTRY")) {
            (Some(registry), _) => registry.clone(),
            (None, Some(text)) => {
                text.parse().map_err(|why: &str| Error::refused(format!("SEALRUN_REGISTRY is `{text}`"), why))?
            }
            (None, None) => {
                let hint = "name one that the nodes pull from with --registry or SEALRUN_REGISTRY";
                return Err(lacking("a registry", hint));
            }
        };
        Ok(Settings {
            namespace,
            registry,
            runtime_class: self.runtime_class.clone().or_else(|| variable("SEALRUN_RUNTIME_CLASS")),
            pull_secret: self.pull_secret.clone().or_else(|| variable("SEALRUN_PULL_SECRET")),
            overcommit: self.overcommit.unwrap_or(OVERCOMMIT),
            max_wait: Duration::from_secs(self.max_wait.unwrap_or(MAX_WAIT_SECONDS)),
            calls_file: self.api_calls.clone(),
        })
    }

    pub(super) fn connect(&self, home: &Path, cancel: &Cancel, console: Console) -> Result<Arc<Kubernetes>, Error> {
        let settings = self.settings(&variable)?;
        let acknowledged = self.acknowledge.clone().or_else(|| variable("SEALRUN_ACKNOWLEDGE"));
        let byo = Byo {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            acknowledge: &|context| acknowledged.clone().or_else(|| (console.ask)(context)),
            most_unusual_workloads: self.max_system_workloads.unwrap_or(UNUSUAL_WORKLOADS),
        };
        let watch = Watch { progress: &console.note, warn: &console.warn, cancelled: &|| cancel.is_cancelled() };
        Ok(Arc::new(Kubernetes::open(home, &byo, settings, watch, Arc::new(console.warn))?))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_option_wins_over_the_stored_run_and_that_over_a_variable() {
        // As version 0.1.0 wrote them.
        let stored = json!({
            "context": "lab", "namespace": "stored", "registry": "registry.test/stored", "runtime_class": null,
            "pull_secret": "stored", "overcommit": 2.5, "max_wait": 30,
        });
        let given = KubernetesOptions { namespace: Some("given".into()), ..KubernetesOptions::default() };
        let options = given.or_stored(&stored).unwrap();
        assert_eq!((options.context.as_deref(), options.overcommit), (Some("lab"), Some(2.5)));
        let settings = options.settings(&|_| Some("variable".into())).unwrap();
        assert_eq!(settings.namespace, "given");
        assert_eq!(settings.registry.to_string(), "registry.test/stored");
        assert_eq!(settings.pull_secret.as_deref(), Some("stored"));
        assert_eq!(settings.runtime_class.as_deref(), Some("variable"));
        assert_eq!(settings.max_wait, Duration::from_secs(30));
    }

    #[test]
    fn settings_that_are_missing_or_damaged_are_named() {
        let none = KubernetesOptions::default();
        assert!(none.settings(&|_| None).unwrap_err().to_string().contains("needs a namespace"));
        assert!(
            none.settings(&|_| Some("word".into())).unwrap_err().to_string().contains("SEALRUN_REGISTRY is `word`")
        );
        assert!(none.or_stored(&json!({"max_wait": "soon"})).unwrap_err().to_string().contains("run.json"));
    }
}
