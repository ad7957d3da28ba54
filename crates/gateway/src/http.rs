//! The server side of HTTP/1.1, for clients that are not trusted: a thread for each connection, and a cap and a
//! deadline on everything that they send.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::lock;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_BYTES_HELD: usize = 128 << 20;
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 256;
/// For sending a request once it has begun, and for taking each piece of an answer.
const CLIENT_TIME: Duration = Duration::from_secs(120);

type Streams = HashMap<u64, Arc<TcpStream>>;

/// Dropping it closes the listener and every connection.
pub(crate) struct Server {
    listener: Arc<TcpListener>,
    /// `None` once stopped.
    connections: Arc<Mutex<Option<Streams>>>,
}

impl Server {
    pub(crate) fn start(
        listener: TcpListener,
        serve: impl Fn(&TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        listener.set_nonblocking(false)?;
        // With the usual backlog of 128, a burst of connections would wait a second to be tried again.
        rustix::net::listen(&listener, 1024)?;
        let server = Self { listener: Arc::new(listener), connections: Arc::new(Mutex::new(Some(HashMap::new()))) };
        let (listener, connections, serve) =
            (Arc::clone(&server.listener), Arc::clone(&server.connections), Arc::new(serve));
        thread::Builder::new().name("gateway".into()).spawn(move || {
            for (number, stream) in (0..).zip(listener.incoming()) {
                let mut guard = lock(&connections);
                let Some(open) = guard.as_mut() else { return };
                let Ok(stream) = stream.map(Arc::new) else {
                    // Out of descriptors, most likely.
                    drop(guard);
                    thread::sleep(Duration::from_millis(10));
                    continue;
                };
                if open.len() >= MAX_CONNECTIONS {
                    continue;
                }
                let (own, connections, serve) = (Arc::clone(&stream), Arc::clone(&connections), Arc::clone(&serve));
                let spawned = thread::Builder::new().spawn(move || {
                    let ready = own.set_nodelay(true).and_then(|()| own.set_write_timeout(Some(CLIENT_TIME)));
                    let _ = ready.and_then(|()| serve(&own));
                    linger(&own);
                    lock(&connections).as_mut().map(|open| open.remove(&number));
                });
                if spawned.is_ok() {
                    open.insert(number, stream);
                }
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for stream in lock(&self.connections).take().into_iter().flat_map(HashMap::into_values) {
            let _ = stream.shutdown(Shutdown::Both);
        }
        // On Linux this wakes `accept`. Connecting could not, since the listener is in another network namespace.
        // macOS refuses it, and has no such namespaces.
        if rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both).is_err() && !cfg!(target_os = "linux") {
            let _ = self.listener.local_addr().and_then(|own| TcpStream::connect_timeout(&own, Duration::from_secs(1)));
        }
    }
}

/// Closing with input unread would reset the connection, and the client would lose the answer that says why.
fn linger(stream: &TcpStream) {
    let _ = stream.shutdown(Shutdown::Write);
    let _ = io::copy(&mut Timed { stream, deadline: Some(Instant::now() + Duration::from_secs(2)) }, &mut io::sink());
}

pub(crate) struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Option<Instant>,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // No time left is an error here, as it should be.
        self.stream
            .set_read_timeout(self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))?;
        self.stream.read(buffer)
    }
}

pub(crate) type Headers = Vec<(String, String)>;

pub(crate) struct Head {
    pub(crate) method: String,
    pub(crate) target: String,
    /// The names are in lower case.
    pub(crate) headers: Headers,
    pub(crate) keep_alive: bool,
}

impl Head {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// One request's share of the memory that a trial may hold.
pub(crate) struct Room<'a> {
    held: &'a AtomicUsize,
    taken: usize,
}

impl<'a> Room<'a> {
    pub(crate) fn new(held: &'a AtomicUsize) -> Self {
        Self { held, taken: 0 }
    }

    fn take(&mut self, bytes: usize) -> bool {
        self.taken += bytes;
        self.held.fetch_add(bytes, Ordering::Relaxed) + bytes <= MAX_BYTES_HELD
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.held.fetch_sub(self.taken, Ordering::Relaxed);
    }
}

pub(crate) struct Connection<'a>(BufReader<Timed<'a>>);

impl<'a> Connection<'a> {
    pub(crate) fn new(stream: &'a TcpStream) -> Self {
        Self(BufReader::new(Timed { stream, deadline: None }))
    }

    /// Waits for the next request. An error of the kind `InvalidData` deserves an answer.
    pub(crate) fn head(&mut self) -> io::Result<Head> {
        self.rest().fill_buf()?;
        self.0.get_mut().deadline = Some(Instant::now() + CLIENT_TIME);
        let bytes = read_head(&mut self.0)?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        let (Ok(httparse::Status::Complete(_)), Some(method), Some(target)) =
            (request.parse(&bytes), request.method, request.path)
        else {
            return Err(invalid("this is not an HTTP/1.1 request"));
        };
        let headers: Headers = (request.headers.iter())
            .map(|header| (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).trim().to_owned()))
            .collect();
        let closes = headers.iter().any(|(name, value)| name == "connection" && value.eq_ignore_ascii_case("close"));
        Ok(Head {
            method: method.into(),
            target: target.into(),
            headers,
            keep_alive: request.version == Some(1) && !closes,
        })
    }

    /// Reads the body. Too much is an error of the kind `FileTooLarge`.
    pub(crate) fn body(&mut self, head: &Head, room: &mut Room<'_>) -> io::Result<Vec<u8>> {
        if head.header("expect").is_some() {
            self.0.get_mut().stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let mut body = Vec::new();
        let mut take = |reader: &mut BufReader<Timed<'_>>, length: u64| {
            let start = body.len();
            let length =
                usize::try_from(length).ok().filter(|&length| length <= MAX_BODY_BYTES - start && room.take(length));
            let too_large = || {
                io::Error::new(io::ErrorKind::FileTooLarge, "a request may have 32 MiB, and a trial 128 MiB at once")
            };
            body.resize(start + length.ok_or_else(too_large)?, 0);
            reader.read_exact(&mut body[start..])
        };
        let mut framing =
            head.headers.iter().filter(|(name, _)| name == "content-length" || name == "transfer-encoding");
        match (framing.next(), framing.next()) {
            (None, _) => {}
            (Some((name, value)), None) if name == "content-length" => {
                take(&mut self.0, value.parse().map_err(|_| invalid("the Content-Length is not a number"))?)?;
            }
            (Some((_, value)), None) if value.eq_ignore_ascii_case("chunked") => loop {
                let Ok(httparse::Status::Complete((_, length))) = httparse::parse_chunk_size(&self.line()?) else {
                    return Err(invalid("a chunk has no size"));
                };
                take(&mut self.0, length)?;
                while self.line()? != b"\r\n" {}
                if length == 0 {
                    break;
                }
            },
            _ => return Err(invalid("the length of the body is unclear")),
        }
        Ok(body)
    }

    fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        match self.0.by_ref().take(1024).read_until(b'\n', &mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line),
        }
    }

    /// Whatever else the client sends, with no deadline.
    pub(crate) fn rest(&mut self) -> &mut BufReader<Timed<'a>> {
        self.0.get_mut().deadline = None;
        &mut self.0
    }
}

/// Reads up to the first blank line, and no further.
pub(crate) fn read_head(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut reader, mut bytes) = (reader.take(MAX_HEAD_BYTES), Vec::new());
    while !(bytes.ends_with(b"\n\r\n") || bytes.ends_with(b"\n\n")) {
        match reader.read_until(b'\n', &mut bytes)? {
            0 if reader.limit() == 0 => return Err(invalid("the headers are longer than 64 KiB")),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ => {}
        }
    }
    Ok(bytes)
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// The status that answers an error in reading a request. With none, the client is gone.
pub(crate) fn status_for(error: &io::Error) -> Option<u16> {
    match error.kind() {
        io::ErrorKind::InvalidData => Some(400),
        io::ErrorKind::FileTooLarge => Some(413),
        _ => None,
    }
}

/// A first line and headers, with `last` as the last of them.
pub(crate) fn head_bytes(first_line: &str, headers: &[(String, String)], last: &str) -> Vec<u8> {
    let mut head = format!("{first_line}\r\n");
    for (name, value) in headers {
        let _ = write!(head, "{name}: {value}\r\n");
    }
    format!("{head}{last}\r\n\r\n").into_bytes()
}

pub(crate) fn respond(
    mut stream: &TcpStream,
    status: u16,
    headers: &[(String, String)],
    body: &[u8],
) -> io::Result<()> {
    let reason = ureq::http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    let first_line = format!("HTTP/1.1 {status} {}", reason.unwrap_or("Unknown"));
    let mut bytes = head_bytes(&first_line, headers, &format!("content-length: {}", body.len()));
    bytes.extend_from_slice(body);
    stream.write_all(&bytes)
}
