//! Finding the engine as the `docker` program does, and opening a connection to it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sealrun_host::{Deadline, Program};
use serde_json::Value;

use crate::error::{Error, Result};

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
/// Under the home folder: Docker Desktop on macOS and on Linux, then Colima, `OrbStack` and Rancher Desktop.
const HOME_SOCKETS: [&str; 5] = [
    ".docker/run/docker.sock",
    ".docker/desktop/docker.sock",
    ".colima/default/docker.sock",
    ".orbstack/run/docker.sock",
    ".rd/docker.sock",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Socket(PathBuf),
    /// An address that takes TCP, TLS or SSH. The `docker` program knows all three, and carries each connection.
    Remote(String),
}

impl Endpoint {
    pub(crate) fn find(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        if let Some(address) = variable("DOCKER_HOST") {
            return Ok(Self::at(&address));
        }
        let home = variable("HOME").map(PathBuf::from);
        let config = variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(home.as_ref()?.join(".docker")));
        let config = config.unwrap_or_default();
        let current = || Some(read_json(&config.join("config.json"))?["currentContext"].as_str()?.to_owned());
        if let Some(name) =
            variable("DOCKER_CONTEXT").or_else(current).filter(|name| !["", "default"].contains(&&**name))
        {
            let file = config.join("contexts/meta").join(crate::engine::digest(&name)).join("meta.json");
            let address = read_json(&file).and_then(|meta| meta["Endpoints"]["docker"]["Host"].as_str().map(Self::at));
            return address.ok_or_else(|| {
                let message = format!("the Docker context `{name}` is not described in {}", file.display());
                Error::unusable(message, "choose one from `docker context ls`")
            });
        }
        let rootless = variable("XDG_RUNTIME_DIR").map(|folder| Path::new(&folder).join("docker.sock"));
        let own = home.iter().flat_map(|home| HOME_SOCKETS.map(|socket| home.join(socket)));
        let found = [SYSTEM_SOCKET.into()].into_iter().chain(rootless).chain(own).find(|socket| socket.exists());
        Ok(Self::Socket(found.unwrap_or_else(|| SYSTEM_SOCKET.into())))
    }

    fn at(address: &str) -> Self {
        address.strip_prefix("unix://").map_or_else(|| Self::Remote(address.into()), |path| Self::Socket(path.into()))
    }

    pub(crate) fn address(&self) -> String {
        match self {
            Self::Socket(path) => format!("unix://{}", path.display()),
            Self::Remote(address) => address.clone(),
        }
    }

    /// The `docker` program, aimed at this engine.
    pub(crate) fn program(&self) -> Command {
        let mut command = Command::new("docker");
        // Another builder would not have the images that this engine was given.
        command.env_remove("BUILDX_BUILDER");
        if let Self::Socket(_) = self {
            command.env("DOCKER_HOST", self.address()).env_remove("DOCKER_CONTEXT").env("BUILDX_BUILDER", "default");
        }
        command
    }

    pub(crate) fn connect(&self) -> io::Result<UnixStream> {
        if let Self::Socket(path) = self {
            return UnixStream::connect(path);
        }
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = self.program();
        let dial = Program::new(command.args(["system", "dial-stdio"])).stderr(Stdio::null());
        let dial = dial.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let mut process = dial
            .start()
            .map_err(|error| io::Error::other(format!("such an address needs the `docker` program: {error}")))?;
        // It ends when the connection does.
        std::thread::spawn(move || process.wait(Deadline::never()));
        Ok(ours)
    }
}

fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_str(std::fs::read_to_string(file).ok()?.trim_start_matches('\u{feff}')).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_wins_over_a_named_context_and_that_over_the_current_one() {
        let config = tempfile::tempdir().unwrap();
        std::fs::write(config.path().join("config.json"), r#"{"currentContext": "desktop"}"#).unwrap();
        for (name, host) in [("desktop", "unix:///desktop.sock"), ("far", "ssh://far.invalid")] {
            let folder = config.path().join("contexts/meta").join(crate::engine::digest(name));
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("meta.json"), format!(r#"{{"Endpoints":{{"docker":{{"Host":"{host}"}}}}}}"#))
                .unwrap();
        }
        let find = |host: &str, context: &str| {
            let all = [
                ("DOCKER_HOST", host),
                ("DOCKER_CONTEXT", context),
                ("DOCKER_CONFIG", config.path().to_str().unwrap()),
            ];
            Endpoint::find(&|name| all.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned()))
        };
        assert_eq!(find("", "").unwrap(), Endpoint::Socket("/desktop.sock".into()));
        assert_eq!(find("", "far").unwrap(), Endpoint::Remote("ssh://far.invalid".into()));
        assert_eq!(find("unix:///own.sock", "far").unwrap(), Endpoint::Socket("/own.sock".into()));
        assert!(find("", "gone").unwrap_err().to_string().contains("context `gone`"));
    }
}
