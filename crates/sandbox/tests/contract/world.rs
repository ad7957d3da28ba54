//! A tiny image, a back end, and shorthands for running scripts.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealrun_image::{Options, Source, Store};
use sealrun_sandbox::provider::{Outbound, Provider};
use sealrun_sandbox::{
    Backend, Cancel, Capture, Command, Ending, Error, GraderSpec, Host, Joiner, Limits, Needs, Placement, Privilege,
    Root, Sandbox, SandboxSpec,
};
use tempfile::TempDir;

use crate::backends::{self, Saboteur};

/// An address from the range kept for documentation, which stands for the outside world.
pub(crate) const OUTSIDE: &str = "198.51.100.1";

pub(crate) struct World {
    /// This process's, on `local`.
    pub(crate) privilege: Option<Privilege>,
    pub(crate) backend: Backend,
    host: Option<Host>,
    provider: Option<Arc<dyn Provider>>,
    layers: Vec<PathBuf>,
    image_name: String,
    home: TempDir,
}

impl World {
    pub(crate) fn enter(name: &str) -> Self {
        let host = (name == "local").then(|| Host::enter().unwrap()).inspect(|_| own_network());
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        let image = home.path().join("image");
        for dir in ["bin", "etc", "tmp", "root", "app/old"] {
            std::fs::create_dir_all(image.join(dir)).unwrap();
        }
        std::fs::copy("/bin/busybox", image.join("bin/busybox")).expect("busybox-static is installed");
        let applets = std::process::Command::new("/bin/busybox").arg("--list").output().unwrap().stdout;
        for applet in String::from_utf8(applets).unwrap().lines().filter(|name| *name != "busybox") {
            symlink("busybox", image.join("bin").join(applet)).unwrap();
        }
        let passwd = "root:x:0:0::/root:/bin/sh\nworker:x:1000:1000::/tmp:/bin/sh\n";
        let files =
            [("etc/passwd", passwd), ("etc/group", "staff:x:50:worker\n"), ("app/kept", "kept"), ("app/old/a", "a")];
        for (path, text) in files {
            std::fs::write(image.join(path), text).unwrap();
        }
        crate::ping::install(&image);
        symlink("/app", image.join("project")).unwrap();
        std::fs::set_permissions(image.join("tmp"), PermissionsExt::from_mode(0o1777)).unwrap();
        let (backend, provider, image_name) = if let Some(host) = &host {
            (Backend::local(host, home.path()).unwrap(), None, String::new())
        } else {
            let (provider, depot) = backends::open(name, home.path());
            let (store, tar) = (Store::open(home.path()).unwrap(), home.path().join("image.tar"));
            let mut pack = std::process::Command::new("tar");
            assert!(
                pack.args(["--owner=0", "--group=0", "--xattrs", "--xattrs-include=security.capability", "-cf"])
                    .arg(&tar)
                    .arg("-C")
                    .arg(&image)
                    .arg(".")
                    .status()
                    .unwrap()
                    .success()
            );
            store.import(&tar, "contract", false).unwrap();
            let stored = store.resolve(&Source::Named("contract".into()), &Options::default()).unwrap();
            let image_name = depot.deliver(&store, &stored, &Options::default()).unwrap();
            (Backend::remote(provider.clone(), home.path(), Cancel::default()).unwrap(), Some(provider), image_name)
        };
        let privilege = host.as_ref().map(|host| host.privilege);
        Self { privilege, host, backend, provider, layers: vec![image], image_name, home }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.provider.is_none()
    }

    pub(crate) fn root(&self) -> Root<'_> {
        Root { layers: &self.layers, name: &self.image_name }
    }

    pub(crate) fn spec(&self) -> SandboxSpec<'_> {
        SandboxSpec { root: self.root(), joiner: Joiner::Shared, ..SandboxSpec::default() }
    }

    /// A sandbox whose streams can be cut without harm to other cases.
    pub(crate) fn sabotaged(&self) -> Result<(Sandbox, Arc<Saboteur>), &'static str> {
        let saboteur = Saboteur::new(self.provider.clone().ok_or(crate::OTHER_BACKEND)?);
        let backend = Backend::remote(saboteur.clone(), self.home.path(), Cancel::default()).unwrap();
        Ok((backend.agent(&SandboxSpec { joiner: Joiner::None, ..self.spec() }).unwrap(), saboteur))
    }

    pub(crate) fn folder(&self) -> PathBuf {
        tempfile::tempdir_in(self.home.path()).unwrap().keep()
    }

    pub(crate) fn capture(&self) -> Capture {
        Capture::create(&self.folder().join("log")).unwrap()
    }

    pub(crate) fn another_local_backend(&self, home: &Path) -> Backend {
        Backend::local(self.host.as_ref().unwrap(), home).unwrap()
    }

    pub(crate) fn limited(&self, limits: Limits) -> Sandbox {
        self.backend.agent(&SandboxSpec { limits, ..self.spec() }).unwrap()
    }

    pub(crate) fn agent(&self) -> Sandbox {
        self.limited(Limits::default())
    }

    pub(crate) fn grader(&self, placement: Placement<'_>) -> Sandbox {
        let tests = self.folder();
        std::fs::write(tests.join("expected"), "secret").unwrap();
        let (limits, outbound) = (Limits::default(), Outbound::Never);
        self.backend.grader(GraderSpec { placement, tests: Some(&tests), limits, outbound, services: None }).unwrap()
    }

    /// Whether the back end says beforehand that this protection will not hold. That is the contract's other half.
    pub(crate) fn disclaims(&self, protection: &str) -> bool {
        let limits = Limits { cpus: Some(1.0), memory_bytes: Some(32 << 20), ..Limits::default() };
        let disclaimed =
            self.backend.gaps(&Needs { limits, shared_grader: true }).iter().any(|gap| gap.protection == protection);
        assert!(
            !disclaimed || self.privilege != Some(Privilege::Root) || protection == "grader-signals",
            "root has {protection}"
        );
        disclaimed
    }

    pub(crate) fn try_run(&self, sandbox: &mut Sandbox, command: &Command) -> Result<(Ending, Vec<u8>), Error> {
        let log = self.folder().join("log");
        let capture = Capture::create(&log)?;
        let ending = sandbox.run(command, &capture, &Cancel::default())?;
        capture.finish()?;
        Ok((ending, std::fs::read(log).unwrap()))
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub(crate) fn sh_as(&self, sandbox: &mut Sandbox, user: &str, text: &str) -> String {
        let command = Command { user: sandbox.user(user).unwrap(), ..script(text) };
        let (ending, output) = self.try_run(sandbox, &command).unwrap();
        let output = String::from_utf8_lossy(&output).trim().to_owned();
        assert_eq!(ending, Ending::Exited(0), "{text}\n{output}");
        output
    }

    #[track_caller]
    pub(crate) fn sh(&self, sandbox: &mut Sandbox, text: &str) -> String {
        self.sh_as(sandbox, "root", text)
    }
}

pub(crate) fn script(text: &str) -> Command {
    Command {
        argv: vec!["sh".into(), "-c".into(), text.into()],
        env: [("PATH".into(), "/bin".into())].into(),
        workdir: "/".into(),
        user: sealrun_sandbox::User::root(),
        timeout: Some(Duration::from_secs(120)),
        spares_background: false,
    }
}

/// Copies in a program that `BusyBox` lacks, with its libraries.
pub(crate) fn install_from_host(sandbox: &Sandbox, program: &str) {
    let libraries = std::process::Command::new("ldd").arg(program).output().unwrap().stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    for path in libraries.split_whitespace().filter(|word| word.starts_with('/')).chain([program]) {
        sandbox.files().write(path, &std::fs::read(path).unwrap(), 0o755).unwrap();
    }
}

/// The command lines of the machine's processes that hold this text.
pub(crate) fn processes_with(text: &str) -> Vec<String> {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " ")).filter(|line| line.contains(text)).collect()
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap().trim().into()
}

/// Moves the suite into a network with no link out, so that nothing it sends can leave.
#[expect(unsafe_code, reason = "rustix has no safe unshare")]
fn own_network() {
    // SAFETY: the descriptor table is not unshared.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
    for arguments in [&["link", "set", "lo", "up"][..], &["addr", "add", OUTSIDE, "dev", "lo"]] {
        assert!(std::process::Command::new("/bin/busybox").arg("ip").args(arguments).status().unwrap().success());
    }
}
