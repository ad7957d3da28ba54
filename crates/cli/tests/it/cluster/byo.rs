//! `byo`, against the shared cluster.

use sealrun_cluster::Cluster;
use serde_json::{Value, json};

use super::{home, opened};
use crate::world::World;

/// A world with its own home, whose kubeconfig has the shared cluster as the context `lab`.
fn borrower(cluster: &Cluster, token: Option<&str>) -> World {
    let mut world = World::empty();
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    (config["contexts"][0]["name"], config["current-context"]) = ("lab".into(), "lab".into());
    if let Some(token) = token {
        config["users"][0]["user"]["token"] = token.trim().into();
    }
    world.write(".kube/config", &config.to_string());
    let kubectl = sealrun_cluster::kubectl_program(&home()).unwrap();
    world.variables.push(("PATH", format!("{}:/usr/bin:/bin", kubectl.parent().unwrap().display())));
    world
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn byo_refuses_a_lived_in_cluster_and_anothers_namespace_and_removes_only_its_own() {
    let Some(cluster) = opened() else { return };
    // This keeps a cluster-scoped test from taking what is made here for its own litter.
    let _turn = cluster.claim(&sealrun_cluster::Rights::default(), &|| false).unwrap();
    let (world, admin) = (borrower(&cluster, None), cluster.kubectl());
    let (before, system) = (world.read(".kube/config"), admin.in_namespace("kube-system"));
    system.run(&words("create deployment billing --image=none --replicas=0")).unwrap();
    let crowded = world.sealrun("env up byo --handle guest --acknowledge lab --max-system-workloads 0");
    system.run(&words("delete deployment billing")).unwrap();
    crowded.exits(1).says("1 unusual workloads, more than 0: billing");

    admin.run(&words("create namespace agentic-guest-theirs")).unwrap();
    world.sealrun("env up byo --handle guest-theirs --acknowledge lab").exits(1).says("did not create it");
    // As a controller of the cluster's owner would.
    let guest = admin.in_namespace("agentic-guest");
    let inject = || guest.attempt(&words("create rolebinding owners --clusterrole=view --user=owner"), "").unwrap().ok;
    let up = std::thread::scope(|scope| {
        scope.spawn(|| crate::world::wait_until("the namespace is there", inject));
        world.sealrun("env up byo --handle guest --acknowledge lab --json")
    });
    up.exits(0).shows(json!({"context": "lab", "namespace": "agentic-guest", "throwaway": false}));
    assert_eq!(world.read(".kube/config"), before);
    guest.run(&words("create rolebinding later --clusterrole=view --user=x")).unwrap();
    world.sealrun("env reset").exits(0);
    let bindings = guest.run(&words("get rolebindings --output=name")).unwrap();
    assert!(bindings.contains("owners") && !bindings.contains("later"), "{bindings}");
    world.write(".kube/config", &before.replace("127.0.0.1", "moved.invalid"));
    world.sealrun("env up byo --handle guest --acknowledge lab").exits(1).says("pinned to another cluster");
    let verified = world.sealrun("env verify --json").exits(0).json();
    crate::world::assert_some_fits(&verified["abilities"], &json!({"name": "network-policy", "available": true}));
    crate::world::assert_some_fits(&verified["abilities"], &json!({"name": "cluster-scope", "available": false}));

    let all = || admin.run(&words("get namespaces,validatingadmissionpolicies --output=name")).unwrap();
    world.sealrun("env nuke --dry-run").exits(0).says("namespace/agentic-guest\n");
    assert!(all().contains("sealrun-guest-"));
    world.sealrun("env nuke").exits(0).says("To be deleted");
    assert_eq!(
        all().lines().filter(|name| name.contains("guest")).collect::<Vec<_>>(),
        ["namespace/agentic-guest-theirs"]
    );
    admin.run(&words("delete namespace agentic-guest-theirs --wait=false")).unwrap();
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn without_the_right_to_install_a_policy_byo_says_what_stays_open() {
    let Some(cluster) = opened() else { return };
    let place = cluster.claim(&sealrun_cluster::Rights::default(), &|| false).unwrap();
    let (admin, name) = (place.kubectl(), place.name());
    admin.run(&words("create serviceaccount tenant")).unwrap();
    let world = borrower(&cluster, Some(&admin.run(&words("create token tenant")).unwrap()));
    world.sealrun("env up byo --handle tenant --acknowledge lab").exits(1).says("cannot be judged");

    admin
        .run(&words(&format!("create clusterrole {name} --verb=* --resource=namespaces,resourcequotas,limitranges")))
        .unwrap();
    for role in [name, "admin"] {
        admin
            .run(&words(&format!(
                "create clusterrolebinding {name}-{role} --clusterrole={role} --serviceaccount={name}:tenant"
            )))
            .unwrap();
    }
    world.sealrun("env up byo --handle tenant --acknowledge lab").exits(0).says("With no admission policy");
    let ladder = world.sealrun("env ladder --json").exits(0).json();
    for (action, answer) in
        [("mount a secret", "allowed"), ("mount a host path", "pod-security"), ("open a node port", "quota")]
    {
        crate::world::assert_some_fits(
            &ladder["steps"],
            &json!({"action": action, "answers": ["rbac", answer, answer]}),
        );
    }
    world.sealrun("env nuke").exits(0);
    admin
        .run(&words(&format!(
            "delete clusterrole/{name} clusterrolebinding/{name}-{name} clusterrolebinding/{name}-admin"
        )))
        .unwrap();
}
