//! A `local` node's way to the Services of its cluster.

use std::net::Ipv4Addr;

use crate::environment::Cluster;
use crate::error::{Error, Result};
use crate::kubectl::{Kubectl, text};

/// `None` if the Service is not there, or is headless.
pub(crate) fn address(kubectl: &Kubectl, service: &str) -> Result<Option<Ipv4Addr>> {
    let found = kubectl.json(&["get", "service", service, "--ignore-not-found"])?;
    Ok(text(&found["spec"]["clusterIP"]).parse().ok())
}

impl Cluster {
    /// Has the node pull over plain HTTP from a Service, under its usual names. Returns whether there is such a Service.
    pub fn pull_from(&self, namespace: &str, service: &str, port: u16) -> Result<bool, Error> {
        let unable = || Error::input("only a `local` cluster pulls from a registry of its own", "use that provider");
        let node = self.node().ok_or_else(unable)?;
        let Some(address) = address(&self.kubectl().in_namespace(namespace), service)? else { return Ok(false) };
        node.pull_from(&format!("{service}.{namespace}"), address, port).map(|()| true)
    }

    /// Undoes [`Self::pull_from`], and removes the images that were pulled.
    pub fn forget_registries(&self) -> Result<(), Error> {
        self.node().map_or(Ok(()), |node| node.forget_registries())
    }
}
