//! Kubernetes environments: getting a cluster, fencing namespaces in it, and reaching it from a sandbox.
//!
//! Only [`up`] and [`Removal`] know the providers. All else drives `kubectl` with a kubeconfig of our own, in which one
//! context is pinned. Whatever we make in a cluster carries the environment's random id, and nothing without it is
//! adopted or deleted. Nothing here prints, or sees a score.

mod access;
mod claim;
mod dns;
mod environment;
mod error;
mod fence;
mod forward;
mod guard;
mod k3d;
mod kubeconfig;
mod kubectl;
mod ladder;
mod local;
mod names;
mod namespace;
mod nuke;
mod pinned;
mod programs;
mod readiness;
mod relay;
mod rights;
mod route;
mod services;
mod staff;
mod up;
mod verify;
mod wait;
mod wipe;

pub use access::Access;
pub use environment::Cluster;
pub use error::Error;
pub use guard::{Byo, Clearance, Judged, contexts};
pub use kubectl::{Kubectl, Reply};
pub use ladder::{Answer, Ladder, Step};
pub use local::{matches_labels, serve};
pub use names::{Handle, Need, Provider, Rung};
pub use namespace::Namespace;
pub use nuke::Removal;
pub use pinned::Pinned;
pub use programs::kubectl_program;
pub use relay::Relay;
pub use rights::{ClusterRights, Identity, Rights, Rule};
pub use up::{Origin, up};
pub use verify::{Ability, Check, Verification};
pub use wait::Watch;

/// A busybox that every environment can run. `local` makes a stand-in from the machine's own.
pub const TOOLS_IMAGE: &str = "busybox:1.37";
