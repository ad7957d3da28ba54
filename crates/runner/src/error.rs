//! Why a command could not do its work. A trial's own failure is a [`Fault`](sealrun_record::Fault) instead.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input cannot be used, and nothing ran.
    #[error("{message}")]
    Refused { message: String, hint: String },
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(transparent)]
    Record(#[from] sealrun_record::Error),
    #[error(transparent)]
    Sandbox(#[from] sealrun_sandbox::Error),
    #[error(transparent)]
    Image(#[from] sealrun_image::Error),
    #[error(transparent)]
    Stage(#[from] sealrun_task::StageError),
    #[error(transparent)]
    Cluster(#[from] sealrun_cluster::Error),
    /// Its message has the next step.
    #[error(transparent)]
    Gateway(#[from] sealrun_gateway::GatewayError),
}

impl Error {
    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), hint: hint.into() }
    }

    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Refused { hint, .. } => Some(hint.clone()),
            Self::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
                Some("free some space, for example with `sealrun gc`".into())
            }
            Self::Io { .. } | Self::Stage(_) => Some("check that the path exists and that you may use it".into()),
            Self::Record(error) => Some(error.hint()),
            Self::Sandbox(error) => error.hint(),
            Self::Image(error) => error.hint(),
            Self::Cluster(error) => error.hint(),
            Self::Gateway(_) => None,
        }
    }

    pub fn is_cancelled(&self) -> bool {
        match self {
            Self::Sandbox(error) => matches!(error, sealrun_sandbox::Error::Cancelled),
            Self::Image(error) => error.is_cancelled(),
            Self::Cluster(error) => matches!(error, sealrun_cluster::Error::Interrupted),
            _ => false,
        }
    }
}

impl From<sealrun_app::Error> for Error {
    fn from(error: sealrun_app::Error) -> Self {
        match error {
            sealrun_app::Error::Refused { message, hint } => Self::Refused { message, hint },
            sealrun_app::Error::Io { action, path, source } => Self::Io { action, path, source },
            sealrun_app::Error::Sandbox(error) => error.into(),
            sealrun_app::Error::Image(error) => error.into(),
        }
    }
}
