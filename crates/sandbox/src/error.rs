//! What can go wrong with a sandbox, and what to do about it.

use std::io;
use std::path::PathBuf;

const SUBUID_HINT: &str = "install `uidmap` and give your account a range of ids: \
    `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make the namespaces that sandboxes need: {0}")]
    Namespaces(#[source] io::Error),
    #[error("the local back end needs Linux")]
    NotLinux,
    #[error("`{program}` is not installed")]
    Missing { program: String },
    #[error("cannot mount an overlay in {}: {source}", dir.display())]
    Overlay { dir: PathBuf, source: io::Error },
    #[error("`{program}` failed: {output}")]
    Program { program: String, output: String },
    #[error("the image has no user or group `{0}`")]
    NoSuchUser(String),
    #[error("a sandbox needs 65,535 user and group ids, and your account has {0}")]
    TooFewIds(u32),
    #[error("cannot run as user {0}, which is outside the range of ids that your account may use")]
    UnmappedUser(u32),
    #[error("cannot start `{program}` in the sandbox: {source}")]
    Launch { program: String, source: io::Error },
    #[error("the sandbox stopped answering")]
    Lost,
    /// It was killed, evicted or deleted, or its node or engine went down, and the trial can be run again. With
    /// `out_of_memory` the cause was the sandbox's own limit, or for a shared grader that of the agent's sandbox.
    #[error("the sandbox is gone: {reason}")]
    Gone { reason: String, out_of_memory: bool },
    /// The engine or the cluster did not answer, and may yet.
    #[error("cannot reach the sandbox: {0}")]
    Unreachable(String),
    /// A provider's own failure or refusal.
    #[error("{message}")]
    Provider { message: String, hint: String },
    #[error("the disk that holds {} is full", .0.display())]
    DiskFull(PathBuf),
    #[error("cancelled")]
    Cancelled,
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl Error {
    /// The same failure, for another caller that was waiting on it.
    pub(crate) fn again(&self) -> Self {
        match self {
            Self::Gone { reason, out_of_memory } => {
                Self::Gone { reason: reason.clone(), out_of_memory: *out_of_memory }
            }
            Self::Unreachable(reason) => Self::Unreachable(reason.clone()),
            Self::Program { program, output } => Self::Program { program: program.clone(), output: output.clone() },
            Self::Lost => Self::Lost,
            Self::Cancelled => Self::Cancelled,
            Self::DiskFull(place) => Self::DiskFull(place.clone()),
            Self::Io { action, source } => {
                Self::Io { action: action.clone(), source: io::Error::new(source.kind(), source.to_string()) }
            }
            other => Self::Provider {
                message: other.to_string(),
                hint: other.hint().unwrap_or_else(|| "run `sealrun doctor`".into()),
            },
        }
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Namespaces(_) => {
                "run as root, or allow user namespaces: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` on \
                 Ubuntu, `user.max_user_namespaces` elsewhere; inside Docker, add `--privileged`"
            }
            Self::NotLinux => "use `--backend docker`",
            Self::Missing { program } => return Some(format!("install it: `sudo apt-get install {program}`")),
            Self::Overlay { .. } => {
                "sandboxes need Linux 5.11 or later, and SEALRUN_HOME on a local file system such as ext4, XFS or Btrfs"
            }
            Self::Program { program, output } if program == "slirp4netns" && output.contains("/dev/net/tun") => {
                "let every user open /dev/net/tun (`sudo chmod 666 /dev/net/tun`), or run with `--network none`"
            }
            Self::Program { .. } | Self::Lost => "run `sealrun doctor`",
            Self::Gone { out_of_memory: true, .. } => "raise `memory_mb`, or run the task on the local back end",
            Self::Gone { .. } | Self::Unreachable(_) => {
                "check the machine, the engine or the cluster, then `sealrun resume` the run"
            }
            Self::Provider { hint, .. } => hint,
            Self::NoSuchUser(_) => "create it in the Dockerfile, or give a numeric id",
            Self::TooFewIds(_) | Self::UnmappedUser(_) => SUBUID_HINT,
            Self::Launch { .. } => {
                "check that the program, the interpreter on its first line and the working directory exist"
            }
            Self::DiskFull(_) => "free some space, for example with `sealrun gc`",
            Self::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
                "free some space, for example with `sealrun gc`"
            }
            Self::Cancelled | Self::Io { .. } => return None,
        };
        Some(hint.into())
    }
}

/// Names the action that an I/O error interrupted.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T, Error> {
        // One of this crate's own may have passed through code that knows only I/O errors.
        self.map_err(|source| {
            source.into().downcast().unwrap_or_else(|source| Error::Io { action: action.to_string(), source })
        })
    }
}
