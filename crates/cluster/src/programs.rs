//! Finding the programs that we drive, and running one with a deadline.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sealrun_host::{Deadline, Lock, LockMode, Program, find_program};

use crate::error::{Doing, Error, Result};
use crate::kubectl::Reply;
use crate::wait::Watch;

/// Programs that come as a set: all from PATH, or else all from conda-forge, so that their versions agree.
pub(crate) struct Set {
    pub(crate) programs: &'static [&'static str],
    folder: &'static str,
    packages: &'static [&'static str],
}

pub(crate) const KUBERNETES: Set = Set {
    programs: &[
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubelet",
        "kube-proxy",
        "kubectl",
        "etcd",
        "coredns",
    ],
    folder: "kubernetes-1.34",
    packages: &["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd", "coredns"],
};
const CLIENT: Set = Set { programs: &["kubectl"], folder: "kubectl-1.34", packages: &["kubernetes-client=1.34"] };

impl Set {
    fn prefix(&self, home: &Path) -> PathBuf {
        home.join("programs").join(self.folder)
    }

    fn installed(&self, home: &Path) -> Option<Vec<PathBuf>> {
        let prefix = self.prefix(home);
        let paths = self.programs.iter().map(|name| prefix.join("bin").join(name));
        prefix.join("complete").exists().then(|| paths.collect())
    }

    /// The path of each program, in order.
    pub(crate) fn provide(&self, home: &Path, watch: Watch<'_>) -> Result<Vec<PathBuf>> {
        if let Some(paths) =
            self.installed(home).or_else(|| self.programs.iter().map(|name| find_program(name)).collect())
        {
            return Ok(paths);
        }
        let Some(micromamba) = find_program("micromamba") else {
            let missing: Vec<_> = self.programs.iter().copied().filter(|name| find_program(name).is_none()).collect();
            return Err(Error::input(
                format!("this machine lacks {}", missing.join(", ")),
                "put what is missing on PATH, or install micromamba, through which sealrun takes it from conda-forge",
            ));
        };
        let (folder, prefix) = (home.join("programs"), self.prefix(home));
        fs::create_dir_all(&folder).doing(format_args!("make {}", folder.display()))?;
        let _lock = Lock::wait(&folder, LockMode::Exclusive, Deadline::never().or_when(watch.cancelled))?;
        if self.installed(home).is_none() {
            watch.step(&format!("installing {} from conda-forge, once", self.packages.join(", ")))?;
            let _ = fs::remove_dir_all(&prefix);
            let downloads = tempfile::tempdir_in(&folder).doing("make a folder for downloads")?;
            let mut command = Command::new(micromamba);
            command.args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
            command.arg(&prefix).args(self.packages).env("MAMBA_ROOT_PREFIX", downloads.path());
            run(&mut command, "", Duration::from_secs(1800))?.or_fail("micromamba")?;
            fs::write(prefix.join("complete"), "").doing(format_args!("write in {}", prefix.display()))?;
        }
        self.installed(home).ok_or_else(|| Error::failed(format!("{} vanished", prefix.display())))
    }
}

/// The real path of kubectl: the one that matches a `local` cluster, else that on PATH, else conda-forge's.
pub fn kubectl_program(home: &Path) -> Result<PathBuf, Error> {
    let paths = KUBERNETES.installed(home).map_or_else(|| CLIENT.provide(home, Watch::NONE), Ok)?;
    let path = paths.into_iter().find(|path| path.ends_with("kubectl")).unwrap_or_default();
    // A program of many names, such as k3s or snap, must be called by the link.
    Ok(path.canonicalize().ok().filter(|real| real.ends_with("kubectl")).unwrap_or(path))
}

/// Runs a program to its end. It is an error only if it cannot be started, or runs out of time.
pub(crate) fn run(command: &mut Command, stdin: &str, limit: Duration) -> Result<Reply> {
    let output = Program::new(command).input(stdin.as_bytes()).output(Deadline::after(limit))?;
    Ok(Reply { ok: output.status.success(), stdout: output.stdout_text(), stderr: output.stderr })
}
