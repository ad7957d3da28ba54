//! Why a stored file or folder cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use crate::names::MANIFEST;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} has format {format}, from a later release", path.display())]
    LaterFormat { path: PathBuf, format: u32 },
    #[error("{} is not a run: it has no {MANIFEST}", .0.display())]
    NotARun(PathBuf),
    #[error("{} already holds a run, and runs are never mixed", .0.display())]
    HoldsRun(PathBuf),
    #[error("{} is not empty", .0.display())]
    NotEmpty(PathBuf),
    #[error("another sealrun is writing to {}", .0.display())]
    InUse(PathBuf),
    #[error("{} was moved or removed while results were being written to it", .0.display())]
    Moved(PathBuf),
}

impl Error {
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    pub fn hint(&self) -> String {
        match self {
            Self::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
                "free some space, for example with `sealrun gc`".into()
            }
            Self::Io { .. } => "check that the path exists and that you may use it".into(),
            Self::Damaged { .. } => "restore it, or remove its folder and run that again".into(),
            Self::LaterFormat { .. } => "upgrade sealrun".into(),
            Self::NotARun(_) => "name the folder that `sealrun run` wrote".into(),
            Self::HoldsRun(run) => {
                format!("choose another --out, or use `sealrun resume {0}` or `sealrun regrade {0}`", run.display())
            }
            Self::NotEmpty(_) => "choose a new or empty folder for --out".into(),
            Self::InUse(_) => "wait for it to end".into(),
            Self::Moved(_) => "`sealrun resume` the folder where it is now".into(),
        }
    }
}
