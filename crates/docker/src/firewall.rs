//! Closing private addresses to the bridges by which sandboxes get out.
//!
//! The rules are in the engine's own network namespace, so they hold from a service's first instruction, and after its
//! restart. A container with `CAP_NET_ADMIN` puts them there. They concern only bridges whose names have a prefix that
//! stands for those rules, serve every run, and stay until the engine's machine restarts. So no container outlives them.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;

use sealrun_net::ALLOW_PRIVATE;
use sealrun_sandbox::provider::GUEST_PATH;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::api::PATIENCE;
use crate::container::guest_mount;
use crate::engine::{Docker, Engine, lock};
use crate::error::{Error, Result};
use crate::stream::Frames;

impl Engine {
    /// The name of a network's bridge. Linux allows 15 characters.
    pub(crate) fn bridge_name(&self, network: &str) -> String {
        self.bridge_prefix() + &short_digest(network, 7)
    }

    /// Docker's own bridges start with `br-` too, and machines' settings often rely on that.
    fn bridge_prefix(&self) -> String {
        let rules = format!("{:?} {:?}", self.closed_ranges.closed(), self.closed_ranges.opened());
        format!("br-s{}", short_digest(&rules, 4))
    }
}

impl Docker {
    /// Returns once the rules are in place. It must be called before a container is given a way out.
    pub(crate) fn require_firewall(&self) -> Result<()> {
        let engine = &self.0;
        let mut connection = lock(&engine.firewall);
        // The container that made the rules waits on this connection. If that has ended, the engine may have restarted.
        if engine.closed_ranges.closed().is_empty() || connection.as_ref().is_some_and(is_open) {
            return Ok(());
        }
        let image = self.empty_image()?;
        let opened: Vec<_> = engine.closed_ranges.opened().iter().map(ToString::to_string).collect();
        let settings = json!({
            "Image": image,
            "Entrypoint": [GUEST_PATH, "guard-bridges", engine.bridge_prefix(), opened.join(",")],
            "OpenStdin": true,
            "StdinOnce": true,
            "HostConfig": {
                "NetworkMode": "host",
                "UsernsMode": "host",
                "CapDrop": ["ALL"],
                "CapAdd": ["NET_ADMIN"],
                "LogConfig": {"Type": "none"},
                "Mounts": [guest_mount(&engine.guest_volume(&image)?)],
            },
        });
        let name = engine.owner.name();
        let started = engine.create(&name, settings).and_then(|()| engine.start_attached(&name));
        let stream = started.map_err(|error| match error {
            Error::Engine { message, .. } => cannot_close(&message),
            other => other,
        })?;
        match first_line(&stream).map_err(|cause| engine.api.unreachable(cause))?.trim() {
            "closed" => *connection = Some(stream),
            "" => return Err(cannot_close("the container that writes the rules ended")),
            complaint => return Err(cannot_close(complaint)),
        }
        Ok(())
    }
}

fn cannot_close(cause: &str) -> Error {
    Error::unusable(
        format!("cannot close private addresses on the engine: {cause}"),
        format!(
            "use an engine with nftables whose containers may manage its network, or run with `--network none`; \
             {ALLOW_PRIVATE}=all lets sandboxes reach your network"
        ),
    )
}

/// Leaves the stream ready for [`is_open`].
fn first_line(stream: &UnixStream) -> io::Result<String> {
    let mut line = String::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    BufReader::new(Frames::new(stream)).read_line(&mut line)?;
    stream.set_nonblocking(true)?;
    Ok(line)
}

fn is_open(mut stream: &UnixStream) -> bool {
    stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn short_digest(text: &str, length: usize) -> String {
    Sha256::digest(text).iter().take(length).filter_map(|byte| char::from_digit(u32::from(*byte) % 36, 36)).collect()
}
