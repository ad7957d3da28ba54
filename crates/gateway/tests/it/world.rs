use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use sealrun_gateway::{Account, Gateway, Lease, Patience, Prices, Settings, Terms};
use sealrun_scripted::{Call, Format, Reply, ScriptedModel};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const FORMATS: [Format; 4] = [Format::Messages, Format::Chat, Format::Responses, Format::Gemini];
pub(crate) const MODELS: [&str; 3] = ["anthropic/m", "openai/m", "gemini/m"];
/// Of each scripted answer, at the prices in [`settings`]: 60 fresh, 40 cached and 10 output tokens.
pub(crate) const COST: f64 = 0.114;

pub(crate) fn every_form() -> impl Iterator<Item = (Format, bool)> {
    FORMATS.into_iter().flat_map(|format| [(format, false), (format, true)])
}

pub(crate) fn prices(text: impl AsRef<[u8]>) -> Result<Prices, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Prices::built_in().overridden_by(file.path()).map_err(|error| error.to_string())
}

pub(crate) fn settings() -> Settings {
    let table = MODELS.map(|model| format!("'{model}' = {{ input = 1000, cached_input = 100, output = 5000 }}\n"));
    Settings {
        models: MODELS.map(|model| model.parse().unwrap()).into(),
        prices: prices(table.concat()).unwrap(),
        patience: Patience { backoff: Duration::from_millis(1), ..Patience::default() },
        ..Settings::default()
    }
}

pub(crate) fn lookup<K: AsRef<str>, V: AsRef<str>>(env: &[(K, V)]) -> impl Fn(&str) -> Option<String> {
    move |name| env.iter().rfind(|(key, _)| key.as_ref() == name).map(|(_, value)| value.as_ref().to_owned())
}

pub(crate) struct World {
    pub(crate) model: ScriptedModel,
    pub(crate) gateway: Gateway,
}

impl World {
    pub(crate) fn new(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::with(settings(), &[], script)
    }

    pub(crate) fn with(
        settings: Settings,
        env: &[(&str, &str)],
        script: impl Fn(&Call) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let model = ScriptedModel::start(script);
        let mut all = model.env();
        all.extend(env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        let gateway = Gateway::new(settings, &lookup(&all)).unwrap();
        Self { model, gateway }
    }

    /// Gives each reply in turn, and the last from then on.
    pub(crate) fn replying(replies: impl Into<Vec<Reply>>) -> Self {
        let replies = replies.into();
        Self::new(move |call| replies[call.number.min(replies.len() - 1)].clone())
    }

    pub(crate) fn trial(&self) -> Trial {
        self.trial_on(Terms::default())
    }

    pub(crate) fn trial_on(&self, terms: Terms) -> Trial {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
        let (address, file) = (listener.local_addr().unwrap(), folder.path().join("trajectory.json"));
        let terms =
            Terms { trajectory: Some(file.clone()), agent_name: "test".into(), instruction: "Do it.".into(), ..terms };
        let lease = self.gateway.lease(Some(listener), terms).unwrap();
        Trial { client: Client { address, token: lease.token().to_owned() }, lease, file, folder }
    }
}

pub(crate) struct Trial {
    pub(crate) client: Client,
    pub(crate) lease: Lease,
    pub(crate) file: PathBuf,
    folder: TempDir,
}

pub(crate) struct Closed {
    pub(crate) account: Account,
    pub(crate) trajectory: Value,
    pub(crate) file: PathBuf,
    _folder: TempDir,
}

impl Trial {
    pub(crate) fn close(self) -> Closed {
        let account = self.lease.close();
        assert_eq!(account.trajectory_error, None);
        // `make test-atif` sets this, and has Harbor read what it finds there.
        if let Some(kept) = std::env::var_os("SEALRUN_KEEP_TRAJECTORIES") {
            let folder = Path::new(&kept).join(&self.client.token);
            fs::create_dir_all(&folder).unwrap();
            fs::copy(&self.file, folder.join("trajectory.json")).unwrap();
        }
        let trajectory = serde_json::from_slice(&fs::read(&self.file).unwrap()).unwrap();
        Closed { account, trajectory, file: self.file, _folder: self.folder }
    }
}

impl std::ops::Deref for Trial {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) address: SocketAddr,
    pub(crate) token: String,
}

#[derive(Debug)]
pub(crate) struct Got {
    pub(crate) status: u16,
    pub(crate) headers: ureq::http::HeaderMap,
    pub(crate) body: String,
    pub(crate) is_cut: bool,
}

impl Client {
    /// Returns once the headers have come.
    pub(crate) fn open(&self, path: &str, body: &str) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(30))).build().new_agent();
        agent.post(format!("http://{}{path}", self.address)).header("x-api-key", &self.token).send(body)
    }

    pub(crate) fn post(&self, path: &str, body: impl std::fmt::Display) -> Got {
        let (head, source) = self.open(path, &body.to_string()).unwrap().into_parts();
        let mut bytes = Vec::new();
        let is_cut = source.into_reader().read_to_end(&mut bytes).is_err();
        Got { status: head.status.as_u16(), headers: head.headers, body: String::from_utf8(bytes).unwrap(), is_cut }
    }

    pub(crate) fn ask(&self, format: Format, stream: bool) -> Got {
        self.post(path(format, stream), request(format, stream))
    }

    pub(crate) fn chat(&self) -> Got {
        self.ask(Format::Chat, false)
    }
}

pub(crate) fn path(format: Format, stream: bool) -> &'static str {
    match format {
        Format::Messages => "/v1/messages?beta=true",
        Format::Chat => "/v1/chat/completions",
        Format::Responses => "/v1/responses",
        Format::Gemini if stream => "/v1beta/models/m:streamGenerateContent?alt=sse",
        Format::Gemini => "/v1beta/models/m:generateContent",
    }
}

/// A first request, with a shell tool.
pub(crate) fn request(format: Format, stream: bool) -> Value {
    let user = json!([{"role": "user", "content": "Do it."}]);
    match format {
        Format::Messages => json!({"model": "m", "stream": stream, "messages": user, "tools": [{"name": "Bash"}]}),
        Format::Chat => json!({"model": "m", "stream": stream, "stream_options": {"include_usage": true},
            "messages": user, "tools": [{"type": "function", "function": {"name": "bash"}}]}),
        Format::Responses => {
            json!({"model": "m", "stream": stream, "input": user, "tools": [{"type": "function", "name": "exec_command"}]})
        }
        Format::Gemini => json!({"contents": [{"role": "user", "parts": [{"text": "Do it."}]}],
            "tools": [{"functionDeclarations": [{"name": "run_shell_command"}]}]}),
    }
}

/// `base` with the fields of `more`.
pub(crate) fn merged(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A stream that the server sends all at once.
pub(crate) fn events(events: &[Value]) -> Reply {
    let chunks: Vec<String> = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    held(&[&chunks.concat()])
}

pub(crate) fn held(chunks: &[&str]) -> Reply {
    Reply::Held { content_type: "text/event-stream".into(), chunks: chunks.iter().map(|&chunk| chunk.into()).collect() }
}

/// Sends bytes, and reads until the other side closes.
pub(crate) fn raw(address: SocketAddr, bytes: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

pub(crate) fn eventually(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came to be");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
