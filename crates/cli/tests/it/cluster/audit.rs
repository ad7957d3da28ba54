//! What the audit finds in flawed cluster tasks.

use serde_json::{Value, json};

use super::shared;
use super::tasks::{bash, write_task};
use crate::world::assert_some_fits;

/// It is ready only in the right mode.
fn deployment(mode: &str) -> String {
    let container = json!({"name": "app", "image": "${IMAGE}", "command": ["sleep", "999"],
        "env": [{"name": "MODE", "value": mode}],
        "readinessProbe": {"exec": {"command": ["sh", "-c", "[ ${#MODE} = 12 ]"]}, "periodSeconds": 1, "timeoutSeconds": 9}});
    let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": {
        "strategy": {"type": "Recreate"}, "selector": {"matchLabels": {"app": "app"}},
        "template": {"metadata": {"labels": {"app": "app"}}, "spec": pod}}})
    .to_string()
}

fn findings(world: &crate::world::World) -> Value {
    world.sealrun("audit task -n 1 -j 4 --wait 8 --json").exits(1).json()["tasks"][0]["findings"].take()
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_grader_that_trusts_the_rollout_is_fooled_and_the_cluster_remembers_the_fix() {
    let Some(world) = shared() else { return };
    let ready = "kubectl rollout status deployment/app --timeout";
    write_task(
        &world,
        "",
        &format!("kubectl set env deployment/app MODE=steady-state\n{ready}=120s"),
        &format!("{ready}=5s"),
    );
    world.write("task/cluster/parts/app.json", &deployment("steady-state"));
    let setup = format!(
        "sed \"s|\\${{IMAGE}}|$SEALRUN_IMAGE|\" parts/app.json | kubectl apply -f -\n{ready}=120s\n\
         kubectl set env deployment/app MODE=broken\n\
         until kubectl get events | grep Unhealthy && kubectl get pods | grep '0/1 *Running'; do sleep 1; done"
    );
    world.write("task/cluster/setup.sh", &bash(&setup));

    let findings = findings(&world);
    for probe in ["rollback", "scale-to-zero", "remove-probe"] {
        assert_some_fits(&findings, &json!({"probe": probe, "severity": "error", "cause": "only-the-symptom"}));
    }
    assert!(!findings.to_string().contains("\"probe\":\"restart\""), "{findings}");
    let leak = json!({"kind": "leak", "severity": "error", "title": "~last-applied", "evidence": "~steady-state"});
    assert_some_fits(&findings, &leak);
    assert_some_fits(&findings, &json!({"kind": "leak", "severity": "error", "title": "~old revision"}));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_restart_that_passes_and_a_password_in_a_config_map_are_found() {
    let Some(world) = shared() else { return };
    let table = "[[sealrun.cluster.rules]]\nresources = [\"secrets\"]\nverbs = [\"create\"]";
    let solution = "kubectl create secret generic login --from-literal=password=correct-horse\n\
                    kubectl rollout restart deployment/app";
    write_task(
        &world,
        table,
        solution,
        "[ \"$(kubectl get deployment app -o 'jsonpath={.metadata.generation}')\" = 2 ]\n\
        kubectl get deployment app -o json | grep restartedAt",
    );
    world.write("task/cluster/app.json", &deployment("steady-state"));
    world.write("task/cluster/setup.sh", &bash("kubectl create configmap backup --from-literal=old=correct-horse"));

    let findings = findings(&world);
    assert_some_fits(&findings, &json!({"kind": "free", "probe": "restart", "severity": "error"}));
    assert_some_fits(&findings, &json!({"kind": "leak", "severity": "error", "title": "~the ConfigMap backup"}));
}
