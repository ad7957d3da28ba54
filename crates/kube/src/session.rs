//! A run's hold on its namespace: the way to the API server, the watch, and the thread that keeps the Job alive.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sealrun_http::escape;
use serde_json::json;

use crate::api::{Api, Call, Failure, Kind};
use crate::claim::{Claim, Location};
use crate::keeper::Keeper;
use crate::objects::{Objects, RUN_LABEL};
use crate::provider::Notice;
use crate::proxy::Proxy;
use crate::queue::Queue;
use crate::watch::Pods;
use crate::{Cancelled, Error, failed, lock};

/// What cannot be deleted this soon expires by itself.
const CLOSING_LIMIT: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    pub(crate) api: Arc<Api>,
    pub(crate) pods: Arc<Pods>,
    pub(crate) keeper: Arc<Keeper>,
    pub(crate) objects: Objects,
    pub(crate) queue: Queue,
    numbers: AtomicU64,
    /// The names of pods that could not be deleted at once.
    leftovers: Sender<String>,
    notice: Notice,
    said: Mutex<BTreeSet<&'static str>>,
    claim: Claim,
    _proxy: Proxy,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "run {} in {}", self.objects.run, self.api.namespace)
    }
}

impl Session {
    /// Also removes what killed runs from this home left in the namespace.
    pub(crate) fn open(
        home: &Path,
        server: &str,
        proxy: Proxy,
        objects: Objects,
        notice: Notice,
        cancelled: Cancelled<'_>,
    ) -> Result<Self, Error> {
        let (namespace, lease) = (&objects.settings.namespace, sealrun_sandbox::provider::lease());
        let api = Arc::new(Api::new(proxy.socket().into(), namespace, lease));
        let (pods, selector) = (Arc::new(Pods::default()), objects.selector());
        let version =
            api.persist(cancelled, || pods.list(&api, &selector)).map_err(|failure| failure.into_error("list pods"))?;

        let location = Location::new(server, namespace);
        for dead in location.abandoned(home) {
            remove(&api, &dead, cancelled).map_err(|failure| failure.into_error("remove what a killed run left"))?;
        }
        let unwritable = |error| failed(format!("cannot write in {}: {error}", home.display()), "check SEALRUN_HOME");
        let claim = location.claim(home, &objects.run).map_err(unwritable)?;

        let (keeper, (leftovers, left)) = (Arc::new(Keeper::new(lease)), mpsc::channel());
        let (for_watch, for_keeper) = ((api.clone(), pods.clone()), (api.clone(), keeper.clone()));
        std::thread::spawn(move || for_watch.1.follow(&for_watch.0, &selector, version));
        std::thread::spawn(move || keep_house(&for_keeper.0, &for_keeper.1, &left));
        let (queue, numbers, said) = Default::default();
        Ok(Self { api, pods, keeper, objects, queue, numbers, leftovers, notice, said, claim, _proxy: proxy })
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.queue.stuck_for(&self.pods) > self.objects.settings.max_wait
    }

    pub(crate) fn say_once(&self, text: &'static str) {
        if lock(&self.said).insert(text) {
            (self.notice)(text);
        }
    }

    /// Does not wait out an outage.
    pub(crate) fn delete_pod(&self, name: &str) {
        if !try_delete(&self.api, name) {
            let _ = self.leftovers.send(name.into());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.pods.stop();
        let began = Instant::now();
        if remove(&self.api, &self.claim, &|| began.elapsed() > CLOSING_LIMIT).is_err() {
            (self.notice)("the run's pods could not be deleted; they expire by themselves");
        }
        if let Some(file) = &self.objects.settings.calls_file {
            let counts = json!({"format": 1, "calls": self.api.counts()});
            if let Err(error) = std::fs::write(file, format!("{counts:#}\n")) {
                (self.notice)(&format!("cannot write {}: {error}", file.display()));
            }
        }
    }
}

/// A pod keeps its second of grace: one that is deleted by force runs on for a moment, unknown to the network plugin.
fn remove(api: &Api, claim: &Claim, cancelled: Cancelled<'_>) -> Result<(), Failure> {
    let rest = format!("?labelSelector={}", escape(&format!("{RUN_LABEL}={}", claim.run)));
    let options = json!({"propagationPolicy": "Background"});
    for kind in [Kind::Jobs, Kind::Pods] {
        api.call(Call { verb: "deletecollection", kind, rest: &rest, body: Some(&options) }, cancelled)?;
    }
    claim.release();
    Ok(())
}

fn try_delete(api: &Api, pod: &str) -> bool {
    let answer = api.once(Call { verb: "delete", kind: Kind::Pods, rest: &format!("/{pod}"), body: None });
    !matches!(answer, Err(Failure::Away(_)))
}

/// Runs until the session ends.
fn keep_house(api: &Api, keeper: &Keeper, leftovers: &mpsc::Receiver<String>) {
    let (mut due, mut undeleted) = (Instant::now() + keeper.interval(), Vec::new());
    loop {
        match leftovers.recv_timeout(RETRY_INTERVAL.min(keeper.interval())) {
            Ok(name) => undeleted.push(name),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if Instant::now() >= due && keeper.renew(api).is_ok() {
            due = Instant::now() + keeper.interval();
        }
        while Instant::now() < due && undeleted.last().is_some_and(|name| try_delete(api, name)) {
            undeleted.pop();
        }
    }
}
