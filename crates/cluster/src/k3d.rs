//! A throw-away cluster in Docker.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::environment::Cluster;
use crate::error::{Doing, Error, Result};
use crate::kubeconfig::{Kubeconfigs, write_private};
use crate::kubectl::each;
use crate::names::Handle;
use crate::programs;
use crate::wait::Watch;

/// k3d's own default can be older than admission policies.
const IMAGE: &str = "rancher/k3s:v1.34.1-k3s1";

pub(crate) fn name(handle: &Handle) -> String {
    format!("sealrun-{handle}")
}

fn k3d(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    let lacking = || Error::input("this machine lacks k3d", "install k3d and Docker, or use the provider local");
    let mut command = Command::new(sealrun_host::find_program("k3d").ok_or_else(lacking)?);
    // k3d edits the default kubeconfig when it deletes a cluster, so it gets another.
    command.args(arguments).env("KUBECONFIG", cluster.folder.join("k3d.yaml"));
    let said = programs::run(&mut command, "", Duration::from_secs(900))?
        .or_fail(&format!("k3d {}", arguments[..2].join(" ")));
    said.map_err(|error| error.or_hint("check that Docker is running, and that it can pull images"))
}

pub(crate) fn exists(cluster: &Cluster) -> Result<bool> {
    let listed: Value =
        serde_json::from_str(&k3d(cluster, &["cluster", "list", "--output", "json"])?).doing("read k3d's list")?;
    Ok(each(&listed).iter().any(|entry| entry["name"] == name(cluster.handle())))
}

/// Makes the cluster, or starts it again, as after a Codespace has slept.
pub(crate) fn start(cluster: &Cluster, watch: Watch<'_>) -> Result<()> {
    let name = name(cluster.handle());
    watch.step(&format!("starting the k3d cluster {name}"))?;
    if exists(cluster)? {
        k3d(cluster, &["cluster", "start", &name, "--wait"])?;
    } else {
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .doing("find a free port")?;
        let options =
            ["--kubeconfig-update-default=false", "--kubeconfig-switch-context=false", "--wait", "--timeout=10m"];
        k3d(
            cluster,
            &[&["cluster", "create", &name, "--image", IMAGE, "--api-port", &free.to_string()], &options[..]].concat(),
        )?;
    }
    let given = cluster.folder.join("k3d.yaml");
    write_private(&given, &k3d(cluster, &["kubeconfig", "get", &name])?)?;
    let config = Kubeconfigs::read(Some(&given))?.extract(
        &cluster.kubectl().program,
        cluster.context(),
        &cluster.home_name(),
    )?;
    write_private(&cluster.kubeconfig(), &format!("{config:#}\n"))?;
    watch.until("the API server was ready", 180, || Ok(cluster.kubectl().attempt(&["get", "--raw", "/readyz"], "")?.ok))
}

pub(crate) fn delete(cluster: &Cluster) -> Result<()> {
    k3d(cluster, &["cluster", "delete", &name(cluster.handle())]).map(drop)
}
