//! A temporary folder with a store in it, and ways to run sealrun there and judge what it says.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const SEALRUN: &str = env!("CARGO_BIN_EXE_sealrun");
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What a build needs to reach this machine's package mirrors.
const MIRROR_SETTINGS: [&str; 11] = [
    "SSL_CERT_FILE",
    "SEALRUN_CA_BUNDLE",
    "SEALRUN_APT_MIRROR",
    "SEALRUN_ALLOW_PRIVATE",
    "PIP_INDEX_URL",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_registry",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];
pub(crate) const BASE: &str = "mkdir -p base/bin base/etc base/root base/app/old; mkdir -m 1777 base/tmp; cd base
    cp /bin/busybox bin; for name in $(bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
    printf 'root:x:0:0::/root:/bin/sh\\nworker:x:1000:1000::/tmp:/bin/sh\\njudge:x:1001:1001::/tmp:/bin/sh\\n' > etc/passwd
    echo kept > app/kept; echo old > app/old/file; chmod -R a+rX .; chmod 777 app; tar -cf ../base.tar .";

/// A world with the image `base`, or an early return if the machine lacks root or one of the programs.
macro_rules! world {
    ($($program:literal),*) => {{
        if $crate::world::lacks(&[$($program),*]) {
            return;
        }
        $crate::world::World::with_base()
    }};
}

/// Whether the test must be skipped. In CI that is a failure.
pub(crate) fn lacks(programs: &[&str]) -> bool {
    let absent = |program: &&str| !PATH.split(':').any(|folder| Path::new(folder).join(program).is_file());
    let missing = ["runc", "busybox"].iter().chain(programs).copied().find(absent);
    let Some(need) = missing.or((!rustix::process::geteuid().is_root()).then_some("root")) else { return false };
    skipped(need);
    true
}

/// Says that the test is skipped for want of something. In CI that is a failure.
pub(crate) fn skipped(need: &str) {
    let message = format!("skipped {}: it needs {need}", std::thread::current().name().unwrap_or("a test"));
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{message}");
    // Not `eprintln!`, which the test harness would swallow.
    let _ = writeln!(std::io::stderr(), "{message}");
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

pub(crate) struct World {
    folder: TempDir,
    home: PathBuf,
    /// Further variables for every program.
    pub(crate) variables: Vec<(&'static str, String)>,
}

impl World {
    pub(crate) fn empty() -> Self {
        // /tmp is often a tmpfs, which cannot hold an overlay's layers on older kernels.
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        Self { home: folder.path().join("home"), folder, variables: Vec::new() }
    }

    pub(crate) fn with_base() -> Self {
        let world = Self::empty();
        world.sh(BASE).exits(0);
        world.sealrun("image import base.tar --tag base").exits(0);
        world
    }

    /// With the store that all crates' tests share, which has bash and Python. Nothing may be removed from it.
    pub(crate) fn with_python() -> Self {
        let world = Self { home: repository("target/test-home"), ..Self::empty() };
        world.sealrun("image bootstrap").exits(0);
        world
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 }))
            .unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).expect(name)).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub(crate) fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", PATH).env("HOME", self.path("")).env("SEALRUN_HOME", &self.home);
        command.envs(MIRROR_SETTINGS.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        // No test may find the machine's own Docker.
        command.env("DOCKER_HOST", format!("unix://{}", self.path("no-docker.sock").display()));
        command.envs(self.variables.iter().cloned());
        command.current_dir(self.path("")).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(SEALRUN);
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn sealrun(&self, arguments: &str) -> Said {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs a script on the host, in a mount namespace of its own if it can have one. `$SEALRUN` is the binary.
    pub(crate) fn sh(&self, script: &str) -> Said {
        let mut command = self.program("unshare");
        command.args(rustix::process::geteuid().is_root().then_some("--mount")).args(["sh", "-ec", script]);
        command.env("SEALRUN", SEALRUN).env("REPOSITORY", repository("")).output().unwrap().into()
    }
}

#[derive(Debug)]
pub(crate) struct Said {
    code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Said {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Said {
    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        let Self { stdout, stderr, .. } = self;
        assert!(stdout.contains(text) || stderr.contains(text), "no `{text}` in:\n{stdout}\n{stderr}");
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub(crate) fn shows(&self, pattern: Value) -> &Self {
        assert_fits(&self.json(), pattern);
        self
    }
}

/// An object may have more keys than its pattern. `"~text"` fits any value whose JSON holds the text.
pub(crate) fn fits(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (_, Value::String(text)) if text.starts_with('~') => value.to_string().contains(&text[1..]),
        (Value::Object(_), Value::Object(keys)) => keys.iter().all(|(key, pattern)| fits(&value[key], pattern)),
        (Value::Array(values), Value::Array(patterns)) => {
            values.len() == patterns.len() && values.iter().zip(patterns).all(|(value, pattern)| fits(value, pattern))
        }
        (Value::Number(value), Value::Number(pattern)) => value.as_f64() == pattern.as_f64(),
        _ => value == pattern,
    }
}

#[track_caller]
#[expect(clippy::needless_pass_by_value, reason = "patterns are written in place")]
pub(crate) fn assert_fits(value: &Value, pattern: Value) {
    assert!(fits(value, &pattern), "wanted {pattern}\nin {value}");
}

#[track_caller]
pub(crate) fn assert_some_fits(list: &Value, pattern: &Value) {
    assert!(list.as_array().unwrap().iter().any(|item| fits(item, pattern)), "wanted {pattern}\nin {list}");
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
