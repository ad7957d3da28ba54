//! The `local` back end: it makes sandboxes, and says what it cannot enforce.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags};
use serde::{Deserialize, Serialize};

use crate::container::Container;
use crate::error::{Doing, Error};
use crate::host::{Host, Privilege, SUBUID_HINT};
use crate::overlay::{Overlay, make_dir};
use crate::sandbox::{Grading, MemoryFiles, Sandbox, Watched};
use crate::scratch::{self, Scratch};
use crate::spec::{Blueprint, HOSTNAME, Role};
use crate::{Files, network, storage};

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
/// On the agent's side these are mount points too: removing or renaming a plain folder would take the grader's mounts
/// with it.
const GUARDED: [&str; 3] = ["/logs", "/logs/verifier", "/tests"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub storage_bytes: u64,
    /// Threads count too.
    pub processes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { cpus: None, memory_bytes: None, storage_bytes: 10 << 30, processes: 4096 }
    }
}

/// What a trial will ask of the back end.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub limits: Limits,
    pub shared_grader: bool,
}

/// A protection that will not hold on this machine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    /// `memory`, `cpu`, `processes`, `users`, `network` or `grader-signals`.
    pub protection: String,
    pub reason: String,
    pub fix: String,
}

pub struct GraderSpec<'a> {
    pub placement: Placement<'a>,
    /// The host's folder to show at `/tests`, over what the image has there. It is never changed.
    pub tests: Option<&'a Path>,
    pub limits: Limits,
}

pub enum Placement<'a> {
    /// On the files, and among the processes and sockets, of a sandbox made for a shared grader.
    Inside(&'a mut Sandbox),
    /// On a clean image, and if given on another sandbox's network.
    Apart { layers: &'a [PathBuf], network_of: Option<&'a mut Sandbox> },
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) host: Host,
    pub(crate) runtime: PathBuf,
    pub(crate) init: OwnedFd,
    pub(crate) scratch: Scratch,
}

#[derive(Debug, Clone)]
pub struct Local(Arc<Shared>, Vec<(PathBuf, &'static str)>);

impl Local {
    /// Also removes what killed processes left in `home`. `SEALRUN_RUNTIME` names another OCI runtime than runc.
    pub fn new(host: &Host, home: &Path) -> Result<Self, Error> {
        let runtime = match std::env::var("SEALRUN_RUNTIME") {
            Ok(name) if !name.is_empty() => require(&name)?,
            _ => require("runc").or_else(|missing| find_program("crun").ok_or(missing))?,
        };
        scratch::sweep(home);
        let scratch = Scratch::create(home, &runtime)?;
        write_fixtures(&scratch.dir.0).doing(format_args!("write in {}", scratch.dir.0.display()))?;
        let init = sealed_init().doing("load the sandbox's first process")?;
        Ok(Self(Arc::new(Shared { host: host.clone(), runtime, init, scratch }), Vec::new()))
    }

    /// The same back end, whose sandboxes also have the host's `file` at the path `at`, read-only.
    #[must_use]
    pub fn with_tool(&self, file: &Path, at: &'static str) -> Self {
        let mut local = self.clone();
        local.1.push((file.into(), at));
        local
    }

    pub fn runtime(&self) -> &Path {
        &self.0.runtime
    }

    /// A folder for the caller's temporary files, which goes when the back end does, or with the next sweep.
    pub fn temporary_folder(&self) -> PathBuf {
        self.0.scratch.dir.0.join("tmp")
    }

    /// Fails if sandboxes could not be given outbound traffic.
    pub fn check_outbound(&self) -> Result<(), Error> {
        require(network::PROGRAM).map(drop)
    }

    pub fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        let Host { privilege, cgroups } = &self.0.host;
        let gap = |protection: &str, reason: &str, fix: &str| Gap {
            protection: protection.into(),
            reason: reason.into(),
            fix: fix.into(),
        };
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
            let reason = "a process that the agent leaves behind can kill a shared grader, or reach the verdict through a \
                program that the grader runs as another user";
            gaps.push(gap(
                "grader-signals",
                reason,
                "grade in separate mode, or use Linux 6.12 or later with Landlock",
            ));
        }
        gaps
    }

    /// Starts a sandbox for an agent, from layers given bottom first. It returns before the container is up.
    pub fn agent(&self, layers: &[PathBuf], limits: Limits, shared_grader: bool) -> Result<Sandbox, Error> {
        self.agent_with_program(layers, limits, shared_grader, None)
    }

    /// As [`Local::agent`], with the host's folder `program` read-only at [`PROGRAM_FOLDER`](crate::PROGRAM_FOLDER).
    /// No grader sees it.
    pub fn agent_with_program(
        &self,
        layers: &[PathBuf],
        limits: Limits,
        shared_grader: bool,
        program: Option<&Path>,
    ) -> Result<Sandbox, Error> {
        let root = self.root(layers, shared_grader)?;
        let guarded = GUARDED.into_iter().filter(|_| shared_grader);
        let binds = guarded.map(|path| (root.mount_point.join(&path[1..]), path)).collect();
        let role = if shared_grader { Role::Watched } else { Role::Alone };
        let parts =
            Parts { role, root, memory_files: self.memory_files()?, binds, joins: Vec::new(), uplink: Arc::default() };
        self.start(parts, limits, program, None)
    }

    /// Starts a sandbox with `/tests` and `/logs/verifier`, which no other sandbox can see.
    pub fn grader(&self, spec: GraderSpec<'_>) -> Result<Sandbox, Error> {
        let watched;
        let parts = match spec.placement {
            Placement::Inside(agent) => {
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
            Placement::Apart { layers, network_of } => {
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
        let mut sandbox = self.start(parts, spec.limits, None, Some(spec.tests))?;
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
        program: Option<&Path>,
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
            grading = Some(Grading { verdict: Files::open(&verdict)?, tests });
        }
        let Parts { role, root, memory_files, binds, joins, uplink } = parts;
        let blueprint = Blueprint {
            name: &name,
            root: &root.mount_point,
            role,
            limits: &limits,
            binds,
            program,
            tools: &self.1,
            joins,
        };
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
    std::fs::create_dir(scratch.join("tmp"))?;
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

/// Looks in `PATH`, and in the `sbin` folders, which Debian leaves out of an ordinary user's.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|dir| dir.join(name)).find(|file| file.is_absolute() && file.is_file())
}

pub(crate) fn require(name: &str) -> Result<PathBuf, Error> {
    find_program(name).ok_or_else(|| Error::Missing { program: name.into() })
}
