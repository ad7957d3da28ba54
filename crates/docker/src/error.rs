//! What can go wrong with the engine, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Docker at {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    #[error("Docker could not {action}: {message}")]
    Engine { action: String, status: u16, message: String },
    #[error("{message}")]
    Unusable { message: String, hint: String },
    /// The task asks for something that is not granted, or that Compose rejects.
    #[error("{}:\n  {}", file.display(), problems.join("\n  "))]
    Compose { file: PathBuf, problems: Vec<String> },
    #[error("the service `{name}` {what}")]
    Service { name: String, what: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Image(#[from] sealrun_image::Error),
    #[error("Docker was not done within {limit:?}{}{output}", if output.is_empty() { "" } else { ":\n" })]
    TimedOut { limit: Duration, output: String },
    #[error("cancelled")]
    Cancelled,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Unreachable { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
                "join the `docker` group and log in again, or use rootless Docker"
            }
            Self::Unreachable { .. } => "start Docker, or name its engine in DOCKER_HOST; `docker info` should work",
            Self::Engine { message, .. } if message.contains("no space left") => {
                "free space on the engine's disk, for example with `sealrun gc`"
            }
            Self::Engine { .. } => "run `sealrun doctor`",
            Self::Unusable { hint, .. } => hint,
            Self::Compose { .. } => "change the file; docs/docker.md lists what a Compose task may use",
            Self::Service { .. } => "mend the service, or its health check, in the task's docker-compose.yaml",
            Self::Image(error) => return error.hint(),
            Self::Io { .. } | Self::TimedOut { .. } | Self::Cancelled => return None,
        };
        Some(hint.into())
    }

    pub(crate) fn unusable(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Unusable { message: message.into(), hint: hint.into() }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn has_status(&self, wanted: u16) -> bool {
        matches!(self, Self::Engine { status, .. } if *status == wanted)
    }
}

impl From<sealrun_host::Error> for Error {
    fn from(error: sealrun_host::Error) -> Self {
        match error {
            sealrun_host::Error::Cancelled => Self::Cancelled,
            sealrun_host::Error::TimedOut { limit, output, .. } => Self::TimedOut { limit, output },
            sealrun_host::Error::Io { action, path, cause } => Self::Io { action, path, cause },
            sealrun_host::Error::Missing { .. } => Self::unusable(error.to_string(), "install Docker's command line"),
            sealrun_host::Error::TooMuchOutput { .. } => {
                Self::unusable(error.to_string(), "make the Compose file smaller")
            }
        }
    }
}

impl From<Error> for sealrun_sandbox::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Cancelled => Self::Cancelled,
            Error::Unreachable { .. } => Self::Unreachable(error.to_string()),
            _ => Self::Provider {
                hint: error.hint().unwrap_or_else(|| "run `sealrun doctor`".into()),
                message: error.to_string(),
            },
        }
    }
}

impl From<Error> for sealrun_image::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Cancelled => Self::Cancelled,
            Error::TimedOut { limit, output } => Self::TimedOut { limit, output },
            Error::Image(error) => error,
            _ => Self::Elsewhere { hint: error.hint(), message: error.to_string() },
        }
    }
}
