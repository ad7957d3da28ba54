//! What closes the ways round RBAC: Pod Security, an admission policy and a quota.

use serde_json::{Value, json};

use crate::environment::Cluster;
use crate::error::Result;
use crate::names::{Need, Provider};
use crate::rights::{Rights, part};

/// Labels what an environment made, with its id.
pub(crate) const OWNER: &str = "sealrun/env";
/// Labels the namespaces that the admission policy applies to.
pub(crate) const FENCED: &str = "sealrun/fenced";
/// Names the agent's account.
pub(crate) const AGENT: &str = "sealrun/agent";
pub(crate) const QUOTA: &str = "sealrun";
pub(crate) const POLICY_KINDS: [&str; 2] = ["validatingadmissionpolicybindings", "validatingadmissionpolicies"];

/// The policy reads what a task allows from the namespace's annotations, which no agent can change.
pub(crate) fn namespace(cluster: &Cluster, name: &str, rights: &Rights) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {
        "name": name,
        "labels": {
            OWNER: cluster.record.id,
            FENCED: rights.cluster.is_none().to_string(),
            "pod-security.kubernetes.io/enforce": "baseline",
            "pod-security.kubernetes.io/warn": "baseline",
        },
        "annotations": {
            AGENT: rights.account(),
            "sealrun/secrets": rights.secrets.join(","),
            "sealrun/accounts": rights.accounts.join(","),
        },
    }})
}

/// A quota on requests or limits refuses pods that state none, so the range gives them defaults.
pub(crate) fn limits() -> [Value; 2] {
    let hard = json!({
        "pods": "30",
        "requests.cpu": "2",
        "requests.memory": "2Gi",
        "limits.memory": "4Gi",
        "limits.ephemeral-storage": "30Gi",
        "requests.storage": "5Gi",
        "persistentvolumeclaims": "5",
        "services": "20",
        "services.nodeports": "0",
        "services.loadbalancers": "0",
        "configmaps": "50",
        "secrets": "50",
        "count/deployments.apps": "20",
        "count/replicasets.apps": "200",
        "count/networkpolicies.networking.k8s.io": "30",
    });
    let defaults = json!({"type": "Container",
        "default": {"memory": "256Mi", "ephemeral-storage": "1Gi"},
        "defaultRequest": {"cpu": "5m", "memory": "16Mi", "ephemeral-storage": "1Mi"},
    });
    [
        part("v1", "ResourceQuota", QUOTA, json!({"spec": {"hard": hard}})),
        part("v1", "LimitRange", QUOTA, json!({"spec": {"limits": [defaults]}})),
    ]
}

pub(crate) fn policy_name(cluster: &Cluster) -> String {
    format!("sealrun-{}-{}", cluster.handle(), cluster.record.id)
}

/// Installs the policy, and says whether it could: we may lack the right, and a cluster before 1.30 lacks the kind.
pub(crate) fn install_policy(cluster: &Cluster) -> Result<bool> {
    let text = include_str!("../assets/policy.yaml")
        .replace("${NAME}", &policy_name(cluster))
        .replace("${ID}", &cluster.record.id);
    let objects: Vec<Value> = serde_saphyr::from_str(&text).expect("the policy is YAML");
    let reply = cluster.kubectl().try_apply(&objects)?;
    if reply.is_forbidden() || reply.stderr.contains("no matches for kind") {
        return Ok(false);
    }
    reply.or_fail("installing the admission policy").map(|_| true)
}

pub(crate) fn open_routes(cluster: &Cluster) -> Vec<String> {
    let routes = [
        (
            !cluster.has(Need::AdmissionPolicy),
            "With no admission policy, agent-ns and agent-harden can write a Deployment that reads any Secret of their \
             namespace or runs as a higher rung. They can also claim external IPs, raise a pod's \
             priority, and have an object deleted by giving it an owner.",
        ),
        (
            !cluster.has(Need::PodSecurity),
            "With no Pod Security, agent-ns and agent-harden can start a pod that takes over its node.",
        ),
        (
            cluster.provider() != Provider::Local,
            "Pods can reach whatever the cluster's network lets them, which may include other namespaces, the nodes' \
             metadata service and the internet.",
        ),
    ];
    routes.into_iter().filter(|(open, _)| *open).map(|(_, route)| route.to_owned()).collect()
}
