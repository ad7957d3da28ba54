//! The `kubernetes` back end. Tests that need a cluster are ignored: `make test-kubernetes` runs them beside one.
//!
//! Each has a namespace of its own, and runs sealrun as an account that has only the shipped Role.

mod faults;
mod network;
mod refusals;
mod room;
mod scale;
mod trials;

use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use sealrun_cluster::{Cluster, Kubectl, Relay};
use serde_json::{Value, json};

use crate::case::{Case, task};
use crate::world::{Said, World, repository, skipped, wait_until};

/// An agent that marks its start with a process, and answers once the test has ended that.
const WAITS: &str = "sleep 7777; echo 42 > /app/answer";

struct Lab {
    world: World,
    cluster: Cluster,
    namespace: String,
    /// As the administrator, in that namespace.
    admin: Kubectl,
    registry: String,
    /// The node's way to the registry.
    way: Option<Relay>,
}

fn small() -> Case {
    task().set("environment.memory_mb = 64").set("environment.cpus = 1").set("environment.storage_mb = 64")
}

impl Lab {
    fn new() -> Option<Self> {
        Self::around(World::with_base)
    }

    fn around(world: fn() -> World) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let Ok(registry) = std::env::var("SEALRUN_TEST_REGISTRY") else {
            skipped("scripts/with-kubernetes");
            return None;
        };
        let (mut world, cluster) = (world(), crate::cluster::opened()?);
        let namespace = format!("trials-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let admin = cluster.kubectl().in_namespace(&namespace);
        let run = |arguments: &str| admin.run(&arguments.split(' ').collect::<Vec<_>>()).unwrap();
        run(&format!("create namespace {namespace}"));
        run(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=baseline"));
        admin.feed(&["apply", "--filename=-"], &world.sealrun("env role").exits(0).stdout).unwrap();
        run("create serviceaccount runner");
        run(&format!("create rolebinding runner --role=sealrun --serviceaccount={namespace}:runner"));
        let mut config = admin.json(&["config", "view", "--raw"]).unwrap();
        config["users"][0]["user"] = json!({"token": run("create token runner --duration=3h").trim()});
        world.write("kubeconfig", &config.to_string());

        let kubectl = sealrun_cluster::kubectl_program(&repository("target/test-home")).unwrap();
        world.variables.extend([
            ("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", kubectl.parent().unwrap().display())),
            ("KUBECONFIG", world.path("kubeconfig").display().to_string()),
            ("SEALRUN_NAMESPACE", namespace.clone()),
            ("SEALRUN_REGISTRY", format!("{registry}/{namespace}")),
            ("SEALRUN_ACKNOWLEDGE", cluster.context().into()),
        ]);
        let way = Some(cluster.lend_port(registry.rsplit(':').next().unwrap().parse().unwrap()).unwrap());
        Some(Self { world, cluster, namespace, admin, registry, way })
    }

    fn command(&self, arguments: &str) -> Command {
        self.world.command(&format!("{arguments} --backend kubernetes"))
    }

    fn sealrun(&self, arguments: &str) -> Said {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs the reference of this task, into the folder `run`.
    fn start(&self, case: &Case, options: &str) -> Child {
        let _ = std::fs::remove_dir_all(self.world.path("task"));
        case.write(&self.world, "task");
        self.command(&format!("run task --agent reference --out run --json {options}")).spawn().unwrap()
    }

    fn run(&self, case: &Case, options: &str) -> Said {
        let _ = std::fs::remove_dir_all(self.world.path("run"));
        finish(self.start(case, options))
    }

    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        self.admin.run(&arguments.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn apply(&self, object: &Value) {
        self.admin.feed(&["apply", "--filename=-"], &object.to_string()).unwrap();
    }

    fn names(&self, kinds: &str) -> Vec<String> {
        let listed = self.kubectl(&format!("get {kinds} --output=name"));
        listed.lines().map(|line| line.rsplit('/').next().unwrap().into()).collect()
    }

    /// A pod, not among these, in which an agent is at the start of [`WAITS`].
    fn await_agent(&self, known: &[String]) -> String {
        let mut found = None;
        wait_until("an agent runs", || {
            let is_waiting = |pod: &String| self.in_pod(pod, "ps | grep -q '[s]leep 7777'");
            found = self.names("pods").into_iter().filter(|pod| !known.contains(pod)).find(is_waiting);
            found.is_some()
        });
        found.unwrap()
    }

    fn release_agent(&self, pod: &str) {
        wait_until("the agent goes on", || self.in_pod(pod, "killall sleep"));
    }

    fn in_pod(&self, pod: &str, script: &str) -> bool {
        self.admin.attempt(&["exec", pod, "--container=main", "--", "sh", "-c", script], "").unwrap().ok
    }

    fn await_no_remains(&self) {
        wait_until("the run's pods and Job are gone", || self.names("pods,jobs").is_empty());
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.admin.attempt(&["delete", "namespace", &self.namespace, "--wait=false"], "");
    }
}

fn finish(sealrun: Child) -> Said {
    sealrun.wait_with_output().unwrap().into()
}

fn kill(mut sealrun: Child) {
    sealrun.kill().unwrap();
    sealrun.wait().unwrap();
}
