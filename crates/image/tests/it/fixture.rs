//! A store in a temporary folder, and ways to look at what it holds.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use sealrun_image::{Error, Image, Options, Source, Store, Summary};
use tempfile::TempDir;

use crate::tars::{Item, docker_archive, tar};

pub(crate) const BUILDER: &[&str] = &["buildah", "runc", "busybox"];

/// Whether the test must be skipped, because we are not root or a program is missing. In CI that is a failure.
pub(crate) fn lacks(programs: &[&str]) -> bool {
    let missing = programs.iter().copied().find(|program| locate(program).is_none());
    let Some(need) = missing.or((!rustix::process::geteuid().is_root()).then_some("root")) else { return false };
    let thread = std::thread::current();
    let message = format!("skipped {}: it needs {need}", thread.name().unwrap_or("a test"));
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{message}");
    // Not `eprintln!`, which the test harness would swallow.
    let _ = writeln!(std::io::stderr(), "{message}");
    true
}

fn locate(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub(crate) fn options() -> Options<'static> {
    Options { timeout: Duration::from_secs(600), ..Options::default() }
}

pub(crate) struct Fixture {
    pub(crate) store: Store,
    folder: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Store::open(&folder.path().join("home")).unwrap(), folder }
    }

    /// With the image `base`, which holds busybox.
    pub(crate) fn with_base() -> Self {
        let this = Self::new();
        this.import(&busybox("1"), "base").unwrap();
        this
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub(crate) fn import(&self, bytes: &[u8], tag: &str) -> Result<Summary, Error> {
        self.store.import(&self.write("input.bin", bytes), tag, false)
    }

    pub(crate) fn named(&self, name: &str) -> Image {
        self.store.resolve(&Source::Named(name.into()), &options()).unwrap()
    }

    /// An image with these layers, bottom first.
    pub(crate) fn stack(&self, layers: &[Vec<u8>]) -> Result<Image, Error> {
        self.import(&docker_archive(layers), "stack").map(|_| self.named("stack"))
    }

    pub(crate) fn context(&self, name: &str, dockerfile: &str) -> Source {
        self.write(&format!("{name}/Dockerfile"), dockerfile);
        Source::Dockerfile(self.path(name))
    }

    pub(crate) fn build(&self, name: &str, dockerfile: &str) -> Image {
        self.store.resolve(&self.context(name, dockerfile), &options()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// How many entries a folder of the store has.
    pub(crate) fn count(&self, area: &str) -> usize {
        fs::read_dir(self.path("home/images").join(area)).unwrap().count()
    }
}

/// A small root file system. `version` is written to `/version`.
pub(crate) fn busybox(version: &str) -> Vec<u8> {
    let mut items = vec![Item::file("bin/busybox", fs::read(locate("busybox").unwrap()).unwrap()).mode(0o755)];
    let programs = ["sh", "cat", "chown", "env", "id", "ls", "mkdir", "rm", "seq", "sleep", "touch"];
    items.extend(programs.map(|name| Item::symlink(&format!("bin/{name}"), "busybox")));
    items.extend([Item::folder("tmp").mode(0o1777), Item::file("version", version)]);
    items.extend([Item::file("etc/passwd", "root:x:0:0::/:/bin/sh\n"), Item::file("home/own", "").owner(1000)]);
    tar(&items)
}

/// Mounts the layers as a sandbox would, in a private mount namespace, and runs a host script in the result.
pub(crate) fn inspect(layers: &[PathBuf], script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let lower: Vec<_> = layers.iter().rev().map(|layer| layer.to_str().unwrap()).collect();
    let mount = format!(
        "mkdir u w m; mount -t overlay overlay -o userxattr,upperdir=u,workdir=w,lowerdir={} m; cd m",
        lower.join(":")
    );
    run(Command::new("unshare").args(["--mount", "sh", "-ec", &format!("{mount}\n{script}")]).current_dir(&folder))
}

/// The command's stdout, trimmed. It must succeed.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.env("LC_ALL", "C").output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{command:?}\n{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
    stdout.trim().to_owned()
}

pub(crate) fn shell(folder: &Path, script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

pub(crate) fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Whether any process has exactly these arguments.
pub(crate) fn is_running(command: &str) -> bool {
    let wanted = command.replace(' ', "\0") + "\0";
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes.any(|process| fs::read(process.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes()))
}
