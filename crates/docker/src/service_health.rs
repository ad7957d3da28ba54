//! Telling a Compose service that the agent may have crashed from one that was ended from outside.
//!
//! A container's state cannot tell: after `docker stop` a server exits with 0, and after `docker restart` it runs. So the
//! engine's events are followed for as long as the services last.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use sealrun_http::escape;
use sealrun_sandbox::Error as SandboxError;
use serde_json::{Value, json};

use crate::api::Api;
use crate::engine::lock;
use crate::error::Result;

/// The status after SIGKILL, which no process within a container can send to its first process.
const KILLED: i64 = 137;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Someone had the engine stop, kill or restart it.
    Signalled,
    Paused,
    DiedOfSigkill,
    OutOfMemory,
}

/// What has happened to some containers. Dropping it stops following them.
#[derive(Debug)]
pub(crate) struct History {
    by_container: Arc<Mutex<BTreeMap<String, BTreeSet<Event>>>>,
    connection: UnixStream,
}

impl History {
    /// The containers need not exist yet.
    pub(crate) fn follow(api: &Api, containers: &[String]) -> Result<Self> {
        let filters = json!({"type": ["container"], "container": containers});
        let (answer, connection) = api.follow(&format!("/events?filters={}", escape(&filters.to_string())))?;
        let history = Self { by_container: Arc::default(), connection };
        let by_container = history.by_container.clone();
        let record = move || {
            let reports = serde_json::Deserializer::from_reader(BufReader::new(answer)).into_iter::<Value>();
            for report in reports.map_while(Result::ok) {
                let about = &report["Actor"]["Attributes"];
                let event = match report["Action"].as_str() {
                    Some("kill" | "stop" | "restart") => Event::Signalled,
                    Some("pause") => Event::Paused,
                    Some("die") if about["exitCode"].as_str() == Some(&KILLED.to_string()) => Event::DiedOfSigkill,
                    Some("oom") => Event::OutOfMemory,
                    _ => continue,
                };
                lock(&by_container).entry(about["name"].as_str().unwrap_or_default().into()).or_default().insert(event);
            }
        };
        std::thread::Builder::new().spawn(record).map_err(|cause| api.unreachable(cause))?;
        Ok(history)
    }

    /// How a service failed, if it did. What no agent can bring about is an error, so that it never scores 0.
    /// `state` is `None` for a container that is gone.
    pub(crate) fn failure_of(
        &self,
        service: &str,
        container: &str,
        state: Option<&Value>,
    ) -> Result<Option<String>, SandboxError> {
        judge(service, state, &lock(&self.by_container).get(container).cloned().unwrap_or_default())
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let _ = self.connection.shutdown(Shutdown::Both);
    }
}

fn judge(service: &str, state: Option<&Value>, events: &BTreeSet<Event>) -> Result<Option<String>, SandboxError> {
    let lost = |what: &str| {
        Err(SandboxError::Gone { reason: format!("its service `{service}` was {what}"), out_of_memory: false })
    };
    let Some(state) = state else { return lost("removed") };
    let code = &state["ExitCode"];
    let was_killed = *code == KILLED || events.contains(&Event::DiedOfSigkill);
    let ran_out_of_memory = state["OOMKilled"] == true || events.contains(&Event::OutOfMemory);
    match state["Status"].as_str().unwrap_or("unknown") {
        // Docker says `dead` at the very end of a removal, and after one that failed.
        "removing" | "dead" => lost("removed"),
        _ if events.contains(&Event::Paused) => lost("paused"),
        _ if events.contains(&Event::Signalled) => lost("stopped from outside"),
        _ if was_killed && !ran_out_of_memory => lost("killed from outside"),
        "exited" if *code != 0 => {
            let cause = if ran_out_of_memory { ", out of memory" } else { "" };
            Ok(Some(format!("the service `{service}` had ended with status {code}{cause}")))
        }
        "running" | "restarting" | "exited" => Ok(None),
        other => lost(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(status: &str, code: i32, events: &[Event]) -> Result<Option<String>, SandboxError> {
        judge("db", Some(&json!({"Status": status, "ExitCode": code})), &events.iter().copied().collect())
    }

    #[test]
    fn what_an_agent_can_cause_lets_a_verdict_stand() {
        for (status, code) in [("running", 0), ("restarting", 7), ("exited", 0)] {
            assert_eq!(of(status, code, &[]).unwrap(), None);
        }
        assert_eq!(of("exited", 7, &[]).unwrap().unwrap(), "the service `db` had ended with status 7");
        assert!(of("exited", 137, &[Event::DiedOfSigkill, Event::OutOfMemory]).unwrap().unwrap().ends_with("memory"));
    }

    #[test]
    fn what_comes_from_outside_is_an_error() {
        for (outcome, what) in [
            (judge("db", None, &BTreeSet::new()), "was removed"),
            (of("removing", 137, &[Event::Signalled]), "was removed"),
            (of("dead", 137, &[]), "was removed"),
            (of("paused", 0, &[]), "was paused"),
            (of("running", 0, &[Event::Paused]), "was paused"),
            (of("exited", 0, &[Event::Signalled]), "was stopped from outside"),
            (of("exited", 137, &[]), "was killed from outside"),
            (of("running", 0, &[Event::DiedOfSigkill]), "was killed from outside"),
        ] {
            assert!(matches!(outcome, Err(SandboxError::Gone { reason, .. }) if reason.ends_with(what)), "{what}");
        }
    }
}
