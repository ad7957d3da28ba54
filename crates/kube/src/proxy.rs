//! One `kubectl proxy` for the run. It knows every way to log in, and answers on a Unix socket in a private folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sealrun_cluster::{Kubectl, Relay};
use tempfile::TempDir;

use crate::lock;

const START_LIMIT: Duration = Duration::from_secs(60);
/// Starts kubectl again if it dies. When stdin closes, as it does however we end, it removes the folder, which holds the
/// credentials, and ends its process group.
const KEEPER: &str = r#"folder=$1; shift
while [ -d "$folder" ]; do rm -f "$folder/api"; "$@" < /dev/null; sleep 1; done &
read -r _; rm -rf "$folder"; kill -s KILL 0"#;

#[derive(Debug)]
pub(crate) struct Proxy {
    socket: PathBuf,
    keeper: Mutex<Child>,
    _folder: TempDir,
    _relay: Option<Relay>,
}

impl Proxy {
    /// Nobody else may be able to enter the folder: whoever opens the socket acts with the context's rights.
    pub(crate) fn start(kubectl: &Kubectl, relay: Option<Relay>, folder: TempDir, namespace: &str) -> io::Result<Self> {
        let (socket, log) = (folder.path().join("api"), folder.path().join("log"));
        let accepted = format!("--accept-paths=^/apis?/([^/]+/)?v1/namespaces/{namespace}/");
        let arguments = ["proxy", &accepted, "--reject-paths=^$", "--append-server-path", "--keepalive=15s"];
        let proxy = kubectl.command(&arguments);
        let mut command = Command::new("sh");
        command.args(["-c", KEEPER, "sh"]).arg(folder.path()).arg(proxy.get_program()).args(proxy.get_args());
        command.arg("--unix-socket").arg(&socket);
        for (name, value) in proxy.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // Its own group keeps Ctrl-C away, since tidying up needs it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let this = Self { socket, keeper: Mutex::new(command.spawn()?), _folder: folder, _relay: relay };
        let started = Instant::now();
        while let Err(error) = UnixStream::connect(&this.socket) {
            let said = fs::read_to_string(&log).unwrap_or_default();
            if let Some(complaint) = said.lines().find(|line| line.starts_with("error: ")) {
                return Err(io::Error::other(complaint.trim_start_matches("error: ").to_owned()));
            }
            if error.kind() == io::ErrorKind::InvalidInput || started.elapsed() > START_LIMIT {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(this)
    }

    pub(crate) fn socket(&self) -> &Path {
        &self.socket
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = lock(&self.keeper).wait();
    }
}
