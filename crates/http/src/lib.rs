//! One HTTP/1.1 exchange on a stream that the caller has opened, which may then be upgraded.
//!
//! It serves the APIs that answer on a Unix socket, and hand over the connection itself. Deadlines are the stream's.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

const MAX_HEAD: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub method: &'a str,
    /// The path and the query, already escaped.
    pub target: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
}

impl Request<'_> {
    pub fn send<S: Read + Write>(&self, mut stream: S, body: &[u8]) -> io::Result<Response<S>> {
        let head = self.head(&format!("Content-Length: {}", body.len()))?;
        stream.write_all(&[head.as_bytes(), body].concat())?;
        Response::read(stream)
    }

    /// Sends what `fill` writes, in chunks. If the server hangs up early to refuse it, its answer is the result.
    pub fn stream<S: Read + Write>(
        &self,
        mut stream: S,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Response<S>> {
        stream.write_all(self.head("Transfer-Encoding: chunked")?.as_bytes())?;
        let mut body = io::BufWriter::with_capacity(256 << 10, Chunks(&mut stream));
        let sent = fill(&mut body).and_then(|()| body.flush());
        drop(body.into_parts());
        match sent.and_then(|()| stream.write_all(b"0\r\n\r\n")) {
            Ok(()) => Response::read(stream),
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                Response::read(stream).map_err(|_| error)
            }
            Err(error) => Err(error),
        }
    }

    fn head(&self, framing: &str) -> io::Result<String> {
        let values = self.headers.iter().flat_map(|(name, value)| [*name, *value]);
        if self.target.contains(' ') || values.chain([self.target]).any(|text| text.contains(['\r', '\n'])) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "a request holds a character that needs escaping"));
        }
        let mut head = format!("{} {} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n", self.method, self.target);
        for (name, value) in self.headers {
            let _ = write!(head, "{name}: {value}\r\n");
        }
        Ok(head + "\r\n")
    }
}

/// Escapes a value for a query, or for one segment of a path.
pub fn escape(text: &str) -> String {
    text.bytes().fold(String::new(), |mut escaped, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
        escaped
    })
}

struct Chunks<W>(W);

impl<W: Write> Write for Chunks<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            self.0.write_all(format!("{:x}\r\n", bytes.len()).as_bytes())?;
            self.0.write_all(bytes)?;
            self.0.write_all(b"\r\n")?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Reading it gives the body. One that is cut short is an error, unless only the connection's end marks its own.
#[derive(Debug)]
pub struct Response<S> {
    pub status: u16,
    headers: Vec<(String, String)>,
    stream: BufReader<S>,
    /// Of the body, or of the present chunk. `None` if it lasts as long as the connection.
    left: Option<u64>,
    more_chunks: bool,
}

impl<S: Read> Response<S> {
    fn read(mut stream: S) -> io::Result<Self> {
        // Byte by byte, so that nothing past the head is lost when the stream is handed over.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if head.len() == MAX_HEAD {
                return Err(malformed("its head is too long"));
            }
            let mut byte = [0];
            stream.read_exact(&mut byte).map_err(|e| if e.kind() == ErrorKind::UnexpectedEof { cut() } else { e })?;
            head.push(byte[0]);
        }
        let mut room = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut room);
        parsed.parse(&head).map_err(malformed)?;
        let status = parsed.code.ok_or_else(|| malformed("it has no status"))?;
        let headers = parsed.headers.iter().map(|h| (h.name.into(), String::from_utf8_lossy(h.value).into())).collect();
        let mut this = Self { status, headers, stream: BufReader::new(stream), left: Some(0), more_chunks: false };
        if this.header("transfer-encoding").is_some_and(|coding| coding.eq_ignore_ascii_case("chunked")) {
            this.more_chunks = true;
        } else if !matches!(status, 204 | 304) {
            this.left = this.header("content-length").map(str::parse).transpose().map_err(malformed)?;
        }
        Ok(this)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The stream, at the first byte past the head. Call it in place of reading the body.
    pub fn into_upgraded(self) -> S {
        self.stream.into_inner()
    }

    fn next_chunk(&mut self) -> io::Result<u64> {
        let mut line = String::new();
        // The line before ends the previous chunk.
        for _ in 0..2 {
            line.clear();
            (&mut self.stream).take(1024).read_line(&mut line)?;
            if line != "\r\n" {
                break;
            }
        }
        let size = line.strip_suffix("\r\n").and_then(|line| line.split(';').next()).ok_or_else(cut)?;
        u64::from_str_radix(size.trim(), 16).map_err(malformed)
    }
}

impl<S: Read> Read for Response<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) && self.more_chunks {
            self.left = Some(self.next_chunk()?);
            self.more_chunks = self.left != Some(0);
        }
        let Some(left) = self.left else { return self.stream.read(buffer) };
        let count = (&mut self.stream).take(left).read(buffer)?;
        if count == 0 && left > 0 && !buffer.is_empty() {
            return Err(cut());
        }
        self.left = Some(left - count as u64);
        Ok(count)
    }
}

fn malformed(reason: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the answer is not HTTP: {reason}"))
}

fn cut() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the connection closed before the answer was complete")
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use super::*;

    const GET: Request<'_> = Request { method: "GET", target: "/", headers: &[] };

    fn server(answer: &str) -> (UnixStream, UnixStream) {
        let (client, mut server) = UnixStream::pair().unwrap();
        server.write_all(answer.as_bytes()).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        (client, server)
    }

    #[test]
    fn a_body_is_whole_or_an_error() {
        for (rest, body) in [
            ("Content-Length: 2\r\n\r\nabc", Some("ab")),
            ("Content-Length: 4\r\n\r\nabc", None),
            ("\r\nabc", Some("abc")),
            ("transfer-encoding: Chunked\r\n\r\n1;x\r\na\r\n2\r\nbc\r\n0\r\n\r\n", Some("abc")),
            ("Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n", None),
            ("Transfer-Encoding: chunked\r\n\r\nzz\r\n", None),
        ] {
            let (client, _server) = server(&format!("HTTP/1.1 200 OK\r\n{rest}"));
            assert_eq!(io::read_to_string(GET.send(client, b"").unwrap()).ok().as_deref(), body, "{rest}");
        }
    }

    #[test]
    fn an_upgrade_keeps_the_bytes_that_came_with_the_head() {
        let (client, server) = server("HTTP/1.1 101 Switching\r\n\r\nearly");
        let response = GET.stream(client, |body| body.write_all(b"hello")).unwrap();
        assert_eq!(io::read_to_string(response.into_upgraded()).unwrap(), "early");
        assert!(io::read_to_string(server).unwrap().ends_with("chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"));
    }

    #[test]
    fn a_target_cannot_start_another_request() {
        let (client, _server) = server("");
        assert_eq!(Request { target: "/\r\nx", ..GET }.send(client, b"").unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(escape("a b/é"), "a%20b%2F%C3%A9");
    }
}
