//! The options that say where sandboxes run.

use std::path::Path;

use clap::ValueEnum;
use sealrun_record::StoredBackend;
use sealrun_runner::{BackendKind, BackendRequest, Console, Engine};
use sealrun_sandbox::Host;
use sealrun_task::Task;

use crate::context::{self, Context};
use crate::failure::Failure;
use crate::kubernetes::KubernetesArgs;
use crate::terminal::{self, safe_line};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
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
        let kind = self.backend.map(|kind| match kind {
            Kind::Local => BackendKind::Local,
            Kind::Docker => BackendKind::Docker,
            Kind::Kubernetes => BackendKind::Kubernetes,
        });
        let request = BackendRequest { kind, kubernetes: self.kubernetes.clone().into(), stored, tasks };
        let console = Console {
            note: |line| terminal::note(&safe_line(line)),
            warn: |line| terminal::warn(&safe_line(line)),
            ask: crate::commands::env::ask,
        };
        match request.open(host, &context::home()?, context.cancel.clone(), console) {
            Ok(engine) => Ok(engine),
            // A cluster that is refused has the exit code that it has in `env up`.
            Err(sealrun_runner::Error::Cluster(error)) => Err(error.into()),
            Err(error) => Err(error.into()),
        }
    }
}
