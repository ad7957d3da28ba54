//! The `allowlist` network mode: the sandbox stays closed, and a proxy on its loopback is the only way out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealrun_gateway::Proxy;
use sealrun_record::Phase;
use sealrun_sandbox::{Port, Sandbox};

use crate::Error;

/// Above the range of ports that the kernel hands out. It is the same in each phase, so that a service which setup
/// started still finds the proxy later.
const PORT: u16 = 64_872;
const MAX_NAMED: usize = 5;

/// A sandbox's proxy, while a phase has an allowlist.
#[derive(Default)]
pub(crate) struct Allowlist {
    proxy: Option<(Proxy, Port)>,
    logs: Option<PathBuf>,
    refused: BTreeSet<String>,
}

impl Allowlist {
    /// Keeps a log of what each phase asks for in this folder.
    pub(crate) fn log_in(&mut self, dir: &Path) {
        self.logs = Some(dir.into());
    }

    pub(crate) fn open(&mut self, sandbox: &mut Sandbox, hosts: &[String], phase: Phase) -> Result<(), Error> {
        let failed = |error: &dyn std::fmt::Display| {
            Error::refused(format!("cannot start the allowlist's proxy: {error}"), "check your proxy variables")
        };
        let (listener, port) = sandbox.listen(PORT)?;
        let log = self.logs.as_ref().map(|dir| dir.join(sealrun_record::names::hosts_log(phase)));
        let proxy = Proxy::start(listener, hosts, log.as_deref(), &|name| std::env::var(name).ok());
        self.proxy = Some((proxy.map_err(|error| failed(&error))?, port));
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        let asked = self.proxy.take().map(|(proxy, _)| proxy.close()).unwrap_or_default();
        self.refused.extend(asked.into_iter().filter(|asked| !asked.allowed).map(|asked| asked.host));
    }

    /// Closes the proxy, and returns a note if it turned anything down.
    pub(crate) fn finish(&mut self, who: &str) -> Option<String> {
        self.close();
        let refused = Vec::from_iter(std::mem::take(&mut self.refused));
        let (named, rest) = refused.split_at(refused.len().min(MAX_NAMED));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        (!named.is_empty()).then(|| format!("the allowlist kept {who} from {}{more}", named.join(", ")))
    }

    /// What points programs to the proxy.
    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        let Some((_, port)) = &self.proxy else { return Vec::new() };
        let url = format!("http://127.0.0.1:{}", port.number);
        let pairs = [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", "127.0.0.1,localhost,::1,sandbox")];
        pairs
            .into_iter()
            .flat_map(|(name, value)| [(name.into(), value.into()), (name.to_uppercase(), value.into())])
            .collect()
    }
}
