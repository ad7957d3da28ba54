//! Enough of HTTP/1.1 for the clients of model APIs.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::render::{Said, render};
use crate::{Call, KEY, Reply};

const MINI_SUBMIT: &str = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";
const JSON: &str = "application/json";

/// Stops listening when dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    script: Box<dyn Fn(&Call) -> Reply + Send + Sync>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    released: usize,
    stopped: bool,
}

impl ScriptedModel {
    /// # Panics
    /// If loopback has no free port.
    pub fn start(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let shared = Arc::new(Shared { script: Box::new(script), state: Mutex::default(), changed: Condvar::new() });
        let server = Arc::clone(&shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !server.state().stopped) {
                let server = Arc::clone(&server);
                thread::spawn(move || server.serve(&stream));
            }
        });
        Self { address, shared }
    }

    /// A model that runs each command in turn, and then finishes.
    pub fn running(commands: &[&str]) -> Self {
        let commands: Vec<String> = commands.iter().map(|&command| command.to_owned()).collect();
        Self::start(move |call| call.follow(&commands))
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The variables that point every provider at this server.
    pub fn env(&self) -> Vec<(String, String)> {
        let urls = [("ANTHROPIC_BASE_URL", ""), ("OPENAI_BASE_URL", "/v1"), ("GOOGLE_GEMINI_BASE_URL", "")]
            .map(|(name, path)| (name.to_owned(), self.url() + path));
        let keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name.into(), KEY.into()));
        [urls, keys].concat()
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.state().calls.clone()
    }

    /// Waits until the server has had `count` calls, for half a minute at most. Says whether it has.
    pub fn wait_for_calls(&self, count: usize) -> bool {
        self.shared.wait(|state| state.calls.len() >= count)
    }

    /// Lets every [`Reply::Held`] send one more chunk.
    pub fn release(&self) {
        self.shared.state().released += 1;
        self.shared.changed.notify_all();
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.shared.changed.notify_all();
        // Wakes the thread that accepts.
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, until: impl Fn(&State) -> bool) -> bool {
        let waiting = |state: &mut State| !until(state) && !state.stopped;
        let waited = self.changed.wait_timeout_while(self.state(), Duration::from_secs(30), waiting);
        until(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        loop {
            let Some(call) = self.read_call(&mut reader)? else {
                return send(stream, 404, &[], "{}");
            };
            let has_key = call.headers.iter().any(|(_, value)| value.ends_with(KEY));
            let said = match if has_key { (self.script)(&call) } else { Reply::status(401) } {
                Reply::Text(text) => Said::Text(text),
                Reply::Tool { name, arguments } => Said::Tool(name, arguments),
                Reply::Shell(command) => shell(&call, &command),
                Reply::Done if call.mentions(MINI_SUBMIT) => shell(&call, MINI_SUBMIT),
                Reply::Done => Said::Text("Done.".to_owned()),
                Reply::Status { status, headers, body } => {
                    send(stream, status, &headers, &body)?;
                    continue;
                }
                Reply::Cut => {
                    let body = render(&call, &Said::Text("This answer never ends.".to_owned())).concat();
                    start_chunks(stream, if call.stream { "text/event-stream" } else { JSON })?;
                    return send_chunk(stream, &body[..body.len() / 2]);
                }
                Reply::Hang => return io::copy(&mut reader, &mut io::sink()).map(drop),
                Reply::Held { content_type, chunks } => {
                    start_chunks(stream, &content_type)?;
                    for (index, chunk) in chunks.iter().enumerate() {
                        self.wait(|state| state.released >= index);
                        send_chunk(stream, chunk)?;
                    }
                    send_chunk(stream, "")?;
                    continue;
                }
            };
            let chunks = render(&call, &said);
            if call.stream {
                start_chunks(stream, "text/event-stream")?;
                chunks.iter().try_for_each(|chunk| send_chunk(stream, chunk))?;
                stream.write_all(b"0\r\n\r\n")?;
            } else {
                send(stream, 200, &[], &chunks.concat())?;
            }
        }
    }

    fn read_call(&self, reader: &mut impl BufRead) -> io::Result<Option<Call>> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&head).map_err(io::Error::other)?;
        let headers: Vec<(String, String)> = (request.headers.iter())
            .map(|header| (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into_owned()))
            .collect();
        let length = headers.iter().find(|(name, _)| name == "content-length").and_then(|(_, n)| n.parse().ok());
        let mut raw = Vec::new();
        reader.take(length.unwrap_or(0)).read_to_end(&mut raw)?;
        let mut state = self.state();
        let call = Call::new(state.calls.len(), request.path.unwrap_or_default().to_owned(), headers, raw);
        state.calls.extend(call.clone());
        self.changed.notify_all();
        Ok(call)
    }
}

fn shell(call: &Call, command: &str) -> Said {
    match call.shell_call(command) {
        Some((name, arguments)) => Said::Tool(name, arguments),
        None => Said::Text("This request offers no shell.".to_owned()),
    }
}

fn send(mut stream: &TcpStream, status: u16, headers: &[(String, String)], body: &str) -> io::Result<()> {
    let mut head = format!("HTTP/1.1 {status} Scripted\r\ncontent-length: {}\r\n", body.len());
    for (name, value) in headers {
        let _ = write!(head, "{name}: {value}\r\n");
    }
    if !headers.iter().any(|(name, _)| name == "content-type") {
        let _ = write!(head, "content-type: {JSON}\r\n");
    }
    stream.write_all(format!("{head}\r\n{body}").as_bytes())
}

fn start_chunks(mut stream: &TcpStream, content_type: &str) -> io::Result<()> {
    stream.write_all(
        format!("HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ntransfer-encoding: chunked\r\n\r\n").as_bytes(),
    )
}

fn send_chunk(mut stream: &TcpStream, chunk: &str) -> io::Result<()> {
    stream.write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes())
}
