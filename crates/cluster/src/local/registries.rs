//! Letting the node pull from a registry that runs in the cluster, for one trial.
//!
//! The node has no DNS, so containerd is told the Service's address for each of its names.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;

use super::Node;
use crate::error::{Doing, Error, Result};

pub(super) const FOLDER: &str = "registries";

impl Node {
    /// `service` is `NAME.NAMESPACE`.
    pub(crate) fn pull_from(&self, service: &str, address: Ipv4Addr, port: u16) -> Result<()> {
        let folder = self.folder.join(FOLDER);
        if !folder.is_dir() {
            let hint = "make it again, with `sealrun env nuke` and `sealrun env up local`";
            return Err(Error::input("this cluster was started by a sealrun that knew no registries", hint));
        }
        // containerd 1.6 ignores a file with no host.
        let settings = format!("server = \"http://{address}:{port}\"\n[host.\"http://{address}:{port}\"]\n");
        for ending in ["", ".svc", ".svc.cluster.local"] {
            let host = folder.join(format!("{service}{ending}:{port}"));
            fs::create_dir_all(&host)
                .and_then(|()| fs::write(host.join("hosts.toml"), &settings))
                .doing(format_args!("write in {}", host.display()))?;
        }
        Ok(())
    }

    /// Forgets every registry, and the images that came from one, which the next trial could otherwise run.
    pub(crate) fn forget_registries(&self) -> Result<()> {
        let hosts: Vec<_> = fs::read_dir(self.folder.join(FOLDER)).into_iter().flatten().flatten().collect();
        if hosts.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = hosts.iter().map(|host| host.file_name().to_string_lossy().into_owned()).collect();
        let listed = self.ctr(&["images", "list"], "listing the node's images")?;
        let pulled = pulled_from(&listed, &names);
        if !pulled.is_empty() {
            self.ctr(&[&["images", "remove"], &pulled[..]].concat(), "removing pulled images")?;
        }
        hosts.iter().try_for_each(|host| fs::remove_dir_all(host.path())).doing("forget a registry")
    }
}

/// All names of the images that came from these hosts. The kubelet gives each a further one, which is its id.
fn pulled_from<'a>(listed: &'a str, hosts: &[String]) -> Vec<&'a str> {
    let rows = || {
        listed.lines().filter_map(|line| {
            let mut cells = line.split_whitespace();
            Some((cells.next()?, cells.nth(1)?))
        })
    };
    let is_pulled = |name: &str| name.split_once('/').is_some_and(|(host, _)| hosts.iter().any(|known| known == host));
    let digests: BTreeSet<_> = rows().filter(|(name, _)| is_pulled(name)).map(|(_, digest)| digest).collect();
    let goes =
        |(name, digest): &(&str, &str)| is_pulled(name) || (name.starts_with("sha256:") && digests.contains(digest));
    rows().filter(goes).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pulled_image_goes_with_its_id_and_a_loaded_one_stays() {
        let listed = "REF TYPE DIGEST SIZE\nlocalhost/pause:local t sha256:1 1 MiB\nsha256:a t sha256:1 1 MiB\n\
            hub.git:5000/app:1 t sha256:2 1 MiB\nhub.git:5000/app@sha256:2 t sha256:2 1 MiB\nsha256:b t sha256:2 1 MiB\n";
        let pulled = pulled_from(listed, &["hub.git:5000".into()]);
        assert_eq!(pulled, ["hub.git:5000/app:1", "hub.git:5000/app@sha256:2", "sha256:b"]);
    }
}
