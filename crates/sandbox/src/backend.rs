//! A back end: it makes sandboxes, and says what it cannot enforce.

use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(target_os = "linux")]
use crate::local::Local;
use crate::provider::{Abilities, Outbound, Provider, Services};
use crate::remote::Remote;
use crate::{Cancel, Error, Gap, Host, Sandbox};

/// Where an agent's own program appears. `/dev` is a tmpfs, so the mount point leaves no trace in the sandbox's files.
pub const PROGRAM_FOLDER: &str = "/dev/sealrun";

/// Which user ids a sandbox can use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Privilege {
    Root,
    /// An ordinary user, with ids from 0 up to this count. With no range of subordinate ids, it is 1.
    Mapped(u32),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub storage_bytes: u64,
    /// Threads count too.
    pub processes: u64,
}

impl Limits {
    /// How many cores commands see: `cpus`, rounded up.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is from 1 to a few thousand")]
    pub(crate) fn cores(&self) -> Option<usize> {
        self.cpus.map(|cpus| cpus.ceil().max(1.0) as usize)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { cpus: None, memory_bytes: None, storage_bytes: 10 << 30, processes: 4096 }
    }
}

/// What a trial will ask of the back end.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub limits: Limits,
    pub shared_grader: bool,
}

/// An image, as each kind of back end needs it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Root<'a> {
    /// Unpacked on this machine, bottom first.
    pub layers: &'a [PathBuf],
    /// The name by which a provider knows it.
    pub name: &'a str,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SandboxSpec<'a> {
    pub root: Root<'a>,
    pub limits: Limits,
    pub joiner: Joiner<'a>,
    /// A folder of the host to show at [`PROGRAM_FOLDER`]. No grader sees it.
    pub program: Option<&'a Path>,
    /// What it and a grader that joins it will be asked.
    pub outbound: Outbound,
    /// Whether a grader that does not join it is started next.
    pub grader_follows: bool,
    /// Its commands may run as another user than root, and so need `sudo`.
    pub needs_setuid: bool,
    pub services: Option<&'a Arc<dyn Services>>,
}

/// The grader that will join an agent's sandbox. A pod cannot gain a container later.
#[derive(Debug, Clone, Copy, Default)]
pub enum Joiner<'a> {
    #[default]
    None,
    Shared,
    Live {
        root: Root<'a>,
        limits: Limits,
    },
}

pub struct GraderSpec<'a> {
    pub placement: Placement<'a>,
    /// The host's folder to show at `/tests`, over what the image has there. It is never changed.
    pub tests: Option<&'a Path>,
    pub limits: Limits,
    /// For one with a network of its own, as are the services.
    pub outbound: Outbound,
    pub services: Option<&'a Arc<dyn Services>>,
}

pub enum Placement<'a> {
    /// On the files, and among the processes and sockets, of a sandbox made for a shared grader.
    Inside(&'a mut Sandbox),
    /// On a clean image, and if given on another sandbox's network.
    Apart { root: Root<'a>, network_of: Option<&'a mut Sandbox> },
}

#[derive(Debug, Clone)]
pub struct Backend {
    kind: Kind,
    tools: Vec<(PathBuf, &'static str)>,
}

#[derive(Debug, Clone)]
enum Kind {
    #[cfg(target_os = "linux")]
    Local(Local),
    Remote(Arc<Remote>),
}

impl Backend {
    /// Also removes what killed processes left in `home`. `SEALRUN_RUNTIME` names another OCI runtime than runc.
    #[cfg(target_os = "linux")]
    pub fn local(host: &Host, home: &Path) -> Result<Self, Error> {
        Ok(Self { kind: Kind::Local(Local::new(host, home)?), tools: Vec::new() })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn local(_: &Host, _: &Path) -> Result<Self, Error> {
        Err(Error::NotLinux)
    }

    /// It needs no privilege on this machine. Whatever waits for one of its sandboxes gives up on `cancel`.
    pub fn remote(provider: Arc<dyn Provider>, home: &Path, cancel: Cancel) -> Result<Self, Error> {
        Ok(Self { kind: Kind::Remote(Arc::new(Remote::new(provider, home, cancel)?)), tools: Vec::new() })
    }

    /// The same back end, on which whatever waits for a `local` container also gives up on `cancel`.
    #[must_use]
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut, unused_variables, reason = "there is no `local` here"))]
    pub fn cancelled_by(mut self, cancel: &Cancel) -> Self {
        #[cfg(target_os = "linux")]
        if let Kind::Local(local) = &mut self.kind {
            local.cancel = cancel.clone();
        }
        self
    }

    /// The same back end, whose sandboxes also have the host's `file` at the path `at`.
    #[must_use]
    pub fn with_tool(&self, file: &Path, at: &'static str) -> Self {
        let mut backend = self.clone();
        backend.tools.push((file.into(), at));
        backend
    }

    fn provider(&self) -> Option<&dyn Provider> {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(_) => None,
            Kind::Remote(remote) => Some(&*remote.provider),
        }
    }

    /// For the record. Nothing is decided by it.
    pub fn name(&self) -> &'static str {
        self.provider().map_or("local", Provider::name)
    }

    pub fn settings(&self) -> serde_json::Value {
        self.provider().map(Provider::settings).unwrap_or_default()
    }

    /// Whether graders of different modes and images can join one agent's sandbox in turn.
    pub fn joins_any_grader(&self) -> bool {
        self.provider().is_none()
    }

    pub fn abilities(&self) -> Abilities {
        let local =
            Abilities { privileged_guests: true, late_grader: true, switches_network: true, ..Abilities::default() };
        self.provider().map_or(local, Provider::abilities)
    }

    /// The program that starts its containers.
    pub fn runtime(&self) -> &Path {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(local) => local.runtime(),
            Kind::Remote(remote) => Path::new(remote.provider.name()),
        }
    }

    /// A folder for the caller's temporary files, which goes when the back end does, or with the next sweep.
    pub fn temporary_folder(&self) -> PathBuf {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(local) => local.temporary_folder(),
            Kind::Remote(remote) => remote.scratch.temporary_folder(),
        }
    }

    /// Fails if sandboxes could not be given outbound traffic.
    pub fn check_outbound(&self) -> Result<(), Error> {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(_) => Local::check_outbound(),
            Kind::Remote(_) => Ok(()),
        }
    }

    pub fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(local) => local.gaps(needs),
            Kind::Remote(remote) => remote.gaps(needs),
        }
    }

    /// Starts a sandbox for an agent. It returns before the container is up.
    pub fn agent(&self, spec: &SandboxSpec<'_>) -> Result<Sandbox, Error> {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(local) => local.agent(spec, &self.tools).map(Sandbox::from),
            Kind::Remote(remote) => remote.agent(spec, &self.tools).map(Sandbox::from),
        }
    }

    /// Starts a sandbox with `/tests` and `/logs/verifier`, which no other sandbox can see.
    pub fn grader(&self, spec: GraderSpec<'_>) -> Result<Sandbox, Error> {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(local) => local.grader(spec, &self.tools).map(Sandbox::from),
            Kind::Remote(remote) => remote.grader(spec, &self.tools).map(Sandbox::from),
        }
    }
}
