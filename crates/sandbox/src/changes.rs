//! What is taken out of a sandbox: its changes, and chosen paths.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{ChangeKind, Entry, RawPath};

/// A sandbox's files at one moment, to tell later changes from earlier ones. The default is its image.
#[derive(Debug, Default)]
pub struct Baseline {
    #[cfg(target_os = "linux")]
    pub(crate) stamps: crate::local::Stamps,
    /// The number under which a guest keeps it.
    pub(crate) kept_as: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: RawPath,
    pub change: ChangeKind,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    /// What changed after the baseline, by path.
    pub changed: Vec<Change>,
    /// All that differs from the image, from before the baseline too: restoring these gives the same files again.
    pub entries: Vec<Entry>,
    /// False when something did not fit the budget.
    pub complete: bool,
}

pub struct Export<'a> {
    /// An absolute path in the sandbox.
    pub source: &'a Path,
    /// Where the copy goes on the host.
    pub copy: &'a Path,
    /// Picks the paths to leave out.
    pub exclude: &'a dyn Fn(&Path) -> bool,
    /// The absolute paths into which a link may lead.
    pub link_targets: &'a [PathBuf],
}
