//! What can go wrong, and what the user can do about it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::name::Name;
use crate::{BASE_IMAGE, Obstacle};

/// A failure of the image store. Each message is complete without its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the image store {} has version {found}, and this sealrun reads only version {known}", path.display())]
    NewerStore { path: PathBuf, found: u32, known: u32 },
    #[error("the image store is damaged at {}: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("{name:?} is not a valid image name: {reason}")]
    BadName { name: String, reason: &'static str },
    #[error("no stored image is called {0:?}")]
    Unknown(String),
    #[error("more than one image has an id that starts with {0:?}")]
    Ambiguous(String),
    #[error("cannot import {}: {reason}", file.display())]
    BadArchive { file: PathBuf, reason: String },
    /// A layer, manifest or configuration is malformed or does not match its digest.
    #[error("invalid image: {0}")]
    BadImage(String),
    #[error("{}: {reason}", file.display())]
    BadDockerfile { file: PathBuf, reason: String },
    /// Any failure of a program or a lock that has no variant of its own here.
    #[error(transparent)]
    Host(sealrun_host::Error),
    #[error("buildah failed to {action}:\n{output}")]
    Builder { action: &'static str, output: String },
    /// A [`Builder`](crate::Builder) failed, through no fault of the image.
    #[error("{message}")]
    Elsewhere { message: String, hint: Option<String> },
    #[error(
        "the image {id} is private: it holds an app's own code, or is built from one that does, and is never pushed to {registry}"
    )]
    Private { id: String, registry: String },
    #[error("cannot pull {name}:\n{output}")]
    Pull { name: String, output: String },
    #[error("the build of {} failed:\n{output}", context.display())]
    Build { context: PathBuf, output: String },
    /// A build failed, and its Dockerfile uses syntax that no builder here knows.
    #[error("the build of {} failed, and {}:\n{output}", context.display(), joined(obstacles))]
    UnknownSyntax { context: PathBuf, output: String, obstacles: Vec<Obstacle> },
    #[error("cannot get your login for {registry} from `{helper}`: {reason}")]
    Login { registry: String, helper: String, reason: String },
    #[error("the seal of {} does not hold:\n  {}", task.display(), leaks.join("\n  "))]
    Unsealed { task: PathBuf, leaks: Vec<String> },
    #[error("the build needs about {} MB in {}, and {} MB are free", needed >> 20, path.display(), free >> 20)]
    NoRoom { path: PathBuf, needed: u64, free: u64 },
    #[error("cannot bootstrap {BASE_IMAGE}:\n{output}")]
    Bootstrap { output: String },
    #[error("the image was not ready within {limit:?}{}{output}", if output.is_empty() { "" } else { ":\n" })]
    TimedOut { limit: Duration, output: String },
    #[error("cancelled")]
    Cancelled,
}

impl From<sealrun_host::Error> for Error {
    fn from(error: sealrun_host::Error) -> Self {
        match error {
            sealrun_host::Error::Io { action, path, cause } => Self::Io { action, path, cause },
            sealrun_host::Error::TimedOut { limit, output, .. } => Self::TimedOut { limit, output },
            sealrun_host::Error::Cancelled => Self::Cancelled,
            other => Self::Host(other),
        }
    }
}

impl Error {
    pub fn missing_program(program: &str) -> Self {
        Self::Host(sealrun_host::Error::Missing { program: program.into() })
    }

    /// What to do next, where we know.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Io { cause, .. } if cause.kind() == io::ErrorKind::StorageFull => "free space with `sealrun gc`",
            Self::Elsewhere { hint, .. } => return hint.clone(),
            Self::NoRoom { .. } => "free space with `sealrun gc`, or set SEALRUN_HOME to a folder on a larger disk",
            Self::Unsealed { .. } => {
                "keep released copies of the app out of its image and its `install`, and list a committed copy in \
                 `neutralise`; a match that gives nothing away can be waived as a `leak` in task.toml"
            }
            Self::Private { .. } => {
                "run this task with `--backend local` or `--backend docker`, which need no registry"
            }
            Self::NewerStore { .. } => "upgrade sealrun, or set SEALRUN_HOME to another folder",
            Self::Damaged { .. } => "remove the image with `sealrun image rm`, then import or build it again",
            Self::BadName { .. } => "a name looks like `my-base:1.0` or `team/my-base`",
            Self::Unknown(_) | Self::Ambiguous(_) => "`sealrun image list` shows what is stored",
            Self::BadArchive { .. } => {
                "give a root file system tar, an OCI archive or the output of `docker save`: plain, gzip, zstd or xz"
            }
            Self::Host(sealrun_host::Error::Missing { program }) => return Some(sealrun_host::install_hint(program)),
            Self::Pull { name, .. } if Name::parse(name).ok() == Name::parse(BASE_IMAGE).ok() => {
                "with no registry in reach, `sealrun image bootstrap` makes a stand-in from the apt mirror"
            }
            Self::Pull { name, .. } => {
                return Some(format!(
                    "check the name and your login, or load it from a file: `sealrun image import FILE --tag {name}`"
                ));
            }
            Self::UnknownSyntax { obstacles, .. } => return Some(way_around(obstacles)),
            Self::Login { .. } => {
                "install or unlock that helper, or log in with `buildah login --authfile FILE` and set REGISTRY_AUTH_FILE=FILE"
            }
            Self::Build { output, .. } if output.to_lowercase().contains("certificate") => {
                "behind a proxy that inspects TLS, set SEALRUN_CA_BUNDLE to a file that holds its certificate"
            }
            Self::Bootstrap { .. } => {
                "set SEALRUN_APT_MIRROR to a Debian mirror in reach. Ubuntu needs the package debian-archive-keyring, \
                 and an ordinary user needs the package uidmap and a range in /etc/subuid and /etc/subgid"
            }
            _ => return None,
        };
        Some(hint.to_owned())
    }

    /// Whether the user gave a bad archive, a bad tag or an unknown name.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::BadName { .. } | Self::Unknown(_) | Self::Ambiguous(_) | Self::BadArchive { .. })
    }

    /// Rewrites what a build printed.
    pub(crate) fn with_output(mut self, rewrite: impl Fn(&str) -> String) -> Self {
        if let Self::Build { output, .. } | Self::TimedOut { output, .. } = &mut self {
            *output = rewrite(output);
        }
        self
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Cancelled)
    }
}

fn joined(obstacles: &[Obstacle]) -> String {
    obstacles.iter().map(Obstacle::to_string).collect::<Vec<_>>().join("; ")
}

fn way_around(obstacles: &[Obstacle]) -> String {
    let mut edits = Vec::new();
    if let Some(Obstacle::Lacks { syntax, .. }) = obstacles.first() {
        edits.extend(syntax.iter().map(|syntax| syntax.alternative()));
        edits.dedup();
    }
    format!(
        "start a recent Docker with its buildx plug-in, and sealrun builds this with it; or change the Dockerfile: {}",
        edits.join("; ")
    )
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds the action and the path to an I/O error.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}

/// An I/O error that blames the data rather than the machine.
pub(crate) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
