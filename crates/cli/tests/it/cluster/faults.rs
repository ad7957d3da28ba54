//! A cluster that fails is no zero, and an agent cannot make it seem to.

use serde_json::{Value, json};

use super::tasks::{bash, write_task};
use super::{deployment, opened, shared};
use crate::world::{Said, World, wait_until};

/// Keeps one of the test cluster's programs stopped, until it is dropped.
struct Frozen(&'static str);

impl Frozen {
    fn new(program: &'static str) -> Self {
        let frozen = Self(program);
        frozen.signal("STOP");
        frozen
    }

    /// The node has a PID namespace of its own, in which the program's id is looked up.
    fn signal(&self, name: &str) {
        let mut command = opened().unwrap().on_node("sh".as_ref()).unwrap();
        assert!(command.args(["-c", &format!("kill -{name} $(pidof {})", self.0)]).status().unwrap().success());
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal("CONT");
    }
}

fn errored(message: &str) -> Value {
    json!({"trials": [{"outcome": "errored", "score": null, "fault": {"kind": "cluster", "message": message}}]})
}

/// Runs an agent that does `work` while `meanwhile` is called. Its grader always fails it.
fn run_while<T>(world: &World, work: &str, meanwhile: impl FnOnce() -> T) -> Said {
    write_task(world, "", &format!("echo begun; {work}"), "false");
    let mut command = world.command("run task -a reference --out run --json");
    let run = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let log = world.path("run/trials/task-1/agent.log");
    wait_until("the agent runs", || std::fs::read_to_string(&log).is_ok_and(|text| text.contains("begun")));
    let _held = meanwhile();
    run.wait_with_output().unwrap().into()
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_api_server_that_was_silent_for_the_agent_errors_the_trial() {
    let Some(world) = shared() else { return };
    let work = "while kubectl get pods --request-timeout 2s; do :; done; sleep 12; echo gave-up";
    let log = world.path("run/trials/task-1/agent.log");
    let freeze = || {
        let _frozen = Frozen::new("kube-apiserver");
        wait_until("the agent gives up", || std::fs::read_to_string(&log).unwrap().contains("\ngave-up"));
    };
    run_while(&world, work, freeze).exits(3).shows(errored("~could not be reached"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_outage_in_which_the_server_still_answers_errors_the_trial_though_it_is_over() {
    let Some(world) = shared() else { return };
    // With its store stopped, the server takes connections and answers, but serves nothing.
    let work = "while kubectl get serviceaccount default --request-timeout 8s; do :; done\n\
                echo gave-up; until kubectl get --raw /readyz; do sleep 1; done";
    let log = world.path("run/trials/task-1/agent.log");
    let freeze = || {
        let _frozen = Frozen::new("etcd");
        wait_until("the agent gives up", || std::fs::read_to_string(&log).unwrap().contains("\ngave-up"));
    };
    run_while(&world, work, freeze).exits(3).shows(errored("~could not be reached"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_outage_of_dns_errors_the_trial_though_it_is_over() {
    let (Some(world), Some(cluster)) = (shared(), opened()) else { return };
    let system = cluster.kubectl().in_namespace("kube-system");
    let interrupt_dns = || {
        system.run(&["delete", "pods", "--selector=k8s-app=kube-dns"]).unwrap();
        let is_back = ["wait", "pods", "--selector=k8s-app=kube-dns", "--for=condition=Ready", "--timeout=5s"];
        wait_until("DNS is back", || system.attempt(&is_back, "").unwrap().ok);
        let log = world.read("run/trials/task-1/agent.log");
        let namespace = log.lines().find_map(|line| line.strip_prefix("in ")).unwrap();
        system.in_namespace(namespace).run(&["create", "configmap", "over"]).unwrap();
    };
    let work = "echo in $SEALRUN_NAMESPACE; until kubectl get configmap over; do sleep 1; done";
    run_while(&world, work, interrupt_dns).exits(3).shows(errored("~DNS has been down"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_stopped_controller_manager_errors_the_trial() {
    let Some(world) = shared() else { return };
    // It changes the Deployment until the change goes unseen.
    let work = "kubectl create deployment web --image none --replicas 0; n=1\n\
                while kubectl wait deployment/web --for \"jsonpath={.status.observedGeneration}=$n\" --timeout 5s\n\
                do kubectl set env deployment/web N=$((++n)); done";
    run_while(&world, work, || Frozen::new("kube-controller-manager")).exits(3).shows(errored("~controller manager"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_agent_cannot_stage_an_outage() {
    let Some(world) = shared() else { return };
    let mut spoilt = deployment("web", "true");
    spoilt["spec"]["selector"]["matchExpressions"] = json!([{"key": "pod-template-hash", "operator": "DoesNotExist"}]);
    let mut greedy = deployment("greedy", "true");
    greedy["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"example.org/gpu": "1"}});
    let work = format!(
        "echo '{spoilt}' | kubectl create -f -; echo '{greedy}' | kubectl create -f -\n\
         port=$(kubectl config view -o 'jsonpath={{..server}}' | sed 's/.*://')\n\
         for _ in 1 2 3; do echo nonsense > /dev/tcp/127.0.0.1/$port; done; sleep 2; echo staged"
    );
    write_task(&world, "", &work, "false");
    let graded = json!({"trials": [{"outcome": "graded", "score": 0}]});
    world.sealrun("run task -a reference --out run --json").exits(0).shows(graded);
    assert!(world.read("run/trials/task-1/agent.log").ends_with("staged\n"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_pod_that_others_crowd_out_errors_the_trial() {
    let (Some(world), Some(cluster)) = (shared(), opened()) else { return };
    let kubectl = cluster.kubectl().in_namespace("default");
    let cores = kubectl.run(&["get", "nodes", "--output=jsonpath={..allocatable.cpu}"]).unwrap();
    let asking = |name, millicores: u32| {
        let mut asking = deployment(name, "exec sleep 999");
        let pod = &mut asking["spec"]["template"]["spec"];
        pod["terminationGracePeriodSeconds"] = 1.into();
        pod["containers"][0]["resources"] = json!({"requests": {"cpu": format!("{millicores}m")}});
        asking.to_string()
    };
    kubectl.feed(&["create", "--filename=-"], &asking("hog", cores.parse::<u32>().unwrap() * 1000 - 400)).unwrap();
    super::running(&kubectl, "hog");
    let work = format!(
        "echo '{}' | kubectl create -f -; until kubectl get events | grep FailedScheduling; do sleep 1; done",
        asking("web", 500)
    );
    write_task(&world, "", &work, "false");
    let said = world.sealrun("run task -a reference --json");
    kubectl.run(&["delete", "deployment/hog", "--cascade=foreground"]).unwrap();
    said.exits(3).shows(errored("~run fewer trials at once"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_cluster_scoped_agent_finds_no_account_to_borrow() {
    let Some(world) = shared() else { return };
    let table = "scope = \"cluster\"\n[[sealrun.cluster.cluster_rules]]\n\
                 resources = [\"pods\", \"serviceaccounts\"]\nverbs = [\"create\", \"list\"]";
    let agent = r#"
        read -r office account _ < <(kubectl get serviceaccounts --all-namespaces | grep "$SEALRUN_NAMESPACE-setup")
        [ "$office" != "$SEALRUN_NAMESPACE" ]
        pod='{"spec": {"serviceAccountName": "'$account'", "securityContext": {"runAsNonRoot": true,
          "seccompProfile": {"type": "RuntimeDefault"}}, "containers": [{"name": "a", "image": "a",
          "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}}'
        kubectl run thief --image a --namespace "$office" --overrides "$pod" 2>&1 | grep 'exceeded quota'
        kubectl create configmap refused"#;
    write_task(&world, table, agent, "kubectl get configmap refused");
    world.write("task/cluster/setup.sh", &bash("kubectl get nodes"));
    world.sealrun("run task -a reference --json").exits(0).shows(json!({"trials": [{"passed": true}]}));
}
