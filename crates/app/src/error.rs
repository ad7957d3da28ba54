//! Why a checkout could not be read, or an image could not be made from it.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The app or its checkout cannot be used as it is.
    #[error("{message}")]
    Refused { message: String, hint: String },
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(transparent)]
    Sandbox(#[from] sealrun_sandbox::Error),
    #[error(transparent)]
    Image(#[from] sealrun_image::Error),
}

impl Error {
    pub(crate) fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), hint: hint.into() }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }
}
