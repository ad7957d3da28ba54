//! The list of closed ranges, and the user's exceptions to it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use ipnet::IpNet;

/// The variable that lists what the user opens: ranges, addresses, host names, or `all`.
pub const ALLOW_PRIVATE: &str = "SEALRUN_ALLOW_PRIVATE";

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::from_octets(octets)), prefix)
}

const fn v6([first, second]: [u16; 2], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0)), prefix)
}

/// Addresses that lead to the machine that dials them. `all` does not open these.
const LOOPBACK: [IpNet; 3] = [v4([0, 0, 0, 0], 8), v4([127, 0, 0, 0], 8), v6([0, 0], 96)];

/// Local networks, and the services with which clouds hand out credentials.
const PRIVATE: [IpNet; 14] = [
    v4([10, 0, 0, 0], 8),
    // Carriers' networks, Tailscale, and Alibaba Cloud's metadata service.
    v4([100, 64, 0, 0], 10),
    // Azure's host agent.
    v4([168, 63, 129, 16], 32),
    // Link-local addresses, among them most clouds' metadata service.
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    // Protocol assignments, among them Oracle Cloud's older metadata service.
    v4([192, 0, 0, 0], 24),
    v4([192, 168, 0, 0], 16),
    // Multicast, reserved addresses and broadcast.
    v4([224, 0, 0, 0], 3),
    // NAT64, Teredo and 6to4, each of which can carry any IPv4 address.
    v6([0x64, 0xff9b], 32),
    v6([0x2001, 0], 32),
    v6([0x2002, 0], 16),
    // Unique local addresses, among them the metadata services of AWS and Google Cloud.
    v6([0xfc00, 0], 7),
    // Link-local and site-local addresses.
    v6([0xfe80, 0], 9),
    // Multicast.
    v6([0xff00, 0], 8),
];

/// The well-known NAT64 prefix, whose last 32 bits are the IPv4 address that is really reached (RFC 6052).
const NAT64: IpNet = v6([0x64, 0xff9b], 96);

/// The addresses that a sandbox may not reach, whatever its task says. By default the user has opened none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClosedRanges {
    opened: Vec<IpNet>,
}

/// An entry of [`ALLOW_PRIVATE`] that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadEntry(String);

impl BadEntry {
    pub const HINT: &str = "list ranges, addresses or host names, as in `10.1.0.0/16,mirror.example`, or write `all`";
}

impl fmt::Display for BadEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ALLOW_PRIVATE} holds `{}`, which is no range, no address and no known host", self.0)
    }
}

impl std::error::Error for BadEntry {}

/// Reads a CIDR range, or one address.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.ok().map(|range| range.trunc())
}

impl ClosedRanges {
    /// With what [`ALLOW_PRIVATE`] opens in this process's environment.
    pub fn from_environment() -> Result<Self, BadEntry> {
        Self::opening(&std::env::var_os(ALLOW_PRIVATE).unwrap_or_default().to_string_lossy())
    }

    /// With what `list`, a value of [`ALLOW_PRIVATE`], opens. Host names are looked up now.
    pub fn opening(list: &str) -> Result<Self, BadEntry> {
        let mut opened = Vec::new();
        for entry in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty()) {
            if entry.eq_ignore_ascii_case("all") {
                opened.extend(PRIVATE);
            } else if let Some(range) = parse_range(entry) {
                opened.push(range);
            } else {
                opened.extend(look_up(entry).ok_or_else(|| BadEntry(entry.to_owned()))?);
            }
        }
        opened.sort();
        opened.dedup();
        Ok(Self { opened })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let address = destination(address);
        let holds = |range: &IpNet| range.contains(&address);
        LOOPBACK.iter().chain(&PRIVATE).any(holds) && !self.opened.iter().any(holds)
    }

    /// The ranges that a firewall must close, once it has let [`Self::opened`] through. A sandbox's loopback is its own, so
    /// there are none if the user has opened all the rest.
    pub fn closed(&self) -> Vec<IpNet> {
        let is_opened = |range: &IpNet| self.opened.iter().any(|opened| opened.contains(range));
        if PRIVATE.iter().all(is_opened) {
            return Vec::new();
        }
        LOOPBACK.into_iter().chain(PRIVATE).collect()
    }

    /// The user's exceptions, in a fixed order.
    pub fn opened(&self) -> &[IpNet] {
        &self.opened
    }
}

/// The IPv4 address for which an IPv6 address stands, if it stands for one.
fn destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(carrier) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = carrier.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        _ => address.to_canonical(),
    }
}

fn look_up(name: &str) -> Option<Vec<IpNet>> {
    // The C library would read a mistyped address such as `10.1` as 10.0.0.1.
    let is_name = name.contains(|c: char| c.is_ascii_alphabetic()) && !name.contains(['/', ':']);
    if !is_name {
        return None;
    }
    Some((name, 0).to_socket_addrs().ok()?.map(|found| found.ip().into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_closed(list: &str, address: &str) -> bool {
        ClosedRanges::opening(list).unwrap().contains(address.parse().unwrap())
    }

    #[test]
    fn private_addresses_are_closed_in_every_form() {
        let closed = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 168.63.129.16 169.254.169.254 172.31.0.1 192.0.0.192 \
            192.168.1.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:a00:1:: \
            fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in closed.split_whitespace() {
            assert!(is_closed("", address), "{address}");
        }
        for address in ["192.0.2.1", "172.32.0.1", "::ffff:192.0.2.1", "64:ff9b::c000:201", "2001:db8::1"] {
            assert!(!is_closed("", address), "{address}");
        }
    }

    #[test]
    fn the_user_opens_what_is_listed_and_no_more() {
        assert!(!is_closed("10.1.2.3/16, fd00::7", "10.1.9.9") && !is_closed("10.1.0.0/16", "::ffff:10.1.9.9"));
        assert!(is_closed("10.1.0.0/16", "10.2.0.1") && is_closed("fd00::7", "fd00::8"));
        assert!(!is_closed("all", "169.254.169.254") && is_closed("all", "127.0.0.1"));
        assert!(!is_closed("localhost", "127.0.0.1"));
        assert_eq!(ClosedRanges::opening("all").unwrap().closed(), []);
    }

    #[test]
    fn a_mistyped_entry_is_named() {
        for entry in ["10.1", "10.0.0.0/33", "http://mirror.invalid", "1"] {
            assert_eq!(ClosedRanges::opening(&format!("10.0.0.1,{entry}")), Err(BadEntry(entry.into())));
        }
    }
}
