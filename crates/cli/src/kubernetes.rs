//! The options of the `kubernetes` back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealrun_cluster::{Byo, Watch};
use sealrun_kube::{Kubernetes, Repository, Settings, StoredSettings};
use sealrun_sandbox::Cancel;

use crate::commands::env::{UNUSUAL_WORKLOADS, ask};
use crate::failure::Failure;
use crate::terminal::{self, safe_line};

const HEADING: &str = "Kubernetes";
const OVERCOMMIT: f64 = 4.0;
const OVERCOMMIT_RANGE: std::ops::RangeInclusive<f64> = 1.0..=1000.0;
const MAX_WAIT: u64 = 600;

#[derive(clap::Args, Clone, Default, PartialEq)]
pub(crate) struct KubernetesArgs {
    /// The namespace for trials' pods, which must exist [default: `SEALRUN_NAMESPACE`]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    namespace: Option<String>,
    /// The repository that images are pushed to, as HOST/PATH [default: `SEALRUN_REGISTRY`]
    #[arg(long, value_name = "REPOSITORY", help_heading = HEADING)]
    registry: Option<Repository>,
    /// The context's name, to say that agents may run there; a terminal is asked for it [default: `SEALRUN_ACKNOWLEDGE`]
    #[arg(long, value_name = "CONTEXT", help_heading = HEADING)]
    acknowledge: Option<String>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    context: Option<String>,
    /// It is never changed [default: `KUBECONFIG`, else ~/.kube/config]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    kubeconfig: Option<PathBuf>,
    /// The pods' runtime class, such as gvisor [default: `SEALRUN_RUNTIME_CLASS`]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    runtime_class: Option<String>,
    /// A Secret in the namespace, with which nodes log in to the registry [default: `SEALRUN_PULL_SECRET`]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pull_secret: Option<String>,
    /// A pod requests its limits on CPU and storage divided by this [default: 4]
    #[arg(long, value_name = "FACTOR", value_parser = factor, help_heading = HEADING)]
    overcommit: Option<f64>,
    /// How long a pod may take to start, apart from waiting behind the run's own pods [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..), help_heading = HEADING)]
    max_wait: Option<u64>,
    /// Refuse if kube-system can be read, and holds more unusual workloads than this [default: 3]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    max_system_workloads: Option<usize>,
    /// Write the number of API calls of each kind to this file, as JSON
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    api_calls: Option<PathBuf>,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().replace(',', ".").parse().ok();
    number.filter(|number| OVERCOMMIT_RANGE.contains(number)).ok_or("write a number from 1 to 1000")
}

fn or_variable(given: Option<&String>, name: &str) -> Option<String> {
    given.cloned().or_else(|| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl KubernetesArgs {
    pub(crate) fn any_given(&self) -> bool {
        *self != Self::default()
    }

    /// What is not given is as a stored run had it.
    pub(crate) fn or_stored(&self, stored: StoredSettings) -> Self {
        let given = self.clone();
        Self {
            namespace: given.namespace.or(stored.namespace),
            registry: given.registry.or_else(|| stored.registry?.parse().ok()),
            context: given.context.or(stored.context),
            runtime_class: given.runtime_class.or(stored.runtime_class),
            pull_secret: given.pull_secret.or(stored.pull_secret),
            overcommit: given.overcommit.or(stored.overcommit.filter(|factor| OVERCOMMIT_RANGE.contains(factor))),
            max_wait: given.max_wait.or(stored.max_wait),
            ..given
        }
    }

    fn settings(&self) -> Result<Settings, Failure> {
        let lacking = |what, hint: &str| Failure::new(format!("the kubernetes back end needs {what}"), hint.to_owned());
        let namespace = or_variable(self.namespace.as_ref(), "SEALRUN_NAMESPACE")
            .ok_or_else(|| lacking("a namespace", "name one that exists with --namespace or SEALRUN_NAMESPACE"))?;
        let registry = or_variable(self.registry.as_ref().map(ToString::to_string).as_ref(), "SEALRUN_REGISTRY")
            .ok_or_else(|| {
                lacking("a registry", "name one that the nodes pull from with --registry or SEALRUN_REGISTRY")
            })?;
        let malformed = |why: &str| Failure::new(format!("SEALRUN_REGISTRY is `{registry}`"), why.to_owned());
        Ok(Settings {
            namespace,
            registry: registry.parse().map_err(malformed)?,
            runtime_class: or_variable(self.runtime_class.as_ref(), "SEALRUN_RUNTIME_CLASS"),
            pull_secret: or_variable(self.pull_secret.as_ref(), "SEALRUN_PULL_SECRET"),
            overcommit: self.overcommit.unwrap_or(OVERCOMMIT),
            max_wait: Duration::from_secs(self.max_wait.unwrap_or(MAX_WAIT)),
            calls_file: self.api_calls.clone(),
        })
    }

    pub(crate) fn open(&self, home: &Path, cancel: &Cancel) -> Result<Arc<Kubernetes>, Failure> {
        let byo = Byo {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            acknowledge: &|name| or_variable(self.acknowledge.as_ref(), "SEALRUN_ACKNOWLEDGE").or_else(|| ask(name)),
            most_unusual_workloads: self.max_system_workloads.unwrap_or(UNUSUAL_WORKLOADS),
        };
        let warn = |line: &str| terminal::warn(&safe_line(line));
        let watch = Watch {
            progress: &|line| terminal::note(&safe_line(line)),
            warn: &warn,
            cancelled: &|| cancel.is_cancelled(),
        };
        Ok(Arc::new(Kubernetes::open(home, &byo, self.settings()?, watch, Arc::new(warn))?))
    }
}
