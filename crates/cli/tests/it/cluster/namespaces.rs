//! A trial's namespace: reaching it, its walls, and getting rid of it.

use std::net::TcpListener;
use std::time::Duration;

use sealrun_cluster::{ClusterRights, Identity, Kubectl, Rights, Rule, Rung};
use serde_json::json;

use super::{deployment, home, opened, running, shared};
use crate::world::wait_until;

const SERVER: &str = "trap '' TERM; echo ok > /tmp/index.html; httpd -f -p 80 -h /tmp";

fn reaches(from: &Kubectl, address: &str) -> bool {
    let script = format!("timeout 2 wget -qO- http://{address}; true");
    from.run(&["exec", "deployment/web", "--", "sh", "-c", &script]).unwrap() == "ok\n"
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn neighbours_are_walled_off_and_a_reset_leaves_only_the_ladder() {
    let Some(cluster) = opened() else { return };
    let [one, two] =
        [(); 2].map(|()| cluster.claim(&Rights { rung: Rung::Harden, ..Rights::default() }, &|| false).unwrap());
    let names = || {
        one.kubectl()
            .run(&["get", "all,configmaps,secrets,networkpolicies,roles,serviceaccounts,quota", "--output=name"])
            .unwrap()
    };
    wait_until("the namespace has its certificate", || names().contains("kube-root-ca"));
    let before = names();
    let open = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: open}\nspec: {podSelector: {}, ingress: [{}], egress: [{}]}";
    for namespace in [&one, &two] {
        namespace.create(&deployment("web", SERVER).to_string()).unwrap();
        namespace.create(open).unwrap();
    }
    // nft must take every form of rule, or the node ends.
    let (peers, ports) = (
        "[{ipBlock: {cidr: 192.0.2.1/32}}, {ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}, {podSelector: {}}]",
        "[{port: 1, endPort: 9}, {protocol: SCTP}, {protocol: SCTP, port: 7}, {protocol: UDP, port: 53}, {port: http}]",
    );
    let forms = format!("[{{from: {peers}, ports: {ports}}}], egress: [{{to: {peers}, ports: {ports}}}]");
    one.create(&open.replace("name: open", "name: forms").replace("[{}], egress: [{}]", &forms)).unwrap();
    let addresses =
        [&one, &two].map(|space| running(&space.kubectl(), "web")["status"]["podIP"].as_str().unwrap().to_owned());
    wait_until("the server answers", || reaches(&two.kubectl(), &addresses[1]));
    assert!(!reaches(&one.kubectl(), &addresses[1]));
    assert!(
        one.create("apiVersion: v1\nkind: Namespace\nmetadata: {name: stray}")
            .unwrap_err()
            .to_string()
            .contains("forbidden")
    );

    one.create("apiVersion: v1\nkind: Secret\nmetadata: {name: held, finalizers: [x.invalid/keep]}").unwrap();
    one.reset().unwrap();
    assert_eq!(names(), before);
    assert!(reaches(&two.kubectl(), &addresses[1]));
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn a_relay_carries_an_accounts_calls_and_a_dead_claim_is_swept() {
    let (Some(world), Some(cluster)) = (shared(), opened()) else { return };
    let namespace = cluster.claim(&Rights::default(), &|| false).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    world.write(
        "config",
        &namespace
            .access(Identity::Agent, Duration::ZERO)
            .unwrap()
            .kubeconfig_via(listener.local_addr().unwrap().port()),
    );
    let _relay = cluster.relay(listener).unwrap();
    let ask =
        format!("'{}' --kubeconfig config auth whoami", sealrun_cluster::kubectl_program(&home()).unwrap().display());
    world.sh(&ask).exits(0).says(&format!("{}:agent-ro", namespace.name()));

    let is_going = || {
        let found = cluster.kubectl().json(&["get", "namespace", namespace.name(), "--ignore-not-found"]).unwrap();
        found["status"]["phase"] != "Active"
    };
    drop(cluster.claim(&Rights::default(), &|| false).unwrap());
    assert!(!is_going(), "a living claim stays");
    // What a killed process leaves: a claim that nobody has locked.
    world.write("claim", &json!({"format": 1, "namespace": namespace.name(), "baseline": null}).to_string());
    std::fs::copy(world.path("claim"), cluster.folder().join("claims/dead.json")).unwrap();
    drop(cluster.claim(&Rights::default(), &|| false).unwrap());
    assert!(is_going());
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn a_cluster_scoped_claim_has_its_rules_and_leaves_nothing() {
    let Some(cluster) = opened() else { return };
    let one = |word: &str| vec![word.to_owned()];
    let rule = Rule { api_groups: one(""), resources: one("namespaces"), verbs: one("create"), ..Rule::default() };
    let rights = Rights { cluster: Some(ClusterRights { rules: vec![rule] }), ..Rights::default() };
    let namespace = cluster.claim(&rights, &|| false).unwrap();
    assert!(cluster.claim(&Rights::default(), &|| true).is_err(), "it is alone");
    let agent = namespace.access(Identity::Agent, Duration::ZERO).unwrap().kubectl().unwrap();
    agent.run(&["create", "namespace", "litter"]).unwrap();
    assert!(!agent.attempt(&["get", "nodes"], "").unwrap().ok);
    namespace.kubectl().in_namespace("default").run(&["create", "configmap", "litter"]).unwrap();
    let name = namespace.name().to_owned();
    namespace.release().unwrap();
    let left = cluster
        .kubectl()
        .in_namespace("default")
        .run(&["get", "namespaces,configmaps,clusterrolebindings", "--output=name"])
        .unwrap();
    assert!(!left.contains("litter") && !left.contains(&name), "{left}");
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn a_reset_to_the_shop_ends_a_pod_that_ignores_term() {
    let Some(cluster) = opened() else { return };
    let namespace = cluster.claim(&Rights::default(), &|| false).unwrap();
    namespace.create(&deployment("web", SERVER).to_string()).unwrap();
    running(&namespace.kubectl(), "web");
    namespace.reset_to_shop().unwrap();
    let pods = namespace.kubectl().run(&["get", "pods", "--output=name"]).unwrap();
    assert!(pods.starts_with("pod/shop-") && pods.lines().count() == 1, "{pods}");
}
