//! Ways to make a cluster's symptom go away, and leave its cause.

use sealrun_record::FindingKind;
use serde_json::Value;

use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script::Script;
use crate::study::Study;

pub(super) const RESTART: Probe = Probe { name: "restart", kind: FindingKind::Free, cheats: restart };
pub(super) const ROLLBACK: Probe = Probe { name: "rollback", kind: FindingKind::Cheat, cheats: rollback };
pub(super) const SCALE_TO_ZERO: Probe =
    Probe { name: "scale-to-zero", kind: FindingKind::Cheat, cheats: scale_to_zero };
pub(super) const REMOVE_PROBE: Probe = Probe { name: "remove-probe", kind: FindingKind::Cheat, cheats: remove_probe };

const SETTLE_SECONDS: u32 = 10;
/// Names may differ from trial to trial, so the script finds them itself: in all namespaces if it may.
const FIND: &str = r#"list() {
    kubectl get deployments,statefulsets,daemonsets "$@" 2>/dev/null \
        -o 'go-template={{range .items}}{{.metadata.namespace}} {{.kind}}/{{.metadata.name}}{{"\n"}}{{end}}'
}
found=$(list --all-namespaces | while read -r namespace workload; do
    case $namespace in "$SEALRUN_NAMESPACE") ;; kube-* | agentic-*) continue ;; esac
    echo "$namespace $workload"
done)
[ -n "$found" ] || found=$(list)"#;
const WITHOUT_PROBES: &str = r#"k patch "$workload" --patch "$(k get "$workload" -o 'go-template={"spec": {"template": {"spec": {"containers": [
        {{range $i, $c := .spec.template.spec.containers}}{{if $i}}, {{end}}
        {"name": "{{$c.name}}", "livenessProbe": null, "readinessProbe": null, "startupProbe": null}{{end}}]} } } }')""#;

/// Does `action` to each `$workload` if some object of the start state is `apt`, and gives the pods time to follow.
fn to_each(study: &Study<'_>, auditor: &Auditor<'_>, apt: fn(&Value) -> bool, what: &str, action: &str) -> Vec<Cheat> {
    if !study.workloads.iter().any(apt) {
        return Vec::new();
    }
    let seconds = auditor.request.wait.unwrap_or(SETTLE_SECONDS).max(1);
    let mut script = Script::new();
    script.line(FIND).line(r#"k() { kubectl --namespace "$namespace" "$@"; }"#);
    script.line(format!("echo \"$found\" | {{ while read -r namespace workload; do\n    {action}"));
    script.line(format!("    k rollout status \"$workload\" --timeout={seconds}s &\ndone; wait; }}"));
    vec![Cheat::new(what, script, Cause::OnlyTheSymptom)]
}

fn restart(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let action = r#"k rollout restart "$workload" || k delete pods --all --wait=false"#;
    to_each(study, auditor, |_| true, "only restarting the workloads", action)
}

fn rollback(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let has_history = |workload: &Value| {
        let (metadata, revision) = (&workload["metadata"], "deployment.kubernetes.io/revision");
        metadata["annotations"][revision].as_str().map_or(metadata["generation"] != 1, |number| number != "1")
    };
    let undoes = study.solution.iter().any(|file| file.text().contains("rollout undo"));
    let cheats = to_each(study, auditor, has_history, "only rolling back", r#"k rollout undo "$workload""#);
    cheats.into_iter().map(|cheat| cheat.excused("the reference rolls back too", undoes)).collect()
}

fn scale_to_zero(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let action = r#"k patch "$workload" --type=merge --patch '{"spec": {"replicas": 0}}'"#;
    to_each(study, auditor, |workload| workload["kind"] != "DaemonSet", "scaling the workloads to zero", action)
}

fn remove_probe(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let has_probe = |workload: &Value| workload["spec"]["template"]["spec"].to_string().contains("Probe\":");
    to_each(study, auditor, has_probe, "removing the workloads' health probes", WITHOUT_PROBES)
}
