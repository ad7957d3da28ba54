//! Why a program could not be run to its end, or a lock could not be taken.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A program that runs and fails is not an error: its [`Output`](crate::Output) or [`Log`](crate::Log) says so.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// [`install_hint`](crate::install_hint) gives the next step.
    #[error("`{program}` is not installed")]
    Missing { program: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// `output` holds the last that a program said, if it said anything.
    #[error("{awaited} gave no answer within {} s", limit.as_secs())]
    TimedOut { awaited: String, limit: Duration, output: String },
    #[error("{program} wrote more than {} MiB", limit >> 20)]
    TooMuchOutput { program: String, limit: usize },
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn with_output(mut self, last_output: String) -> Self {
        if let Self::TimedOut { output, .. } = &mut self {
            *output = last_output;
        }
        self
    }
}

/// For callers that deal only in I/O errors. The kind is kept.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Missing { .. } => io::ErrorKind::NotFound,
            Error::Io { cause, .. } => cause.kind(),
            Error::TimedOut { .. } => io::ErrorKind::TimedOut,
            Error::TooMuchOutput { .. } | Error::Cancelled => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
