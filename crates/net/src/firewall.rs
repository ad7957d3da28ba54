//! The firewall that closes [`ClosedRanges`], in the calling thread's network namespace.
//!
//! Changing it takes `CAP_NET_ADMIN`, which no sandbox has. Routing rules were rejected: when a socket is bound to an
//! interface, which takes no privilege, the kernel sends its packets there even though a rule forbids the address.

use std::io;
use std::net::IpAddr;

use crate::ClosedRanges;
use crate::nftables::{Action, Hook, Match, Protocol, Rule, create_table};

const DNS_PORT: u16 = 53;

/// Filters what the namespace's own programs send, but for their queries to `name_server`.
///
/// `CAP_NET_RAW` would let a program write packets past it.
pub fn guard_namespace(ranges: &ClosedRanges, name_server: IpAddr) -> io::Result<()> {
    let mut rules = vec![Rule::new([Match::OutputPrefix("lo")], Action::Accept)];
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        let query = [Match::Destination(name_server.into()), Match::Protocol(protocol), Match::Port(DNS_PORT)];
        rules.push(Rule::new(query, Action::Accept));
    }
    rules.extend(range_rules(ranges));
    create_table("sealrun", &[Hook::Output], &rules)
}

/// Filters what arrives from the bridges whose names start with `prefix`, and no other traffic. The table is named after
/// it, so one prefix must always stand for the same ranges.
///
/// Port 53 stays open everywhere, since a container engine asks its own name servers from within each container.
pub fn guard_bridges(ranges: &ClosedRanges, prefix: &str) -> io::Result<()> {
    let mut rules = vec![
        Rule::new([Match::OtherInputThan(prefix)], Action::Accept),
        // The engine itself keeps one bridge from another.
        Rule::new([Match::OutputPrefix(prefix)], Action::Accept),
    ];
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        rules.push(Rule::new([Match::Protocol(protocol), Match::Port(DNS_PORT)], Action::Accept));
    }
    rules.extend(range_rules(ranges));
    create_table(&format!("sealrun-{prefix}"), &[Hook::Input, Hook::Forward], &rules)
}

/// Packets are refused and not dropped, so that a program fails at once.
fn range_rules(ranges: &ClosedRanges) -> Vec<Rule<'static>> {
    let mut rules = Vec::new();
    for &range in ranges.opened() {
        rules.push(Rule::new([Match::Destination(range)], Action::Accept));
    }
    for range in ranges.closed() {
        rules.push(Rule::new([Match::Destination(range), Match::Protocol(Protocol::Tcp)], Action::Reset));
        rules.push(Rule::new([Match::Destination(range)], Action::Prohibit));
    }
    rules
}
