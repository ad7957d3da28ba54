//! What the user says about the cluster.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use http::uri::Authority;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone)]
pub struct Settings {
    pub namespace: String,
    pub registry: Repository,
    pub runtime_class: Option<String>,
    /// A Secret in the namespace, with which nodes log in to the registry.
    pub pull_secret: Option<String>,
    /// A pod requests its limits on CPU and storage divided by this. Memory is requested in full.
    pub overcommit: f64,
    /// How long a pod may take to start, not counting the time in which it waits behind this run's own pods.
    pub max_wait: Duration,
    /// Gets the counts of API calls, as JSON, when the back end closes.
    pub calls_file: Option<PathBuf>,
}

/// What a run stores, so that it can go on in the same place. It names no kubeconfig, since one can run programs and a
/// run's folder may come from someone else.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSettings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub registry: Option<String>,
    pub runtime_class: Option<String>,
    pub pull_secret: Option<String>,
    pub overcommit: Option<f64>,
    /// In seconds.
    pub max_wait: Option<u64>,
}

impl Settings {
    pub(crate) fn stored(&self, context: &str) -> StoredSettings {
        StoredSettings {
            context: Some(context.into()),
            namespace: Some(self.namespace.clone()),
            registry: Some(self.registry.to_string()),
            runtime_class: self.runtime_class.clone(),
            pull_secret: self.pull_secret.clone(),
            overcommit: Some(self.overcommit),
            max_wait: Some(self.max_wait.as_secs()),
        }
    }
}

/// `HOST[:PORT]/PATH`. The host is never implied, so nothing goes to a public registry by a slip.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    host: String,
    path: String,
}

impl FromStr for Repository {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
        let (host, path) = text.split_once('/').unwrap_or((text, "sealrun"));
        let host = host.to_ascii_lowercase();
        if host == "http:" {
            return Err(
                "leave out http://; plain HTTP is for loopback, or for a host that registries.conf calls insecure",
            );
        }
        let is_host = (host.contains(['.', ':']) || host == "localhost")
            && host.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c));
        if !is_host {
            return Err("start with the registry's host, as in registry.example/team/sealrun");
        }
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_part = |part: &str| {
            part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || "._-".contains(c))
        };
        if !path.split('/').all(is_part) || text.len() > 255 {
            return Err("after the host, write a repository in lower case, with no tag or digest");
        }
        Ok(Self { host, path: path.into() })
    }
}

impl std::fmt::Display for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

impl Repository {
    /// Its port, if it is on this machine's loopback.
    pub(crate) fn loopback_port(&self) -> Option<u16> {
        let authority: Authority = self.host.parse().ok()?;
        let name = authority.host().trim_matches(['[', ']']);
        let is_loopback = name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        is_loopback.then(|| authority.port_u16().unwrap_or(80))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_settings_keep_the_form_of_the_first_release() {
        let sample = serde_json::json!({"context": "lab", "namespace": "trials", "registry": "reg.example/a",
            "runtime_class": null, "pull_secret": "login", "overcommit": 4.0, "max_wait": 600});
        let stored = StoredSettings::deserialize(&sample).unwrap();
        assert_eq!(serde_json::json!(stored).to_string(), sample.to_string());
    }

    #[test]
    fn a_repository_names_its_host() {
        let read = |text: &str| text.parse::<Repository>().map(|found| (found.to_string(), found.loopback_port())).ok();
        assert_eq!(read("https://Reg.example/a/b/ "), Some(("reg.example/a/b".into(), None)));
        assert_eq!(read("127.0.0.1:5000"), Some(("127.0.0.1:5000/sealrun".into(), Some(5000))));
        assert_eq!(read("[::1]:50/a"), Some(("[::1]:50/a".into(), Some(50))));
        for bad in ["", "team/images", "reg.example/a:1", "reg.example/A", "http://reg.example/a", "-x.example/a"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
