//! What ties one sandbox to a cluster: a kubeconfig, and relays from its own loopback.

use std::fmt::Write;
use std::net::TcpListener;

use sealrun_cluster::{Access, Relay};
use sealrun_sandbox::Port;

use super::{HELPER, Session};
use crate::Error;
use crate::trial::TaskSandbox;

/// It is removed before the agent's files are stored, so that no token lands in a result.
const FOLDER: &str = "/.sealrun-cluster";
pub(super) const STATE: &str = "/.sealrun-cluster/state";
const PORT: u16 = 6443;
const MAX_HOSTS_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Link {
    pub(crate) variables: Vec<(String, String)>,
    /// The first leads to the API server.
    relays: Vec<Relay>,
    ports: Vec<Port>,
}

impl Link {
    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.into(), value.into()));
    }
}

impl TaskSandbox<'_> {
    fn listen(&mut self, port: u16) -> Result<(TcpListener, u16), Error> {
        let (listener, port) = self.sandbox.listen(port)?;
        let number = port.number;
        self.link.ports.push(port);
        Ok((listener, number))
    }
}

impl Session<'_> {
    /// Tells a sandbox the names that it may use. It gets no way in yet.
    pub(crate) fn introduce(&self, place: &mut TaskSandbox<'_>) -> Result<(), Error> {
        for (name, value) in self.names() {
            place.link.set(&format!("SEALRUN_{name}"), value);
        }
        if self.declared.services.is_empty() {
            return Ok(());
        }
        let files = place.sandbox.files();
        let hosts = files.read("/etc/hosts", MAX_HOSTS_BYTES).unwrap_or_default();
        let mut hosts = String::from_utf8_lossy(&hosts).into_owned();
        for service in &self.declared.services {
            let full = format!("{}.{}", service.name, service.namespace.as_deref().unwrap_or(self.namespace().name()));
            let _ = writeln!(hosts, "127.0.0.1 {} {full} {full}.svc {full}.svc.cluster.local", service.name);
        }
        Ok(files.write("/etc/hosts", hosts.as_bytes(), 0o644)?)
    }

    pub(super) fn connect(&self, place: &mut TaskSandbox<'_>, access: &Access) -> Result<(), Error> {
        let (listener, port) = place.listen(PORT)?;
        place.link.relays.push(self.cluster.relay(listener)?);
        let mut config = access.kubeconfig_via(port);
        if let Some(name) = &self.declared.default_namespace {
            config = starting_in(&config, name);
        }
        place.sandbox.files().write(format!("{FOLDER}/config"), config.as_bytes(), 0o644)?;
        place.link.set("KUBECONFIG", format!("{FOLDER}/config"));
        place.link.set("KUBECACHEDIR", format!("{FOLDER}/cache"));
        for service in &self.declared.services {
            let (listener, port) = place.listen(service.port)?;
            let namespace = service.namespace.as_deref().unwrap_or(self.namespace().name());
            place.link.relays.push(self.namespace().forward(listener, namespace, &service.name, service.port)?);
            let name = service.name.to_uppercase().replace(['-', '.'], "_");
            place.link.set(&format!("SEALRUN_SERVICE_{name}_{}", service.port), format!("127.0.0.1:{port}"));
        }
        Ok(())
    }

    /// Adds what only the author's scripts get.
    pub(super) fn equip(&self, place: &mut TaskSandbox<'_>) -> Result<(), Error> {
        let files = place.sandbox.files();
        files.write(format!("{FOLDER}/sealrun_cluster.py"), HELPER.as_bytes(), 0o644)?;
        files.write(STATE, self.state.as_bytes(), 0o644)?;
        let own = place.setting.env.get("PYTHONPATH").map(|path| format!(":{path}")).unwrap_or_default();
        place.link.set("PYTHONPATH", format!("{FOLDER}{own}"));
        place.link.set("SEALRUN_STATE", STATE);
        Ok(())
    }
}

impl TaskSandbox<'_> {
    /// Lets a user change the kubeconfig, as `kubectl config set-context` does.
    pub(super) fn give_kubeconfig(&self, user: &sealrun_sandbox::User) -> Result<(), Error> {
        Ok([FOLDER.into(), format!("{FOLDER}/config")]
            .iter()
            .try_for_each(|path| self.sandbox.files().give(path, user))?)
    }

    /// Closes the way to the cluster. Returns how many connections found no API server.
    pub(super) fn disconnect(&mut self) -> Result<usize, Error> {
        let relays = std::mem::take(&mut self.link.relays);
        let failures = relays.first().map_or(0, Relay::failures);
        self.link.ports.clear();
        drop(relays);
        self.sandbox.files().remove(FOLDER)?;
        Ok(failures)
    }
}

fn starting_in(config: &str, namespace: &str) -> String {
    let mut config: serde_json::Value = serde_json::from_str(config).expect("our kubeconfigs are JSON");
    config["contexts"][0]["context"]["namespace"] = namespace.into();
    config.to_string()
}
