//! Telling a cluster that has stopped working from a workload that is broken.
//!
//! Only signs that an agent cannot bring about from within its namespace count, or it could escape a zero. The one
//! exception is a lack of room, which takes other work on the nodes too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sealrun_cluster::{Cluster, Namespace};
use serde_json::Value;

use super::crowding::crowded_out;

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// How long one object may wait for the part of Kubernetes that should have picked it up.
const PATIENCE: Duration = Duration::from_secs(30);
const CONTROLLERS: &str = "the controller manager";

pub(super) fn answers(cluster: &Cluster) -> Result<(), String> {
    let ready = cluster.kubectl().within(ANSWER_WITHIN).run(&["get", "--raw", "/readyz"]);
    ready.map(drop).map_err(|error| format!("its API server is not ready: {error}"))
}

pub(super) fn check(cluster: &Cluster, namespace: &Namespace, cancelled: &dyn Fn() -> bool) -> Result<(), String> {
    let kubectl = namespace.kubectl().within(ANSWER_WITHIN);
    // On a shared cluster we may not be allowed to list nodes.
    let nodes = kubectl.json(&["get", "nodes"]).unwrap_or_default();
    if !items(&nodes).is_empty() && !items(&nodes).iter().any(is_ready) {
        return Err("no node is ready".into());
    }
    let own = kubectl.json(&["get", "pods,events,resourcequotas"]).unwrap_or_default();
    if let Some(why) = crowded_out(items(&own), items(&nodes)) {
        return Err(why);
    }
    let look = || match kubectl.json(&["get", "deployments,pods"]) {
        Ok(list) => Ok(neglected(items(&list), items(&nodes))),
        Err(error) => answers(cluster).and(Err(error.to_string())),
    };
    let (started, mut waiting) = (Instant::now(), look()?);
    // A Deployment whose replica set cannot be made is never marked as seen, and an agent can write such a one.
    if waiting.values().any(|why| why.starts_with(CONTROLLERS))
        && cluster.controllers_work(PATIENCE.as_secs()).is_ok_and(|work| work)
    {
        waiting.retain(|_, why| !why.starts_with(CONTROLLERS));
    }
    while let Some(why) = waiting.values().next().filter(|_| !cancelled()) {
        if started.elapsed() > PATIENCE {
            return Err(why.clone());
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
fn neglected(objects: &[Value], nodes: &[Value]) -> BTreeMap<String, String> {
    let why = |object: &Value| {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        if object["kind"] == "Deployment" {
            return status["observedGeneration"]
                .as_u64()
                .is_none_or(|seen| Some(seen) < metadata["generation"].as_u64())
                .then_some(CONTROLLERS);
        }
        if spec["nodeName"].is_null() {
            return (spec["schedulerName"] == "default-scheduler" && status["conditions"].is_null())
                .then_some("the scheduler");
        }
        let node = nodes.iter().find(|node| node["metadata"]["name"] == spec["nodeName"]);
        (node.is_some() && status["phase"] == "Pending" && status["startTime"].is_null()).then_some("the kubelet")
    };
    let entry = |object: &Value| {
        let metadata = &object["metadata"];
        let (kind, name) = (object["kind"].as_str()?, metadata["name"].as_str()?);
        let message = format!("{} has not acted on the {kind} {name}", why(object)?);
        Some((format!("{}/{}", metadata["uid"], metadata["generation"]), message))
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
            neglected(&[object], &[json!({"metadata": {"name": "node"}})]).into_values().collect::<String>()
        };
        let (pending, usual) = (json!({"phase": "Pending"}), json!({"schedulerName": "default-scheduler"}));
        assert!(blamed("Deployment", json!({}), json!({"observedGeneration": 1})).contains("controller"));
        assert!(blamed("Pod", usual.clone(), pending.clone()).contains("scheduler"));
        assert!(blamed("Pod", json!({"nodeName": "node"}), pending.clone()).contains("kubelet"));

        assert_eq!(blamed("Deployment", json!({}), json!({"observedGeneration": 2, "unavailableReplicas": 3})), "");
        assert_eq!(blamed("Pod", usual, json!({"conditions": [{"reason": "Unschedulable"}]})), "");
        assert_eq!(blamed("Pod", json!({"schedulerName": "absent"}), pending.clone()), "");
        assert_eq!(blamed("Pod", json!({"nodeName": "absent"}), pending), "");
    }
}
