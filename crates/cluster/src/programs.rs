//! Finding the programs that we drive, and running one with a deadline.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::error::{Doing, Error, Result};
use crate::kubectl::Reply;
use crate::wait::Watch;

pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LARGEST_OUTPUT: u64 = 64 << 20;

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
        if let Some(paths) = self.installed(home).or_else(|| self.programs.iter().map(|name| find(name)).collect()) {
            return Ok(paths);
        }
        let Some(micromamba) = find("micromamba") else {
            let missing: Vec<_> = self.programs.iter().copied().filter(|name| find(name).is_none()).collect();
            return Err(Error::input(
                format!("this machine lacks {}", missing.join(", ")),
                "put what is missing on PATH, or install micromamba, through which sealrun takes it from conda-forge",
            ));
        };
        let (folder, prefix) = (home.join("programs"), self.prefix(home));
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let _lock = lock.and_then(|lock| lock.lock().map(|()| lock)).doing(format_args!("use {}", folder.display()))?;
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

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(std::env::split_paths(SYSTEM_PATH));
    let runs =
        |file: &PathBuf| file.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0);
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name)).find(runs)
}

/// The streams are nameless files, so a child that the program leaves behind cannot hold us up.
pub(crate) fn run(command: &mut Command, stdin: &str, limit: Duration) -> Result<Reply> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut attempt = || -> std::io::Result<Option<Reply>> {
        let [mut input, out, err] = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        input.write_all(stdin.as_bytes())?;
        input.rewind()?;
        let mut child = command.stdin(input).stdout(out.try_clone()?).stderr(err.try_clone()?).spawn()?;
        let started = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if started.elapsed() > limit {
                child.kill()?;
                return child.wait().map(|_| None);
            }
            std::thread::sleep((started.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)));
        };
        Ok(Some(Reply { ok: status.success(), stdout: text_of(out)?, stderr: text_of(err)? }))
    };
    let reply = attempt().doing(format_args!("run {program}"))?;
    reply.ok_or_else(|| Error::failed(format!("{program} gave no answer within {} s", limit.as_secs())))
}

fn text_of(mut file: File) -> std::io::Result<String> {
    if file.metadata()?.len() > LARGEST_OUTPUT {
        return Err(std::io::Error::other(format!("it wrote more than {} MiB", LARGEST_OUTPUT >> 20)));
    }
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
