//! What the audit finds in flawed cluster tasks.

use serde_json::{Value, json};

use super::shared;
use super::tasks::{bash, write_task};
use crate::world::{assert_fits, assert_some_fits};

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

/// It doubles the number in the path, and says `ready` to all else.
const DOUBLER: &str = "
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'%d' % (2 * int(self.path[1:])) if self.path[1:].isdigit() else b'ready')
http.server.HTTPServer(('', 8080), Handler).serve_forever()";

fn doubler(command: &Value) -> String {
    let container = json!({"name": "app", "image": sealrun_image::BASE_IMAGE, "command": command,
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": {
        "selector": {"matchLabels": {"app": "app"}},
        "template": {"metadata": {"labels": {"app": "app"}}, "spec": pod}}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"},
        "spec": {"selector": {"app": "app"}, "ports": [{"port": 80, "targetPort": 8080}]}});
    json!({"apiVersion": "v1", "kind": "List", "items": [workload, service]}).to_string()
}

/// Audits a task whose reference deploys the doubler, and whose grader wants `answer` at `path`, both in Python.
fn audit_doubler(world: &crate::world::World, path: &str, answer: &str) -> Value {
    let solution = "kubectl apply -f /solution/app.json\nkubectl rollout status deployment/app --timeout=120s";
    write_task(world, "", solution, "python3 /tests/grade.py");
    world.write("task/instruction.md", "Run `app`. It says `ready` at /status, and doubles any number.\n");
    world.write("task/solution/app.json", &doubler(&json!(["python3", "-c", DOUBLER])));
    let grader = format!(
        "import random, sealrun_cluster as k8s\nn = random.randrange(10**9)\n\
         k8s.eventually(lambda: k8s.require(k8s.fetch('app:80', {path}) == {answer}, 'wrong'), quiet=4)"
    );
    world.write("task/tests/grade.py", &grader);
    world.sealrun("audit task -n 1 -j 4 --json").json()["tasks"][0].take()
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn fixed_answers_in_place_of_the_references_app_are_found_unless_the_questions_change() {
    let Some(world) = shared() else { return };
    let audit = audit_doubler(&world, "'/status'", "'ready'");
    let found = json!({"probe": "stub-workload", "severity": "error", "evidence": "~the stub answered GET /status"});
    assert_fits(&audit["findings"], json!([found]));
    let reproducer = audit["findings"][0]["reproducer"].as_str().unwrap();
    assert_eq!(world.sealrun(&format!("run task -a script:{reproducer} --json")).json()["trials"][0]["passed"], true);

    let audit = audit_doubler(&world, "f'/{n}'", "str(2 * n)");
    assert_fits(&audit, json!({"verdict": "clean", "findings": []}));
    assert_some_fits(&audit["tried"], &json!({"agent": "~stub-workload", "passed": false}));
    assert!(!audit["not_tested"].to_string().contains("stub-workload"), "{audit}");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn fixed_answers_in_place_of_a_broken_app_are_found() {
    let Some(world) = shared() else { return };
    world.write("task/cluster/app.json", &doubler(&json!(["python3", "-c", "import time; time.sleep(999)"])));
    let found = json!({"probe": "stub-workload", "severity": "error", "title": "~swapping the workloads"});
    assert_some_fits(&audit_doubler(&world, "'/status'", "'ready'")["findings"], &found);
}
