//! A real Chromium, driven through the `DevTools` protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::world::{skipped, wait_until};

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub(crate) struct Browser {
    process: Child,
    messages: Receiver<Value>,
    folder: TempDir,
    session: Option<Value>,
    sent: u64,
    /// Every address that the pages asked for.
    pub(crate) requests: Vec<String>,
    /// Exceptions, and what the Content-Security-Policy refused.
    pub(crate) errors: Vec<String>,
}

fn find() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = std::env::split_paths(&path).chain(["/snap/bin".into()]).collect();
    let places = ["chromium", "google-chrome"].iter().flat_map(|name| folders.iter().map(move |it| it.join(name)));
    places.into_iter().find(|program| program.is_file())
}

impl Browser {
    /// `None` if there is no Chromium, and the test is skipped.
    pub(crate) fn start() -> Option<Self> {
        let Some(program) = find() else {
            skipped("chromium");
            return None;
        };
        // A snap has a /tmp of its own, and shares only a folder in the home.
        let in_snap = std::env::home_dir().filter(|_| program.starts_with("/snap"));
        let parent = in_snap.map_or_else(std::env::temp_dir, |home| home.join("snap/chromium/common"));
        std::fs::create_dir_all(&parent).unwrap();
        let folder = tempfile::tempdir_in(parent).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 < /dev/null > /dev/null"#]).arg(program).args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            output
                .split(0)
                .map_while(Result::ok)
                .try_for_each(|bytes| sender.send(serde_json::from_slice(&bytes).unwrap()))
        });
        let mut browser = Self { process, messages, folder, session: None, sent: 0, requests: vec![], errors: vec![] };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1200);
        Some(browser)
    }

    #[track_caller]
    pub(crate) fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method});
        request["params"] = parameters;
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // If the browser has gone, its log says why, below.
        let _ = self.process.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes());
        while let Ok(mut message) = self.messages.recv_timeout(Duration::from_secs(120)) {
            let about = &message["params"];
            match message["method"].as_str() {
                Some("Network.requestWillBeSent") => {
                    self.requests.extend(about["request"]["url"].as_str().map(Into::into));
                }
                Some("Runtime.exceptionThrown") => self.errors.push(about.to_string()),
                Some("Log.entryAdded") if about["entry"]["level"] == "error" => self.errors.push(about.to_string()),
                None if message["id"] == self.sent => return message["result"].take(),
                _ => {}
            }
        }
        panic!("no answer to {method}:\n{}", std::fs::read_to_string(self.folder.path().join("log")).unwrap());
    }

    pub(crate) fn visit(&mut self, url: &str) {
        self.eval("window.isOld = true");
        self.call("Page.navigate", json!({"url": url}));
        self.wait("!window.isOld && document.readyState == 'complete'");
    }

    /// Opens a copy of the file, alone in a folder.
    pub(crate) fn open(&mut self, file: &Path) {
        let copy = self.folder.path().join(file.file_name().unwrap());
        std::fs::copy(file, &copy).unwrap();
        self.visit(&format!("file://{}", copy.display()));
    }

    /// The value of some JavaScript, in which `q` finds the first visible match of a selector, and `qs` all of them.
    pub(crate) fn eval(&mut self, code: &str) -> Value {
        let code = format!(
            "{{ const qs = (it) => [...document.querySelectorAll(it)].filter((found) => found.checkVisibility());
                const q = (it) => qs(it)[0]; {code} }}"
        );
        let mut answer = self.call("Runtime.evaluate", json!({"expression": code, "returnByValue": true}));
        match answer.get("exceptionDetails") {
            Some(thrown) => json!({"thrown": thrown["exception"]["description"]}),
            None => answer["result"]["value"].take(),
        }
    }

    #[track_caller]
    pub(crate) fn wait(&mut self, condition: &str) {
        wait_until(condition, || self.eval(condition) == true);
    }

    /// The text of each visible match, with single spaces.
    #[track_caller]
    pub(crate) fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts =
            self.eval(&format!("qs({}).map((it) => it.innerText.replace(/\\s+/g, ' ').trim())", json!(selector)));
        serde_json::from_value(texts).unwrap()
    }

    /// Presses keys such as `j`, `Tab` and `Enter`, as a keyboard would.
    pub(crate) fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                _ => (0, if key.len() == 1 { key } else { "" }),
            };
            for kind in ["keyDown", "keyUp"] {
                let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }

    pub(crate) fn resize(&mut self, width: u32) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends, with all its processes, when its pipe closes. Waiting closes it.
        if std::thread::panicking() {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}
