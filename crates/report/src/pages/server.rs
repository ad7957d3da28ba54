//! The viewer's HTTP server: on loopback, read-only, and one request to a connection.
//!
//! `httparse` reads the requests. The servers that need no async runtime were passed over: `tiny_http` sets no
//! deadline and no limit on a request, and `oxhttp` prints, and cannot tell which port it got.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::{Error, Viewer, frame};

const DEFAULT_PORT: u16 = 7325;
/// Cookies that other programs set on localhost come with every request.
const MOST_REQUEST_BYTES: usize = 64 << 10;
const MOST_CONNECTIONS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Server {
    listener: TcpListener,
    port: u16,
}

struct Response {
    status: &'static str,
    stamp: Option<String>,
    body: String,
}

impl Server {
    /// Listens on 127.0.0.1. Without a port it takes its usual one, or any that is free.
    pub fn bind(port: Option<u16>) -> Result<Self, Error> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = port.map_or_else(|| bind(DEFAULT_PORT).or_else(|_| bind(0)), bind);
        let bound = listener.and_then(|listener| Ok(Self { port: listener.local_addr()?.port(), listener }));
        bound.map_err(|source| Error::Listen { port: port.unwrap_or(DEFAULT_PORT), source })
    }

    pub fn url(&self, viewer: &Viewer) -> String {
        format!("http://127.0.0.1:{}{}/", self.port, viewer.root)
    }

    /// Answers requests until the process ends.
    pub fn serve(&self, viewer: &Viewer) {
        let open = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for stream in self.listener.incoming().flatten() {
                if open.load(Ordering::Relaxed) < MOST_CONNECTIONS {
                    open.fetch_add(1, Ordering::Relaxed);
                    scope.spawn(|| {
                        // A browser that has gone away is no concern of the others.
                        let _ = answer(stream, viewer);
                        open.fetch_sub(1, Ordering::Relaxed);
                    });
                }
            }
        });
    }
}

fn answer(mut stream: TcpStream, viewer: &Viewer) -> io::Result<()> {
    let (deadline, mut bytes, mut chunk) = (Instant::now() + PATIENCE, Vec::new(), [0; 4096]);
    stream.set_write_timeout(Some(PATIENCE))?;
    let (response, with_body) = loop {
        // A timeout of zero is an error, which ends the connection.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut chunk)? {
            0 => return Ok(()),
            length => bytes.extend(&chunk[..length]),
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Complete(_)) => break (respond(&request, viewer), request.method != Some("HEAD")),
            Ok(httparse::Status::Partial) if bytes.len() < MOST_REQUEST_BYTES => {}
            _ => break (refusal("400 Bad Request", "The request is malformed or too large."), true),
        }
    };
    let Response { status, stamp, body } = response;
    let kind = if stamp.is_some() { "html" } else { "plain" };
    let tag = stamp.map(|stamp| format!("ETag: \"{stamp}\"\r\n")).unwrap_or_default();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/{kind}; charset=utf-8\r\nContent-Length: {}\r\n{tag}\
         Content-Security-Policy: {}; frame-ancestors 'none'\r\nX-Content-Type-Options: nosniff\r\n\
         Cross-Origin-Resource-Policy: same-origin\r\nCross-Origin-Opener-Policy: same-origin\r\n\
         Referrer-Policy: no-referrer\r\nCache-Control: no-store\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len(),
        frame::policy(true)
    );
    stream.write_all(head.as_bytes())?;
    stream.write_all(if with_body { body.as_bytes() } else { &[] })
}

fn respond(request: &httparse::Request<'_, '_>, viewer: &Viewer) -> Response {
    let header = |name: &str| {
        let mut named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.next().filter(|_| named.next().is_none()).and_then(|header| str::from_utf8(header.value).ok())
    };
    // A site can point its own name at 127.0.0.1, and would then be allowed to read these pages.
    if !header("host").is_some_and(is_loopback) {
        return refusal("403 Forbidden", "This viewer answers only to 127.0.0.1 and localhost.");
    }
    if !matches!(request.method, Some("GET" | "HEAD")) {
        return refusal("405 Method Not Allowed", "This viewer changes nothing.");
    }
    let path = request.path.and_then(|target| target.split('?').next()).unwrap_or("/");
    // Hashes are compared, so that the time which that takes says nothing of the token.
    let is_own = |root: &str| Sha256::digest(root) == Sha256::digest(&viewer.root);
    let Some((_, path)) = path.split_at_checked(viewer.root.len()).filter(|(root, _)| is_own(root)) else {
        return refusal("403 Forbidden", "Open the whole address that `sealrun view` printed. It is new each time.");
    };
    let page = viewer.page(path);
    match header("if-none-match").map(|tag| tag.trim_matches('"')) {
        Some(stamp) if stamp == page.stamp => {
            Response { status: "304 Not Modified", stamp: Some(page.stamp), body: String::new() }
        }
        _ => Response {
            status: if page.found { "200 OK" } else { "404 Not Found" },
            stamp: Some(page.stamp),
            body: page.html,
        },
    }
}

/// Any port will do, since a tunnel may forward another.
fn is_loopback(host: &str) -> bool {
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = with_port.map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| name.eq_ignore_ascii_case(own))
}

fn refusal(status: &'static str, why: &str) -> Response {
    Response { status, stamp: None, body: format!("{why}\n") }
}
