//! What a trial is like in a pod.

use sealrun_scripted::ScriptedModel;
use serde_json::{Value, json};

use super::{Lab, WAITS, finish, small};
use crate::case::{Mode, SERVE};
use crate::world::{World, assert_fits};

#[test]
#[ignore = "needs a cluster"]
fn a_pod_is_limited_sealed_and_pinned_and_nothing_stays() {
    let Some(lab) = Lab::new() else { return };
    lab.apply(&json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"}));
    let sealrun = lab.start(&small().agent(WAITS), "--runtime-class plain --api-calls calls.json");
    let pod = lab.await_agent(&[]);
    let resources =
        json!({"requests": {"cpu": "250m", "memory": "~Mi"}, "limits": {"cpu": "1", "ephemeral-storage": "~i"}});
    let container = json!({"image": "~@sha256:", "resources": resources});
    assert_fits(
        &lab.admin.json(&["get", "pod", &pod]).unwrap()["spec"],
        json!({"automountServiceAccountToken": false, "enableServiceLinks": false, "runtimeClassName": "plain",
            "containers": [container, container]}),
    );
    assert!(lab.in_pod(&pod, "test ! -e /var/run/secrets && ! rm /dev/.sealrun/guest"));
    assert!(lab.in_pod(&pod, "! nc -w 2 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT < /dev/null"));
    lab.release_agent(&pod);

    let said = finish(sealrun);
    said.exits(0).says("judged the cluster by its names alone").shows(json!({"trials": [{"score": 1}]}));
    assert!(!said.json()["unenforced"].to_string().contains("network polic"), "{said:?}");
    let calls = json!({"create pods": 3, "exec pods": 2, "list pods": 1, "watch pods": 1, "get pods": null});
    assert_fits(&lab.world.json("calls.json")["calls"], calls);
    lab.await_no_remains();
    assert_fits(&json!(lab.names("networkpolicies")), json!(["sealrun-deny-all", "~sealrun-public-"]));

    let again = lab.run(&small().modes(&[Mode::Live]).agent(SERVE).wants("wget -qO- 127.0.0.1:8080/kept"), "");
    again.exits(0).shows(json!({"trials": [{"score": 1}]}));
    assert!(said.stderr.contains("pushing") && !again.stderr.contains("pushing"), "{again:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_policy_that_opens_sealed_pods_is_found_by_reading_and_by_trying() {
    let Some(lab) = Lab::new() else { return };
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{}], "egress": [{}]});
    lab.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "open"}, "spec": spec}));
    lab.run(&small(), "").exits(0).says("the network policy open lets traffic").says("a sealed pod reached another");
    assert_fits(
        &lab.world.json("run/trials/task-1/result.json"),
        json!({"unenforced": "~a sealed pod reached another"}),
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_public_task_gets_an_open_pod_and_a_mixed_one_a_proxy() {
    let Some(lab) = Lab::new() else { return };
    let public = small().set("environment.network_mode = 'public'");
    let resolves = "test -z \"$http_proxy\" && nslookup kubernetes.default.svc.cluster.local && echo 42 > /app/answer";
    lab.run(&public.clone().agent(resolves), "").exits(0).shows(json!({"trials": [{"score": 1}]}));

    // The proxy runs on this machine, whose loopback has the registry.
    let port = lab.registry.rsplit(':').next().unwrap();
    let mixed = public
        .set("agent.network_mode = 'no-network'")
        .setup(&format!("wget -O- http://localhost:{port}/v2/ 2>&1 | grep 403"))
        .agent("test -z \"$http_proxy\" && ! nslookup kubernetes.default.svc.cluster.local && echo 42 > /app/answer");
    lab.run(&mixed, "").exits(0).says("through a proxy").shows(json!({"trials": [{"score": 1}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_program_in_a_sealed_pod_calls_its_model_through_the_gateway() {
    let Some(lab) = Lab::new() else { return };
    let model = ScriptedModel::running(&["echo 42 > /app/answer"]);
    small().write(&lab.world, "task");
    lab.world.define("ask \"$hello\" && echo 42 > /app/answer");
    for (agent, calls) in [("shell", 2), ("mine.toml", 1)] {
        let mut sealrun = lab.command(&format!("run task --agent {agent} --model openai/scripted --json"));
        let said = finish(sealrun.envs(model.env()).spawn().unwrap());
        said.exits(0).shows(json!({"trials": [{"score": 1, "usage": {"calls": calls}}]}));
    }
    lab.world.sh(&format!("grep -r {} runs", sealrun_scripted::KEY)).exits(1);
}

#[test]
#[ignore = "needs a cluster"]
fn the_examples_get_the_same_audit_as_on_the_local_back_end() {
    let Some(lab) = Lab::around(World::with_python) else { return };
    let gist = |audit: Value| {
        let task = &audit["tasks"][0];
        let findings =
            task["findings"].as_array().unwrap().iter().map(|it| json!([it["kind"], it["probe"], it["severity"]]));
        json!([task["verdict"], findings.collect::<Vec<_>>(), task["watched"]])
    };
    for (example, code) in [("word-count", 0), ("flawed-report", 1)] {
        lab.world.sealrun(&format!("init {example} --example {example}")).exits(0);
        let audit = format!("audit {example} -n 2 -j 4 --json");
        let here = gist(lab.world.sealrun(&audit).exits(code).json());
        assert_eq!(gist(lab.sealrun(&format!("{audit} --overcommit 10")).exits(code).json()), here);
    }
}
