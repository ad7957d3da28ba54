//! A throw-away cluster of one node, from upstream programs, in namespaces of its own.
//!
//! It has no link out. Its one way in is a port on the machine's loopback, which is bound before the namespaces are made and
//! handed in as a descriptor; [`serve`] passes its connections to the API server.

mod cgroups;
mod enforcer;
mod images;
mod lend;
mod lockdown;
mod node;
mod registries;
mod rules;
mod settings;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use sealrun_image::{BASE_IMAGE, Options, Source, Store};
use serde_json::json;

pub(crate) use self::node::Node;
pub use self::rules::matches_labels;
use crate::environment::Cluster;
use crate::error::{Doing, Error, Result};
use crate::kubeconfig::{with_token, write_private};
use crate::kubectl::Kubectl;
use crate::programs::KUBERNETES;
use crate::relay::Relay;
use crate::wait::Watch;

const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
const API_PORT: u16 = 6443;
const POD_RANGE: &str = "10.244.0.0/22";
/// Where the node sees its own folder.
const STATE: &str = "/run/sealrun";

/// Each with the Debian package that holds it.
const FROM_THE_SYSTEM: [(&str, &str); 11] = [
    ("containerd", "containerd"),
    ("containerd-shim-runc-v2", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("iptables", "iptables"),
    ("openssl", "openssl"),
    ("busybox", "busybox-static"),
    ("unshare", "util-linux"),
    ("setsid", "util-linux"),
];
const PLUGIN_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];

/// All that a node runs.
pub(crate) struct Programs {
    by_name: Vec<(&'static str, PathBuf)>,
    plugins: &'static str,
}

impl Programs {
    pub(crate) fn gather(home: &Path, watch: Watch<'_>) -> Result<Self> {
        if !is_real_root() {
            return Err(Error::input("the provider local needs root, on Linux", "use sudo, or the provider k3d"));
        }
        let (mut by_name, mut lacking) = (Vec::new(), Vec::new());
        for (name, package) in FROM_THE_SYSTEM {
            match sealrun_host::find_program(name).filter(|path| name != "busybox" || images::is_static(path)) {
                Some(path) => by_name.push((name, path)),
                None => lacking.push(package),
            }
        }
        lacking.dedup();
        let plugins = PLUGIN_FOLDERS.into_iter().find(|folder| Path::new(folder).join("bridge").exists());
        lacking.extend(plugins.is_none().then_some("containernetworking-plugins"));
        let (Some(plugins), true) = (plugins, lacking.is_empty()) else {
            let hint = format!("on Debian or Ubuntu: apt-get install {}", lacking.join(" "));
            return Err(Error::input(format!("this machine lacks {}", lacking.join(", ")), hint));
        };
        if !Path::new("/proc/sys/net/bridge").exists() {
            let message = "the kernel does not filter bridged traffic, which Services and network policies need";
            return Err(Error::input(message, "run `modprobe br_netfilter`"));
        }
        by_name.extend(KUBERNETES.programs.iter().copied().zip(KUBERNETES.provide(home, watch)?));
        Ok(Self { by_name, plugins })
    }
}

/// An ordinary user is root too in sealrun's user namespace, where fewer ids are mapped.
fn is_real_root() -> bool {
    let ids = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    rustix::process::geteuid().is_root() && ids.contains(&u32::MAX.to_string())
}

/// Starts the node unless it runs, and returns once it has its images and DNS.
pub(crate) fn start(
    cluster: &Cluster,
    programs: &Programs,
    server: &[String],
    store: &Store,
    allow_privileged: bool,
    watch: Watch<'_>,
) -> Result<()> {
    let options = Options { cancelled: watch.cancelled, progress: watch.progress, ..Options::default() };
    store.bootstrap(&options)?;
    let base = store.resolve(&Source::Named(BASE_IMAGE.to_owned()), &options)?;
    let (node, kubectl) = (Node::at(&cluster.folder), cluster.kubectl().in_namespace("kube-system"));
    let wait = |what, holds: &dyn Fn() -> Result<bool>| watch.until(what, 240, || node.check().and_then(|()| holds()));
    if !node.is_running() || !cluster.kubeconfig().exists() {
        watch.step("starting the node")?;
        node.stop()?;
        // They were for the cluster that has gone.
        let _ = std::fs::remove_dir_all(cluster.folder.join("claims"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("open a port on loopback")?;
        let address = listener.local_addr().doing("open a port on loopback")?;
        let token = settings::write(&node.folder, programs, allow_privileged)?;
        node.launch(listener, server)?;
        let authority = node.folder.join("ca.crt");
        wait("the node had its certificates", &|| Ok(authority.exists()))?;
        let authority = BASE64_STANDARD.encode(std::fs::read(authority).doing("read the node's certificate")?);
        let entry = json!({"server": format!("https://{address}"), "certificate-authority-data": authority});
        write_private(&cluster.kubeconfig(), &with_token(cluster.context(), &entry, &cluster.home_name(), &token))?;
    }
    if allow_privileged && node.is_locked_down() {
        let hint = format!("first run `sealrun env nuke --handle {}`, or choose another handle", cluster.handle());
        return Err(Error::refused("the cluster is already running, without --allow-privileged", hint));
    }
    if !node.is_locked_down() {
        (watch.warn)("this cluster allows privileged pods, so a cluster-scoped agent may become root on this machine");
    }
    wait("containerd listened", &|| Ok(node.socket().is_some_and(|socket| socket.exists())))?;
    watch.step("loading images")?;
    node.load_own()?;
    node.load(BASE_IMAGE, &base)?;
    watch.step("waiting for the node and its DNS")?;
    wait("the node registered", &|| Ok(kubectl.attempt(&["get", "node", "node"], "")?.ok))?;
    kubectl.feed(
        &["apply", "--server-side", "--force-conflicts", "--filename=-"],
        include_str!("../../assets/system.yaml"),
    )?;
    if node.is_locked_down() {
        lockdown::install_policy(&kubectl, watch)?;
    }
    wait("DNS ran", &|| Ok(kubectl.json(&["get", "deployment", "coredns"])?["status"]["readyReplicas"] == 1))
}

/// Runs on a local cluster's node for as long as it lives: passes on the connections of the listener that is stdin,
/// refuses what the lockdown forbids, and enforces network policies.
pub fn serve(folder: &Path) -> Result<std::convert::Infallible, Error> {
    // Anywhere else, this would write rules into the machine's own firewall.
    if folder != Path::new(STATE) || !folder.join("admin.conf").exists() {
        return Err(Error::input("this is not a local cluster's node", "use `sealrun env up local`"));
    }
    let listener = std::io::stdin().as_fd().try_clone_to_owned().doing("take the listener")?;
    let _relay = Relay::start(listener.into(), || TcpStream::connect((NODE_ADDRESS, API_PORT)))?;
    lockdown::serve_refusals()?;
    enforcer::run(&Kubectl {
        program: folder.join("bin/kubectl"),
        kubeconfig: folder.join("admin.conf"),
        context: settings::CONTEXT.to_owned(),
        namespace: "default".to_owned(),
        cache: folder.join("cache"),
        limit: Kubectl::USUAL_LIMIT,
        temporary: None,
    })
}
