//! Telling whether the cluster's DNS failed during a trial.

use serde_json::Value;

use crate::error::Error;
use crate::fence::FENCED;
use crate::kubectl::{each, text};
use crate::namespace::Namespace;

impl Namespace {
    /// Whether the cluster's DNS is down, or has been since this trial began, for a cause beyond the agent's reach.
    pub fn dns_has_failed(&self) -> Result<bool, Error> {
        let about = self.fetch()?["metadata"].take();
        // A cluster-scoped agent may have broken it, or may have been asked to mend it.
        if about["labels"][FENCED] != "true" {
            return Ok(false);
        }
        let servers =
            self.kubectl().in_namespace("kube-system").items(&["get", "pods", "--selector=k8s-app=kube-dns"])?;
        // Someone else's cluster may have another DNS, and may replace its servers one by one with no outage.
        let is_ours = self.cluster.is_throwaway();
        if servers.is_empty() {
            return Ok(is_ours);
        }
        let trial_began = about["creationTimestamp"].as_str().filter(|_| is_ours && self.claim.is_some());
        Ok(!servers.iter().any(|pod| has_been_ready(pod, trial_began)))
    }
}

/// Kubernetes writes all times in one form, in which their order is that of their text.
fn has_been_ready(pod: &Value, since: Option<&str>) -> bool {
    each(&pod["status"]["conditions"]).iter().any(|condition| {
        condition["type"] == "Ready"
            && condition["status"] == "True"
            && since.is_none_or(|since| text(&condition["lastTransitionTime"]) <= since)
    })
}
