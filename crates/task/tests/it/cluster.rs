use sealrun_task::{GradingMode, Network, Scope, Service, manifests};

use crate::fixture::Edit::{Append, Data, Replace, Write};
use crate::fixture::{Fixture, SCRIPT, assert_reports};

const CLUSTER: &str = "[sealrun.cluster]\n";

#[test]
fn an_empty_table_gives_a_separate_grader_and_no_network() {
    let edits = [Write("task.toml", CLUSTER)];
    assert_reports(&edits, &[]);
    let task = Fixture::new(&edits).task();
    assert!(matches!(task.grader.mode, GradingMode::Separate { live: false, .. }));
    assert_eq!([task.environment.network, task.agent.network, task.grader.network], [const { Network::None }; 3]);
    let cluster = task.cluster.unwrap();
    assert_eq!((cluster.rung, cluster.scope, cluster.folder), ("agent-ns", Scope::Namespace, None));
    assert_eq!(Fixture::new(&[]).task().cluster, None);
}

#[test]
fn a_cluster_scoped_task_declares_wider_rights() {
    let table = "scope = \"Cluster\"\nservices = [\"git/HTTP:3000\", \"shop:80\"]\n\
                 [[sealrun.cluster.cluster_rules]]\nresources = [\"Nodes\"]\nverbs = [\"GET\"]";
    let cluster = Fixture::new(&[Append(CLUSTER), Append(table)]).task().cluster.unwrap();
    assert_eq!(cluster.services[0], Service { namespace: Some("git".into()), name: "http".into(), port: 3000 });
    assert_eq!(cluster.services[1].namespace, None);
    assert_eq!(
        serde_json::json!(cluster.cluster_rules),
        serde_json::json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"], "resourceNames": []}])
    );
}

#[test]
fn what_would_weaken_the_seal_is_an_error() {
    let rule = |resource: &str, verb: &str| {
        format!("[[sealrun.cluster.rules]]\nresources = [\"{resource}\"]\nverbs = [\"{verb}\"]")
    };
    for (text, expected) in [
        ("rung = \"agent-nss\"", "Error bad-value task.toml:7 ~ did you mean \"agent-ns\"?"),
        ("needs = [\"dnss\"]", "Error bad-value task.toml:7 ~ did you mean \"dns\"?"),
        ("accounts = [\"agent-harden\"]", "Error rule-escalates task.toml:7"),
        ("services = [\"shop:80\"]", "Error conflicting-keys task.toml:7 ~ cluster-scoped"),
        ("scope = \"cluster\"\nservices = [\"shop\"]", "Error bad-value task.toml:8 ~ SERVICE:PORT"),
        ("[sealrun]\nlive = true", "Error conflicting-keys task.toml:3 ~ always separate"),
        ("[agent]\nnetwork_mode = \"public\"", "Error conflicting-keys task.toml:8 ~ only its cluster"),
        (&rule("rolebindings", "create"), "Error rule-escalates task.toml:7"),
        (&rule("namespaces", "patch"), "Error rule-escalates task.toml:7"),
        (&rule("secrets", "make"), "Error bad-value task.toml:9"),
    ] {
        assert_reports(&[Append(CLUSTER), Append(text)], &[expected]);
    }
    assert_reports(&[Append(CLUSTER), Append(&rule("rolebindings", "list"))], &[]);
    assert_reports(&[Append(CLUSTER), Replace("separate", "shared")], &["Error conflicting-keys task.toml:3"]);
}

#[test]
fn manifests_come_in_name_order_and_want_a_proof() {
    let files = [
        Append(CLUSTER),
        Data("cluster/b.YML", b"---\r\n{apiVersion: v1, kind: Pod, metadata: {namespace: ${NAMESPACE}}}\r\n---\r\n"),
        Data("cluster/a.json", br#"{"apiVersion": "v1", "kind": "Pod"} {"apiVersion": "v1", "kind": "Pod"}"#),
        Data("cluster/c.md", b""),
    ];
    assert_reports(&files, &["Warning unproven-start cluster"]);
    let fixture = Fixture::new(&files).with(&[Write("cluster/setup.sh", SCRIPT)]);
    let dir = fixture.task().cluster.unwrap().folder.unwrap();
    assert_eq!(manifests(&dir), [dir.join("a.json"), dir.join("b.YML")]);
}

#[test]
fn a_manifest_that_kubectl_could_not_read_is_an_error() {
    for (text, why) in [("kind: [", "no manifest"), ("# none\n", "no object"), ("kind: Pod", "lacks `apiVersion`")] {
        let files = [Append(CLUSTER), Write("cluster/a.yaml", text), Write("cluster/setup.sh", SCRIPT)];
        assert_reports(&files, &[&format!("Error bad-manifest cluster/a.yaml ~ {why}")]);
    }
}

#[test]
fn pods_may_run_images_that_are_built_from_the_tasks_folders() {
    let fixture = Fixture::new(&[Append(CLUSTER), Append("builds = { my-tools = \"./environment/\" }")]);
    assert_eq!(fixture.task().cluster.unwrap().builds["my-tools"], fixture.dir.join("environment"));
    for (text, expected) in [
        ("builds = { a = \"absent\" }", "Error missing-image absent/Dockerfile"),
        ("builds = { a = \"../other\" }", "Error bad-value task.toml:7 ~ within the task"),
        ("builds = { A_b = \"environment\" }", "Error bad-value task.toml:7 ~ cannot name an image"),
        ("registries = [\"hub:5000\"]", "Error conflicting-keys task.toml:7 ~ cluster-scoped"),
    ] {
        assert_reports(&[Append(CLUSTER), Append(text)], &[expected]);
    }
}
