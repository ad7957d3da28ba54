//! Harbor's `allowed_hosts`, and the addresses that no name may lead to.

use std::net::{IpAddr, Ipv4Addr};

/// The host itself, its link, and the services with which clouds hand out credentials.
const GUARDED: &[&str] = &[
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/3",
    "100.100.100.200",
    "168.63.129.16",
    "::/96",
    "fe80::/10",
    "ff00::/8",
    "fd00:ec2::/32",
];

/// A CIDR range, or one address.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Range {
    start: IpAddr,
    prefix: u32,
}

impl Range {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
        let start: IpAddr = address.parse().ok()?;
        let width = if start.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
        (prefix <= width).then_some(Self { start, prefix })
    }

    pub(crate) fn contains(self, address: IpAddr) -> bool {
        match (self.start, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= self.prefix,
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= self.prefix,
            _ => false,
        }
    }
}

pub(super) struct Hosts {
    names: Vec<String>,
    ranges: Vec<Range>,
}

impl Hosts {
    pub(super) fn new(patterns: &[String]) -> Self {
        let patterns = patterns.iter().map(|pattern| pattern.trim_end_matches('.').to_ascii_lowercase());
        let (ranges, names): (Vec<_>, _) = patterns.partition(|pattern| Range::parse(pattern).is_some());
        Self { names, ranges: ranges.iter().filter_map(|range| Range::parse(range)).collect() }
    }

    /// Whether `host`, in lower case, may be looked up at all. A lookup alone can carry data out.
    pub(super) fn lists(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.ranges.iter().any(|range| range.contains(address.to_canonical()));
        }
        let is_label =
            |label: &str| !label.is_empty() && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        let matches = |name: &String| name.strip_prefix('*').map_or(name == host, |suffix| host.ends_with(suffix));
        host.len() <= 253 && host.split('.').all(is_label) && self.names.iter().any(matches)
    }

    /// Whether a listed `host` may lead to `address`. A guarded one must be listed as such, not by a wider range.
    pub(super) fn may_reach(&self, host: &str, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            // NAT64 has the IPv4 address in its last bits.
            IpAddr::V6(v6) if v6.segments()[..2] == [0x64, 0xff9b] => {
                let [.., a, b, c, d] = v6.octets();
                Ipv4Addr::new(a, b, c, d).into()
            }
            address => address,
        };
        let Some(guard) = GUARDED.iter().filter_map(|range| Range::parse(range)).find(|range| range.contains(address))
        else {
            return true;
        };
        (host == "localhost" && address.is_loopback() && self.names.iter().any(|name| name == host))
            || self.ranges.iter().any(|range| range.contains(address) && range.prefix >= guard.prefix)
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

    #[test]
    fn guarded_addresses_must_be_listed_as_such() {
        let reaches = |patterns, address: &str| hosts(patterns).may_reach("a.test", address.parse().unwrap());
        for address in
            ["127.0.0.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1", "64:ff9b::a9fe:101"]
        {
            assert!(!reaches("a.test 0.0.0.0/0 ::/0", address), "{address}");
        }
        assert!(reaches("a.test", "192.0.2.1") && reaches("a.test", "10.0.0.1"));
        assert!(reaches("a.test 127.0.0.1", "127.0.0.1") && !reaches("a.test 127.0.0.1", "127.0.0.2"));
        assert!(reaches("a.test 169.254.0.0/16", "169.254.1.1"));
        let reaches_localhost = |patterns| hosts(patterns).may_reach("localhost", Ipv4Addr::LOCALHOST.into());
        assert!(reaches_localhost("localhost") && !reaches_localhost("*"));
    }
}
