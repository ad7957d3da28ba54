//! One namespace that someone else made, in a cluster of theirs, for a caller that has no rights beyond it.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use serde_json::Value;

use crate::error::{Doing, Error, Result};
use crate::guard::{Byo, PRODUCTION};
use crate::kubeconfig::write_private;
use crate::kubectl::{Kubectl, text};
use crate::kubectl_program;
use crate::relay::Relay;
use crate::route::{Route, Url};
use crate::wait::Watch;

/// A context that the guard has let through, copied so that switching contexts changes nothing.
#[derive(Debug)]
pub struct Pinned {
    pub kubectl: Kubectl,
    pub context: String,
    pub server: String,
    /// Whether the context had the right to look at kube-system, which the guard judges if it can.
    pub inspected: bool,
    /// If there is one, `kubectl` works only for as long as it is kept.
    pub relay: Option<Relay>,
}

impl Byo<'_> {
    /// Judges the names, and only then contacts the cluster. The copy goes into `folder`, which must be private.
    pub fn pin(&self, home: &Path, namespace: &str, folder: &Path, watch: Watch<'_>) -> Result<Pinned, Error> {
        admit_namespace(namespace)?;
        let (configs, judged) = self.admit(watch)?;
        let program = kubectl_program(home)?;
        let mut config = configs.extract(&program, &judged.name, namespace)?;
        let server = text(&config["clusters"][0]["cluster"]["server"]).to_owned();
        if judged.server.as_ref() != Some(&server) {
            let message = format!("kubectl would use the server {server}, which is not the one judged");
            return Err(Error::refused(message, "try again"));
        }
        let kubectl = Kubectl {
            program,
            kubeconfig: folder.join("kubeconfig"),
            context: judged.name.clone(),
            namespace: namespace.to_owned(),
            cache: folder.join("cache"),
            limit: Kubectl::USUAL_LIMIT,
            temporary: None,
        };
        let relay = relay_past_proxy(&mut config["clusters"][0]["cluster"])?;
        write_private(&kubectl.kubeconfig, &format!("{config:#}\n"))?;
        let inspected =
            self.try_inspect(&kubectl).map_err(|error| error.or_hint("check that kubectl works with that context"))?;
        Ok(Pinned { kubectl, context: judged.name, server, inspected, relay })
    }
}

/// `kubectl proxy` ignores `proxy-url` and `HTTPS_PROXY` for a connection that it upgrades, as it does every exec. So a
/// cluster behind a proxy is changed to be reached through a relay on loopback, which uses the proxy.
fn relay_past_proxy(cluster: &mut Value) -> Result<Option<Relay>> {
    let route = Route::to(cluster, &|name| std::env::var(name).ok())?;
    if !route.has_proxy() {
        return Ok(None);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("open a port on loopback")?;
    let port = listener.local_addr().doing("open a port on loopback")?.port();
    *cluster = Url::of_server(cluster)?.through_relay(cluster, port);
    Relay::start_unlimited(listener, move || route.connect()).map(Some)
}

fn admit_namespace(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let has_plain_ends = name.starts_with(is_plain) && name.ends_with(is_plain);
    if name.len() > 63 || !has_plain_ends || !name.chars().all(|c| is_plain(c) || c == '-') {
        let hint = "a namespace has up to 63 lower-case letters, digits and dashes";
        return Err(Error::input(format!("`{name}` is not the name of a namespace"), hint));
    }
    let reason = match PRODUCTION.iter().find(|word| name.contains(*word)) {
        Some(word) => format!("its name contains `{word}`"),
        None if name.starts_with("kube-") => "it belongs to Kubernetes itself".to_owned(),
        None => return Ok(()),
    };
    let hint = "no flag overrides this; use a namespace that is meant for trials";
    Err(Error::refused(format!("refusing the namespace `{name}`: {reason}"), hint))
}
