//! What a cluster task asks of Kubernetes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

/// The accounts of the ladder, lowest first.
pub const RUNGS: [&str; 3] = ["agent-ro", "agent-ns", "agent-harden"];

/// What a task can need of a cluster.
pub const NEEDS: [&str; 10] = [
    "network-policy",
    "admission-policy",
    "pod-security",
    "dns",
    "memory-limits",
    "cluster-scope",
    "storage",
    "metrics",
    "service-proxy",
    "privileged",
];

/// `[sealrun.cluster]`. It is serialised into the task's digest, so a field may only be added with a skipped default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Cluster {
    /// One of [`RUNGS`].
    pub rung: &'static str,
    pub scope: Scope,
    /// Capabilities that the cluster must have.
    pub needs: Vec<String>,
    /// The images that its pods run, beside the base image.
    pub images: Vec<String>,
    /// The Secrets that its pods may use.
    pub secrets: Vec<String>,
    /// The service accounts that its pods may run as, beside `default`.
    pub accounts: Vec<String>,
    /// The agent's rights in the trial's namespace, beyond its rung's.
    pub rules: Vec<Rule>,
    /// The agent's rights everywhere. Only with [`Scope::Cluster`], as are the next two.
    pub cluster_rules: Vec<Rule>,
    pub services: Vec<Service>,
    /// The namespace that kubectl starts in, when it is not the trial's.
    pub default_namespace: Option<String>,
    /// The Services that the node pulls images from. Only with [`Scope::Cluster`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registries: Vec<Service>,
    /// Images for its pods, by name, each with the folder of its Dockerfile. The digest takes the images instead.
    #[serde(skip)]
    pub builds: BTreeMap<String, PathBuf>,
    /// `cluster/`: manifests, `setup.sh` and `cleanup.sh`.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Namespace,
    Cluster,
}

/// An RBAC rule. It serialises as Kubernetes spells one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub verbs: Vec<String>,
    pub resource_names: Vec<String>,
}

/// A Service's port that the agent may reach.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Service {
    /// `None` is the trial's.
    pub namespace: Option<String>,
    pub name: String,
    pub port: u16,
}
