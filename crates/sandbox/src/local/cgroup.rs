//! Where the runtime may put a container's cgroup, and which limits will hold there.
//!
//! The runtime makes and removes the cgroups. It does so even when sealrun is killed, since it outlives its container.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::Access;

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
/// Set once the program has been started again in a scope of its own.
const IN_SCOPE: &str = "SEALRUN_IN_SCOPE";

#[derive(Debug, Clone)]
pub(crate) struct Cgroups {
    pub(crate) unified: bool,
    /// The start of each container's `cgroupsPath`. `None` leaves the runtime to do without cgroups.
    parent: Option<String>,
    /// The folder that will hold each container's memory cgroup.
    memory: Option<PathBuf>,
    usable: Vec<&'static str>,
}

impl Cgroups {
    pub(crate) fn prepare() -> Self {
        if Path::new(MOUNT).join("cgroup.controllers").exists() { Self::version_2() } else { Self::version_1() }
    }

    /// A relative path nests under this process's own cgroups, so outer limits still apply.
    fn version_1() -> Self {
        let writable = |controller: &str| own_folder(controller).filter(|dir| may_write(dir));
        let usable: Vec<_> = CONTROLLERS.into_iter().filter(|name| writable(name).is_some()).collect();
        Self { unified: false, parent: (!usable.is_empty()).then(String::new), memory: writable("memory"), usable }
    }

    fn version_2() -> Self {
        let dir = if may_write(Path::new(MOUNT)) { Some(PathBuf::from(MOUNT)) } else { delegated() };
        let Some(dir) = dir else { return Self { unified: true, parent: None, memory: None, usable: Vec::new() } };
        let enable = |name: &&str| std::fs::write(dir.join("cgroup.subtree_control"), format!("+{name}")).is_ok();
        let usable = CONTROLLERS.into_iter().filter(enable).collect();
        let parent = format!("{}/", dir.to_string_lossy().trim_start_matches(MOUNT).trim_end_matches('/'));
        Self { unified: true, parent: Some(parent), memory: Some(dir), usable }
    }

    pub(crate) fn has(&self, controller: &str) -> bool {
        self.usable.contains(&controller)
    }

    /// Whether swap can be capped. Without that, a machine with swap lets a sandbox page out past its limit.
    pub(crate) fn limits_swap(&self) -> bool {
        self.unified || self.memory.as_ref().is_some_and(|dir| dir.join("memory.memsw.limit_in_bytes").exists())
    }

    pub(crate) fn path(&self, container: &str) -> Option<String> {
        self.parent.as_ref().map(|parent| format!("{parent}{container}"))
    }

    /// How many of the container's processes the kernel has killed for want of memory.
    pub(crate) fn memory_kills(&self, container: &str) -> u64 {
        let file = if self.unified { "memory.events" } else { "memory.oom_control" };
        let text = self.memory.as_ref().and_then(|dir| std::fs::read_to_string(dir.join(container).join(file)).ok());
        text.and_then(|text| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())).unwrap_or(0)
    }
}

fn may_write(dir: &Path) -> bool {
    rustix::fs::access(dir, Access::WRITE_OK).is_ok()
}

/// This process's cgroup for a version 1 controller, or its version 2 cgroup for an empty name.
fn own_folder(controller: &str) -> Option<PathBuf> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })?;
    let mount = Path::new(MOUNT).join(controller);
    // Inside a container, the mount may show only the process's own cgroup.
    [mount.join(path.trim_start_matches('/')), mount].into_iter().find(|dir| dir.is_dir())
}

/// An empty version 2 cgroup that an ordinary user may divide, asking systemd for one if need be.
fn delegated() -> Option<PathBuf> {
    let own = own_folder("")?;
    let members = std::fs::read_to_string(own.join("cgroup.procs")).ok()?;
    if may_write(&own) && members.trim() == std::process::id().to_string() {
        // A cgroup that hands controllers to its children may hold no process itself.
        let leaf = own.join("main");
        std::fs::create_dir_all(&leaf).and_then(|()| std::fs::write(leaf.join("cgroup.procs"), "0")).ok()?;
        return Some(own);
    }
    if std::env::var_os(IN_SCOPE).is_none() {
        let scope = || {
            let mut command = Command::new("systemd-run");
            command.args(["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]);
            command
        };
        if scope().arg("true").stdin(Stdio::null()).stderr(Stdio::null()).status().ok()?.success() {
            let _failed =
                scope().arg(std::env::current_exe().ok()?).args(std::env::args_os().skip(1)).env(IN_SCOPE, "1").exec();
        }
    }
    None
}
