//! What a sandbox asked the proxy for.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ProxyError;
use crate::excerpt;

const MAX_LINES: usize = 20_000;
const MAX_HOSTS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asked {
    pub host: String,
    pub port: u16,
    pub allowed: bool,
    pub times: u64,
}

pub(super) struct Log {
    file: Option<File>,
    lines: usize,
    pub(super) asked: Vec<Asked>,
}

impl Log {
    pub(super) fn open(file: Option<&Path>) -> Result<Self, ProxyError> {
        let open = |file: &Path| {
            File::options()
                .create(true)
                .append(true)
                .open(file)
                .map_err(|source| ProxyError::Log { file: file.to_owned(), source })
        };
        Ok(Self { file: file.map(open).transpose()?, lines: 0, asked: Vec::new() })
    }

    /// A tunnel has no path.
    pub(super) fn add(&mut self, method: &str, host: &str, port: u16, path: Option<&str>, allowed: bool) {
        let host = excerpt(host);
        self.lines += 1;
        if let Some(file) = self.file.as_mut().filter(|_| self.lines <= MAX_LINES + 1) {
            let time = format!("{:.3}", jiff::Timestamp::now());
            let line = if self.lines > MAX_LINES {
                json!({"format": 1, "time": time, "truncated": true})
            } else {
                json!({"format": 1, "time": time, "method": excerpt(method), "host": host, "port": port,
                    "path": path.map(excerpt), "allowed": allowed})
            };
            // A full disk shows in the trial's other files; it is no reason to cut the agent off.
            let _ = file.write_all(format!("{line}\n").as_bytes());
        }
        let known =
            self.asked.iter().position(|asked| (&asked.host, asked.port, asked.allowed) == (&host, port, allowed));
        match known {
            Some(index) => self.asked[index].times += 1,
            None if self.asked.len() < MAX_HOSTS => self.asked.push(Asked { host, port, allowed, times: 1 }),
            None => {}
        }
    }
}
