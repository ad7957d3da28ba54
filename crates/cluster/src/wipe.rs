//! Removing what a trial or a person left, quickly.
//!
//! Deleting a namespace takes 5 s when it is empty, and over 40 s when a pod ignores TERM. Once a pod has begun its grace
//! period the kubelet does not shorten it, so pods must be deleted by us, and not by the garbage collector.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::environment::Cluster;
use crate::error::Result;
use crate::kubectl::{Kubectl, each, name_of, text};
use crate::rights::PART;
use crate::wait::{Watch, both};

const CONTROLLERS: &str = "cronjobs,deployments,statefulsets,daemonsets,jobs,replicasets,replicationcontrollers";
/// Kubernetes removes these itself, once it has done what they stand for.
const OWN_FINALIZERS: [&str; 4] =
    ["orphan", "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection", "batch.kubernetes.io/job-tracking"];
/// In a cluster that is not ours, a finalizer may belong to a controller that has work to do.
const FINALIZER_PATIENCE: Duration = Duration::from_secs(30);
const NAMESPACE_PATIENCE: Duration = Duration::from_secs(15);
/// What the owners of clusters have put into each new namespace.
const GOVERNANCE: &str =
    "networkpolicies,resourcequotas,limitranges,roles,rolebindings,serviceaccounts,secrets,configmaps";
/// Kinds that the cluster keeps up itself.
const UNTOUCHED: [&str; 5] = ["events", "nodes", "csinodes", "ipaddresses", "certificatesigningrequests"];

/// Gives every pod of a namespace a second to end, and keeps others from taking their place.
pub(crate) fn end_pods(kubectl: &Kubectl) -> Result<()> {
    kubectl.delete(&[CONTROLLERS, "--all", "--cascade=orphan"])?;
    kubectl.delete(&["pods", "--all", "--grace-period=1"])
}

/// Whether this is a pod that will go with no more help.
pub(crate) fn is_ending_pod(object: &Value) -> bool {
    let about = &object["metadata"];
    object["kind"] == "Pod" && !about["deletionTimestamp"].is_null() && about["finalizers"].is_null()
}

fn kinds(kubectl: &Kubectl, namespaced: bool) -> Result<String> {
    let scope = format!("--namespaced={namespaced}");
    let reply = kubectl.attempt(&["api-resources", "--verbs=list,delete", "--output=name", &scope], "")?;
    // One broken extension fails the command, though all the rest is listed.
    let listed = if reply.stdout.is_empty() { reply.or_fail("kubectl api-resources")? } else { reply.stdout };
    let wanted = |kind: &&str| !UNTOUCHED.contains(&kind.split('.').next().unwrap_or_default());
    Ok(listed.lines().filter(wanted).collect::<Vec<_>>().join(","))
}

/// All of these kinds that we may list. What we may not list, no account of ours could have made.
fn list(kubectl: &Kubectl, kinds: &str) -> Result<Vec<Value>> {
    let reply = kubectl.attempt(&["get", kinds, "--output=json"], "")?;
    let is_harmless = |line: &str| line.starts_with("Warning") || line.contains("(Forbidden)");
    let listed = if reply.stderr.lines().all(is_harmless) { reply.stdout } else { reply.or_fail("kubectl get")? };
    let mut listed: Value = crate::error::Doing::doing(serde_json::from_str(&listed), "read kubectl's answer")?;
    Ok(listed["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
}

/// As `KIND.VERSION.GROUP`.
fn kind_of(object: &Value) -> String {
    let api = text(&object["apiVersion"]);
    let (group, version) = api.split_once('/').unwrap_or(("", api));
    format!("{}.{version}.{group}", text(&object["kind"]))
}

pub(crate) fn reference(object: &Value) -> String {
    format!("{}/{}", kind_of(object), name_of(object))
}

/// Deletes what `look` finds until it finds nothing.
fn remove_all(cluster: &Cluster, kubectl: &Kubectl, mut look: impl FnMut() -> Result<Vec<Value>>) -> Result<()> {
    let patience = if cluster.is_throwaway() { Duration::ZERO } else { FINALIZER_PATIENCE };
    let (mut left, started) = (Vec::new(), Instant::now());
    let removed = Watch::NONE.until("all was removed", 120, || {
        left = look()?;
        let fresh = left.iter().filter(|object| object["metadata"]["deletionTimestamp"].is_null());
        let fresh: Vec<_> = fresh.map(reference).collect();
        for some in fresh.chunks(500) {
            kubectl.delete(&some.iter().map(String::as_str).chain(["--grace-period=1"]).collect::<Vec<_>>())?;
        }
        let is_foreign = |finalizer: &Value| !OWN_FINALIZERS.contains(&text(finalizer));
        let is_held = |object: &&Value| {
            !object["metadata"]["deletionTimestamp"].is_null()
                && each(&object["metadata"]["finalizers"]).iter().any(is_foreign)
        };
        for held in left.iter().filter(is_held).filter(|_| started.elapsed() >= patience) {
            // It may have gone meanwhile.
            kubectl.attempt(
                &["patch", &reference(held), "--type=merge", r#"--patch={"metadata":{"finalizers":null}}"#],
                "",
            )?;
        }
        Ok(left.is_empty())
    });
    let names = left.iter().take(10).map(|object| format!("{} {}", text(&object["kind"]), name_of(object)));
    removed.map_err(|error| error.or_hint(format!("still there: {}", names.collect::<Vec<_>>().join(", "))))
}

fn namespaced_kinds<'a>(cluster: &'a Cluster, kubectl: &Kubectl) -> Result<&'a str> {
    if let Some(kinds) = cluster.kinds.get() {
        return Ok(kinds);
    }
    kinds(kubectl, true).map(|kinds| cluster.kinds.get_or_init(|| kinds).as_str())
}

/// Empties kubectl's namespace, but for what is kept and what the cluster puts in every namespace.
pub(crate) fn empty(cluster: &Cluster, kubectl: &Kubectl, is_kept: &dyn Fn(&Value) -> bool) -> Result<()> {
    let ((), all_kinds) = both(|| end_pods(kubectl), || namespaced_kinds(cluster, kubectl))?;
    let is_given = |object: &Value| {
        matches!(
            (text(&object["kind"]), name_of(object)),
            ("ServiceAccount", "default")
                | ("ConfigMap", "kube-root-ca.crt" | "openshift-service-ca.crt" | "istio-ca-root-cert")
        )
    };
    let left_of = |kinds: &str| -> Result<Vec<Value>> {
        Ok(list(kubectl, kinds)?.into_iter().filter(|object| !is_kept(object) && !is_given(object)).collect())
    };
    // Each kind costs a request, so the wait looks only at those that were found. A pod may make more while it ends.
    let (mut found, mut awaited_pods) = (BTreeSet::new(), false);
    remove_all(cluster, kubectl, || {
        let mut left = Vec::new();
        if !found.is_empty() {
            left = left_of(&Vec::from_iter(found.clone()).join(","))?;
        }
        if left.is_empty() && (found.is_empty() || std::mem::take(&mut awaited_pods)) {
            left = left_of(all_kinds)?;
        }
        awaited_pods |= left.iter().any(|object| object["kind"] == "Pod");
        found.extend(left.iter().map(kind_of));
        Ok(left)
    })
}

/// What others have put into a namespace that holds only the ladder and the shop of ours.
pub(crate) fn governance(kubectl: &Kubectl) -> Result<BTreeSet<String>> {
    let is_theirs = |object: &&Value| object["metadata"]["labels"][PART].is_null() && name_of(object) != "shop";
    Ok(list(kubectl, GOVERNANCE)?.iter().filter(is_theirs).map(reference).collect())
}

/// Old events would tell of the last scenario.
pub(crate) fn forget_events(kubectl: &Kubectl) -> Result<()> {
    kubectl.attempt(&["delete", "--raw", &format!("/api/v1/namespaces/{}/events", kubectl.namespace)], "").map(drop)
}

/// Waits for the pods that are ending now. Asking again and again would take CPU from a small node.
pub(crate) fn await_ending_pods(kubectl: &Kubectl) -> Result<()> {
    let ending: Vec<_> =
        kubectl.items(&["get", "pods"])?.iter().filter(|pod| is_ending_pod(pod)).map(reference).collect();
    if ending.is_empty() {
        return Ok(());
    }
    let wait = ["wait", "--for=delete", "--timeout=120s"].into_iter().chain(ending.iter().map(String::as_str));
    kubectl.within(Kubectl::USUAL_LIMIT * 3).run(&wait.collect::<Vec<_>>()).map(drop)
}

/// Every cluster-scoped object, and all in `default`.
fn shared_objects(cluster: &Cluster) -> Result<Vec<Value>> {
    let kubectl = cluster.kubectl().in_namespace("default");
    list(&kubectl, &format!("{},{}", kinds(&kubectl, false)?, kinds(&kubectl, true)?))
}

pub(crate) fn baseline(cluster: &Cluster) -> Result<BTreeSet<String>> {
    Ok(shared_objects(cluster)?.iter().map(reference).collect())
}

/// Ends the pods of these namespaces, and has them deleted. From then on nothing can be created in them.
fn close_namespaces(kubectl: &Kubectl, names: &[&str]) -> Result<()> {
    let close = |name: &str| end_pods(&kubectl.in_namespace(name)).and(kubectl.delete(&["namespace", name]));
    let side_by_side = |some: &[&str]| {
        std::thread::scope(|scope| {
            let threads: Vec<_> = some.iter().map(|name| scope.spawn(|| close(name))).collect();
            threads.into_iter().try_for_each(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    };
    names.chunks(8).map(side_by_side).fold(Ok(()), Result::and)
}

/// Kubernetes empties a namespace itself. We do so only for one that lingers, as it does when a finalizer holds it.
fn await_namespaces(cluster: &Cluster, kubectl: &Kubectl, names: &[&str]) -> Result<()> {
    let started = Instant::now();
    loop {
        let all = kubectl.items(&["get", "namespaces"])?;
        let mut left = all.iter().map(name_of).filter(|name| names.contains(name)).peekable();
        if left.peek().is_none() || started.elapsed() > NAMESPACE_PATIENCE {
            return left.try_for_each(|name| empty(cluster, &kubectl.in_namespace(name), &|_| false));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Removes the shared objects that are new since the baseline.
pub(crate) fn restore(cluster: &Cluster, baseline: &BTreeSet<String>) -> Result<()> {
    let kubectl = cluster.kubectl().in_namespace("default");
    let new = || {
        Ok(shared_objects(cluster)?
            .into_iter()
            .filter(|object| !baseline.contains(&reference(object)))
            .collect::<Vec<_>>())
    };
    let found = new()?;
    // A task's admission policies may be all that confines the agent's pods, so those lose their rights first.
    let grants: Vec<_> = found.iter().filter(|object| object["kind"] == "ClusterRoleBinding").map(reference).collect();
    let _ =
        grants.chunks(500).try_for_each(|some| kubectl.delete(&some.iter().map(String::as_str).collect::<Vec<_>>()));
    let spaces = kubectl.items(&["get", "namespaces"])?;
    let spaces: Vec<_> = spaces.iter().filter(|space| !baseline.contains(&reference(space))).map(name_of).collect();
    let closed = close_namespaces(&kubectl, &spaces);
    // These could refuse the other deletions.
    for gate in found.iter().filter(|object| text(&object["apiVersion"]).starts_with("admissionregistration.")) {
        kubectl.delete(&[&reference(gate)])?;
    }
    closed.or_else(|_| close_namespaces(&kubectl, &spaces))?;
    await_namespaces(cluster, &kubectl, &spaces)?;
    if found.iter().any(|object| object["kind"] == "Pod") {
        end_pods(&kubectl)?;
    }
    remove_all(cluster, &kubectl, new)
}
