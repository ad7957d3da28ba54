//! What can go wrong, sorted by what the caller does about it.

use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request, a file or this machine is not fit; nothing was changed.
    #[error("{message}")]
    Input { message: String, hint: String },
    /// A guard said no.
    #[error("{message}")]
    Refused { message: String, hint: String },
    /// The cluster, a program or the disk failed.
    #[error("{message}")]
    Failed { message: String, hint: Option<String> },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Input { hint, .. } | Self::Refused { hint, .. } => Some(hint.clone()),
            Self::Failed { hint, .. } => hint.clone(),
            Self::Interrupted => None,
        }
    }

    pub(crate) fn input(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Input { message: message.into(), hint: hint.into() }
    }

    pub(crate) fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), hint: hint.into() }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), hint: None }
    }

    /// Gives a failure a hint, unless it has one.
    pub(crate) fn or_hint(self, hint: impl Into<String>) -> Self {
        match self {
            Self::Failed { message, hint: None } => Self::Failed { message, hint: Some(hint.into()) },
            other => other,
        }
    }
}

impl From<sealrun_image::Error> for Error {
    fn from(error: sealrun_image::Error) -> Self {
        Self::Failed { message: error.to_string(), hint: error.hint() }
    }
}

impl From<sealrun_host::Error> for Error {
    fn from(error: sealrun_host::Error) -> Self {
        match &error {
            sealrun_host::Error::Cancelled => Self::Interrupted,
            sealrun_host::Error::Missing { program } => {
                Self::failed(error.to_string()).or_hint(sealrun_host::install_hint(program))
            }
            _ => Self::failed(error.to_string()),
        }
    }
}

pub(crate) trait Doing<T> {
    /// Says what could not be done.
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::failed(format!("cannot {what}: {error}")))
    }
}
