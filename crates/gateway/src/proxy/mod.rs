//! Harbor's `allowlist` mode: an HTTP proxy that reaches the listed hosts and no others.
//!
//! A name is looked up once, and the addresses that were checked are the ones that are connected to. A task
//! cannot list its way to a closed address.

mod hosts;
mod log;

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::event::{PollFd, PollFlags, Timespec};
use sealrun_net::{ALLOW_PRIVATE, BadEntry, ClosedRanges};
use ureq::http::Uri;

pub use log::Asked;

use self::hosts::Hosts;
use self::log::Log;
use crate::http::{self, Connection, Head, Headers, Room, Server};
use crate::outbound::Outbound;
use crate::{Env, excerpt, lock};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const IDLE_SECONDS: u16 = 600;
/// These concern one hop, or are written anew.
const DROPPED_HEADERS: &[&str] = &[
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "te",
    "upgrade",
    "expect",
    "content-length",
    "transfer-encoding",
];

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("{0} cannot be used: set it to an http:// proxy")]
    Variable(&'static str),
    #[error("{0}: {hint}", hint = BadEntry::HINT)]
    Opened(#[from] BadEntry),
    #[error("cannot write {}: {source}", file.display())]
    Log { file: PathBuf, source: io::Error },
    #[error("cannot start the allowlist's proxy: {0}")]
    Io(#[from] io::Error),
}

/// Dropping it closes it too.
pub struct Proxy {
    server: Server,
    rules: Arc<Rules>,
}

struct Rules {
    hosts: Hosts,
    closed_ranges: ClosedRanges,
    outbound: Outbound,
    log: Mutex<Log>,
    bytes_held: AtomicUsize,
}

/// A status, and why.
type Refusal = (u16, String);

impl Proxy {
    /// `log` gets a line of JSON for each request. `env` gives the host's own proxy variables, and
    /// the private addresses that the user has opened.
    pub fn start(
        listener: TcpListener,
        hosts: &[String],
        log: Option<&Path>,
        env: Env<'_>,
    ) -> Result<Self, ProxyError> {
        let outbound = Outbound::read(env).map_err(ProxyError::Variable)?;
        let rules = Arc::new(Rules {
            hosts: Hosts::new(hosts),
            closed_ranges: ClosedRanges::opening(&env(ALLOW_PRIVATE).unwrap_or_default())?,
            outbound,
            log: Mutex::new(Log::open(log)?),
            bytes_held: AtomicUsize::new(0),
        });
        let shared = Arc::clone(&rules);
        let server = Server::start(listener, move |stream| match shared.serve(stream) {
            Ok(()) => Ok(()),
            Err((status, reason)) => {
                let headers =
                    [("content-type", "text/plain"), ("connection", "close")].map(|(a, b)| (a.into(), b.into()));
                http::respond(stream, status, &headers, format!("sealrun: {reason}\n").as_bytes())
            }
        })?;
        Ok(Self { server, rules })
    }

    /// Cuts every connection, and returns what was asked for, in order of first asking.
    pub fn close(self) -> Vec<Asked> {
        drop(self.server);
        lock(&self.rules.log).asked.clone()
    }
}

impl Rules {
    fn serve(&self, mut client: &TcpStream) -> Result<(), Refusal> {
        let unreadable = |error: io::Error| (http::status_for(&error).unwrap_or(400), error.to_string());
        let mut connection = Connection::new(client);
        let head = connection.head().map_err(unreadable)?;
        let is_tunnel = head.method == "CONNECT";
        let uri = head.target.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == (!is_tunnel).then_some("http"));
        let Some((uri, bracketed)) = uri.as_ref().and_then(|uri| Some((uri, uri.host()?))) else {
            return Err((400, "this is a proxy: it takes CONNECT, or a whole http:// URL".to_owned()));
        };
        let host = bracketed.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let port = uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
        let parent = self.outbound.proxy_for(&host, is_tunnel);

        let addresses = self.addresses(&host, port, parent.is_some());
        let refusal = addresses.as_ref().err().filter(|(status, _)| *status == 403);
        lock(&self.log).add(&head.method, &host, port, (!is_tunnel).then(|| uri.path()), refusal.is_none());
        let failed = |error: io::Error| (502, format!("cannot reach {host}: {error}"));
        let mut addresses = addresses?;
        if let Some(parent) = parent {
            addresses =
                (parent.host().trim_matches(['[', ']']), parent.port()).to_socket_addrs().map_err(failed)?.collect();
        }
        let mut server = &connect(&addresses).map_err(failed)?;
        let login =
            parent.and_then(|parent| Some(format!("{}:{}", parent.username()?, parent.password().unwrap_or_default())));
        let authority = if is_tunnel || port != 80 { format!("{bracketed}:{port}") } else { bracketed.to_owned() };
        let mut headers: Headers = vec![("host".into(), authority.clone())];
        headers.extend(
            login.map(|login| ("proxy-authorization".into(), format!("Basic {}", BASE64_STANDARD.encode(login)))),
        );

        if !is_tunnel {
            // One request and no more, or a second could ask the host's own proxy for any other host.
            let mut room = Room::new(&self.bytes_held);
            let body = connection.body(&head, &mut room).map_err(unreadable)?;
            let origin = parent.map(|_| format!("http://{authority}")).unwrap_or_default();
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let request = plain_head(&head, &format!("{origin}{}{query}", uri.path()), headers, body.len());
            server.write_all(&request).and_then(|()| server.write_all(&body)).map_err(failed)?;
            let _ = carry_back(server, client);
            return Ok(());
        }
        if parent.is_some() {
            open_tunnel(server, &authority, &headers).map_err(failed)?;
        }
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").map_err(failed)?;
        thread::scope(|scope| {
            let _ = thread::Builder::new().spawn_scoped(scope, || {
                let _ = io::copy(connection.rest(), &mut { server });
                let _ = server.shutdown(Shutdown::Write);
            });
            let _ = carry_back(server, client);
            let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
        });
        Ok(())
    }

    /// Behind another proxy a name may not resolve here, and is then left to that proxy.
    fn addresses(&self, host: &str, port: u16, has_parent: bool) -> Result<Vec<SocketAddr>, Refusal> {
        if !self.hosts.lists(host) {
            return Err((403, format!("{} is not in the task's `allowed_hosts`", excerpt(host))));
        }
        let found: Vec<SocketAddr> = match (host, port).to_socket_addrs() {
            Ok(found) => found.collect(),
            Err(_) if has_parent => return Ok(Vec::new()),
            Err(error) => return Err((502, format!("cannot find {host}: {error}"))),
        };
        // A name often has a private address beside its public ones.
        let open: Vec<_> = found.iter().copied().filter(|address| !self.closed_ranges.contains(address.ip())).collect();
        // Another proxy would choose among them itself.
        if open.is_empty() || (has_parent && open.len() < found.len()) {
            return Err((403, format!("{host} leads to a private address, which only {ALLOW_PRIVATE} can open")));
        }
        Ok(open)
    }
}

fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut last = Err(io::Error::other("it has no address"));
    for address in addresses.iter().take(8) {
        last = last.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIME));
    }
    let (stream, idle) = (last?, Some(Duration::from_secs(IDLE_SECONDS.into())));
    stream.set_nodelay(true).and(stream.set_read_timeout(idle)).and(stream.set_write_timeout(idle))?;
    Ok(stream)
}

fn plain_head(head: &Head, target: &str, mut headers: Headers, length: usize) -> Vec<u8> {
    headers.extend(head.headers.iter().filter(|(name, _)| !DROPPED_HEADERS.contains(&name.as_str())).cloned());
    if length > 0 || head.header("content-length").is_some() {
        headers.push(("content-length".into(), length.to_string()));
    }
    http::head_bytes(&format!("{} {target} HTTP/1.1", head.method), &headers, "connection: close")
}

/// Asks the host's own proxy for a tunnel.
fn open_tunnel(mut parent: &TcpStream, authority: &str, headers: &Headers) -> io::Result<()> {
    parent.write_all(&http::head_bytes(&format!("CONNECT {authority} HTTP/1.1"), headers, "user-agent: sealrun"))?;
    // A byte at a time, so that nothing of the tunnel is lost.
    let answer = http::read_head(&mut BufReader::with_capacity(1, parent))?;
    match String::from_utf8_lossy(&answer).split(' ').nth(1) {
        Some("200") => Ok(()),
        status => Err(io::Error::other(format!("the host's proxy answered {}", excerpt(status.unwrap_or_default())))),
    }
}

/// Copies from the server to the client, until the server is done or silent or the client's socket is shut.
fn carry_back(mut server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut watched = [PollFd::new(server, PollFlags::IN), PollFd::new(client, PollFlags::empty())];
        let idle = Timespec { tv_sec: IDLE_SECONDS.into(), tv_nsec: 0 };
        let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&idle)))?;
        if ready == 0 || !watched[1].revents().is_empty() {
            return Ok(());
        }
        match server.read(&mut buffer)? {
            0 => return Ok(()),
            length => client.write_all(&buffer[..length])?,
        }
    }
}
