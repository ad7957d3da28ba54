//! Why a source could not be read.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
    Invalid { path: PathBuf, line: Option<usize>, cause: String, hint: String },
    #[error(transparent)]
    Record(#[from] sealrun_record::Error),
}

pub(super) const WHAT_IS_A_SOURCE: &str =
    "name a run, an audit, a Harbor job, a folder of those, or a CSV or JSONL table";

impl Error {
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Io { source, .. } => (source.kind() == io::ErrorKind::NotFound).then(|| WHAT_IS_A_SOURCE.into()),
            Self::Record(error) => Some(error.hint()),
            Self::Invalid { hint, .. } => Some(hint.clone()),
        }
    }

    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }

    pub(super) fn invalid(path: &Path, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), line: None, cause: cause.into(), hint: hint.into() }
    }

    pub(super) fn at(path: &Path, line: usize, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), line: Some(line), cause: cause.into(), hint: hint.into() }
    }
}

/// Someone else's text, short enough for a message.
pub(super) fn quoted(text: &str) -> String {
    const MOST_CHARACTERS: usize = 60;
    let shown: String = text.chars().take(MOST_CHARACTERS).collect();
    format!("`{}{}`", shown.replace('\n', "\\n"), if shown.len() < text.len() { "…" } else { "" })
}
