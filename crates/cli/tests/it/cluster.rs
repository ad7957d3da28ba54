//! Kubernetes. Tests that need a cluster are ignored, and share one that the first of them starts: `make test-cluster`.
//!
//! `SEALRUN_TEST_ENV=HANDLE` uses a `local` environment that is already up in `target/test-home`.

mod audit;
mod byo;
mod faults;
mod guard;
mod ladder;
mod lockdown;
mod namespaces;
mod scenarios;
mod tasks;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::OnceLock;

use sealrun_cluster::{Cluster, Kubectl, TOOLS_IMAGE};
use serde_json::{Value, json};

use crate::world::{SEALRUN, World, lacks, repository, wait_until};

struct Shared {
    handle: String,
    /// Removes the cluster when its stdin closes, which it does however the tests end.
    _undertaker: Option<Child>,
}

fn home() -> PathBuf {
    repository("target/test-home")
}

fn start() -> Result<Shared, String> {
    if let Ok(handle) = std::env::var("SEALRUN_TEST_ENV") {
        return Ok(Shared { handle, _undertaker: None });
    }
    let (world, handle) = (World::with_python(), format!("test-{}", std::process::id()));
    let mut undertaker = world.program("sh");
    undertaker.args(["-c", r#"read -r _; exec "$0" env nuke --handle "$1""#, SEALRUN, &handle]).current_dir("/");
    undertaker.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let shared = Shared { _undertaker: Some(undertaker.spawn().unwrap()), handle };
    let _ = writeln!(std::io::stderr(), "starting the cluster {}", shared.handle);
    // The caller's PATH may hold Kubernetes or micromamba.
    let mut up = world.command(&format!("env up local --handle {}", shared.handle));
    let said = up.envs(std::env::var_os("PATH").map(|path| ("PATH", path))).output().unwrap();
    if said.status.success() { Ok(shared) } else { Err(String::from_utf8_lossy(&said.stderr).into_owned()) }
}

fn handle() -> Option<&'static str> {
    static SHARED: OnceLock<Result<Shared, String>> = OnceLock::new();
    (!lacks(&["containerd", "nft"]))
        .then(|| SHARED.get_or_init(start).as_ref().expect("the cluster starts").handle.as_str())
}

/// A world in which `SEALRUN_ENV` names the shared cluster.
pub(crate) fn shared() -> Option<World> {
    let (handle, mut world) = (handle()?, World::with_python());
    world.variables.push(("SEALRUN_ENV", handle.to_owned()));
    Some(world)
}

/// The shared cluster itself.
pub(crate) fn opened() -> Option<Cluster> {
    Some(Cluster::open(&home(), Some(&handle()?.parse().unwrap())).unwrap())
}

/// A Deployment of one busybox that runs the script.
fn deployment(name: &str, script: &str) -> Value {
    let (labels, container) =
        (json!({"app": name}), json!({"name": "main", "image": TOOLS_IMAGE, "command": ["sh", "-c", script]}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// The pod of a Deployment, once it runs.
fn running(kubectl: &Kubectl, name: &str) -> Value {
    let mut pod = Value::Null;
    wait_until("a pod runs", || {
        pod = kubectl.json(&["get", "pods", &format!("--selector=app={name}")]).unwrap()["items"][0].clone();
        pod["status"]["phase"] == "Running"
    });
    pod
}
