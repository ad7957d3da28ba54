//! What is taken out of a sandbox: its changes, and chosen paths.

use std::path::{Path, PathBuf};

/// A sandbox's files at one moment, to tell later changes from earlier ones. The default is its image.
#[derive(Debug, Default)]
pub struct Baseline {
    #[cfg(target_os = "linux")]
    pub(crate) stamps: crate::local::Stamps,
    /// The number under which a guest keeps it.
    pub(crate) kept_as: Option<usize>,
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
