//! Network policies, and the proof that the cluster enforces them.
//!
//! A pod's reach is fixed when it is made. Nothing says when a changed label or policy has taken hold, so a change between
//! phases would be a race. The policies serve every run and are never deleted, so no pod outlives its own.

use std::sync::Arc;

use sealrun_net::{ClosedRanges, parse_range};
use sealrun_sandbox::Gap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{Call, Kind};
use crate::pod::Pod;
use crate::queue::Need;
use crate::session::Session;
use crate::status::{End, Stage};
use crate::{Cancelled, Error, each, failed, text};

pub(crate) const NETWORK_LABEL: &str = "sealrun/network";
const LISTENER_PORT: u16 = 8080;
const SEALED: &str = "sealed";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Sealed,
    Public,
    /// Under no policy of ours. Only for the guest that a sealed pod tries to reach.
    Unguarded,
}

impl Reach {
    /// Users of one namespace may open different ranges, so each set of ranges has a label and a policy of its own.
    pub(crate) fn label(self, ranges: &ClosedRanges) -> String {
        match self {
            Self::Sealed => SEALED.into(),
            Self::Public => format!("public-{}", hex::encode(&Sha256::digest(public_egress(ranges).to_string())[..4])),
            Self::Unguarded => "unguarded".into(),
        }
    }
}

fn public_egress(ranges: &ClosedRanges) -> Value {
    let closed = ranges.closed();
    let mut blocks = Vec::new();
    for whole in ["0.0.0.0/0", "2000::/3"].into_iter().filter_map(parse_range) {
        let except: Vec<_> = closed.iter().filter(|range| whole.contains(*range)).map(ToString::to_string).collect();
        let mut block = json!({"cidr": whole.to_string()});
        if !except.is_empty() {
            block["except"] = except.into();
        }
        blocks.push(json!({"ipBlock": block}));
    }
    blocks.extend(ranges.opened().iter().map(|range| json!({"ipBlock": {"cidr": range.to_string()}})));
    json!([{"to": blocks}, {"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]}])
}

/// Written as the server stores them, so that they can be compared.
fn policies(ranges: &ClosedRanges) -> [Value; 2] {
    let policy = |name: &str, label: &str| {
        let spec =
            json!({"podSelector": {"matchLabels": {NETWORK_LABEL: label}}, "policyTypes": ["Ingress", "Egress"]});
        let metadata = json!({"name": name, "labels": {"app.kubernetes.io/managed-by": "sealrun"}});
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
    };
    let label = Reach::Public.label(ranges);
    let mut public = policy(&format!("sealrun-{label}"), &label);
    public["spec"]["egress"] = public_egress(ranges);
    [policy("sealrun-deny-all", SEALED), public]
}

fn gap(reason: impl Into<String>, fix: &str) -> Gap {
    Gap { protection: "network".into(), reason: reason.into(), fix: fix.into() }
}

/// Puts the policies in place. Policies only add to each other, so another's can open what ours close: those are the gaps.
pub(crate) fn close(session: &Session, cancelled: Cancelled<'_>) -> Result<Vec<Gap>, Error> {
    let call = |verb, body| session.api.call(Call { verb, kind: Kind::NetworkPolicies, rest: "", body }, cancelled);
    let listed = call("list", None).map_err(|failure| failure.into_error("list network policies"))?;
    let ours = policies(&session.objects.closed_ranges);
    let present = each(&listed["items"]);
    for policy in &ours {
        let name = text(&policy["metadata"]["name"]);
        match present.iter().find(|found| found["metadata"]["name"] == name) {
            Some(found) if found["spec"] == policy["spec"] => {}
            Some(_) => {
                let message = format!("the network policy {name} is not as sealrun writes it");
                return Err(Error::Refused {
                    message,
                    hint: "delete it while no trial runs; sealrun makes it anew".into(),
                });
            }
            None => match call("create", Some(policy)) {
                Err(failure) if !failure.has_status(409) => return Err(failure.into_error("create a network policy")),
                _ => {}
            },
        }
    }
    let mut gaps = Vec::new();
    for policy in present.iter().filter(|found| ours.iter().all(|own| own["spec"] != found["spec"])) {
        let opens_pods_of = |reach| opens(&policy["spec"], &session.objects.helper(&[], reach)["metadata"]["labels"]);
        let kinds = [(Reach::Sealed, "sealed"), (Reach::Public, "public")];
        if let Some((_, kind)) = kinds.into_iter().find(|(reach, _)| opens_pods_of(*reach)) {
            let name = text(&policy["metadata"]["name"]);
            let reason = format!("the network policy {name} lets traffic reach or leave {kind} pods");
            gaps.push(gap(reason, "make it leave out pods with the label `sealrun/network`"));
        }
    }
    Ok(gaps)
}

fn opens(spec: &Value, labels: &Value) -> bool {
    let has_rules = |kind: &Value| !each(&spec[text(kind).to_lowercase()]).is_empty();
    each(&spec["policyTypes"]).iter().any(has_rules) && sealrun_cluster::matches_labels(&spec["podSelector"], labels)
}

/// Has a sealed pod, in its first moments, try to reach another pod and the API server.
pub(crate) fn try_out(session: &Arc<Session>, cancelled: Cancelled<'_>) -> Result<Vec<Gap>, Error> {
    let mut listener = session.objects.helper(&["listen", &LISTENER_PORT.to_string()], Reach::Unguarded);
    listener["spec"]["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": LISTENER_PORT}, "periodSeconds": 1});
    let listener = Pod::create(session, listener, Need::Half, cancelled)?;
    let address = listener.until(cancelled, |status| status.address.clone().filter(|_| status.is_ready))?;

    let port = LISTENER_PORT.to_string();
    // The kubelet fills in these variables.
    let arguments = ["knock", &address, &port, "$(KUBERNETES_SERVICE_HOST)", "$(KUBERNETES_SERVICE_PORT)"];
    let caller = Pod::create(session, session.objects.helper(&arguments, Reach::Sealed), Need::Grader, cancelled);
    let end = caller?.until(cancelled, |status| match &status.stage {
        Stage::Started(ended) => ended.first().map(|(_, end)| end.clone()),
        _ => None,
    })?;
    // It exits with 0 if nothing answered, and else with 10 plus the position of the first address that did.
    match end {
        End::Exited(0) => Ok(Vec::new()),
        End::Exited(10) => Ok(vec![gap(
            "a sealed pod reached another, so network policies do not hold here, and trials reach whatever pods can",
            "use a cluster whose network plugin enforces them from a pod's start, such as Calico or Cilium",
        )]),
        End::Exited(11) => Ok(vec![gap(
            "a sealed pod can reach the API server, though it has no token",
            "have the network plugin apply policies to traffic for nodes too",
        )]),
        other => Err(failed(format!("the pod that tries out the network policy failed: {other:?}"), "try again")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_policy_with_rules_for_sealed_pods_opens_them() {
        let labels = json!({NETWORK_LABEL: "sealed"});
        assert!(policies(&ClosedRanges::default()).iter().all(|policy| !opens(&policy["spec"], &labels)));
        let for_all = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]});
        assert!(opens(&for_all, &labels));
        let mut for_others = for_all;
        for_others["podSelector"] = json!({"matchExpressions": [{"key": NETWORK_LABEL, "operator": "DoesNotExist"}]});
        assert!(!opens(&for_others, &labels));
    }
}
