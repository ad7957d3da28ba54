//! The host's own proxy variables, read as curl reads them.

use sealrun_net::parse_range;

use crate::{Env, first_set};

/// The host's proxies, for plain and for encrypted traffic.
pub(crate) struct Outbound {
    http: Option<ureq::Proxy>,
    https: Option<ureq::Proxy>,
    direct: Vec<String>,
}

impl Outbound {
    /// The error is the name of a variable that holds no `http://` proxy. Its value may hold a password.
    pub(crate) fn read(env: Env<'_>) -> Result<Self, &'static str> {
        let proxy = |lower, upper| {
            let Some((name, url)) = first_set(env, &[lower, upper, "all_proxy", "ALL_PROXY"]) else { return Ok(None) };
            let proxy = ureq::Proxy::new(&url).ok().filter(|proxy| proxy.protocol() == ureq::ProxyProtocol::Http);
            proxy.map(Some).ok_or(name)
        };
        let direct = first_set(env, &["no_proxy", "NO_PROXY"]).unwrap_or_default().1.to_ascii_lowercase();
        Ok(Self {
            http: proxy("http_proxy", "HTTP_PROXY")?,
            https: proxy("https_proxy", "HTTPS_PROXY")?,
            direct: direct.split([',', ' ']).filter(|entry| !entry.is_empty()).map(str::to_owned).collect(),
        })
    }

    /// Loopback is never reached through a proxy, where it would be another machine's.
    pub(crate) fn proxy_for(&self, host: &str, is_encrypted: bool) -> Option<&ureq::Proxy> {
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let address = host.parse::<std::net::IpAddr>().ok();
        let covers = |entry: &String| {
            if let Some(range) = parse_range(entry) {
                return address.is_some_and(|address| range.contains(&address));
            }
            let suffix = entry.trim_start_matches(['*', '.']);
            entry == "*" || host.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if host == "localhost" || address.is_some_and(|address| address.is_loopback()) || self.direct.iter().any(covers)
        {
            return None;
        }
        if is_encrypted { self.https.as_ref() } else { self.http.as_ref() }
    }
}
