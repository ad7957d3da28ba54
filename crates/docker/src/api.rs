//! Calls to the Engine API, each on a connection of its own and with a deadline.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use sealrun_http::{Request, Response, escape};
use serde_json::{Value, json};

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};

/// Minor versions of API 1: Docker 20.10's, and the newest that the requests here were written for.
const OLDEST: u32 = 41;
const NEWEST: u32 = 47;
const GREETING: Duration = Duration::from_secs(20);
/// The longest that the engine may be silent, in an ordinary call and while it moves an image.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const LONG_PATIENCE: Duration = Duration::from_secs(900);
const MAX_ANSWER: u64 = 64 << 20;

pub(crate) type Answer = Response<UnixStream>;

#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) endpoint: Endpoint,
    /// The minor version in use.
    pub(crate) version: u32,
    pub(crate) is_podman: bool,
}

impl Api {
    pub(crate) fn negotiate(endpoint: Endpoint) -> Result<Self> {
        let mut api = Self { endpoint, version: NEWEST, is_podman: false };
        let request = Request { method: "GET", target: "/version", headers: &[] };
        let answer = api.exchange("give its version", GREETING, |stream| request.send(stream, b""))?;
        let versions = api.json(answer)?;
        let minor = |key: &str| versions[key].as_str()?.strip_prefix("1.")?.parse::<u32>().ok();
        let Some(newest) = minor("ApiVersion").filter(|newest| *newest >= OLDEST) else {
            let message = format!("the engine at {} has API {}", api.endpoint.address(), versions["ApiVersion"]);
            return Err(Error::unusable(message, "use Docker 20.10 or later"));
        };
        api.version = newest.min(NEWEST).max(minor("MinAPIVersion").unwrap_or(0));
        let mut components = versions["Components"].as_array().into_iter().flatten();
        api.is_podman = components.any(|component| component["Name"] == "Podman Engine");
        Ok(api)
    }

    /// `action` completes "Docker could not". A body of `null` is none, and so is an empty answer.
    pub(crate) fn call(&self, action: &str, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.json(self.send(action, method, path, body, &[("Connection", "close")], PATIENCE)?)
    }

    pub(crate) fn get(&self, action: &str, path: &str) -> Result<Value> {
        self.call(action, "GET", path, &Value::Null)
    }

    pub(crate) fn post(&self, action: &str, path: &str, body: &Value) -> Result<Value> {
        self.call(action, "POST", path, body)
    }

    /// What is already gone counts as removed.
    pub(crate) fn delete(&self, action: &str, path: &str) -> Result<()> {
        match self.call(action, "DELETE", path, &Value::Null) {
            Err(error) if !error.has_status(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// The things of a kind that match one filter.
    pub(crate) fn list(&self, path: &str, filter: &str, value: &str) -> Result<Vec<Value>> {
        let filters = escape(&json!({ filter: [value] }).to_string());
        let mut found = self.get("list what it holds", &format!("{path}filters={filters}"))?;
        let found = found.get_mut("Volumes").map(Value::take).unwrap_or(found);
        Ok(serde_json::from_value(found).unwrap_or_default())
    }

    pub(crate) fn download(&self, action: &str, path: &str) -> Result<Answer> {
        self.send(action, "GET", path, &Value::Null, &[("Connection", "close")], LONG_PATIENCE)
    }

    /// An answer that never ends, and its connection, which has no deadline. Shutting that down ends the answer.
    pub(crate) fn follow(&self, path: &str) -> Result<(Answer, UnixStream)> {
        let request = Request { method: "GET", target: &format!("/v1.{}{path}", self.version), headers: &[] };
        let mut connection = None;
        let answer = self.exchange("report its events", PATIENCE, |stream| {
            let handle = connection.insert(stream.try_clone()?);
            let answer = request.send(stream, b"")?;
            set_deadline(handle, None).map(|()| answer)
        })?;
        Ok((answer, connection.expect("an answer came on it")))
    }

    /// Sends the tar that `fill` writes.
    pub(crate) fn upload(
        &self,
        action: &str,
        (method, path): (&str, &str),
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Answer> {
        let headers = [("Content-Type", "application/x-tar"), ("Connection", "close")];
        let request = Request { method, target: &format!("/v1.{}{path}", self.version), headers: &headers };
        self.exchange(action, LONG_PATIENCE, |stream| request.stream(stream, fill))
    }

    /// The connection itself, which then has no deadline.
    pub(crate) fn hijack(&self, action: &str, path: &str, body: &Value) -> Result<UnixStream> {
        let upgrade = [("Connection", "Upgrade"), ("Upgrade", "tcp")];
        let stream = self.send(action, "POST", path, body, &upgrade, PATIENCE)?.into_upgraded();
        set_deadline(&stream, None).map_err(|cause| self.unreachable(cause))?;
        Ok(stream)
    }

    fn send(
        &self,
        action: &str,
        method: &str,
        path: &str,
        body: &Value,
        headers: &[(&str, &str)],
        patience: Duration,
    ) -> Result<Answer> {
        let headers = [headers, &[("Content-Type", "application/json")]].concat();
        let request = Request { method, target: &format!("/v1.{}{path}", self.version), headers: &headers };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.exchange(action, patience, |stream| request.send(stream, body.as_bytes()))
    }

    fn exchange(
        &self,
        action: &str,
        patience: Duration,
        send: impl FnOnce(UnixStream) -> io::Result<Answer>,
    ) -> Result<Answer> {
        let stream = self.endpoint.connect().and_then(|stream| set_deadline(&stream, Some(patience)).map(|()| stream));
        let answer = stream.and_then(send).map_err(|cause| self.unreachable(cause))?;
        let status = answer.status;
        if status < 400 {
            return Ok(answer);
        }
        let text = io::read_to_string(answer.take(16 << 10)).unwrap_or_default();
        let message =
            serde_json::from_str::<Value>(&text).ok().and_then(|all| Some(all["message"].as_str()?.to_owned()));
        Err(Error::Engine { action: action.into(), status, message: message.unwrap_or(text).trim().into() })
    }

    fn json(&self, answer: Answer) -> Result<Value> {
        let text = io::read_to_string(answer.take(MAX_ANSWER)).map_err(|cause| self.unreachable(cause))?;
        if text.trim().is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&text).map_err(|error| {
            let message = format!("what answers at {} is not a Docker engine: {error}", self.endpoint.address());
            Error::unusable(message, "check DOCKER_HOST and `docker context ls`")
        })
    }

    pub(crate) fn unreachable(&self, cause: io::Error) -> Error {
        let silent = cause.kind() == io::ErrorKind::WouldBlock;
        let cause = if silent { io::Error::new(io::ErrorKind::TimedOut, "it did not answer in time") } else { cause };
        Error::Unreachable { address: self.endpoint.address(), cause }
    }
}

fn set_deadline(stream: &UnixStream, patience: Option<Duration>) -> io::Result<()> {
    stream.set_read_timeout(patience).and(stream.set_write_timeout(patience))
}

#[cfg(test)]
mod tests {
    use std::io::BufRead;
    use std::os::unix::net::UnixListener;

    use super::*;

    fn negotiate(status: u16, body: &str) -> Result<u32> {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("socket")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let stream = listener.accept().unwrap().0;
                io::BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(&stream, "HTTP/1.1 {status} X\r\n\r\n{body}").unwrap();
            });
            Api::negotiate(Endpoint::Socket(folder.path().join("socket"))).map(|api| api.version)
        })
    }

    #[test]
    fn the_version_is_one_that_the_engine_takes() {
        assert_eq!(negotiate(200, r#"{"ApiVersion": "1.41", "MinAPIVersion": "1.12"}"#).unwrap(), 41);
        assert_eq!(negotiate(200, r#"{"ApiVersion": "1.52", "MinAPIVersion": "1.44"}"#).unwrap(), NEWEST);
        assert_eq!(negotiate(200, r#"{"ApiVersion": "1.60", "MinAPIVersion": "1.50"}"#).unwrap(), 50);
    }

    #[test]
    fn what_cannot_be_used_is_named() {
        for (status, body, said) in [
            (200, r#"{"ApiVersion": "1.40"}"#, "has API \"1.40\""),
            (200, "<html>", "is not a Docker engine"),
            (500, r#"{"message": "it is paused"}"#, "could not give its version: it is paused"),
        ] {
            let error = negotiate(status, body).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
