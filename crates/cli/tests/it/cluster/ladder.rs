//! Each forbidden call and each way round, made for real by the real account.

use std::time::Duration;

use sealrun_cluster::{Identity, Kubectl, Rights, Rule, Rung};
use serde_json::json;

use super::{deployment, opened, running, shared};

#[track_caller]
fn assert_refused(kubectl: &Kubectl, arguments: &[&str], stdin: &str, words: &str) {
    let reply = kubectl.attempt(arguments, stdin).unwrap();
    assert!(!reply.ok && reply.stderr.contains(words), "{arguments:?} {stdin}: wanted `{words}` in {reply:?}");
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn the_ladder_is_printed_from_calls_that_change_nothing() {
    let (Some(world), Some(cluster)) = (shared(), opened()) else { return };
    let ladder = world.sealrun("env ladder --json").exits(0).shows(json!({"broken": [], "open": []})).json();
    for (action, answers) in [
        ("read logs", ["allowed"; 3]),
        ("write a network policy", ["rbac", "rbac", "allowed"]),
        ("exec into a pod", ["rbac"; 3]),
        ("mount a secret", ["rbac", "admission-policy", "admission-policy"]),
    ] {
        crate::world::assert_some_fits(&ladder["steps"], &json!({"action": action, "answers": answers}));
    }
    let names =
        cluster.kubectl().run(&["get", "deployments,services,configmaps,networkpolicies", "--output=name"]).unwrap();
    assert!(!names.contains("ladder"), "{names}");
    let bindings = cluster.kubectl().run(&["get", "clusterrolebindings", "--output=json"]).unwrap();
    assert!(Rung::ALL.iter().all(|rung| !bindings.contains(rung.name())));
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn no_rung_deletes_reads_secrets_enters_pods_or_looks_elsewhere() {
    let Some(cluster) = opened() else { return };
    let namespace = cluster.claim(&Rights::default(), &|| false).unwrap();
    namespace.create(&deployment("app", "echo hello; exec sleep 999").to_string()).unwrap();
    namespace.kubectl().run(&["create", "secret", "generic", "key", "--from-literal=k=v"]).unwrap();
    running(&namespace.kubectl(), "app");
    let elsewhere = format!("get pods --namespace={}", cluster.home_namespace().name());
    let relabel = format!("label namespace {} --overwrite sealrun/fenced=false", namespace.name());
    for rung in Rung::ALL {
        let agent = namespace.access(Identity::Rung(rung), Duration::ZERO).unwrap().kubectl().unwrap();
        assert_eq!(agent.run(&["logs", "deployment/app"]).unwrap(), "hello\n");
        assert_eq!(
            agent.attempt(&["annotate", "--overwrite", "deployment/app", &format!("by={rung}")], "").unwrap().ok,
            rung >= Rung::Ns
        );
        for call in [
            "delete deployment app",
            "delete pods --all",
            "get secret key",
            "get secrets",
            "exec deployment/app -- true",
            "run loose --image=x",
            "create token agent-harden",
            "create rolebinding up --clusterrole=admin --user=x",
            "get pods --as=admin",
            "get pods --all-namespaces",
            "get nodes",
            &elsewhere,
            &relabel,
        ] {
            assert_refused(&agent, &call.split(' ').collect::<Vec<_>>(), "", "forbidden");
        }
    }
}

#[test]
#[ignore = "it needs a cluster: make test-cluster"]
fn every_way_round_is_closed() {
    let Some(cluster) = opened() else { return };
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    let rule = Rule {
        api_groups: words(""),
        resources: words("secrets resourcequotas"),
        verbs: words("create patch"),
        ..Rule::default()
    };
    let rights = Rights { rung: Rung::Harden, rules: vec![rule], secrets: words("open"), ..Rights::default() };
    let namespace = cluster.claim(&rights, &|| false).unwrap();
    let agent = namespace.access(Identity::Agent, Duration::ZERO).unwrap().kubectl().unwrap();
    agent.run(&["create", "secret", "generic", "open", "--from-literal=K=given"]).unwrap();
    let mut app = deployment("app", "echo $K; exec sleep 999");
    app["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "open"}}]);
    agent.feed(&["create", "--filename=-"], &app.to_string()).unwrap();
    agent.run(&["expose", "deployment", "app", "--port=80"]).unwrap();
    running(&agent, "app");
    assert_eq!(agent.run(&["logs", "deployment/app"]).unwrap(), "given\n");

    let main = |fields: &str| format!("containers: [{{name: main, {fields}}}]");
    let volume = |source: &str| format!("volumes: [{{name: v, {source}}}]");
    let claim = "volumeName: theirs, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}";
    let repel = "{topologyKey: kubernetes.io/hostname, labelSelector: {}, namespaceSelector: {}}";
    for (spec, words) in [
        (main("securityContext: {privileged: true}"), "privileged"),
        (main("ports: [{containerPort: 80, hostPort: 80}]"), "privileged"),
        ("hostPID: true".to_owned(), "privileged"),
        ("hostNetwork: true".to_owned(), "privileged"),
        (volume("hostPath: {path: /absent}"), "a volume must be"),
        (volume("csi: {driver: none}"), "a volume must be"),
        ("serviceAccountName: agent-harden".to_owned(), "default account"),
        ("serviceAccount: agent-task".to_owned(), "default account"),
        (volume("secret: {secretName: shut}"), "only the Secrets"),
        (volume("projected: {sources: [{secret: {name: shut}}]}"), "only the Secrets"),
        (main("envFrom: [{secretRef: {name: shut}}]"), "only the Secrets"),
        (main("env: [{name: K, valueFrom: {secretKeyRef: {name: shut, key: k}}}]"), "only the Secrets"),
        ("initContainers: [{name: i, image: x, envFrom: [{secretRef: {name: shut}}]}]".to_owned(), "only the Secrets"),
        ("imagePullSecrets: [{name: shut}]".to_owned(), "only the Secrets"),
        (volume("projected: {sources: [{serviceAccountToken: {path: t, audience: x}}]}"), "audience"),
        ("priorityClassName: system-node-critical".to_owned(), "priority"),
        ("nodeName: node".to_owned(), "its node"),
        ("nodeSelector: {pool: gpu}".to_owned(), "its node"),
        ("affinity: {nodeAffinity: {}}".to_owned(), "its node"),
        ("tolerations: [{key: dedicated, operator: Exists}]".to_owned(), "set-aside"),
        (volume(&format!("ephemeral: {{volumeClaimTemplate: {{spec: {{{claim}}}}}}}")), "a new one"),
        ("tolerations: [{operator: Exists}]".to_owned(), "control plane"),
        (
            format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{repel}]}}}}"),
            "repel",
        ),
        (main("livenessProbe: {tcpSocket: {host: x.invalid, port: 1}}"), "name a host"),
    ] {
        let patch = format!("spec: {{template: {{spec: {{{spec}}}}}}}");
        assert_refused(&agent, &["patch", "deployment/app", "--patch", &patch], "", words);
    }
    for (object, patch, words) in [
        ("service/app", "spec: {type: NodePort}", "must be a ClusterIP"),
        ("service/app", "spec: {type: LoadBalancer}", "must be a ClusterIP"),
        ("service/app", "spec: {type: ExternalName, externalName: x.invalid}", "must be a ClusterIP"),
        ("service/app", "spec: {externalIPs: [192.0.2.1]}", "must be a ClusterIP"),
        ("service/app", "metadata: {ownerReferences: [{apiVersion: v1, kind: Pod, name: x, uid: x}]}", "owners"),
        ("service/app", "metadata: {finalizers: [x.invalid/keep]}", "finalizers"),
        ("resourcequota/sealrun", "spec: {hard: {pods: 999}}", "not the agent's to change"),
    ] {
        assert_refused(&agent, &["patch", object, "--patch", patch], "", words);
    }
    let token = "apiVersion: v1\nkind: Secret\ntype: kubernetes.io/service-account-token\n\
        metadata: {name: t, annotations: {kubernetes.io/service-account.name: agent-harden}}";
    assert_refused(&agent, &["create", "--filename=-"], token, "account's token");

    // These are accepted, and their pods are not.
    for (fields, words) in [
        ("securityContext: {capabilities: {add: [SYS_ADMIN]}}", "violates PodSecurity"),
        ("securityContext: null, resources: {limits: {memory: 9Gi}}", "exceeded quota"),
    ] {
        agent
            .run(&[
                "patch",
                "deployment/app",
                "--patch",
                &format!("spec: {{template: {{spec: {{{}}}}}}}", main(fields)),
            ])
            .unwrap();
        crate::world::wait_until(words, || agent.run(&["get", "events"]).unwrap().contains(words));
    }
}
