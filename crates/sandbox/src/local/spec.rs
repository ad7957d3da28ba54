//! The `config.json` that the OCI runtime reads.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use sealrun_init::protocol::{CONTROL_FD, CORES_FLAG, JOIN_FLAG, SCOPE_FLAG};
use serde_json::{Value, json};

use super::host::Host;
use crate::seccomp::{self, CAPABILITIES};
use crate::{Limits, PROGRAM_FOLDER, call_limits};

pub(crate) const HOSTNAME: &str = "sandbox";
const CPU_PERIOD_MICROS: f64 = 100_000.0;

const MASKED: [&str; 10] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Has its namespaces to itself.
    Alone,
    /// A grader will join its namespaces.
    Watched,
    /// A grader among an agent's processes and files.
    Watcher,
}

pub(crate) struct Blueprint<'a> {
    pub(crate) name: &'a str,
    pub(crate) root: &'a Path,
    pub(crate) role: Role,
    pub(crate) limits: &'a Limits,
    /// Host folders, and where they appear.
    pub(crate) binds: Vec<(PathBuf, &'static str)>,
    /// A host folder to show at [`PROGRAM_FOLDER`].
    pub(crate) program: Option<&'a Path>,
    /// Host files to show read-only, and where.
    pub(crate) tools: &'a [(PathBuf, &'static str)],
    /// The namespaces to join instead of making them: the runtime's name for each, and a path to it.
    pub(crate) joins: Vec<(&'static str, String)>,
    /// For a [`Role::Watcher`], the mount namespace that its first process enters once it runs.
    pub(crate) agent_mounts: Option<BorrowedFd<'a>>,
}

pub(crate) fn config(blueprint: &Blueprint<'_>, host: &Host) -> Value {
    let joined = |kind: &str| blueprint.joins.iter().find(|(name, _)| *name == kind).map(|(_, path)| path);
    let namespaces = ["pid", "network", "ipc", "uts", "mount", "cgroup"]
        .map(|kind| joined(kind).map_or_else(|| json!({"type": kind}), |path| json!({"type": kind, "path": path})));

    let mut args = vec![format!("/proc/self/fd/{}", CONTROL_FD + 1)];
    if let Some(count) = blueprint.limits.cores() {
        args.push(format!("{CORES_FLAG}{count}"));
    }
    let mut capabilities = CAPABILITIES.to_vec();
    // The first process keeps it from every command.
    capabilities.push("CAP_SYS_ADMIN");
    match blueprint.role {
        Role::Alone => {}
        Role::Watched => args.push(SCOPE_FLAG.into()),
        Role::Watcher => {
            args.push(JOIN_FLAG.into());
            // Harmless in itself: any capability that the agent lacks closes the grader's /proc entries to it.
            capabilities.push("CAP_WAKE_ALARM");
        }
    }

    let mut config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": blueprint.root},
        "process": {
            "args": args,
            "cwd": "/",
            "env": ["HOME=/"],
            "user": {"uid": 0, "gid": 0, "umask": 0o022},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": mounts(blueprint, host),
        "linux": {
            "namespaces": namespaces,
            "maskedPaths": MASKED,
            "readonlyPaths": READ_ONLY,
            "seccomp": system_calls(blueprint),
        },
    });
    if joined("uts").is_none() {
        config["hostname"] = HOSTNAME.into();
    }
    if joined("network").is_none() {
        let last_group = host.last_ping_group;
        config["linux"]["sysctl"] =
            json!({"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.ping_group_range": format!("0 {last_group}")});
    }
    if let Some(path) = host.cgroups.path(blueprint.name) {
        config["linux"]["cgroupsPath"] = path.into();
        config["linux"]["resources"] = resources(blueprint.limits, host);
    }
    config
}

fn system_calls(blueprint: &Blueprint<'_>) -> Value {
    // The first process takes the mount calls from every command.
    let mut profile = seccomp::profile_with_mounts();
    call_limits::cap_allocation(&mut profile, blueprint.limits.storage_bytes);
    profile
}

fn mounts(blueprint: &Blueprint<'_>, host: &Host) -> Vec<Value> {
    let mount = |kind: &str, destination: &str, options: &str| json!({"type": kind, "source": kind, "destination": destination, "options": options.split(',').collect::<Vec<_>>()});
    let mut mounts = vec![
        mount("proc", "/proc", "nosuid,noexec,nodev"),
        mount("tmpfs", "/dev", "nosuid,strictatime,mode=755,size=65536k"),
        mount("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        mount("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"),
        mount("sysfs", "/sys", "nosuid,noexec,nodev,ro"),
    ];
    // Language runtimes size their heaps and thread pools from it. It is the dearest mount, so only where it tells.
    let limited = |controller, limit: bool| limit && host.cgroups.has(controller);
    if limited("memory", blueprint.limits.memory_bytes.is_some()) || limited("cpu", blueprint.limits.cpus.is_some()) {
        mounts.push(mount("cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev,relatime,ro"));
    }
    let bind = |(source, destination): &(PathBuf, &str)| json!({"type": "bind", "source": source, "destination": destination, "options": ["bind"]});
    mounts.extend(blueprint.binds.iter().map(bind));
    let options = ["bind", "ro", "nosuid", "nodev"];
    let show =
        |source: &Path, at: &str| json!({"type": "bind", "source": source, "destination": at, "options": options});
    mounts.extend(blueprint.program.map(|source| show(source, PROGRAM_FOLDER)));
    mounts.extend(blueprint.tools.iter().map(|(source, at)| show(source, at)));
    mounts
}

fn resources(limits: &Limits, host: &Host) -> Value {
    let mut resources = json!({"devices": [{"allow": false, "access": "rwm"}]});
    if let Some(bytes) = limits.memory_bytes.filter(|_| host.cgroups.has("memory")) {
        resources["memory"] = json!({"limit": bytes});
        if host.cgroups.limits_swap() {
            resources["memory"]["swap"] = bytes.into();
        }
    }
    if let Some(cpus) = limits.cpus.filter(|_| host.cgroups.has("cpu")) {
        // The kernel takes no quota under a millisecond.
        #[expect(clippy::cast_possible_truncation, reason = "a few thousand CPUs' worth of microseconds fits")]
        let [quota, period] = [(cpus * CPU_PERIOD_MICROS).max(1000.0), CPU_PERIOD_MICROS].map(|micros| micros as i64);
        resources["cpu"] = json!({"quota": quota, "period": period});
    }
    if host.cgroups.has("pids") {
        // The runtime's own threads count while it sets the container up.
        resources["pids"] = json!({"limit": limits.processes.max(16)});
    }
    resources
}
