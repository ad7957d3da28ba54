//! The files that a node starts from.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{API_PORT, NODE_ADDRESS, POD_RANGE, Programs, STATE, images, lockdown, registries};
use crate::environment::make_private;
use crate::error::{Doing, Result};
use crate::kubeconfig::with_token;
use crate::names::random;

pub(super) const CONTEXT: &str = "node";
/// Each kubeconfig's name, its user and its group.
const USERS: [(&str, &str, &str); 5] = [
    ("admin", "admin", "system:masters"),
    ("controllers", "system:kube-controller-manager", "system:authenticated"),
    ("scheduler", "system:kube-scheduler", "system:authenticated"),
    ("kubelet", "system:node:node", "system:nodes"),
    ("proxy", "system:kube-proxy", "system:authenticated"),
];

/// Fills a new folder, and returns the administrator's token.
pub(super) fn write(folder: &Path, programs: &Programs, allow_privileged: bool) -> Result<String> {
    let server = json!({"server": format!("https://{NODE_ADDRESS}:{API_PORT}"), "certificate-authority": format!("{STATE}/ca.crt")});
    let tokens = USERS.map(|_| random(16));
    let users = || USERS.iter().zip(&tokens);
    let table: Vec<_> = users().map(|((_, user, group), token)| format!("{token},{user},{user},{group}\n")).collect();
    let kubeconfigs =
        users().map(|((name, ..), token)| (format!("{name}.conf"), with_token(CONTEXT, &server, "default", token)));
    let mut files = vec![
        ("node.sh", include_str!("../../assets/node.sh").to_owned()),
        ("tokens.csv", table.concat()),
        ("containerd.toml", containerd(programs.plugins)),
        ("cni/10-sealrun.conflist", network()),
        ("kubelet.yaml", kubelet()),
        ("proxy.yaml", proxy()),
    ];
    if !allow_privileged {
        files.extend(lockdown::files());
    }
    make_private(folder)?;
    let write = || -> std::io::Result<()> {
        ["bin", "cni", "log", "images", registries::FOLDER]
            .iter()
            .try_for_each(|name| fs::create_dir(folder.join(name)))?;
        for (name, path) in &programs.by_name {
            std::os::unix::fs::symlink(path, folder.join("bin").join(name))?;
        }
        let files = files.into_iter().map(|(name, text)| (name.to_owned(), text));
        files.chain(kubeconfigs).try_for_each(|(name, text)| fs::write(folder.join(name), text))
    };
    write().doing(format_args!("write in {}", folder.display()))?;
    Ok(tokens[0].clone())
}

/// Without `CAP_SYS_RESOURCE`, as in many containers, a pod cannot be given the lower OOM score that it asks for.
fn containerd(plugins: &str) -> String {
    let (pause, registries) = (images::PAUSE, registries::FOLDER);
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{STATE}/cni"
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "{STATE}/{registries}"
"#
    )
}

fn network() -> String {
    let addresses = json!({"type": "host-local", "ranges": [[{"subnet": POD_RANGE}]]});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": addresses});
    json!({"cniVersion": "0.4.0", "name": "sealrun", "plugins": [bridge]}).to_string()
}

/// Nothing is evicted, and no image is collected, for what the rest of the machine does.
fn kubelet() -> String {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS,
        "tlsCertFile": format!("{STATE}/node.crt"),
        "tlsPrivateKeyFile": format!("{STATE}/node.key"),
        "authentication": {"x509": {"clientCAFile": format!("{STATE}/ca.crt")}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "seccompDefault": true,
        "oomScoreAdj": 0,
        "maxOpenFiles": rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum.unwrap_or(1_000_000),
        "maxPods": 250,
        "podPidsLimit": 1024,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%", "nodefs.inodesFree": "0%"},
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": format!("{STATE}/flex"),
        "resolvConf": "",
        "clusterDNS": ["10.96.0.10"],
        "clusterDomain": "cluster.local",
    })
    .to_string()
}

/// Connection tracking has machine-wide settings, which zeros leave alone.
fn proxy() -> String {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": format!("{STATE}/proxy.conf")},
        "mode": "iptables",
        "iptables": {"localhostNodePorts": false, "minSyncPeriod": "200ms"},
        "clusterCIDR": POD_RANGE,
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    })
    .to_string()
}
