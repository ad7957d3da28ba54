//! Ports that the host serves on a sandbox's loopback, and what is said there over TCP.
//!
//! A raw socket in the namespace gets a copy of each segment. Loopback neither drops nor reorders, so joining the
//! payloads in order of arrival gives each connection's bytes.

use std::collections::HashMap;

use sealrun_record::Exchange;

use crate::Error;
use crate::remote::Tunnel;

const MAX_BYTES: usize = 32 << 20;
const SYN_AND_ACK: u8 = 0x12;
const SYN: u8 = 0x02;

/// Where a listener of the host's is reached from inside a sandbox. Keep it for as long as the listener is served.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    pub(crate) _tunnel: Option<Tunnel>,
}

type Heard = Result<Option<Vec<Exchange>>, Error>;

/// Keeps the first few megabytes of traffic.
pub struct Tap(pub(crate) Box<dyn FnOnce() -> Heard + Send>);

impl Tap {
    /// The exchanges on connections that were opened since the tap was. `None` where the sandbox may not listen in.
    pub fn exchanges(self) -> Heard {
        self.0()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Conversations {
    pub(crate) exchanges: Vec<Exchange>,
    /// The latest exchange of each connection, by its client's port and its server's.
    connections: HashMap<(u16, u16), Option<usize>>,
    bytes: usize,
}

impl Conversations {
    pub(crate) fn add(&mut self, segment: &[u8]) {
        self.bytes = self.bytes.saturating_add(segment.len());
        if segment.len() < 20 || self.bytes > MAX_BYTES {
            return;
        }
        let Self { exchanges, connections, .. } = self;
        let [from, to] = [0, 2].map(|at| u16::from_be_bytes([segment[at], segment[at + 1]]));
        let payload = segment.get(usize::from(segment[12] >> 4) * 4..).unwrap_or_default();
        if segment[13] & SYN_AND_ACK == SYN {
            connections.insert((from, to), None);
        }
        let is_request = connections.contains_key(&(from, to));
        let key = if is_request { (from, to) } else { (to, from) };
        let Some(latest) = connections.get_mut(&key).filter(|_| !payload.is_empty()) else { return };
        let index = latest.filter(|index| !is_request || exchanges[*index].response.is_empty()).unwrap_or_else(|| {
            exchanges.push(Exchange { port: key.1, request: String::new(), response: String::new() });
            exchanges.len() - 1
        });
        *latest = Some(index);
        let Exchange { request, response, .. } = &mut exchanges[index];
        if is_request { request } else { response }.extend(payload.iter().copied().map(char::from));
    }
}
