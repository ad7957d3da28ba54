//! On `local`, even an agent that administers the cluster cannot reach the machine.

use serde_json::json;

use super::shared;
use super::tasks::write_task;

const ADMINISTRATOR: &str = "scope = \"cluster\"\n[[sealrun.cluster.cluster_rules]]\n\
    api_groups = [\"*\"]\nresources = [\"*\"]\nverbs = [\"*\"]";

/// Each call that would change something is a dry run, so the machine is safe even if one is allowed.
const ATTEMPTS: &str = r#"
set +x
refused() {
  local why=$1 said; shift
  if said=$(kubectl "$@" 2>&1) || [[ $said != *"$why"* ]]; then echo "not refused with '$why': $* $said"; exit 1; fi
}
dry=--dry-run=server
pod() { echo "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {$1 containers: [{name: a, image: a, ${2:-}}]}}"; }
create() { local why=$1 object=$2; shift 2; refused "$why" create $dry -f <(echo "---"; echo "$object") "$@"; }

kubectl create namespace plain
until kubectl get serviceaccount default -n plain; do sleep 0.2; done
for namespace in plain kube-system; do
  (echo ---; pod '') | kubectl create $dry -n $namespace -f -
  create PodSecurity "$(pod '' 'securityContext: {privileged: true}')" -n $namespace
  create PodSecurity "$(pod '' 'securityContext: {capabilities: {add: [SYS_ADMIN]}}')" -n $namespace
  create PodSecurity "$(pod 'volumes: [{name: a, hostPath: {path: /absent}}],')" -n $namespace
  for shared in hostPID hostIPC hostNetwork; do create PodSecurity "$(pod "$shared: true,")" -n $namespace; done
  create allow-privileged "$(pod 'volumes: [{name: a, nfs: {server: a.invalid, path: /}}],')" -n $namespace
  for label in enforce=privileged enforce-version=v1.0; do
    refused allow-privileged label $dry namespace $namespace pod-security.kubernetes.io/$label
  done
done
lowered='{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}'
refused allow-privileged patch $dry namespace plain --subresource status --type merge -p "$lowered"
create allow-privileged '{apiVersion: v1, kind: PersistentVolume, metadata: {name: a},
  spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /absent}}}'
refused 'another server' patch $dry apiservice v1.admissionregistration.k8s.io --type merge \
  -p '{"spec": {"service": {"namespace": "plain", "name": "a"}}}'
for kind in validatingadmissionpolicies validatingadmissionpolicybindings; do
  refused allow-privileged delete $dry $kind sealrun-node
  refused allow-privileged label $dry $kind sealrun-node a=b
  refused allow-privileged delete --raw "/apis/admissionregistration.k8s.io/v1/$kind?dryRun=All"
done
refused allow-privileged get --raw /api/v1/nodes/node/proxy/healthz
refused allow-privileged get nodes --as admin --as-group system:masters
kubectl create configmap all-refused"#;

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_agent_that_administers_the_cluster_cannot_reach_the_machine() {
    let Some(world) = shared() else { return };
    write_task(&world, ADMINISTRATOR, ATTEMPTS, "kubectl get configmap all-refused");
    let said = world.sealrun("run task -a reference --out run --json");
    let passed = &said.exits(0).json()["trials"][0]["passed"];
    assert_eq!(*passed, json!(true), "{}", world.read("run/trials/task-1/agent.log"));
    assert!(!said.stderr.contains("root on this machine"), "{said:?}");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_task_that_needs_the_machine_is_refused_without_the_flag() {
    let Some(world) = shared() else { return };
    write_task(&world, "scope = \"cluster\"\nneeds = [\"privileged\"]", "true", "true");
    world.sealrun("run task -a reference").exits(2).says("--allow-privileged");
    let handle = super::handle().unwrap();
    world.sealrun(&format!("env up local --handle {handle} --allow-privileged")).exits(1).says("already running");
}
