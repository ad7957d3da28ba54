//! Volumes, which are how files of this machine reach a container read-only.

use std::io::{self, Write};

use serde_json::json;

use crate::engine::{Engine, lock};
use crate::error::{Error, Result};

/// Where [`Engine::fill`] shows the volumes, each under its position.
pub(crate) const FILLING: &str = ".sealrun-volumes";

impl Engine {
    pub(crate) fn create_volume(&self, name: &str) -> Result<()> {
        self.api
            .post("create a volume", "/volumes/create", &json!({"Name": name, "Labels": self.owner.labels()}))
            .map(drop)
    }

    /// Unpacks a tar into volumes. The engine does that only through a container, so it gets one that never starts. The
    /// tar's paths start at `folder`. Podman writes into a volume only if that folder is in it.
    pub(crate) fn fill(
        &self,
        volumes: &[String],
        image: &str,
        folder: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let mount = |(position, volume)| json!({"Type": "volume", "Source": volume, "Target": format!("/{FILLING}/{position}")});
        let mounts: Vec<_> = volumes.iter().enumerate().map(mount).collect();
        let host = json!({"NetworkMode": "none", "Mounts": mounts});
        let name = self.owner.name();
        self.create(&name, json!({"Image": image, "Entrypoint": ["/none"], "HostConfig": host}))?;
        let filled = self.put(&name, folder, write);
        self.remove(&name);
        filled
    }

    /// The volume that holds the guest program. It is made once, with the help of any `image`.
    pub(crate) fn guest_volume(&self, image: &str) -> Result<String> {
        let mut known = lock(&self.guest);
        if let Some(volume) = &*known {
            return Ok(volume.clone());
        }
        let program = sealrun_sandbox::guest_program(&self.facts.architecture)
            .map_err(|error| Error::unusable(error.to_string(), error.hint().unwrap_or_default()))?;
        Ok(known.insert(self.volume_with_file("guest", &program, image)?).clone())
    }

    /// Makes a volume that holds one executable file, with the help of any `image`, and returns the volume's name.
    pub(crate) fn volume_with_file(&self, name: &str, contents: &[u8], image: &str) -> Result<String> {
        let volume = self.owner.name();
        self.create_volume(&volume)?;
        self.fill(std::slice::from_ref(&volume), image, &format!("/{FILLING}/0"), |body| {
            let mut archive = tar::Builder::new(body);
            archive.append_data(&mut header(contents.len() as u64, 0o755), name, contents)?;
            archive.finish()
        })?;
        Ok(volume)
    }
}

/// Of a file of root's.
pub(crate) fn header(size: u64, mode: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
