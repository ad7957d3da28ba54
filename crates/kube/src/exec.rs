//! A command in a container, as a stream of bytes over the API server's WebSocket.
//!
//! Each message starts with its channel. Version 4 of that protocol is enough, and every supported cluster speaks it.

use std::io::{self, Cursor, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use sealrun_http::escape;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Bytes, Message, WebSocket};

use crate::api::{Api, Call, Failure, Kind};
use crate::{lock, text};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const OUTCOME: u8 = 3;
/// The servers on the way copy in pieces of this size.
const PIECE: usize = 32 << 10;
const UPGRADE: [(&str, &str); 5] = [
    ("Connection", "Upgrade"),
    ("Upgrade", "websocket"),
    ("Sec-WebSocket-Version", "13"),
    // It guards against caching proxies, and a private socket has none.
    ("Sec-WebSocket-Key", "c2VhbHJ1biBzZWFscnVuIQ=="),
    ("Sec-WebSocket-Protocol", "v4.channel.k8s.io"),
];

pub(crate) struct Exec {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
    /// Shutting it down ends both.
    pub(crate) socket: Arc<UnixStream>,
}

pub(crate) fn start(api: &Api, pod: &str, container: &str, argv: &[String]) -> Result<Exec, Failure> {
    let command: Vec<_> = argv.iter().map(|word| format!("command={}", escape(word))).collect();
    let rest = format!("/{pod}/exec?container={container}&stdin=true&stdout=true&{}", command.join("&"));
    let (response, _) = api.open(Call { verb: "exec", kind: Kind::Pods, rest: &rest, body: None }, &UPGRADE)?;
    if response.status != 101 {
        let message = "something between here and the API server does not pass WebSockets".into();
        return Err(Failure::Refused { status: response.status, message });
    }
    let socket = response.into_upgraded();
    socket.set_read_timeout(None).and(socket.set_write_timeout(None)).map_err(|error| api.away(error))?;
    Ok(Exec::over(socket))
}

impl Exec {
    fn over(socket: UnixStream) -> Self {
        let (socket, turn) = (Arc::new(socket), Arc::new(Mutex::new(())));
        let half = |waits, buffer| {
            let config = WebSocketConfig::default().read_buffer_size(buffer).write_buffer_size(0);
            let config = config.max_message_size(Some(32 * PIECE)).max_frame_size(Some(32 * PIECE));
            let half = Half { socket: socket.clone(), turn: turn.clone(), waits };
            WebSocket::from_raw_socket(half, Role::Client, Some(config))
        };
        let reader = Reader { messages: half(false, PIECE / 2), rest: Cursor::default() };
        Self { reader, writer: Writer(half(true, 0)), socket }
    }
}

/// The socket as each direction's own `WebSocket` sees it. They write whole frames, and take turns.
struct Half {
    socket: Arc<UnixStream>,
    turn: Arc<Mutex<()>>,
    /// The reader writes only pongs. It drops one rather than wait for a writer, who may be waiting for it to read.
    waits: bool,
}

impl Read for Half {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.socket).read(buffer)
    }
}

impl Write for Half {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        if let Some(_turn) = if self.waits { Some(lock(&self.turn)) } else { self.turn.try_lock().ok() } {
            (&*self.socket).write_all(frames)?;
        }
        Ok(frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The command's output. If it could not start, or failed, that is an error at the end.
pub(crate) struct Reader {
    messages: WebSocket<Half>,
    rest: Cursor<Bytes>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.rest.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let message = match self.messages.read() {
                Ok(Message::Binary(message)) => message,
                Ok(Message::Close(_)) | Err(tungstenite::Error::ConnectionClosed) => return Ok(0),
                Ok(_) => continue,
                Err(tungstenite::Error::Io(error)) => return Err(error),
                Err(error) => return Err(io::Error::other(error)),
            };
            match message.split_first() {
                Some((&STDOUT, _)) => self.rest = Cursor::new(message.slice(1..)),
                Some((&OUTCOME, status @ [_, ..])) => {
                    let status: serde_json::Value = serde_json::from_slice(status)?;
                    let why = text(&status["message"]).to_owned();
                    return if status["status"] == "Success" { Ok(0) } else { Err(io::Error::other(why)) };
                }
                _ => {}
            }
        }
    }
}

/// The command's input.
pub(crate) struct Writer(WebSocket<Half>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.0.send(Message::binary([&[STDIN], piece].concat())).map_err(io::Error::other)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_output_is_read_and_a_failure_ends_it() {
        let (near, far) = UnixStream::pair().unwrap();
        let (mut exec, mut server) = (Exec::over(near), WebSocket::from_raw_socket(far, Role::Server, None));
        exec.writer.write_all(b"in").unwrap();
        assert_eq!(server.read().unwrap(), Message::binary(&b"\0in"[..]));

        server.send(Message::Ping(Bytes::new())).unwrap();
        for message in ["\x01", "\x01a", "\x02noise", "\x01b", "\x03{\"status\": \"Failure\", \"message\": \"no\"}"] {
            server.send(Message::binary(message.as_bytes())).unwrap();
        }
        let mut output = Vec::new();
        assert_eq!(exec.reader.read_to_end(&mut output).unwrap_err().to_string(), "no");
        assert_eq!(output, b"ab");
        assert!(server.read().unwrap().is_pong());
    }
}
