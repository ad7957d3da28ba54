//! A short-lived token, and the kubeconfigs that carry it.

use std::io::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::environment::Cluster;
use crate::error::{Doing, Error, Result};
use crate::kubeconfig::with_token;
use crate::kubectl::Kubectl;
use crate::route::Url;

/// The same on every provider, so that no task can come to depend on one.
const CONTEXT: &str = "sealrun";
const SYSTEM_ROOTS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// It has no `Debug`, which would show the token.
pub struct Access {
    ours: Kubectl,
    server: Value,
    url: Url,
    namespace: String,
    token: String,
}

impl Access {
    pub(crate) fn new(cluster: &Cluster, namespace: &str, token: String) -> Result<Self> {
        let server = cluster.server()?;
        Ok(Self {
            ours: cluster.kubectl(),
            url: Url::of_server(&server)?,
            server,
            namespace: namespace.to_owned(),
            token,
        })
    }

    /// For use on this machine.
    pub fn kubeconfig(&self) -> String {
        with_token(CONTEXT, &self.server, &self.namespace, &self.token)
    }

    /// For a sandbox in which a relay listens on this port of loopback.
    pub fn kubeconfig_via(&self, port: u16) -> String {
        let relayed = self.url.through_relay(&self.server, port);
        let mut cluster = json!({});
        for key in ["server", "tls-server-name", "certificate-authority-data", "insecure-skip-tls-verify"] {
            if let Some(value) = relayed.get(key) {
                cluster[key] = value.clone();
            }
        }
        // The server relies on this machine's roots, which the sandbox's image may lack.
        if cluster["certificate-authority-data"].is_null() && cluster["insecure-skip-tls-verify"] != true {
            let mut files = std::env::var("SSL_CERT_FILE").into_iter().chain(SYSTEM_ROOTS.map(String::from));
            if let Some(roots) = files.find_map(|file| std::fs::read(file).ok()) {
                cluster["certificate-authority-data"] = BASE64_STANDARD.encode(roots).into();
            }
        }
        with_token(CONTEXT, &cluster, &self.namespace, &self.token)
    }

    /// On this machine, as this account.
    pub fn kubectl(&self) -> Result<Kubectl, Error> {
        let folder = self.ours.kubeconfig.parent().unwrap_or(&self.ours.cache);
        let mut file = tempfile::NamedTempFile::new_in(folder).doing("make a kubeconfig")?;
        file.write_all(self.kubeconfig().as_bytes()).doing("write a kubeconfig")?;
        let mut kubectl = self.ours.in_namespace(&self.namespace);
        (kubectl.kubeconfig, kubectl.context) = (file.path().to_owned(), CONTEXT.to_owned());
        kubectl.temporary = Some(Arc::new(file.into_temp_path()));
        Ok(kubectl)
    }
}
