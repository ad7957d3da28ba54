//! Choosing where sandboxes run, and opening an engine there.

use std::path::Path;

use clap::ValueEnum;
use sealrun_runner::{Engine, StoredBackend};
use sealrun_sandbox::Host;

use crate::context::{self, Context};
use crate::failure::Failure;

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
    /// Where sandboxes run [default: local; for a stored run, where it ran]
    #[arg(long, value_enum, ignore_case = true)]
    pub(crate) backend: Option<Kind>,
}

impl BackendArgs {
    /// An engine for a stored run, on the run's back end unless another is named.
    pub(crate) fn engine_of(&self, run: &Path, context: &Context) -> Result<Engine, Failure> {
        let host = context.enter();
        // The command itself says what is wrong with a folder that holds no run.
        self.open(host, context, sealrun_runner::stored_backend(run).ok().flatten())
    }

    /// Only `local` needs `host`.
    pub(crate) fn open(
        &self,
        host: Result<Host, sealrun_sandbox::Error>,
        context: &Context,
        stored: Option<StoredBackend>,
    ) -> Result<Engine, Failure> {
        let known = |stored: &StoredBackend| {
            Kind::from_str(&stored.name, false).map_err(|_| {
                let message = format!("the run was made on the back end `{}`, which this release lacks", stored.name);
                Failure::new(message, "name another with `--backend`".to_owned())
            })
        };
        let kind = self.backend.map(Ok).or_else(|| stored.as_ref().map(known)).transpose()?;
        let _settings = stored.filter(|stored| known(stored).ok() == kind).map(|stored| stored.settings);
        let (home, cancel) = (context::home()?, context.cancel.clone());
        let engine = match kind.unwrap_or(Kind::Local) {
            Kind::Local => Engine::open(&host?, &home, cancel)?,
            Kind::Docker => return Err(Failure::new("this build has no docker back end", None)),
            Kind::Kubernetes => return Err(Failure::new("this build has no kubernetes back end", None)),
        };
        Ok(engine.with_app_builder(sealrun_repo::build))
    }
}
