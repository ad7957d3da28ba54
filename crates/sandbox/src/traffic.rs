//! What listens on a sandbox's network, and what is said there over TCP.
//!
//! A raw socket in the namespace gets a copy of each segment. Loopback neither drops nor reorders, so joining the
//! payloads in order of arrival gives each connection's bytes.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};
use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};

use crate::Sandbox;
use crate::error::{Doing, Error};

const BUFFER_BYTES: usize = 16 << 20;
const SYN_AND_ACK: u8 = 0x12;
const SYN: u8 = 0x02;
const LISTEN: &str = "0A";

/// One request and the answer to it. Each character stands for the byte of the same number.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub port: u16,
    pub request: String,
    pub response: String,
}

/// Keeps the first few megabytes of traffic.
#[derive(Debug)]
pub struct Tap(Vec<(AddressFamily, OwnedFd)>);

impl Sandbox {
    pub fn listening_ports(&mut self) -> Result<BTreeSet<u16>, Error> {
        let pid = self.container.ready()?.pid.as_raw_nonzero();
        let tables = ["tcp", "tcp6"]
            .map(|table| std::fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default());
        let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, LISTEN, ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
            _ => None,
        };
        Ok(tables.iter().flat_map(|table| table.lines().filter_map(port)).collect())
    }

    /// A socket on the sandbox's own loopback, by which this process can serve a sandbox that has no network. It has
    /// this port if that is free, and else any.
    pub fn listen(&mut self, port: u16) -> Result<TcpListener, Error> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        self.on_network("open a port in the sandbox", || bind(port).or_else(|_| bind(0)))
    }

    /// A socket stays in the namespace in which it was made, so only a short-lived thread has to go there.
    fn on_network<T: Send>(&mut self, action: &str, open: impl FnOnce() -> io::Result<T> + Send) -> Result<T, Error> {
        let namespace = File::open(self.container.ready()?.namespace("network").1).doing(action)?;
        let visit = || {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            open()
        };
        std::thread::scope(|scope| scope.spawn(visit).join()).map_err(|_| Error::Lost)?.doing(action)
    }

    pub fn tap(&mut self) -> Result<Tap, Error> {
        let open = || {
            let socket = |family| {
                let socket =
                    net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, Some(net::ipproto::TCP)).ok()?;
                let _ = net::sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
                    .or_else(|_| net::sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES));
                Some((family, socket))
            };
            Ok([AddressFamily::INET, AddressFamily::INET6].into_iter().filter_map(socket).collect())
        };
        self.on_network("listen to the sandbox's network", open).map(Tap)
    }
}

impl Tap {
    /// The exchanges on connections that were opened since the tap was.
    pub fn exchanges(self) -> Vec<Exchange> {
        let mut exchanges: Vec<Exchange> = Vec::new();
        // The latest exchange of each connection, by its client's port and its server's.
        let mut connections: HashMap<(u16, u16), Option<usize>> = HashMap::new();
        let (mut packet, mut room) = (vec![0; 1 << 17], 2 * BUFFER_BYTES);
        for (family, socket) in &self.0 {
            while let Some((length, _)) =
                net::recv(socket, &mut packet[..], RecvFlags::DONTWAIT).ok().filter(|_| room > 0)
            {
                room = room.saturating_sub(length);
                // Only IPv4 hands over its own header.
                let header = if *family == AddressFamily::INET { usize::from(packet[0] & 0xF) * 4 } else { 0 };
                let Some(segment) = packet.get(header..length).filter(|segment| segment.len() >= 20) else { continue };
                let [from, to] = [0, 2].map(|at| u16::from_be_bytes([segment[at], segment[at + 1]]));
                let payload = segment
                    .get(usize::from(segment[12] >> 4) * 4..)
                    .unwrap_or_default()
                    .iter()
                    .copied()
                    .map(char::from);
                if segment[13] & SYN_AND_ACK == SYN {
                    connections.insert((from, to), None);
                }
                let is_request = connections.contains_key(&(from, to));
                let key = if is_request { (from, to) } else { (to, from) };
                let Some(latest) = connections.get_mut(&key).filter(|_| payload.len() > 0) else { continue };
                let index =
                    latest.filter(|index| !is_request || exchanges[*index].response.is_empty()).unwrap_or_else(|| {
                        exchanges.push(Exchange { port: key.1, request: String::new(), response: String::new() });
                        exchanges.len() - 1
                    });
                *latest = Some(index);
                let Exchange { request, response, .. } = &mut exchanges[index];
                if is_request { request } else { response }.extend(payload);
            }
        }
        exchanges
    }
}
