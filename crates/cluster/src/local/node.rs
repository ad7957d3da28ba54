//! A node's processes, found again through the file `process` in its folder.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal};

use super::{STATE, cgroups};
use crate::error::{Doing, Error, Result};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) struct Node {
    pub(super) folder: PathBuf,
}

/// Tells a living process from any other that has had its id, in this boot or another.
fn identity(pid: u32) -> Option<String> {
    let (stat, boot) = (
        fs::read_to_string(format!("/proc/{pid}/stat")).ok()?,
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?,
    );
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    fields.get(19).filter(|_| fields[0] != "Z").map(|started| format!("{pid} {started} {boot}"))
}

impl Node {
    pub(crate) fn at(environment: &Path) -> Self {
        Self { folder: environment.join("node") }
    }

    /// The process that made the namespaces. It is in all of them but that of PIDs, whose first process dies with it.
    pub(super) fn pid(&self) -> Option<u32> {
        let recorded = fs::read_to_string(self.folder.join("process")).ok()?;
        recorded.split(' ').next()?.parse().ok().filter(|pid| identity(*pid).as_ref() == Some(&recorded))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    /// Fails, with its last words, if the node has ended.
    pub(super) fn check(&self) -> Result<()> {
        if self.is_running() {
            return Ok(());
        }
        let logs = self.folder.join("log");
        let said = fs::read_to_string(logs.join("node.log")).unwrap_or_default();
        let last: Vec<_> = said.lines().skip(said.lines().count().saturating_sub(8)).collect();
        Err(Error::failed(format!("the node has ended:\n{}", last.join("\n")))
            .or_hint(format!("its logs are in {}", logs.display())))
    }

    pub(super) fn launch(&self, listener: TcpListener, server: &[String]) -> Result<()> {
        cgroups::make(&self.folder)?;
        let home = self.folder.ancestors().nth(3).expect("a node is at env/HANDLE/node in the home");
        let launch = || {
            let (log, bin) = (File::create(self.folder.join("log/node.log"))?, self.folder.join("bin"));
            let mut command = Command::new(bin.join("setsid"));
            command.arg(bin.join("unshare")).args([
                "--net",
                "--mount",
                "--pid",
                "--uts",
                "--ipc",
                "--fork",
                "--kill-child",
            ]);
            command.args(["--mount-proc", "bash", "node.sh"]).args(server).current_dir(&self.folder);
            command.env_clear().env("PATH", format!("{STATE}/bin:{SYSTEM_PATH}")).env("SEALRUN_HOME", home);
            let mut child = command.stdin(OwnedFd::from(listener)).stdout(log.try_clone()?).stderr(log).spawn()?;
            fs::write(self.folder.join("process"), identity(child.id()).unwrap_or_default())
                .inspect_err(|_| drop(child.kill()))
        };
        launch().doing("start the node")
    }

    /// Ends the node's processes, and removes its cgroups and files. Mounts, links and rules go with its namespaces.
    pub(crate) fn stop(&self) -> Result<()> {
        if let Some(pid) = self.pid().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            rustix::process::kill_process(pid, Signal::KILL).doing("end the node")?;
        }
        cgroups::remove(&self.folder)?;
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.doing(format_args!("remove {}", self.folder.display())),
        }
    }

    /// The path goes through a folder that only the node has, so that it is never the machine's own containerd.
    pub(super) fn socket(&self) -> Option<PathBuf> {
        Some(format!("/proc/{}/root{STATE}/../containerd/containerd.sock", self.pid()?).into())
    }

    pub(crate) fn network(&self) -> Option<File> {
        File::open(format!("/proc/{}/ns/net", self.pid()?)).ok()
    }

    pub(crate) fn command(&self, program: &Path) -> Option<Command> {
        let (pid, mut command) = (self.pid()?, Command::new("nsenter"));
        command.arg(format!("--target={pid}")).arg(format!("--pid=/proc/{pid}/ns/pid_for_children"));
        command
            .args(["--net", "--mount", "--uts", "--ipc", "--"])
            .arg(program)
            .env("KUBECONFIG", format!("{STATE}/admin.conf"));
        Some(command)
    }
}
