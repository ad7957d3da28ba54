//! Creating one nftables table over netlink.
//!
//! The `nft` program and its C libraries cannot be used, since the guest is a static program in an empty image. The numbers
//! are those of `linux/netfilter/nf_tables.h`, and each comment gives the name there.

use std::io;

use ipnet::IpNet;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, sockopt};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Hook {
    Input = 1,
    Forward = 2,
    Output = 3,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Protocol {
    Tcp = 6,
    Udp = 17,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Match<'a> {
    /// The packet came in by an interface whose name does not start with this.
    OtherInputThan(&'a str),
    /// The packet leaves by an interface whose name starts with this.
    OutputPrefix(&'a str),
    Destination(IpNet),
    Protocol(Protocol),
    /// The destination port. A [`Match::Protocol`] must come first.
    Port(u16),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action {
    Accept,
    /// Refuses a TCP packet with a reset.
    Reset,
    /// Refuses any packet with an ICMP error.
    Prohibit,
}

pub(crate) struct Rule<'a> {
    matches: Vec<Match<'a>>,
    action: Action,
}

const FAMILY_INET: u8 = 1;
const FAMILY_IPV4: u8 = 2;
const FAMILY_IPV6: u8 = 10;
const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = SUBSYSTEM << 8;
const NEW_CHAIN: u16 = SUBSYSTEM << 8 | 3;
const NEW_RULE: u16 = SUBSYSTEM << 8 | 6;
const REQUEST: u16 = 1;
const ACKNOWLEDGE: u16 = 4;
const EXCLUSIVE: u16 = 0x200;
const CREATE: u16 = 0x400;
const APPEND: u16 = 0x800;
const NESTED: u16 = 0x8000;
const HEADER_BYTES: usize = 16;
/// Every value is loaded into this register, and compared there.
const REGISTER: u32 = 1;

/// Creates the table, with these rules at each hook, whole or not at all. A table of that name is left as it is.
pub(crate) fn create_table(table: &str, hooks: &[Hook], rules: &[Rule<'_>]) -> io::Result<()> {
    const RULES: &str = "rules";
    let mut messages = vec![(NEW_TABLE, CREATE | EXCLUSIVE, text(1, table))];
    // NFTA_CHAIN_TABLE and NFTA_CHAIN_NAME.
    let chain = |name: &str| [text(1, table), text(3, name)].concat();
    // NFTA_RULE_TABLE, NFTA_RULE_CHAIN and NFTA_RULE_EXPRESSIONS.
    let rule = |chain: &str, expressions: &[Vec<u8>]| [text(1, table), text(2, chain), nested(4, expressions)].concat();
    messages.push((NEW_CHAIN, CREATE, chain(RULES)));
    messages.extend(rules.iter().map(|each| (NEW_RULE, CREATE | APPEND, rule(RULES, &each.expressions()))));
    for &hook in hooks {
        let name = format!("{hook:?}").to_lowercase();
        // NFTA_CHAIN_HOOK, with the hook's number and the priority of filters, and NFTA_CHAIN_TYPE.
        let attachment = [nested(4, &[number(1, hook as u32), number(2, 0)]), text(7, "filter")].concat();
        messages.push((NEW_CHAIN, CREATE, [chain(&name), attachment].concat()));
        // NFT_JUMP, and NFTA_VERDICT_CHAIN.
        let jump = verdict(&[number(1, (-3_i32).cast_unsigned()), text(2, RULES)]);
        messages.push((NEW_RULE, CREATE | APPEND, rule(&name, &[jump])));
    }
    match commit(&messages) {
        Err(Errno::EXIST) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Sends the messages, each a type, flags and attributes, as one transaction.
fn commit(messages: &[(u16, u16, Vec<u8>)]) -> Result<(), Errno> {
    let mut batch = message(BATCH_BEGIN, 0, &[]);
    for (position, (kind, flags, attributes)) in messages.iter().enumerate() {
        // The kernel reports errors in order, so its first answer is the first error, or else this acknowledgement.
        let acknowledge = if position + 1 == messages.len() { ACKNOWLEDGE } else { 0 };
        batch.extend(message(*kind, flags | acknowledge, attributes));
    }
    batch.extend(message(BATCH_END, 0, &[]));

    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::NETFILTER),
    )?;
    sockopt::set_socket_send_buffer_size(&socket, batch.len())?;
    rustix::net::send(&socket, &batch, SendFlags::empty())?;
    // The kernel has done the work by the time that `send` returns.
    let mut answer = [0; HEADER_BYTES + 4];
    rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(Errno::from_raw_os_error(-code)),
    }
}

impl<'a> Rule<'a> {
    pub(crate) fn new(matches: impl Into<Vec<Match<'a>>>, action: Action) -> Self {
        Self { matches: matches.into(), action }
    }

    fn expressions(&self) -> Vec<Vec<u8>> {
        let mut all: Vec<_> = self.matches.iter().flat_map(Match::expressions).collect();
        all.push(match self.action {
            // NF_ACCEPT.
            Action::Accept => verdict(&[number(1, 1)]),
            // NFT_REJECT_TCP_RST.
            Action::Reset => expression("reject", &[number(1, 1)]),
            // NFT_REJECT_ICMPX_UNREACH, with NFT_REJECT_ICMPX_ADMIN_PROHIBITED.
            Action::Prohibit => expression("reject", &[number(1, 2), attribute(2, &[3])]),
        });
        all
    }
}

impl Match<'_> {
    fn expressions(&self) -> Vec<Vec<u8>> {
        const INPUT_NAME: u32 = 6;
        const OUTPUT_NAME: u32 = 7;
        const FAMILY: u32 = 15;
        const PROTOCOL: u32 = 16;
        const NETWORK_HEADER: u32 = 1;
        const TRANSPORT_HEADER: u32 = 2;
        let meta = |key| expression("meta", &[number(1, REGISTER), number(2, key)]);
        let load = |header, offset, length| {
            expression("payload", &[number(1, REGISTER), number(2, header), number(3, offset), number(4, length)])
        };
        let compare =
            |operator, bytes: &[u8]| expression("cmp", &[number(1, REGISTER), number(2, operator), data(3, bytes)]);
        let equals = |bytes: &[u8]| compare(0, bytes);
        // Addresses are in network order, so a comparison of bytes orders them.
        let between = |first: &[u8], last: &[u8]| [compare(5, first), compare(3, last)];
        match *self {
            Self::OtherInputThan(prefix) => vec![meta(INPUT_NAME), compare(1, prefix.as_bytes())],
            Self::OutputPrefix(prefix) => vec![meta(OUTPUT_NAME), equals(prefix.as_bytes())],
            Self::Destination(IpNet::V4(range)) => {
                let [from, to] = between(&range.network().octets(), &range.broadcast().octets());
                vec![meta(FAMILY), equals(&[FAMILY_IPV4]), load(NETWORK_HEADER, 16, 4), from, to]
            }
            Self::Destination(IpNet::V6(range)) => {
                let [from, to] = between(&range.network().octets(), &range.broadcast().octets());
                vec![meta(FAMILY), equals(&[FAMILY_IPV6]), load(NETWORK_HEADER, 24, 16), from, to]
            }
            Self::Protocol(protocol) => vec![meta(PROTOCOL), equals(&[protocol as u8])],
            Self::Port(port) => vec![load(TRANSPORT_HEADER, 2, 2), equals(&port.to_be_bytes())],
        }
    }
}

/// Puts a verdict, with these attributes, into the register for verdicts.
fn verdict(attributes: &[Vec<u8>]) -> Vec<u8> {
    expression("immediate", &[number(1, 0), nested(2, &[nested(2, attributes)])])
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn message(kind: u16, flags: u16, attributes: &[u8]) -> Vec<u8> {
    let length = u32::try_from(HEADER_BYTES + 4 + attributes.len()).expect("a message holds one rule");
    let sequence_and_sender = [0; 8];
    let header =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &(REQUEST | flags).to_ne_bytes(), &sequence_and_sender];
    [&header.concat()[..], &[FAMILY_INET, 0], &SUBSYSTEM.to_be_bytes(), attributes].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).expect("an attribute holds at most one rule");
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

fn data(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}
