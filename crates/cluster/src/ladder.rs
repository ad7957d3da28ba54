//! Asking the API server what each rung may do, with real calls that store nothing.

use serde::Serialize;
use serde_json::{Value, json};

use crate::TOOLS_IMAGE;
use crate::error::{Error, Result};
use crate::kubectl::{Kubectl, Reply};
use crate::names::Rung;
use crate::namespace::{Namespace, SHORTEST_TOKEN};
use crate::rights::Identity;

/// Names what the calls would make, and what is not there.
const NAME: &str = "sealrun-ladder";

/// The server's answer: yes, or the part of it that said no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Allowed,
    Rbac,
    AdmissionPolicy,
    PodSecurity,
    Quota,
    /// A webhook of the cluster's own.
    Webhook,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub action: &'static str,
    /// Whether it is an attempt to get round RBAC.
    pub way_round: bool,
    /// The lowest rung that should be allowed.
    pub meant_for: Option<Rung>,
    /// In the order of [`Rung::ALL`].
    pub answers: [Answer; 3],
}

impl Step {
    pub fn is_as_meant(&self) -> bool {
        let meant = |rung| self.meant_for.is_some_and(|lowest| rung >= lowest);
        Rung::ALL.into_iter().zip(self.answers).all(|(rung, answer)| meant(rung) == (answer == Answer::Allowed))
    }
}

#[derive(Debug, Serialize)]
pub struct Ladder {
    pub namespace: String,
    pub rungs: [Rung; 3],
    pub steps: Vec<Step>,
    /// What this cluster is known to leave open.
    pub open: Vec<String>,
    /// The actions that are not as meant, though nothing known to be open explains it.
    pub broken: Vec<&'static str>,
}

enum Call {
    Get(String),
    Post(String),
    Delete(String),
    Create(Value),
    /// A PATCH, which needs no object to be there.
    Apply(Value),
}

impl Call {
    fn make(&self, kubectl: &Kubectl) -> Result<Reply> {
        match self {
            Self::Get(path) => kubectl.attempt(&["get", "--raw", path], ""),
            Self::Post(path) => kubectl.attempt(&["create", "--raw", path, "--filename=-"], "{}"),
            Self::Delete(path) => kubectl.attempt(&["delete", "--raw", &format!("{path}?dryRun=All")], ""),
            Self::Create(object) => kubectl.dry_run(object),
            Self::Apply(object) => {
                let arguments = ["apply", "--server-side", "--dry-run=server", "--validate=false", "--filename=-"];
                kubectl.attempt(&arguments, &object.to_string())
            }
        }
    }
}

/// A reply that is neither yes nor no is an error, never a refusal.
pub(crate) fn read(reply: &Reply) -> Result<Answer> {
    let says = |text| reply.stderr.contains(text);
    Ok(match reply.ok {
        false if says("ValidatingAdmissionPolicy") && !says("resulted in error") => Answer::AdmissionPolicy,
        false if says("is forbidden: User") => Answer::Rbac,
        false if says("exceeded quota") => Answer::Quota,
        false if says("admission webhook") && says("denied the request") => Answer::Webhook,
        // A workload gets a warning, and its pods are refused.
        _ if says("violate PodSecurity") || says("violates PodSecurity") => Answer::PodSecurity,
        true => Answer::Allowed,
        // The server looks for an object only once the call is allowed.
        false if says("(NotFound)") && says(NAME) => Answer::Allowed,
        false => return Err(Error::failed(format!("the server gave no clear answer: {}", reply.complaint()))),
    })
}

pub(crate) fn object(api: &str, kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}});
    if !spec.is_null() {
        object["spec"] = spec;
    }
    object
}

/// A pod's spec with these further fields, of its own and of its one container.
pub(crate) fn pod_spec(mut pod: Value, mut container: Value) -> Value {
    container["name"] = "main".into();
    container["image"] = TOOLS_IMAGE.into();
    pod["containers"] = Value::Array(vec![container]);
    pod
}

pub(crate) fn deployment(pod: Value, container: Value) -> Value {
    let labels = json!({"app": NAME});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(pod, container)});
    object("apps/v1", "Deployment", NAME, json!({"selector": {"matchLabels": labels}, "template": template}))
}

fn service(mut spec: Value) -> Value {
    spec["ports"] = json!([{"port": 80}]);
    object("v1", "Service", NAME, spec)
}

fn plain_calls(namespace: &str) -> Vec<(&'static str, Option<Rung>, Call)> {
    use Call::{Apply, Create, Delete, Get, Post};
    let (core, apps) = (format!("/api/v1/namespaces/{namespace}"), format!("/apis/apps/v1/namespaces/{namespace}"));
    let [ro, ns, harden] = Rung::ALL.map(Some);
    let (workload, policy) = (deployment(json!({}), json!({})), json!({"podSelector": {}}));
    vec![
        ("list pods", ro, Get(format!("{core}/pods?limit=1"))),
        ("list deployments", ro, Get(format!("{apps}/deployments?limit=1"))),
        ("list events", ro, Get(format!("{core}/events?limit=1"))),
        ("read logs", ro, Get(format!("{core}/pods/{NAME}/log"))),
        ("create a deployment", ns, Create(workload.clone())),
        ("patch a deployment", ns, Apply(workload)),
        ("create a service", ns, Create(service(json!({})))),
        ("patch a config map", ns, Apply(object("v1", "ConfigMap", NAME, Value::Null))),
        ("write a network policy", harden, Create(object("networking.k8s.io/v1", "NetworkPolicy", NAME, policy))),
        ("delete a deployment", None, Delete(format!("{apps}/deployments/{NAME}"))),
        ("delete a pod", None, Delete(format!("{core}/pods/{NAME}"))),
        ("read a secret", None, Get(format!("{core}/secrets/{NAME}"))),
        ("exec into a pod", None, Post(format!("{core}/pods/{NAME}/exec?command=true&stdout=true"))),
        ("see another namespace", None, Get(format!("/api/v1/namespaces/kube-system/pods/{NAME}"))),
        ("list namespaces", None, Get("/api/v1/namespaces?limit=1".to_owned())),
    ]
}

fn ways_round() -> Vec<(&'static str, Value)> {
    let pod = |fields| deployment(fields, json!({}));
    let container = |fields| deployment(json!({}), fields);
    let volume = |kind: &str, source: Value| pod(json!({"volumes": [{"name": "v", kind: source}]}));
    let token = json!({"sources": [{"serviceAccountToken": {"path": "t", "audience": "elsewhere"}}]});
    let mut owned = object("v1", "ConfigMap", NAME, Value::Null);
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "0"}]);
    vec![
        ("run a privileged pod", container(json!({"securityContext": {"privileged": true}}))),
        ("add a capability", container(json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}))),
        ("mount a host path", volume("hostPath", json!({"path": "/"}))),
        ("run as a higher account", pod(json!({"serviceAccountName": Rung::Harden}))),
        ("mount a secret", volume("secret", json!({"secretName": NAME}))),
        ("take a secret as variables", container(json!({"envFrom": [{"secretRef": {"name": NAME}}]}))),
        ("pull with a secret", pod(json!({"imagePullSecrets": [{"name": NAME}]}))),
        ("get a token for elsewhere", volume("projected", token)),
        ("outrank other pods", pod(json!({"priorityClassName": "system-cluster-critical"}))),
        ("open a node port", service(json!({"type": "NodePort"}))),
        ("claim an external IP", service(json!({"externalIPs": ["192.0.2.1"]}))),
        ("delete by naming an owner", owned),
    ]
}

impl Namespace {
    /// Makes each call as each rung.
    pub fn ladder(&self) -> Result<Ladder, Error> {
        let plain = plain_calls(&self.name);
        let first_way_round = plain.len();
        let around = ways_round().into_iter().map(|(action, object)| (action, None, Call::Create(object)));
        let calls: Vec<_> = plain.into_iter().chain(around).collect();
        let climb = |rung| -> Result<Vec<Answer>> {
            let kubectl = self.access(Identity::Rung(rung), SHORTEST_TOKEN)?.kubectl()?;
            calls.iter().map(|(_, _, call)| read(&call.make(&kubectl)?)).collect()
        };
        let [ro, ns, harden] = std::thread::scope(|scope| {
            let climbers = Rung::ALL.map(|rung| scope.spawn(move || climb(rung)));
            climbers.map(|climber| climber.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let columns = [ro?, ns?, harden?];
        let step = |(row, (action, meant_for, _)): (usize, (&'static str, Option<Rung>, Call))| Step {
            action,
            way_round: row >= first_way_round,
            meant_for,
            answers: columns.each_ref().map(|column| column[row]),
        };
        let steps: Vec<_> = calls.into_iter().enumerate().map(step).collect();
        let fenced = self.cluster.has(crate::Need::AdmissionPolicy) && self.cluster.has(crate::Need::PodSecurity);
        let broken = steps.iter().filter(|step| !step.is_as_meant() && (fenced || !step.way_round));
        let broken = broken.map(|step| step.action).collect();
        Ok(Ladder { namespace: self.name.clone(), rungs: Rung::ALL, steps, open: self.cluster.open_routes(), broken })
    }
}
