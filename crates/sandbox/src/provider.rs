//! What a container engine or a cluster must do to host sandboxes.
//!
//! A provider makes and removes containers whose first process is the guest program, gives a byte stream to each
//! guest, and opens or closes the way out. Commands, files and limits on time and storage are the guest's work.
//! Every method may block: they are called on threads of their own.

use std::fmt::Debug;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::{Cancel, Error, Gap, Limits, Needs};

/// Where a provider shows the guest program, read-only. Nothing under `/dev` counts among a sandbox's files.
pub const GUEST_FOLDER: &str = "/dev/.sealrun";
pub const GUEST_PATH: &str = "/dev/.sealrun/guest";
/// With [`Abilities::watched_memory`], the limits of a container whose task sets none.
pub const USUAL_MEMORY_BYTES: u64 = 2 << 30;
pub const USUAL_CPUS: f64 = 1.0;
/// A guest that has not heard from its host for this long exits. `SEALRUN_LEASE_SECONDS` sets another length.
const LEASE: Duration = Duration::from_secs(300);

pub trait Provider: Debug + Send + Sync {
    /// As `--backend` spells it. It is stored with results, and nothing is decided by it.
    fn name(&self) -> &'static str;

    fn abilities(&self) -> Abilities;

    /// What is stored with a run, so that it can go on in the same place. It holds no secret.
    fn settings(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// What this engine or cluster will not enforce. What follows from [`Abilities`] is added by the caller.
    fn gaps(&self, needs: &Needs) -> Vec<Gap>;

    /// Makes one group of containers. It may return before they are up.
    fn create(&self, request: &GroupRequest, cancel: &Cancel) -> Result<Box<dyn Group>, Error>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Abilities {
    /// Guests can have `CAP_SYS_ADMIN`, so a shared grader works on the agent's own files and not on a copy.
    pub privileged_guests: bool,
    /// [`GroupRequest::grader`] starts with the first [`Group::connect`] to it, and not with the group.
    pub late_grader: bool,
    /// It can run [`GroupRequest::services`].
    pub services: bool,
    /// It can open and close the way out of a running group.
    pub switches_network: bool,
    /// Reaching the memory limit would end a whole container, so the guest kills the largest process first. The
    /// provider's own limit must be higher.
    pub watched_memory: bool,
    /// A group may have to wait for room. So none starts ahead of its trial, and a grader's only after its agent's.
    pub scarce_room: bool,
}

/// When a group's way out is open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Outbound {
    #[default]
    Never,
    Always,
    Sometimes,
}

/// Containers that share a network namespace, and end together. The host name is `sandbox`.
#[derive(Debug, Clone)]
pub struct GroupRequest {
    pub main: Container,
    /// It joins the network of `main`. With [`Role::SharedGrader`] it also joins its PID and IPC namespaces.
    pub grader: Option<Container>,
    /// What [`Group::set_outbound`] will be asked. Unless it is `Always`, a group starts with the way out closed.
    pub outbound: Outbound,
    /// Whether a separate grader's group is asked for next, without which this one's trial cannot go on.
    pub grader_follows: bool,
    /// With these, they make the group in place of the provider.
    pub services: Option<Arc<dyn Services>>,
}

/// The services beside a sandbox, as a back end planned them when it prepared their images.
pub trait Services: Debug + Send + Sync {
    /// As [`Provider::create`], for a group that has these services too.
    fn create(self: Arc<Self>, request: &GroupRequest, cancel: &Cancel) -> Result<Box<dyn Group>, Error>;
}

/// It runs as user 0, with no entry point or health check of the image's, and is never restarted.
#[derive(Debug, Clone)]
pub struct Container {
    pub role: Role,
    /// The name by which the provider knows the image.
    pub image: String,
    /// The guest watches `storage_bytes`.
    pub limits: Limits,
    /// Paths that must be mount points: each an empty or image-filled volume of its own, writable and executable.
    pub volumes: Vec<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Agent,
    /// An agent whose namespaces a shared grader joins.
    WatchedAgent,
    SharedGrader,
    /// A separate grader, or a live one.
    Grader,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Member {
    Main,
    Grader,
    /// A running service. Its guest is started beside its own first process, by [`Member::serve`] with `stdio`.
    Service(String),
}

/// Dropping it removes the containers. That may be called for at any time, and should not wait for a grace period.
pub trait Group: Debug + Send + Sync {
    /// Waits until the member is up, and returns a stream to its guest: the input and output of [`Member::connect`]
    /// run in the container as user 0, or, the first time, those of [`Member::serve`] with `stdio`.
    ///
    /// It is called again whenever a stream ends. [`Error::Unreachable`] is retried until the lease is over, and any
    /// other error is final. A container that has ended or vanished is [`Error::Gone`].
    fn connect(&self, member: &Member, cancel: &Cancel) -> Result<Stream, Error>;

    /// Returns once the change holds. It is called only for a change.
    fn set_outbound(&self, open: bool) -> Result<(), Error>;

    /// A sentence for each service that has ended in failure. One that was removed, as no agent can do, is [`Error::Gone`].
    fn failed_services(&self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }
}

/// Bytes to and from a guest, with nothing added. Reading and writing happen at once, on two threads.
pub struct Stream {
    pub reader: Box<dyn Read + Send>,
    pub writer: Box<dyn Write + Send>,
    /// Makes a read or write that is blocked return.
    pub close: Box<dyn Fn() + Send + Sync>,
}

impl Member {
    /// The command that starts the guest. With `stdio`, its own input and output are the first stream.
    pub fn serve(&self, stdio: bool) -> Vec<String> {
        let mode = if stdio { "serve-stdio" } else { "serve" };
        vec![GUEST_PATH.into(), mode.into(), self.socket_name().into(), lease().as_secs().to_string()]
    }

    /// The command that joins its input and output to the running guest.
    pub fn connect(&self) -> Vec<String> {
        vec![GUEST_PATH.into(), "connect".into(), self.socket_name().into()]
    }

    fn socket_name(&self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Grader => "grader",
            Self::Service(_) => "service",
        }
    }
}

impl Container {
    /// What the guest should have, without `CAP_`. Its commands get only those of a `local` sandbox.
    ///
    /// Without `privileged_guests` all are among a runtime's defaults. Pod Security's baseline lets a pod keep
    /// `NET_RAW` but not add it; a guest that lacks it only cannot record a grader's traffic.
    pub fn capabilities(&self, abilities: Abilities) -> Vec<&'static str> {
        let mut all: Vec<_> = crate::seccomp::CAPABILITIES.iter().map(|name| &name["CAP_".len()..]).collect();
        // One that the agent lacks closes a process to it.
        all.push(if abilities.privileged_guests { "WAKE_ALARM" } else { "MKNOD" });
        if abilities.privileged_guests {
            all.push("SYS_ADMIN");
        }
        all
    }

    /// The seccomp profile of a `local` sandbox, in a form that Docker takes too. A shared grader's guest may mount.
    pub fn seccomp(&self) -> serde_json::Value {
        let mut profile = if self.role == Role::SharedGrader {
            crate::seccomp::profile_with_mounts()
        } else {
            crate::seccomp::profile()
        };
        crate::call_limits::cap_allocation(&mut profile, self.limits.storage_bytes);
        // The engine's architecture need not be this machine's, and a filter always has its own.
        profile["architectures"] =
            serde_json::json!(["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]);
        profile
    }
}

/// How long a guest outlives its host, and how long a host tries to reach a guest again.
pub fn lease() -> Duration {
    let asked = std::env::var("SEALRUN_LEASE_SECONDS").ok().and_then(|seconds| seconds.parse().ok());
    asked.filter(|seconds| (1..=86_400).contains(seconds)).map_or(LEASE, Duration::from_secs)
}
