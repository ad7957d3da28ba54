//! What a pod's status means for a trial.

use serde_json::Value;

use crate::{each, text};

/// The kubelet's words for a pod that passed its own limit on storage. A node that is short of it has others.
const OVER_STORAGE: [&str; 3] =
    ["ephemeral local storage usage exceeds", "exceeded its local ephemeral storage limit", "Usage of EmptyDir volume"];
const PULL_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "RegistryUnavailable"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) stage: Stage,
    pub(crate) address: Option<String>,
    pub(crate) is_ready: bool,
    pub(crate) has_node: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Starting,
    Unschedulable(String),
    /// The kubelet could not pull or make a container, and will try again.
    Stuck {
        is_pull: bool,
        why: String,
    },
    /// All its containers have started. These have since ended.
    Started(Vec<(String, End)>),
    Over(End),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum End {
    /// The cluster took it away, so another try may fare better.
    Lost(String),
    /// It was ended for using more than its own limit.
    OverLimit(String),
    Exited(i64),
    Broken(String),
}

impl Status {
    pub(crate) fn of(pod: &Value) -> Self {
        let address = pod["status"]["podIP"].as_str().map(str::to_owned);
        let has_node = pod["spec"]["nodeName"].is_string();
        Self { stage: stage(pod), address, has_node, is_ready: condition(pod, "Ready", "True").is_some() }
    }

    pub(crate) fn lost(why: &str) -> Self {
        Self { stage: Stage::Over(End::Lost(why.into())), ..Self::default() }
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(&self.stage, Stage::Started(ended) if ended.is_empty())
    }
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    each(&pod["status"]["conditions"]).iter().find(|found| found["type"] == kind && found["status"] == status)
}

fn explain(about: &Value) -> String {
    let parts = [text(&about["reason"]), text(&about["message"]).trim()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ").chars().take(1000).collect()
}

fn stage(pod: &Value) -> Stage {
    let status = &pod["status"];
    if status["reason"] == "Evicted" && OVER_STORAGE.iter().any(|words| text(&status["message"]).contains(words)) {
        return Stage::Over(End::OverLimit("the pod was evicted for passing its storage limit".into()));
    }
    // The kubelet gives a pod a reason of its own only when it evicts it or turns it away.
    let taken = condition(pod, "DisruptionTarget", "True").or(status["reason"].is_string().then_some(status));
    if let Some(about) = taken {
        return Stage::Over(End::Lost(format!("the cluster ended the pod ({})", explain(about))));
    }
    if pod["metadata"]["deletionTimestamp"].is_string() {
        return Stage::Over(End::Lost("the pod was deleted".into()));
    }
    if let Some(about) = condition(pod, "PodScheduled", "False") {
        return Stage::Unschedulable(text(&about["message"]).into());
    }
    let (first, containers) = (each(&status["initContainerStatuses"]), each(&status["containerStatuses"]));
    match first.iter().filter_map(end).find(|end| *end != End::Exited(0)) {
        Some(End::Exited(code)) => return Stage::Over(End::Broken(format!("its first container exited with {code}"))),
        Some(End::OverLimit(why)) => return Stage::Over(End::Broken(why)),
        Some(end) => return Stage::Over(end),
        None => {}
    }
    let mut waiting = first.iter().chain(containers).map(|container| &container["state"]["waiting"]);
    let is_usual = |about: &Value| ["", "ContainerCreating", "PodInitializing"].contains(&text(&about["reason"]));
    if let Some(about) = waiting.find(|about| !is_usual(about)) {
        return Stage::Stuck { is_pull: PULL_FAILURES.contains(&text(&about["reason"])), why: explain(about) };
    }
    if containers.is_empty() || containers.iter().any(|container| container["state"]["waiting"].is_object()) {
        let is_over = status["phase"] == "Failed";
        return if is_over {
            Stage::Over(End::Lost("the pod failed before it started".into()))
        } else {
            Stage::Starting
        };
    }
    Stage::Started(containers.iter().filter_map(|each| Some((text(&each["name"]).into(), end(each)?))).collect())
}

fn end(container: &Value) -> Option<End> {
    let about = container["state"].get("terminated")?;
    // Once a container has run, its message is a file that the agent can write.
    Some(match (text(&about["reason"]), about["exitCode"].as_i64().unwrap_or(-1)) {
        ("OOMKilled", 1..) => End::OverLimit("the whole container was killed at its memory limit".into()),
        ("StartError" | "ContainerCannotRun", _) => End::Broken(explain(about)),
        ("Unknown" | "ContainerStatusUnknown", _) => End::Lost("the node lost the container".into()),
        (_, code) => End::Exited(code),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(status: &Value) -> String {
        format!("{:?}", stage(&json!({"status": status})))
    }

    fn with_state(state: &Value) -> Value {
        json!({"containerStatuses": [{"name": "main", "state": state}]})
    }

    #[test]
    fn the_clusters_doing_is_told_from_the_agents() {
        let evicted = |message| json!({"phase": "Failed", "reason": "Evicted", "message": message});
        let ended = |reason, code| with_state(&json!({"terminated": {"reason": reason, "exitCode": code}}));
        let drained =
            json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]});
        for (status, wanted) in [
            (evicted("The node was low on resource: ephemeral-storage."), "Over(Lost"),
            (evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."), "Over(OverLimit"),
            (json!({"phase": "Failed", "reason": "OutOfcpu"}), "Over(Lost"),
            (drained, "EvictionByEvictionAPI"),
            (ended("OOMKilled", 137), "OverLimit"),
            // A command was killed earlier, and the guest later left by itself.
            (ended("OOMKilled", 0), "Exited(0)"),
            (ended("Unknown", 255), "Lost"),
            (ended("Error", 137), "Exited(137)"),
        ] {
            assert!(of(&status).contains(wanted), "{status}: {}", of(&status));
        }
    }

    #[test]
    fn a_deletion_explains_whatever_follows_it() {
        let status = with_state(&json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}));
        let pod = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "status": status});
        assert_eq!(Status::of(&pod), Status::lost("the pod was deleted"));
    }

    #[test]
    fn a_pod_runs_once_no_container_waits() {
        assert_eq!(of(&json!({"phase": "Pending"})), "Starting");
        assert_eq!(of(&with_state(&json!({"waiting": {"reason": "PodInitializing"}}))), "Starting");
        assert!(of(&with_state(&json!({"waiting": {"reason": "ErrImagePull"}}))).contains("is_pull: true"));
        assert_eq!(of(&with_state(&json!({"running": {}}))), "Started([])");
    }
}
