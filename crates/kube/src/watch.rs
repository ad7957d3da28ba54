//! One watch on all the pods of a run.
//!
//! A broken watch goes on from the last version seen. If the server no longer has that, the pods are listed again, and one
//! that is missing from the list has been deleted in between.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use sealrun_http::escape;
use serde_json::Value;

use crate::api::{Api, Backoff, Call, Failure, Kind};
use crate::status::{Stage, Status};
use crate::{TICK, each, lock, text};

/// The server ends a watch after this long, so a longer silence is a dead connection.
const WATCH_SECONDS: u64 = 240;
const PAGE: usize = 500;
const DELETED: &str = "the pod was deleted";

/// One pod, as last seen.
#[derive(Debug, Default)]
pub(crate) struct Slot {
    seen: Mutex<Seen>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Seen {
    status: Status,
    /// From then on the pod is in every list, until it is deleted.
    created: Option<Instant>,
    streams: Vec<Weak<UnixStream>>,
}

impl Slot {
    pub(crate) fn mark_created(&self) {
        lock(&self.seen).created.get_or_insert_with(Instant::now);
    }

    pub(crate) fn is_created(&self) -> bool {
        lock(&self.seen).created.is_some()
    }

    pub(crate) fn status(&self) -> Status {
        lock(&self.seen).status.clone()
    }

    /// Waits a moment for a change from `known`.
    pub(crate) fn await_change(&self, known: &Status) {
        let waited = self.changed.wait_timeout_while(lock(&self.seen), TICK, |seen| seen.status == *known);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    /// Cuts the stream as soon as the pod is known to be going, so that no result comes from its last moments.
    pub(crate) fn tie(&self, stream: &Arc<UnixStream>) {
        let mut seen = lock(&self.seen);
        seen.streams.retain(|stream| stream.strong_count() > 0);
        seen.streams.push(Arc::downgrade(stream));
        seen.cut_if_over();
    }
}

impl Seen {
    fn cut_if_over(&mut self) {
        if matches!(self.status.stage, Stage::Over(_)) {
            for stream in self.streams.drain(..).filter_map(|stream| stream.upgrade()) {
                let _ = stream.shutdown(Shutdown::Both);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pods {
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    running: AtomicUsize,
    starts: AtomicU64,
    stopped: AtomicBool,
    stream: Mutex<Option<UnixStream>>,
}

impl Pods {
    /// Must come before the pod is created, or its first events could be missed.
    pub(crate) fn expect(&self, name: &str) -> Arc<Slot> {
        lock(&self.slots).entry(name.into()).or_default().clone()
    }

    pub(crate) fn forget(&self, name: &str) {
        self.set(name, Status::lost(DELETED));
        lock(&self.slots).remove(name);
    }

    pub(crate) fn running(&self) -> usize {
        self.running.load(SeqCst)
    }

    /// How many pods have ever come to run.
    pub(crate) fn starts(&self) -> u64 {
        self.starts.load(SeqCst)
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        lock(&self.stream).take().map(|stream| stream.shutdown(Shutdown::Both));
    }

    /// The first word on a pod's end stands.
    pub(crate) fn set(&self, name: &str, status: Status) {
        let Some(slot) = lock(&self.slots).get(name).cloned() else { return };
        let mut seen = lock(&slot.seen);
        if matches!(seen.status.stage, Stage::Over(_)) {
            return;
        }
        match (seen.status.is_running(), status.is_running()) {
            (false, true) => drop((self.running.fetch_add(1, SeqCst), self.starts.fetch_add(1, SeqCst))),
            (true, false) => drop(self.running.fetch_sub(1, SeqCst)),
            _ => {}
        }
        seen.status = status;
        seen.created.get_or_insert_with(Instant::now);
        seen.cut_if_over();
        slot.changed.notify_all();
    }

    /// Returns the version from which to watch.
    pub(crate) fn list(&self, api: &Api, selector: &str) -> Result<String, Failure> {
        let (began, mut present, mut next) = (Instant::now(), HashSet::new(), String::new());
        let version = loop {
            let rest = format!("?labelSelector={}&limit={PAGE}&continue={}", escape(selector), escape(&next));
            let page = api.once(Call { verb: "list", kind: Kind::Pods, rest: &rest, body: None })?;
            for pod in each(&page["items"]) {
                let name = text(&pod["metadata"]["name"]);
                self.set(name, Status::of(pod));
                present.insert(name.to_owned());
            }
            next = text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                break text(&page["metadata"]["resourceVersion"]).to_owned();
            }
        };
        let is_missing = |(name, slot): &(&String, &Arc<Slot>)| {
            !present.contains(*name) && lock(&slot.seen).created.is_some_and(|created| created < began)
        };
        let missing: Vec<_> = lock(&self.slots).iter().filter(is_missing).map(|(name, _)| name.clone()).collect();
        for name in missing {
            self.set(&name, Status::lost(DELETED));
        }
        Ok(version)
    }

    /// Runs until [`Pods::stop`].
    pub(crate) fn follow(&self, api: &Api, selector: &str, version: String) {
        let (mut version, mut backoff) = (Some(version), Backoff::default());
        loop {
            let began = Instant::now();
            version = match version {
                Some(mut version) => match self.watch(api, selector, &mut version) {
                    Err(Failure::Refused { .. }) => None,
                    _ => Some(version),
                },
                None => self.list(api, selector).ok(),
            };
            if began.elapsed() > Duration::from_secs(10) {
                backoff = Backoff::default();
            }
            if backoff.wait(&|| self.stopped.load(SeqCst)).is_err() {
                return;
            }
        }
    }

    /// A refusal means that the version is of no more use.
    fn watch(&self, api: &Api, selector: &str, version: &mut String) -> Result<(), Failure> {
        let rest = format!(
            "?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&labelSelector={}&resourceVersion={}",
            escape(selector),
            escape(version)
        );
        let (response, stream) = api.open(Call { verb: "watch", kind: Kind::Pods, rest: &rest, body: None }, &[])?;
        stream.set_read_timeout(Some(Duration::from_secs(WATCH_SECONDS + 30))).map_err(|error| api.away(error))?;
        *lock(&self.stream) = Some(stream);
        let mut lines = BufReader::new(response).lines();
        while !self.stopped.load(SeqCst) {
            let Some(line) = lines.next() else { break };
            let event: Value =
                serde_json::from_str(&line.map_err(|error| api.away(error))?).map_err(|error| api.away(error))?;
            let object = &event["object"];
            let name = text(&object["metadata"]["name"]);
            match text(&event["type"]) {
                "ERROR" => return Err(Failure::Refused { status: 410, message: text(&object["message"]).into() }),
                "BOOKMARK" => {}
                kind => {
                    self.set(name, Status::of(object));
                    if kind == "DELETED" {
                        self.set(name, Status::lost(DELETED));
                    }
                }
            }
            text(&object["metadata"]["resourceVersion"]).clone_into(version);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::tests::scripted;

    fn pod(name: &str, version: &str) -> Value {
        let status = json!({"containerStatuses": [{"name": "main", "state": {"running": {}}}]});
        json!({"metadata": {"name": name, "resourceVersion": version}, "status": status})
    }

    #[test]
    fn a_watch_resumes_and_a_new_list_shows_what_it_missed() {
        let event = |kind, object| format!("{}\n", json!({"type": kind, "object": object}));
        let page =
            |pods, next| json!({"metadata": {"resourceVersion": "20", "continue": next}, "items": pods}).to_string();
        let (api, server) = scripted(vec![
            (200, event("ADDED", pod("missed", "6")) + &event("BOOKMARK", pod("", "7")) + "{\"type\": \"DELE"),
            (502, String::new()),
            (200, event("ERROR", json!({"code": 410}))),
            (200, page(json!([pod("kept", "9")]), "more")),
            (200, page(json!([pod("late", "9")]), "")),
            (200, event("DELETED", pod("late", "21"))),
        ]);
        let pods = Pods::default();
        let [missed, kept, late, unborn] = ["missed", "kept", "late", "unborn"].map(|name| pods.expect(name));
        let requests = std::thread::scope(|scope| {
            scope.spawn(|| pods.follow(&api, "run=a", "5".into()));
            let requests = server.join().unwrap();
            while late.status().is_running() {
                late.await_change(&late.status());
            }
            pods.stop();
            requests
        });
        let ends = [
            "resourceVersion=5",
            "resourceVersion=7",
            "resourceVersion=7",
            "continue=",
            "continue=more",
            "resourceVersion=20",
        ];
        for (request, end) in requests.iter().zip(ends) {
            assert!(request.ends_with(end), "{request}");
        }
        assert_eq!([missed.status(), late.status()], [Status::lost(DELETED), Status::lost(DELETED)]);
        assert_eq!((kept.status().is_running(), unborn.status(), pods.running()), (true, Status::default(), 1));
    }
}
