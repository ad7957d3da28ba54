//! The back end as the sandbox and the runner see it.

use std::net::Shutdown;
use std::path::Path;
use std::sync::Arc;

use sealrun_cluster::{Byo, Cluster, Relay, Watch};
use sealrun_image::{Depot, Image, Options, Store};
use sealrun_net::{BadEntry, ClosedRanges};
use sealrun_sandbox::provider::{
    Abilities, Group, GroupRequest, Member, Outbound, Provider, Role, Stream, USUAL_MEMORY_BYTES,
};
use sealrun_sandbox::{Cancel, Gap, Needs};

use crate::api::Failure;
use crate::objects::{Objects, USUAL_CPUS, container_name};
use crate::pod::{Pod, Trouble};
use crate::proxy::Proxy;
use crate::queue::Need;
use crate::registry::{self, Registry};
use crate::session::Session;
use crate::status::{End, Stage};
use crate::{Error, Settings, exec, failed, network, random_name};

pub(crate) const ABILITIES: Abilities = Abilities {
    privileged_guests: false,
    late_grader: false,
    services: false,
    switches_network: false,
    watched_memory: true,
    scarce_room: true,
};

/// Tells the user of something that happens during a run, such as a wait for room.
pub type Notice = Arc<dyn Fn(&str) + Send + Sync>;

/// Dropping it, and the last of its sandboxes, removes all that it made but the network policies.
#[derive(Debug)]
pub struct Kubernetes {
    session: Arc<Session>,
    registry: Registry,
    gaps: Vec<Gap>,
    context: String,
    /// A `local` cluster's way to a registry on loopback.
    _lent: Option<Relay>,
}

impl Kubernetes {
    /// Passes the guard, closes the network, and runs two small pods to see that the cluster and the registry work.
    pub fn open(
        home: &Path,
        byo: &Byo<'_>,
        settings: Settings,
        watch: Watch<'_>,
        notice: Notice,
    ) -> Result<Self, Error> {
        let closed_ranges = ClosedRanges::from_environment()
            .map_err(|error| Error::Input { message: error.to_string(), hint: BadEntry::HINT.into() })?;
        let cannot = |what: &str, error| failed(format!("cannot {what}: {error}"), "check kubectl, and TMPDIR");
        let mut private = tempfile::Builder::new();
        private.prefix("sealrun-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = private.tempdir().map_err(|error| cannot("make a folder", error))?;
        let pinned = byo.pin(home, &settings.namespace, folder.path(), watch)?;
        let proxy = Proxy::start(&pinned.kubectl, pinned.relay, folder, &settings.namespace)
            .map_err(|error| cannot("start `kubectl proxy`", error))?;

        let registry = Registry::new(settings.registry.clone())?;
        let port = settings.registry.loopback_port();
        let lent = port.and_then(|port| Some(Cluster::local_at(home, &pinned.server)?.lend_port(port))).transpose()?;
        let options = Options { cancelled: watch.cancelled, progress: watch.progress, ..Options::default() };
        let architecture = registry::architecture();
        let guest = sealrun_sandbox::guest_program(architecture)
            .map_err(|error| Error::Failed { message: error.to_string(), hint: error.hint() })?;
        let guest_image = registry.push_guest(&guest, &options)?;

        let objects = Objects { settings, closed_ranges, run: random_name(10), guest_image, architecture };
        let session = Arc::new(Session::open(home, &pinned.server, proxy, objects, notice, watch.cancelled)?);
        let mut gaps = network::close(&session, watch.cancelled)?;
        (watch.progress)(&format!("trying out {} in the context {}", session.api.namespace, pinned.context));
        gaps.extend(network::try_out(&session, watch.cancelled)?);
        if !pinned.inspected {
            let reason = "the context may not read kube-system, so the guard judged the cluster by its names alone";
            gaps.push(gap(
                "guard",
                reason,
                "have someone who may read it check that the cluster is meant for experiments",
            ));
        }
        Ok(Self { session, registry, gaps, context: pinned.context, _lent: lent })
    }
}

fn gap(protection: &str, reason: &str, fix: &str) -> Gap {
    Gap { protection: protection.into(), reason: reason.into(), fix: fix.into() }
}

impl Provider for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn abilities(&self) -> Abilities {
        ABILITIES
    }

    fn settings(&self) -> serde_json::Value {
        serde_json::json!(self.session.objects.settings.stored(&self.context))
    }

    fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        let mut gaps = self.gaps.clone();
        gaps.push(gap(
            "processes",
            "a pod has its node's limit on processes, not the task's",
            "set the kubelet's `podPidsLimit`",
        ));
        if needs.limits.cpus.is_none() || needs.limits.memory_bytes.is_none() {
            let reason = format!(
                "a limit that a task leaves out is {USUAL_CPUS} CPU or {} MiB in a pod",
                USUAL_MEMORY_BYTES >> 20
            );
            gaps.push(gap("limits", &reason, "set `cpus` and `memory_mb`"));
        }
        gaps
    }

    fn create(&self, request: &GroupRequest, cancel: &Cancel) -> Result<Box<dyn Group>, sealrun_sandbox::Error> {
        let need = match request.main.role {
            Role::Grader => Need::Grader,
            _ if request.grader_follows => Need::Half,
            _ => Need::Whole,
        };
        let pod = Pod::create(&self.session, self.session.objects.sandbox(request), need, &|| cancel.is_cancelled())?;
        Ok(Box::new(Sandboxes { pod, is_public: request.outbound == Outbound::Always }))
    }
}

impl Depot for Kubernetes {
    fn deliver(&self, _store: &Store, image: &Image, options: &Options) -> Result<String, sealrun_image::Error> {
        self.registry.push(image, options)
    }
}

#[derive(Debug)]
struct Sandboxes {
    pod: Pod,
    is_public: bool,
}

impl Group for Sandboxes {
    fn connect(&self, member: &Member, cancel: &Cancel) -> Result<Stream, sealrun_sandbox::Error> {
        let (Pod { session, name, slot, .. }, container) = (&self.pod, container_name(member));
        self.pod
            .until(&|| cancel.is_cancelled(), |status| match &status.stage {
                Stage::Started(ended) => {
                    Some(ended.iter().find(|(name, _)| name == container).map_or(Ok(()), |(_, end)| Err(end.clone())))
                }
                _ => None,
            })?
            .map_err(Trouble::Ended)?;
        let exec = exec::start(&session.api, name, container, &member.connect()).map_err(|failure| match failure {
            // The pod has just gone, and the watch is about to say how.
            Failure::Refused { status: 400 | 404, message } => Failure::Away(message),
            other => other,
        });
        let exec::Exec { reader, writer, socket } = exec.map_err(Trouble::Api)?;
        slot.tie(&socket);
        Ok(Stream {
            reader: Box::new(reader),
            writer: Box::new(writer),
            close: Box::new(move || drop(socket.shutdown(Shutdown::Both))),
        })
    }

    /// A public pod is open in every phase, so closing it between them would protect nothing.
    fn set_outbound(&self, open: bool) -> Result<(), sealrun_sandbox::Error> {
        if self.is_public || !open {
            return Ok(());
        }
        let message = "a sealed pod cannot be opened".into();
        Err(sealrun_sandbox::Error::Provider { message, hint: "make every phase of the task public".into() })
    }
}

impl From<Trouble> for sealrun_sandbox::Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Ended(End::Lost(reason)) => Self::Gone { reason, out_of_memory: false },
            Trouble::Ended(End::OverLimit(reason)) => Self::Gone { reason, out_of_memory: true },
            Trouble::Ended(End::Exited(137)) => {
                Self::Gone { reason: "its first process was killed".into(), out_of_memory: false }
            }
            Trouble::Ended(End::Exited(0)) => {
                Self::Gone { reason: "it heard nothing from sealrun for a whole lease".into(), out_of_memory: false }
            }
            Trouble::Api(Failure::Away(why)) => Self::Unreachable(why),
            Trouble::Api(Failure::Cancelled) => Self::Cancelled,
            other => {
                let error = Error::from(other);
                Self::Provider { message: error.to_string(), hint: error.hint().unwrap_or_default() }
            }
        }
    }
}
