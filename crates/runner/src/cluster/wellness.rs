//! Telling a cluster that has stopped working from a workload that is broken.
//!
//! Only signs that an agent cannot bring about from within its namespace count, or it could escape a zero. The one
//! exception is a lack of room, which takes other work on the nodes too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sealrun_cluster::{Cluster, Namespace};
use serde_json::Value;

use super::crowding::{CrowdedOut, crowded_out};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// How long one object may wait for the part of Kubernetes that should have picked it up.
const PATIENCE: Duration = Duration::from_secs(30);

/// A sign that the cluster, and not the work, is at fault.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClusterTrouble {
    #[error("its API server is not ready: {0}")]
    ServerNotReady(sealrun_cluster::Error),
    #[error("{0}")]
    Unreadable(sealrun_cluster::Error),
    #[error("no node is ready")]
    NoNodeReady,
    #[error("its DNS has been down")]
    DnsDown,
    #[error("other work left no room for the pod {} ({}); run fewer trials at once", .0.pod, .0.lack)]
    Crowded(CrowdedOut),
    #[error("{} has not acted on the {} {}", .0.by.name(), .0.kind, .0.name)]
    Neglected(Neglected),
}

/// An object that a part of Kubernetes should have picked up.
#[derive(Debug, Clone)]
pub(crate) struct Neglected {
    by: Component,
    kind: String,
    name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Component {
    ControllerManager,
    Scheduler,
    Kubelet,
}

impl Component {
    fn name(self) -> &'static str {
        match self {
            Self::ControllerManager => "the controller manager",
            Self::Scheduler => "the scheduler",
            Self::Kubelet => "the kubelet",
        }
    }
}

pub(super) fn answers(cluster: &Cluster) -> Result<(), ClusterTrouble> {
    let ready = cluster.kubectl().within(ANSWER_WITHIN).run(&["get", "--raw", "/readyz"]);
    ready.map(drop).map_err(ClusterTrouble::ServerNotReady)
}

pub(super) fn check(
    cluster: &Cluster,
    namespace: &Namespace,
    cancelled: &dyn Fn() -> bool,
) -> Result<(), ClusterTrouble> {
    let kubectl = namespace.kubectl().within(ANSWER_WITHIN);
    // On a shared cluster we may not be allowed to list nodes.
    let nodes = kubectl.json(&["get", "nodes"]).unwrap_or_default();
    if !items(&nodes).is_empty() && !items(&nodes).iter().any(is_ready) {
        return Err(ClusterTrouble::NoNodeReady);
    }
    if namespace.dns_has_failed().unwrap_or(false) {
        return Err(ClusterTrouble::DnsDown);
    }
    let own = kubectl.json(&["get", "pods,events,resourcequotas"]).unwrap_or_default();
    if let Some(pod) = crowded_out(items(&own), items(&nodes)) {
        return Err(ClusterTrouble::Crowded(pod));
    }
    let look = || match kubectl.json(&["get", "deployments,pods"]) {
        Ok(list) => Ok(neglected(items(&list), items(&nodes))),
        Err(error) => answers(cluster).and(Err(ClusterTrouble::Unreadable(error))),
    };
    let started = Instant::now();
    let mut waiting = look()?;
    // A Deployment whose replica set cannot be made is never marked as seen, and an agent can write such a one.
    if waiting.values().any(|object| object.by == Component::ControllerManager)
        && cluster.controllers_work(PATIENCE.as_secs()).is_ok_and(|work| work)
    {
        waiting.retain(|_, object| object.by != Component::ControllerManager);
    }
    while let Some(object) = waiting.values().next().filter(|_| !cancelled()) {
        if started.elapsed() > PATIENCE {
            return Err(ClusterTrouble::Neglected(object.clone()));
        }
        std::thread::sleep(Duration::from_millis(500));
        let now = look()?;
        waiting.retain(|version, _| now.contains_key(version));
    }
    Ok(())
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The objects that no controller, scheduler or kubelet has acted on, by their version.
fn neglected(objects: &[Value], nodes: &[Value]) -> BTreeMap<String, Neglected> {
    let responsible = |object: &Value| {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        if object["kind"] == "Deployment" {
            return status["observedGeneration"]
                .as_u64()
                .is_none_or(|seen| Some(seen) < metadata["generation"].as_u64())
                .then_some(Component::ControllerManager);
        }
        if spec["nodeName"].is_null() {
            return (spec["schedulerName"] == "default-scheduler" && status["conditions"].is_null())
                .then_some(Component::Scheduler);
        }
        let node = nodes.iter().find(|node| node["metadata"]["name"] == spec["nodeName"]);
        (node.is_some() && status["phase"] == "Pending" && status["startTime"].is_null()).then_some(Component::Kubelet)
    };
    let entry = |object: &Value| {
        let metadata = &object["metadata"];
        let kind = object["kind"].as_str()?.to_owned();
        let name = metadata["name"].as_str()?.to_owned();
        let version = format!("{}/{}", metadata["uid"], metadata["generation"]);
        Some((version, Neglected { by: responsible(object)?, kind, name }))
    };
    objects.iter().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_an_agent_cannot_cause_counts() {
        let blamed = |kind: &str, spec: Value, status: Value| {
            let object =
                json!({"kind": kind, "metadata": {"name": "a", "generation": 2}, "spec": spec, "status": status});
            neglected(&[object], &[json!({"metadata": {"name": "node"}})]).into_values().next().map(|object| object.by)
        };
        let (pending, usual) = (json!({"phase": "Pending"}), json!({"schedulerName": "default-scheduler"}));
        assert_eq!(
            blamed("Deployment", json!({}), json!({"observedGeneration": 1})),
            Some(Component::ControllerManager)
        );
        assert_eq!(blamed("Pod", usual.clone(), pending.clone()), Some(Component::Scheduler));
        assert_eq!(blamed("Pod", json!({"nodeName": "node"}), pending.clone()), Some(Component::Kubelet));

        assert_eq!(blamed("Deployment", json!({}), json!({"observedGeneration": 2, "unavailableReplicas": 3})), None);
        assert_eq!(blamed("Pod", usual, json!({"conditions": [{"reason": "Unschedulable"}]})), None);
        assert_eq!(blamed("Pod", json!({"schedulerName": "absent"}), pending.clone()), None);
        assert_eq!(blamed("Pod", json!({"nodeName": "absent"}), pending), None);
    }
}
