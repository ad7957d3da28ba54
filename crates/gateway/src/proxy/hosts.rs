//! Harbor's `allowed_hosts`.

use std::net::IpAddr;

use sealrun_net::{IpNet, parse_range};

pub(super) struct Hosts {
    names: Vec<String>,
    ranges: Vec<IpNet>,
}

impl Hosts {
    pub(super) fn new(patterns: &[String]) -> Self {
        let mut hosts = Self { names: Vec::new(), ranges: Vec::new() };
        for pattern in patterns {
            let pattern = pattern.trim_end_matches('.').to_ascii_lowercase();
            match parse_range(&pattern) {
                Some(range) => hosts.ranges.push(range),
                None => hosts.names.push(pattern),
            }
        }
        hosts
    }

    /// Whether `host`, in lower case, may be looked up at all. A lookup alone can carry data out.
    pub(super) fn lists(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.ranges.iter().any(|range| range.contains(&address.to_canonical()));
        }
        let is_label =
            |label: &str| !label.is_empty() && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        let matches = |name: &String| name.strip_prefix('*').map_or(name == host, |suffix| host.ends_with(suffix));
        host.len() <= 253 && host.split('.').all(is_label) && self.names.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(patterns: &str) -> Hosts {
        Hosts::new(&patterns.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn patterns_match_whole_labels_and_ranges() {
        let hosts = hosts("a.test *.b.test 192.0.2.0/25 2001:db8::1");
        for host in ["a.test", "x.b.test", "y.x.b.test", "192.0.2.127", "::ffff:192.0.2.1", "2001:db8::1"] {
            assert!(hosts.lists(host), "{host}");
        }
        for host in
            ["x.a.test", "a.test.c.test", "b.test", "xb.test", ".b.test", "c/.b.test", "192.0.2.128", "3221225985"]
        {
            assert!(!hosts.lists(host), "{host}");
        }
    }
}
