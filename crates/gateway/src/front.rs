//! A lease as the sandbox sees it: an HTTP server that wants the trial's token.

use std::io::{self, Write};
use std::net::TcpStream;

use rustix::net::RecvFlags;

use crate::http::{self, Connection, Head, Headers, Room};
use crate::lease::Trial;
use crate::relay::{self, Caller, Reply, Request};
use crate::route::Route;
use crate::{excerpt, lock, secret};

pub(crate) fn serve(trial: &Trial, stream: &TcpStream) -> io::Result<()> {
    let mut connection = Connection::new(stream);
    loop {
        let mut room = Room::new(&trial.bytes_held);
        let (request, keep_alive) = match read(trial, &mut connection, &mut room) {
            Ok(read) => read,
            Err(None) => return Ok(()),
            Err(Some(mut reply)) => {
                reply.headers.push(("connection".into(), "close".into()));
                return http::respond(stream, reply.status, &reply.headers, &reply.body);
            }
        };
        let mut socket = Socket { stream, is_broken: false, is_whole: false };
        match relay::relay(trial, request, &mut socket) {
            Some(reply) => http::respond(stream, reply.status, &reply.headers, &reply.body)?,
            // The client sees a cut stream as the gateway did: with no last chunk.
            None if socket.is_broken || !socket.is_whole => return Ok(()),
            None => {}
        }
        if !keep_alive {
            return Ok(());
        }
    }
}

/// The next request, and whether another may follow it. The error is the last answer, if anyone is there to take it.
fn read(trial: &Trial, connection: &mut Connection<'_>, room: &mut Room<'_>) -> Result<(Request, bool), Option<Reply>> {
    let refuse = |status, reason: &str| {
        lock(&trial.ledger).refuse(reason);
        Reply::refusal(status, reason)
    };
    let unreadable = |error: io::Error| http::status_for(&error).map(|status| refuse(status, &error.to_string()));
    let head = connection.head().map_err(unreadable)?;
    let Some(route) = Route::parse(&head.target).filter(|_| head.method == "POST") else {
        let path = head.target.split('?').next().unwrap_or_default();
        let reason = format!("there is no route for {}", excerpt(&format!("{} {path}", head.method)));
        // Agents look around with other methods, and do well without an answer.
        return Err(Some(if head.method == "POST" { refuse(404, &reason) } else { Reply::refusal(404, &reason) }));
    };
    if !has_token(&head, &trial.token) {
        return Err(Some(refuse(401, "the request does not have this trial's token")));
    }
    if head.headers.iter().any(|(name, value)| name == "content-encoding" && value != "identity") {
        return Err(Some(refuse(415, "a compressed request cannot be checked; send it plain")));
    }
    let body = connection.body(&head, room).map_err(unreadable)?;
    Ok((Request { route, headers: head.headers, body, is_built_in: false }, head.keep_alive))
}

fn has_token(head: &Head, token: &str) -> bool {
    let headers =
        ["authorization", "x-api-key", "x-goog-api-key", "api-key"].into_iter().filter_map(|name| head.header(name));
    let query = head.target.split(['?', '&']).filter_map(|pair| pair.strip_prefix("key="));
    headers.filter_map(|value| value.rsplit(' ').next()).chain(query).any(|given| secret::is_same(given, token))
}

struct Socket<'a> {
    stream: &'a TcpStream,
    is_broken: bool,
    is_whole: bool,
}

impl Socket<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.is_broken = self.is_broken || self.stream.write_all(bytes).is_err();
    }
}

impl Caller for Socket<'_> {
    fn begin(&mut self, headers: &Headers) {
        self.write(&http::head_bytes("HTTP/1.1 200 OK", headers, "transfer-encoding: chunked"));
    }

    fn piece(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
        }
    }

    fn end(&mut self) {
        self.write(b"0\r\n\r\n");
        self.is_whole = true;
    }

    fn is_gone(&self) -> bool {
        let peeked = rustix::net::recv(self.stream, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        self.is_broken || matches!(peeked, Ok((0, _)) | Err(rustix::io::Errno::CONNRESET))
    }
}
