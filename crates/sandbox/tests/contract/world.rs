//! A tiny image, a back end, and shorthands for running scripts.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealrun_sandbox::{
    Cancel, Capture, Command, Ending, Error, GraderSpec, Host, Limits, Local, Needs, Placement, Privilege, Sandbox,
};
use tempfile::TempDir;

/// An address from the range kept for documentation, which stands for the outside world.
pub(crate) const OUTSIDE: &str = "198.51.100.1";

pub(crate) struct World {
    pub(crate) host: Host,
    pub(crate) local: Local,
    pub(crate) layers: Vec<PathBuf>,
    home: TempDir,
}

impl World {
    pub(crate) fn enter() -> Self {
        let host = Host::enter().unwrap();
        own_network();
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
        symlink("/app", image.join("project")).unwrap();
        std::fs::set_permissions(image.join("tmp"), PermissionsExt::from_mode(0o1777)).unwrap();
        Self { local: Local::new(&host, home.path()).unwrap(), host, layers: vec![image], home }
    }

    pub(crate) fn folder(&self) -> PathBuf {
        tempfile::tempdir_in(self.home.path()).unwrap().keep()
    }

    pub(crate) fn limited(&self, limits: Limits) -> Sandbox {
        self.local.agent(&self.layers, limits, true).unwrap()
    }

    pub(crate) fn agent(&self) -> Sandbox {
        self.limited(Limits::default())
    }

    pub(crate) fn grader(&self, placement: Placement<'_>) -> Sandbox {
        let tests = self.folder();
        std::fs::write(tests.join("expected"), "secret").unwrap();
        self.local.grader(GraderSpec { placement, tests: Some(&tests), limits: Limits::default() }).unwrap()
    }

    /// Whether the back end says beforehand that this protection will not hold. That is the contract's other half.
    pub(crate) fn disclaims(&self, protection: &str) -> bool {
        let limits = Limits { cpus: Some(1.0), memory_bytes: Some(1 << 30), ..Limits::default() };
        let disclaimed =
            self.local.gaps(&Needs { limits, shared_grader: true }).iter().any(|gap| gap.protection == protection);
        assert!(
            !disclaimed || self.host.privilege != Privilege::Root || protection == "grader-signals",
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
