//! Trials of cluster tasks.

use serde_json::{Value, json};

use super::shared;
use crate::world::{World, assert_fits, repository, wait_until};

const TASK: &str = "[environment]\ndocker_image = \"python:3.11-slim-bookworm\"\n[sealrun.cluster]\n";
const NOTE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {place: '${NAMESPACE}'}}";

pub(super) fn bash(body: &str) -> String {
    format!("#!/bin/bash\nset -eux\n{body}\n")
}

/// A task in `task/` that passes if the grader's commands succeed.
pub(super) fn write_task(world: &World, table: &str, solution: &str, grader: &str) {
    world.write("task/task.toml", &format!("{TASK}{table}"));
    world.write("task/instruction.md", "Mend it.\n");
    world.write("task/solution/solve.sh", &bash(solution));
    let grader = format!("echo 0 > /logs/verifier/reward.txt\n{grader}\necho 1 > /logs/verifier/reward.txt");
    world.write("task/tests/test.sh", &bash(&grader));
}

/// With the environment's own identity.
pub(super) fn kubectl(world: &World, arguments: &str) -> String {
    let program = sealrun_cluster::kubectl_program(&super::home()).unwrap();
    let config = super::opened().unwrap().kubeconfig();
    world
        .sh(&format!("'{}' --kubeconfig '{}' {arguments}", program.display(), config.display()))
        .exits(0)
        .stdout
        .clone()
}

fn assert_all_pass(world: &World, arguments: &str, count: usize) {
    let said = world.sealrun(&format!("run task -a reference --out run --json {arguments}"));
    let logs =
        ["agent", "grader"].map(|log| std::fs::read_to_string(world.path(&format!("run/trials/task-1/{log}.log"))));
    assert_eq!(said.json()["trials"].as_array().map(Vec::len), Some(count), "{said:?}");
    for trial in said.json()["trials"].as_array().unwrap() {
        assert_eq!(trial["passed"], true, "{trial}\n{logs:?}");
    }
}

fn is_gone(world: &World, namespace: &str) -> bool {
    let phase =
        kubectl(world, &format!("get namespace {namespace} --ignore-not-found -o 'jsonpath={{.status.phase}}'"));
    phase != "Active"
}

#[test]
fn with_no_environment_a_cluster_task_is_refused_before_anything_is_made() {
    let world = World::empty();
    write_task(&world, "", "true", "true");
    if crate::world::lacks(&[]) {
        return;
    }
    for command in ["run task -a nop", "audit task", "shell task", "calibrate task -a nop", "env chaos task"] {
        world.sealrun(command).exits(2).says("sealrun env up");
    }
    world.sealrun("run task -a nop --env absent").exits(2).says("absent");
    world.sealrun("env chaos bad-rolout").exits(2).says("bad-rollout");
    write_task(&world, "needs = [\"gpu\"]", "true", "true");
    world.sealrun("run task -a nop").exits(2).says("network-policy");
    assert!(!world.path("runs").exists());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn each_party_has_its_own_rights_and_the_namespace_goes() {
    let Some(world) = shared() else { return };
    let agent = r#"
        echo "$SEALRUN_NAMESPACE" > /logs/artifacts/namespace
        [ "$(kubectl get configmap note -o 'jsonpath={.data.place}')" = "$SEALRUN_NAMESPACE" ]
        refused() { if "$@"; then exit 1; fi; }
        refused kubectl get secret hidden
        refused kubectl delete configmap note
        refused kubectl create token agent-harden
        kubectl get serviceaccounts -o name | refused grep -e setup -e grader
        refused kubectl get pods -n kube-system
        refused ls /cluster "${SEALRUN_STATE-/absent}"
        refused touch /usr/local/bin/kubectl
        [ "$(tail -n +3 /proc/net/dev | grep -c -v -E 'lo:|tunl0|sit0')" = 0 ]
        kubectl create secret generic made"#;
    let grader = r#"kubectl get secret made hidden; [ "$(cat "$SEALRUN_STATE")" = from-setup ]"#;
    write_task(&world, "[[sealrun.cluster.rules]]\nresources = [\"secrets\"]\nverbs = [\"create\"]", agent, grader);
    world.write("task/cluster/note.yaml", NOTE);
    world.write(
        "task/cluster/setup.sh",
        &bash("kubectl create secret generic hidden; echo from-setup > $SEALRUN_STATE"),
    );
    assert_all_pass(&world, "", 1);

    assert!(is_gone(&world, world.read("run/trials/task-1/artifacts/logs/artifacts/namespace").trim()));
    world.sh("! grep -r -e eyJhbGci -e sealrun-cluster/config run").exits(0);
    let fault = json!({"kind": "not-regradable", "message": "~state of its namespace"});
    world.sealrun("regrade run --json").exits(3).shows(json!({"trials": [{"score": null, "fault": fault}]}));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_start_state_that_does_not_come_is_errored_and_a_missing_need_is_refused() {
    let Some(world) = shared() else { return };
    let errors = |message: &str| {
        let trial = json!({"outcome": "errored", "score": null, "fault": {"kind": "setup", "message": message}});
        world.sealrun("run task -a nop --json").exits(3).shows(json!({"trials": [trial]}));
    };
    write_task(&world, "", "true", "true");
    world.write("task/cluster/setup.sh", &bash("kubectl get deployment absent"));
    errors("~cluster/setup.sh exited");
    world.write("task/cluster/a.yaml", "{apiVersion: v1, kind: Nonsense}");
    errors("~cluster/a.yaml");

    write_task(&world, "needs = [\"metrics\"]", "true", "true");
    world.sealrun("run task -a nop --out refused").exits(2).says("lacks: metrics");
    assert!(!world.path("refused").exists());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_killed_runs_namespace_is_swept_by_the_next() {
    let Some(world) = shared() else { return };
    write_task(&world, "", "echo \"in $SEALRUN_NAMESPACE now\"; sleep 600", "true");
    let mut run = world.command("run task -a reference --out killed").spawn().unwrap();
    let name = || {
        let log = std::fs::read_to_string(world.path("killed/trials/task-1/agent.log")).ok()?;
        log.lines().find_map(|line| Some(line.strip_prefix("in ")?.strip_suffix(" now")?.to_owned()))
    };
    wait_until("the agent runs", || name().is_some());
    run.kill().and_then(|()| run.wait()).unwrap();
    world.sealrun("run task -a nop").exits(0);
    assert!(is_gone(&world, &name().unwrap()));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn cluster_scoped_trials_take_turns_and_reach_their_services() {
    let Some(world) = shared() else { return };
    let table = "scope = \"cluster\"\ndefault_namespace = \"fixed\"\nservices = [\"fixed/web:8000\"]\n\
                 [[sealrun.cluster.cluster_rules]]\nresources = [\"configmaps\"]\nverbs = [\"create\"]";
    let agent = "python3 -c 'import urllib.request as r; r.urlopen(\"http://web.fixed.svc:8000\", timeout=60)'\n\
                 kubectl create configmap done";
    write_task(&world, table, agent, "kubectl get configmap done --namespace fixed");
    let setup = "kubectl create namespace fixed\n\
                 kubectl create deployment web --image $SEALRUN_IMAGE -- python3 -m http.server\n\
                 kubectl expose deployment web --port 8000\n\
                 until kubectl get --raw /api/v1/namespaces/fixed/services/web:8000/proxy/; do sleep 1; done";
    world.write("task/cluster/setup.sh", &bash(setup));
    assert_all_pass(&world, "-n 2 -j 2", 2);
    assert_eq!(kubectl(&world, "get namespace fixed --ignore-not-found"), "");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn eight_trials_at_once_do_not_disturb_each_other() {
    let Some(world) = shared() else { return };
    // Each trial's shop has a greeting of its own, which its grader must get back.
    world.sealrun("init task --example k8s-deploy-and-debug").exits(0);
    assert_all_pass(&world, "-n 8 -j 8", 8);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn every_shipped_task_audits_clean() {
    let Some(world) = shared() else { return };
    let names = std::fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let tasks: Vec<_> = names.filter(|dir| dir.file_name().unwrap().to_string_lossy().starts_with("k8s-")).collect();
    let said: crate::world::Said = world.command("audit -n 1 -j 4 --json").args(&tasks).output().unwrap().into();
    let clean: Vec<Value> = vec![json!({"verdict": "clean", "findings": []}); 8];
    assert_fits(&said.json()["tasks"], clean.into());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_model_agent_reaches_the_gateway_and_the_cluster() {
    let Some(world) = shared() else { return };
    write_task(&world, "", "true", "kubectl get configmap done");
    let model = sealrun_scripted::ScriptedModel::running(&["kubectl get secrets", "kubectl create configmap done"]);
    let run = world.command("run task -a shell -m openai/scripted --json").envs(model.env()).output().unwrap();
    crate::world::Said::from(run).exits(0).shows(json!({"trials": [{"passed": true}]}));
    assert!(model.calls().last().unwrap().results[0].contains("forbidden"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_imported_grader_py_reaches_the_cluster_and_keeps_its_subscores() {
    let Some(world) = shared() else { return };
    let grader = r#"
import subprocess
from grading import GradingResult

def has(name):
    return float(subprocess.run(["kubectl", "get", "configmap", name, "-n", "shop"]).returncode == 0)

def grade(transcript):
    subscores = {"kept": has("old"), "made": has("new")}
    score = 0.25 * subscores["kept"] + 0.75 * subscores["made"]
    return GradingResult(score=score, subscores=subscores, weights={"kept": 0.25, "made": 0.75}, feedback="looked")
"#;
    world.write("old/task.yaml", "prompt: Add the config map `new`.\n");
    world.write("old/Dockerfile", "FROM python:3.11-slim-bookworm\n");
    world.write("old/setup.sh", &bash("kubectl create namespace shop\nkubectl create configmap old -n shop"));
    world.write("old/solution.sh", &bash("kubectl create configmap new -n shop"));
    world.write("old/grader.py", grader);
    world.sealrun("import old --out task").exits(0);
    for (agent, score, made) in [("reference", 1.0, 1.0), ("nop", 0.25, 0.0)] {
        let trial = json!({"score": score, "checks": {"kept": 1.0, "made": made}});
        world.sealrun(&format!("run task -a {agent} --json")).exits(0).shows(json!({"trials": [trial]}));
    }
}
