//! Telling a pod that others kept off the nodes from one that asks for more than any node has.

use serde_json::Value;

/// What Kubernetes's own pods are taken to need of a node.
const SYSTEM_SHARE: f64 = 0.1;
const UNITS: [(&str, f64); 9] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
];

fn quantity(value: &Value) -> Option<f64> {
    let text = value.as_str()?;
    let scaled = UNITS.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, *scale)));
    let (number, scale) = scaled.unwrap_or((text, 1.0));
    number.parse::<f64>().ok().map(|number| number * scale)
}

/// A pod that had to wait for room.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CrowdedOut {
    pub(super) pod: String,
    /// What the nodes lacked, in the scheduler's words.
    pub(super) lack: &'static str,
}

/// A pod of the namespace that had to wait for room, if the namespace alone would have had enough.
///
/// `objects` are its pods, events and quotas. Where the nodes cannot be listed, all within the quota should have fitted.
pub(super) fn crowded_out(objects: &[Value], nodes: &[Value]) -> Option<CrowdedOut> {
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let fits = |node: &Value| {
        ["cpu", "memory"].into_iter().all(|resource| {
            let key = format!("requests.{resource}");
            let asked = of_kind("ResourceQuota").find_map(|quota| quantity(&quota["status"]["used"][&key]));
            let room = quantity(&node["status"]["allocatable"][resource]);
            asked.zip(room).is_some_and(|(asked, room)| asked <= room * (1.0 - SYSTEM_SHARE))
        })
    };
    if !nodes.is_empty() && !nodes.iter().any(fits) {
        return None;
    }
    of_kind("Event").filter(|event| event["reason"] == "FailedScheduling").find_map(|event| {
        let message = event["message"].as_str()?;
        let lack =
            ["Insufficient cpu", "Insufficient memory", "Too many pods"].into_iter().find(|l| message.contains(l))?;
        let pod = of_kind("Pod").find(|pod| pod["metadata"]["uid"] == event["involvedObject"]["uid"])?;
        Some(CrowdedOut { pod: pod["metadata"]["name"].as_str()?.to_owned(), lack })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_namespace_that_would_fit_alone_is_crowded_out() {
        let judge = |cpu: &str, message: &str, uid: &str| {
            let objects = [
                json!({"kind": "ResourceQuota", "status": {"used": {"requests.cpu": cpu, "requests.memory": "1Gi"}}}),
                json!({"kind": "Pod", "metadata": {"name": "shop", "uid": "a"}}),
                json!({"kind": "Event", "reason": "FailedScheduling", "message": message, "involvedObject": {"uid": uid}}),
            ];
            crowded_out(&objects, &[json!({"status": {"allocatable": {"cpu": "2", "memory": "8000000Ki"}}})])
        };
        let shop = CrowdedOut { pod: "shop".into(), lack: "Insufficient cpu" };
        assert_eq!(judge("500m", "1 Insufficient cpu.", "a"), Some(shop));
        assert_eq!(judge("2", "1 Insufficient cpu.", "a"), None);
        assert_eq!(judge("500m", "1 Insufficient example.org/gpu.", "a"), None);
        assert_eq!(judge("500m", "1 Insufficient cpu.", "gone"), None);
    }
}
