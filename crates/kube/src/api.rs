//! Calls to the API server, within one namespace. Each is safe to repeat, and is repeated while the server is away.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sealrun_http::{Request, Response};
use serde_json::Value;

use crate::{Cancelled, Error, lock, pause, text};

const ANSWER_LIMIT: Duration = Duration::from_secs(40);
const LARGEST_ANSWER: u64 = 64 << 20;
/// A server that has just started turns down even good credentials, until it has read the accounts and roles.
const WARM_UP: Duration = Duration::from_secs(20);
pub(crate) const OVER_QUOTA: &str = "exceeded quota";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Pods,
    Jobs,
    NetworkPolicies,
}

impl Kind {
    fn group_and_name(self) -> (&'static str, &'static str) {
        match self {
            Self::Pods => ("api/v1", "pods"),
            Self::Jobs => ("apis/batch/v1", "jobs"),
            Self::NetworkPolicies => ("apis/networking.k8s.io/v1", "networkpolicies"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Call<'a> {
    /// As RBAC spells it, or `exec`.
    pub(crate) verb: &'static str,
    pub(crate) kind: Kind,
    /// What follows the collection's path: `/NAME`, or a query.
    pub(crate) rest: &'a str,
    pub(crate) body: Option<&'a Value>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The server could not be reached, or could not serve.
    Away(String),
    Refused {
        status: u16,
        message: String,
    },
    Cancelled,
}

impl Failure {
    pub(crate) fn has_status(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    /// `doing` follows "cannot".
    pub(crate) fn into_error(self, doing: &str) -> Error {
        let (message, hint) = match self {
            Self::Cancelled => return Error::Interrupted,
            Self::Away(why) => {
                (format!("the API server does not answer: {why}"), "check that kubectl works with that context")
            }
            Self::Refused { status: 401, .. } => ("the cluster does not accept the login".into(), "log in again"),
            Self::Refused { message, .. } if message.contains("\" cannot ") => {
                (message, "ask for the Role that `sealrun env role` prints")
            }
            Self::Refused { status: 404, message } => (message, "check --namespace; sealrun does not create one"),
            Self::Refused { message, .. } => (message, "ask the cluster's administrator what the namespace allows"),
        };
        Error::Failed { message: format!("cannot {doing}: {message}"), hint: Some(hint.into()) }
    }
}

#[derive(Debug)]
pub(crate) struct Api {
    socket: PathBuf,
    pub(crate) namespace: String,
    /// The longest outage that a call sits out.
    patience: Duration,
    counts: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
    last_away: Mutex<Option<Instant>>,
}

impl Api {
    pub(crate) fn new(socket: PathBuf, namespace: &str, patience: Duration) -> Self {
        Self { socket, namespace: namespace.into(), patience, counts: Mutex::default(), last_away: Mutex::default() }
    }

    /// The requests so far, repeats included, under names such as `create pods`.
    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        lock(&self.counts).iter().map(|((verb, kind), count)| (format!("{verb} {kind}"), *count)).collect()
    }

    /// One try. The answer's body is left to the caller.
    pub(crate) fn open(
        &self,
        call: Call<'_>,
        headers: &[(&str, &str)],
    ) -> Result<(Response<UnixStream>, UnixStream), Failure> {
        let (group, name) = call.kind.group_and_name();
        *lock(&self.counts).entry((call.verb, name)).or_default() += 1;
        let (method, media) = match call.verb {
            "create" => ("POST", "application/json"),
            "patch" => ("PATCH", "application/merge-patch+json"),
            "delete" | "deletecollection" => ("DELETE", "application/json"),
            _ => ("GET", "application/json"),
        };
        let target = format!("/{group}/namespaces/{}/{name}{}", self.namespace, call.rest);
        let headers = [&[("Content-Type", media), ("User-Agent", "sealrun")], headers].concat();
        let body = call.body.map(Value::to_string).unwrap_or_default();
        let send = || {
            let stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(ANSWER_LIMIT))?;
            stream.set_write_timeout(Some(ANSWER_LIMIT))?;
            let handle = stream.try_clone()?;
            io::Result::Ok((
                Request { method, target: &target, headers: &headers }.send(stream, body.as_bytes())?,
                handle,
            ))
        };
        let (response, handle) = send().map_err(|error| self.away(error))?;
        if response.status < 300 {
            return Ok((response, handle));
        }
        let (status, mut bytes) = (response.status, Vec::new());
        let _ = response.take(16 << 10).read_to_end(&mut bytes);
        let about: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message =
            about["message"].as_str().map_or_else(|| String::from_utf8_lossy(&bytes).trim().into(), str::to_owned);
        let is_warming = || lock(&self.last_away).is_some_and(|at| at.elapsed() < WARM_UP);
        Err(match status {
            // A failed exec is mostly the node's failure, and no sign of an outage.
            500.. if call.verb == "exec" => Failure::Away(message),
            500.. => self.away(if message.is_empty() { format!("status {status}") } else { message }),
            429 => Failure::Away(message),
            // Creations that race for one quota.
            409 if text(&about["reason"]) == "Conflict" => Failure::Away(message),
            401 | 403 if is_warming() && !message.contains(OVER_QUOTA) => Failure::Away(message),
            _ => Failure::Refused { status, message },
        })
    }

    pub(crate) fn away(&self, why: impl std::fmt::Display) -> Failure {
        *lock(&self.last_away) = Some(Instant::now());
        Failure::Away(why.to_string())
    }

    pub(crate) fn was_away_since(&self, moment: Instant) -> bool {
        lock(&self.last_away).is_some_and(|at| at > moment)
    }

    /// One try.
    pub(crate) fn once(&self, call: Call<'_>) -> Result<Value, Failure> {
        let (response, _) = self.open(call, &[])?;
        serde_json::from_reader(io::BufReader::new(response.take(LARGEST_ANSWER))).map_err(|error| self.away(error))
    }

    pub(crate) fn call(&self, call: Call<'_>, cancelled: Cancelled<'_>) -> Result<Value, Failure> {
        self.persist(cancelled, || self.once(call))
    }

    pub(crate) fn persist<T>(
        &self,
        cancelled: Cancelled<'_>,
        attempt: impl Fn() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match attempt() {
                Err(Failure::Away(_)) if started.elapsed() < self.patience => backoff.wait(cancelled)?,
                answer => return answer,
            }
        }
    }

    /// Our names are random, so an object that exists was made by a try whose answer was lost.
    pub(crate) fn create(&self, kind: Kind, object: &Value, cancelled: Cancelled<'_>) -> Result<Value, Failure> {
        match self.call(Call { verb: "create", kind, rest: "", body: Some(object) }, cancelled) {
            Err(failure) if failure.has_status(409) => {
                let rest = format!("/{}", text(&object["metadata"]["name"]));
                self.call(Call { verb: "get", kind, rest: &rest, body: None }, cancelled)
            }
            answer => answer,
        }
    }
}

/// Pauses that grow to a few seconds. Chance spreads them, so that a run's threads do not all come back at once.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    pub(crate) fn wait(&mut self, cancelled: Cancelled<'_>) -> Result<(), Failure> {
        let longest = 100 << self.0;
        self.0 = (self.0 + 1).min(5);
        let goes_on = pause(Duration::from_millis(fastrand::u64(longest / 2..longest)), cancelled);
        if goes_on { Ok(()) } else { Err(Failure::Cancelled) }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixListener;
    use std::thread::JoinHandle;

    use serde_json::json;

    use super::*;

    /// A server that gives these answers in turn, and returns each request's method and target.
    pub(crate) fn scripted(answers: Vec<(u16, String)>) -> (Api, JoinHandle<Vec<String>>) {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("api");
        let listener = UnixListener::bind(&socket).unwrap();
        let serve = move || {
            let _folder = folder;
            let answer = |(status, body): (u16, String)| {
                let (mut stream, _) = listener.accept().unwrap();
                let request = BufReader::new(&stream).lines().next().unwrap().unwrap();
                write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
                request.trim_end_matches(" HTTP/1.1").to_owned()
            };
            answers.into_iter().map(answer).collect()
        };
        (Api::new(socket, "trials", Duration::from_secs(60)), std::thread::spawn(serve))
    }

    #[test]
    fn a_creation_whose_answer_was_lost_is_not_made_twice() {
        let (api, server) = scripted(vec![
            (502, String::new()),
            (403, json!({"message": "User \"a\" cannot create"}).to_string()),
            (409, json!({"reason": "AlreadyExists"}).to_string()),
            (200, json!({"metadata": {"uid": "1"}}).to_string()),
        ]);
        let made = api.create(Kind::Pods, &json!({"metadata": {"name": "a"}}), &|| false).unwrap();
        assert_eq!(made["metadata"]["uid"], "1");
        assert_eq!(server.join().unwrap()[3], "GET /api/v1/namespaces/trials/pods/a");
        assert_eq!(api.counts(), BTreeMap::from([("create pods".into(), 3), ("get pods".into(), 1)]));
    }

    #[test]
    fn a_missing_right_is_final_and_points_to_the_role() {
        let (api, _server) = scripted(vec![(403, json!({"message": "User \"a\" cannot create"}).to_string())]);
        let error = api.create(Kind::Jobs, &json!({}), &|| false).unwrap_err().into_error("create a Job");
        assert!(error.hint().unwrap().contains("sealrun env role"), "{error}");
    }
}
