//! The `local` back end: an overlay over unpacked layers, and an OCI runtime.

mod cgroup;
mod changes;
mod container;
mod host;
mod network;
mod overlay;
mod sandbox;
mod spec;
mod step;
mod storage;
mod sys;
mod terminal;
mod traffic;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use changes::Stamps;
use container::Container;
pub use host::Host;
use overlay::{Overlay, make_dir};
use rustix::fs::{MemfdFlags, SealFlags};
pub(crate) use sandbox::Sandbox;
use sandbox::{Grading, MemoryFiles, Watched};
use spec::{Blueprint, HOSTNAME, Role};

use crate::error::{Doing, Error, SUBUID_HINT};
use crate::files::open_tree;
use crate::remote::{GUARDED, Tools};
use crate::scratch::{self, Scratch};
use crate::{AgentSpec, Gap, GraderSpec, Joiner, Limits, Needs, Placement, Privilege, find_program};

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) host: Host,
    pub(crate) runtime: PathBuf,
    pub(crate) init: OwnedFd,
    pub(crate) scratch: Scratch,
}

#[derive(Debug, Clone)]
pub(crate) struct Local(Arc<Shared>);

impl Local {
    pub(crate) fn new(host: &Host, home: &Path) -> Result<Self, Error> {
        let runtime = match std::env::var("SEALRUN_RUNTIME") {
            Ok(name) if !name.is_empty() => require(&name)?,
            _ => require("runc").or_else(|missing| find_program("crun").ok_or(missing))?,
        };
        scratch::sweep(home);
        let scratch = Scratch::create(home, Some(&runtime))?;
        write_fixtures(&scratch.dir.0).doing(format_args!("write in {}", scratch.dir.0.display()))?;
        let init = sealed_init().doing("load the sandbox's first process")?;
        Ok(Self(Arc::new(Shared { host: host.clone(), runtime, init, scratch })))
    }

    pub(crate) fn runtime(&self) -> &Path {
        &self.0.runtime
    }

    pub(crate) fn temporary_folder(&self) -> PathBuf {
        self.0.scratch.temporary_folder()
    }

    pub(crate) fn check_outbound() -> Result<(), Error> {
        require(network::PROGRAM).map(drop)
    }

    pub(crate) fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        let Host { privilege, cgroups } = &self.0.host;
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
        if *privilege == Privilege::SingleId {
            gaps.push(gap("users", "every file and process in a sandbox belongs to root", SUBUID_HINT));
        }
        if needs.shared_grader && !sealrun_init::can_scope() {
            gaps.push(Gap::grader_signals());
        }
        gaps
    }

    pub(crate) fn agent(&self, spec: &AgentSpec<'_>, tools: Tools<'_>) -> Result<Sandbox, Error> {
        let (layers, shared_grader) = (spec.root.layers, matches!(spec.joiner, Joiner::Shared));
        let root = self.root(layers, shared_grader)?;
        let guarded = GUARDED.into_iter().filter(|_| shared_grader);
        let binds = guarded.map(|path| (root.mount_point.join(&path[1..]), path)).collect();
        let role = if shared_grader { Role::Watched } else { Role::Alone };
        let parts =
            Parts { role, root, memory_files: self.memory_files()?, binds, joins: Vec::new(), uplink: Arc::default() };
        self.start(parts, spec.limits, (spec.program, tools), None)
    }

    pub(crate) fn grader(&self, spec: GraderSpec<'_>, tools: Tools<'_>) -> Result<Sandbox, Error> {
        let watched;
        let parts = match spec.placement {
            Placement::Inside(agent) => {
                let agent = agent.as_local();
                let started = agent.container.ready()?;
                if !started.scoped && sealrun_init::can_scope() {
                    let output = "the sandbox could not use Landlock, though the kernel has it".into();
                    return Err(Error::Program { program: self.runtime().display().to_string(), output });
                }
                // A PID namespace whose first process has died takes no new ones.
                let kinds = ["network", "ipc", "uts"].into_iter().chain(started.is_alive().then_some("pid"));
                let joins = kinds.map(|kind| started.namespace(kind)).collect();
                // Only a scoped sandbox can end its own processes and spare the grader's.
                let control = started.scoped.then(|| agent.container.control.try_clone().ok()).flatten();
                watched = Some(Watched { control, apart: None, killed: false });
                let (root, memory_files, uplink) =
                    (agent.root.clone(), agent.memory_files.clone(), agent.uplink.clone());
                Parts { role: Role::Watcher, root, memory_files, binds: Vec::new(), joins, uplink }
            }
            Placement::Apart { root, network_of } => {
                let (layers, network_of) = (root.layers, network_of.map(crate::Sandbox::as_local));
                watched = network_of.as_ref().map(|agent| Watched {
                    control: agent.container.control.try_clone().ok(),
                    apart: Some((agent.root.clone(), agent.limits.storage_bytes)),
                    killed: false,
                });
                let (joins, uplink) = match network_of {
                    Some(agent) => (vec![agent.container.ready()?.namespace("network")], agent.uplink.clone()),
                    None => Default::default(),
                };
                let (root, memory_files) = (self.root(layers, true)?, self.memory_files()?);
                Parts { role: Role::Alone, root, memory_files, binds: Vec::new(), joins, uplink }
            }
        };
        let mut sandbox = self.start(parts, spec.limits, (None, tools), Some(spec.tests))?;
        sandbox.watched = watched;
        Ok(sandbox)
    }

    fn root(&self, layers: &[PathBuf], graded: bool) -> Result<Arc<Overlay>, Error> {
        let fixtures = self.0.scratch.dir.0.join(if graded { "graded" } else { "plain" });
        let root = Overlay::mount(self.0.scratch.folder()?.0, layers.iter().cloned().chain([fixtures]).collect())?;
        storage::free_bytes(&root)?;
        Ok(Arc::new(root))
    }

    fn memory_files(&self) -> Result<Arc<MemoryFiles>, Error> {
        MemoryFiles::mount(self.0.scratch.folder()?.0).map(Arc::new)
    }

    #[expect(clippy::option_option, reason = "only a grader has the outer, and its image may bring the tests")]
    fn start(
        &self,
        mut parts: Parts,
        limits: Limits,
        (program, tools): (Option<&Path>, Tools<'_>),
        tests: Option<Option<&Path>>,
    ) -> Result<Sandbox, Error> {
        let (folder, name) = self.0.scratch.folder()?;
        parts.binds.push((parts.memory_files.path(), "/dev/shm"));
        let mut grading = None;
        if let Some(tests) = tests {
            let verdict = folder.0.join("verdict");
            make_dir(&verdict, 0o700).doing("make the grader's folder")?;
            let mut layers = parts.root.image_folder("tests");
            layers.extend(tests.map(Path::to_owned));
            let tests = Overlay::mount(self.0.scratch.folder()?.0, layers)?;
            parts.binds.extend([(verdict.clone(), "/logs/verifier"), (tests.mount_point.clone(), "/tests")]);
            grading = Some(Grading { verdict: open_tree(&verdict)?, tests });
        }
        let Parts { role, root, memory_files, binds, joins, uplink } = parts;
        let blueprint =
            Blueprint { name: &name, root: &root.mount_point, role, limits: &limits, binds, program, tools, joins };
        let container = Container::start(&self.0, folder, &blueprint)?;
        let shared = self.0.clone();
        Ok(Sandbox { container, uplink, grading, watched: None, memory_files, root, limits, collapsed: false, shared })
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
    find_program(name).ok_or_else(|| Error::Missing { program: name.into() })
}
