//! The `local` back end: an overlay over unpacked layers, and an OCI runtime.

mod cgroup;
mod changes;
mod container;
mod first_process;
mod host;
mod network;
mod overlay;
mod runtime;
mod sandbox;
mod spec;
mod step;
mod storage;
mod sys;
mod terminal;
mod traffic;
mod userns;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use changes::Stamps;
pub(crate) use container::Container;
use container::{EntryPoint, State};
pub use host::Host;
use overlay::{Overlay, make_dir};
use rustix::fs::{MemfdFlags, SealFlags};
pub(crate) use sandbox::Sandbox;
use sandbox::{Grading, MemoryFiles, Watched};
use sealrun_init::protocol::Request;
use spec::{Blueprint, HOSTNAME, Role};
use userns::Ids;

use crate::error::{Doing, Error};
use crate::files::MOUNTED_FILES;
use crate::remote::{GUARDED, Tools};
use crate::scratch::{self, Scratch};
use crate::{Cancel, Gap, GraderSpec, Joiner, Limits, Needs, Placement, Privilege, SandboxSpec};

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) host: Host,
    pub(crate) ids: Ids,
    pub(crate) runtime: PathBuf,
    pub(crate) init: OwnedFd,
    pub(crate) scratch: Scratch,
}

#[derive(Debug, Clone)]
pub(crate) struct Local {
    shared: Arc<Shared>,
    pub(crate) cancel: Cancel,
}

impl Local {
    pub(crate) fn new(host: &Host, home: &Path) -> Result<Self, Error> {
        let runtime = match std::env::var("SEALRUN_RUNTIME") {
            Ok(name) if !name.is_empty() => require(&name)?,
            _ => require("runc").or_else(|missing| sealrun_host::find_program("crun").ok_or(missing))?,
        };
        scratch::sweep(home);
        let scratch = Scratch::create(home, Some(&runtime))?;
        write_fixtures(&scratch.dir.0).doing(format_args!("write in {}", scratch.dir.0.display()))?;
        let init = sealed_init().doing("load the sandbox's first process")?;
        let ids = Ids::choose(host, &scratch)?;
        Ok(Self {
            shared: Arc::new(Shared { host: host.clone(), ids, runtime, init, scratch }),
            cancel: Cancel::default(),
        })
    }

    pub(crate) fn runtime(&self) -> &Path {
        &self.shared.runtime
    }

    pub(crate) fn temporary_folder(&self) -> PathBuf {
        self.shared.scratch.temporary_folder()
    }

    pub(crate) fn check_outbound() -> Result<(), Error> {
        require(network::PROGRAM).map(drop)
    }

    pub(crate) fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        let Host { privilege, cgroups, .. } = &self.shared.host;
        let gap = Gap::new;
        let cgroup_fix = match (cgroups.unified, privilege) {
            (_, Privilege::Root) => "mount /sys/fs/cgroup writable, with this controller",
            (true, _) => {
                "run as root, or in a systemd user session that delegates the memory, cpu and pids controllers"
            }
            (false, _) => "run as root, or boot with cgroup v2",
        };
        let limits = [
            ("memory", "memory", needs.limits.memory_bytes.is_some(), "the memory limit is not enforced"),
            ("cpu", "cpu", needs.limits.cpus.is_some(), "the CPU limit is not enforced"),
            ("processes", "pids", true, "the number of processes is not limited"),
        ];
        let unenforced = limits.into_iter().filter(|(_, controller, needed, _)| *needed && !cgroups.has(controller));
        let mut gaps: Vec<Gap> =
            unenforced.map(|(protection, _, _, reason)| gap(protection, reason, cgroup_fix)).collect();
        gaps.extend(self.shared.ids.gap());
        if needs.shared_grader && !sealrun_init::can_scope() {
            gaps.push(Gap::grader_signals());
        }
        gaps
    }

    pub(crate) fn agent(&self, spec: &SandboxSpec<'_>, tools: Tools<'_>) -> Result<Sandbox, Error> {
        let shared_grader = matches!(spec.joiner, Joiner::Shared);
        let mut parts = self.fresh_parts(spec.root.layers, shared_grader)?;
        if shared_grader {
            parts.role = Role::Watched;
            parts.binds.extend(GUARDED.map(|path| (parts.root.mount_point.join(&path[1..]), path)));
        }
        self.start(parts, spec.limits, (spec.program, tools), None)
    }

    pub(crate) fn grader(&self, spec: GraderSpec<'_>, tools: Tools<'_>) -> Result<Sandbox, Error> {
        let (parts, tools) = match spec.placement {
            // The agent's mounts have the tools already.
            Placement::Inside(agent) => (self.parts_inside(agent.as_local())?, &[][..]),
            Placement::Apart { root, network_of } => {
                let mut parts = self.fresh_parts(root.layers, true)?;
                if let Some(agent) = network_of.map(crate::Sandbox::as_local) {
                    parts.joins.push(agent.container.ready()?.namespace("network"));
                    parts.uplink = agent.uplink.clone();
                    parts.watched = Some(Watched {
                        container: agent.container.clone(),
                        apart: Some((agent.root.clone(), agent.limits.storage_bytes)),
                        processes: None,
                        is_under_entry_point: false,
                        is_exposed: false,
                        killed: AtomicBool::new(false),
                    });
                }
                (parts, tools)
            }
        };
        self.start(parts, spec.limits, (None, tools), Some(spec.tests))
    }

    fn fresh_parts(&self, layers: &[PathBuf], graded: bool) -> Result<Parts, Error> {
        let root = self.root(layers, graded)?;
        let memory_files = self.memory_files()?;
        // Each is mounted on itself: it cannot be replaced, as in Docker, and an edit is still among the changes.
        let mut binds = Vec::from(MOUNTED_FILES.map(|path| (root.mount_point.join(&path[1..]), path)));
        binds.push((memory_files.path(), "/dev/shm"));
        Ok(Parts {
            role: Role::Alone,
            root,
            memory_files,
            binds,
            joins: Vec::new(),
            uplink: Arc::default(),
            watched: None,
        })
    }

    fn parts_inside(&self, agent: &Sandbox) -> Result<Parts, Error> {
        let first_process = agent.container.ready()?;
        if !first_process.scoped && sealrun_init::can_scope() {
            let output = "the sandbox could not use Landlock, though the kernel has it".into();
            return Err(Error::Program { program: self.runtime().display().to_string(), output });
        }
        let is_exposed = !first_process.scoped && agent.container.count(Request::Count)? > 0;
        let mut joins = Vec::from(["network", "ipc", "uts"].map(|kind| first_process.namespace(kind)));
        let is_under_entry_point = matches!(agent.container.entry_point()?, EntryPoint::Running { .. });
        let opened = first_process.commands_namespace();
        // A PID namespace whose first process has died takes no new ones.
        let is_running = agent.container.state()? == State::Running;
        let processes = if is_running { Some(opened.doing("open the agent's PID namespace")?) } else { None };
        if let Some(namespace) = &processes {
            joins.push(("pid", format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd())));
        }
        let container = agent.container.clone();
        Ok(Parts {
            role: Role::Watcher,
            root: agent.root.clone(),
            memory_files: agent.memory_files.clone(),
            binds: Vec::new(),
            joins,
            uplink: agent.uplink.clone(),
            watched: Some(Watched {
                container,
                apart: None,
                processes,
                is_under_entry_point,
                is_exposed,
                killed: AtomicBool::new(false),
            }),
        })
    }

    fn root(&self, image: &[PathBuf], graded: bool) -> Result<Arc<Overlay>, Error> {
        let (folder, _) = self.shared.scratch.folder()?;
        let mut layers = image.to_vec();
        layers.push(self.shared.scratch.dir.0.join(if graded { "graded" } else { "plain" }));
        layers.extend(logs_layer(image, &folder.0).doing("give /logs the image's owner")?);
        let root = Overlay::mount(folder, layers, &self.shared.ids)?;
        if root.files.exists(sealrun_init::LOADER_FOR_32_BITS.as_ref()) {
            root.files.clear_capabilities_of_ping();
        }
        storage::free_bytes(&root)?;
        Ok(Arc::new(root))
    }

    fn memory_files(&self) -> Result<Arc<MemoryFiles>, Error> {
        let files = MemoryFiles::mount(self.shared.scratch.folder()?.0)?;
        self.shared.ids.adopt_folder(&files.path())?;
        Ok(Arc::new(files))
    }

    #[expect(clippy::option_option, reason = "only a grader has the outer, and its image may bring the tests")]
    fn start(
        &self,
        mut parts: Parts,
        limits: Limits,
        (program, tools): (Option<&Path>, Tools<'_>),
        tests: Option<Option<&Path>>,
    ) -> Result<Sandbox, Error> {
        let (folder, name) = self.shared.scratch.folder()?;
        let mut grading = None;
        if let Some(tests) = tests {
            let verdict = folder.0.join("verdict");
            make_dir(&verdict, 0o700).doing("make the grader's folder")?;
            let mut layers = parts.root.image_folder("tests");
            layers.extend(tests.map(Path::to_owned));
            let tests = Overlay::mount(self.shared.scratch.folder()?.0, layers, &self.shared.ids)?;
            parts.binds.extend([(verdict.clone(), "/logs/verifier"), (tests.mount_point.clone(), "/tests")]);
            grading = Some(Grading { verdict: self.shared.ids.adopt_folder(&verdict)?, tests });
        }
        let Parts { role, root, memory_files, binds, joins, uplink, watched } = parts;
        let mut runtime_root = root.clone();
        let mut agent_mounts = None;
        if let Some(agent) = watched.as_ref().filter(|_| role == Role::Watcher) {
            // The runtime must not meet the agent's files. See `sealrun_init::mounts`.
            runtime_root = self.root(&[], true)?;
            agent_mounts = Some(agent.container.ready()?.mounts());
        }
        let blueprint = Blueprint {
            name: &name,
            root: &runtime_root.mount_point,
            role,
            limits: &limits,
            binds,
            program,
            tools,
            joins,
            agent_mounts,
        };
        let container = Arc::new(Container::start(&self.shared, folder, &blueprint, &self.cancel)?);
        Ok(Sandbox {
            container,
            uplink,
            grading,
            watched,
            memory_files,
            root,
            _runtime_root: runtime_root,
            limits,
            shared: self.shared.clone(),
        })
    }
}

/// What a sandbox is put together from; a grader takes some of them from the agent's.
struct Parts {
    role: Role,
    root: Arc<Overlay>,
    memory_files: Arc<MemoryFiles>,
    binds: Vec<(PathBuf, &'static str)>,
    joins: Vec<(&'static str, String)>,
    uplink: Arc<std::sync::Mutex<Option<network::Uplink>>>,
    watched: Option<Watched>,
}

/// If the image has a `/logs`, a layer that gives it back the owner and mode which the fixtures have covered.
fn logs_layer(image: &[PathBuf], folder: &Path) -> std::io::Result<Option<PathBuf>> {
    let topmost = image.iter().rev().find_map(|layer| layer.join("logs").symlink_metadata().ok());
    let Some(original) = topmost.filter(std::fs::Metadata::is_dir) else { return Ok(None) };
    let layer = folder.join("logs-layer");
    make_dir(&layer, 0o755)?;
    make_dir(&layer.join("logs"), original.mode())?;
    std::os::unix::fs::chown(layer.join("logs"), Some(original.uid()), Some(original.gid()))?;
    Ok(Some(layer))
}

/// Writes the top layers: mount points and the files that Docker would provide. They then count as part of the image.
fn write_fixtures(scratch: &Path) -> std::io::Result<()> {
    let common = [("", 0o755), ("dev", 0o755), ("etc", 0o755), ("proc", 0o555), ("sys", 0o555), ("logs", 0o755)];
    let logs = [("logs/agent", 0o777), ("logs/artifacts", 0o777)];
    for (layer, extra) in [("plain", &[][..]), ("graded", &[("logs/verifier", 0o777), ("tests", 0o755)])] {
        let layer = scratch.join(layer);
        for (dir, mode) in common.iter().chain(&logs).chain(extra) {
            make_dir(&layer.join(dir), *mode)?;
        }
        let files = [
            ("hostname", format!("{HOSTNAME}\n")),
            ("hosts", format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.0.1 {HOSTNAME}\n")),
            ("resolv.conf", format!("nameserver {}\n", network::NAME_SERVER)),
        ];
        for (name, text) in files {
            let path = layer.join("etc").join(name);
            std::fs::write(&path, text)?;
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o644))?;
        }
        std::fs::write(layer.join(".dockerenv"), "")?;
        std::os::unix::fs::symlink("/proc/mounts", layer.join("etc/mtab"))?;
    }
    Ok(())
}

/// The first process's program, in memory that nothing can write to. It needs no place in the sandbox's files.
fn sealed_init() -> std::io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("init", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(INIT)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into())
}

pub(crate) fn require(name: &str) -> Result<PathBuf, Error> {
    sealrun_host::find_program(name).ok_or_else(|| Error::Missing { program: name.into() })
}
