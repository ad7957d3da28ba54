//! The Job that owns a run's pods. A live run keeps moving its deadline; a dead run's Job expires, and takes them along.
//!
//! A Job for each pod was rejected: a full quota or a refused pod would show only in events, and late.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::api::{Api, Call, Failure, Kind};
use crate::objects::Objects;
use crate::{Cancelled, each, lock, random_name};

#[derive(Debug)]
pub(crate) struct Keeper {
    lease: Duration,
    job: Mutex<Option<Job>>,
    is_doubted: AtomicBool,
}

#[derive(Debug)]
struct Job {
    name: String,
    uid: Value,
    /// By both clocks, since the steady one stands still while a laptop sleeps.
    made: (Instant, SystemTime),
}

impl Keeper {
    pub(crate) fn new(lease: Duration) -> Self {
        Self { lease, job: Mutex::default(), is_doubted: AtomicBool::new(false) }
    }

    pub(crate) fn interval(&self) -> Duration {
        self.lease / 5
    }

    /// It outlasts an outage of a whole lease that begins just before a renewal.
    fn life(&self) -> Duration {
        self.lease * 3 / 2 + Duration::from_secs(1)
    }

    /// A pod has vanished, perhaps because the Job has.
    pub(crate) fn doubt(&self) {
        self.is_doubted.store(true, SeqCst);
    }

    /// A reference for a new pod. If the Job is gone, as after a long outage, another is made.
    pub(crate) fn owner(&self, api: &Api, objects: &Objects, cancelled: Cancelled<'_>) -> Result<Value, Failure> {
        if self.is_doubted.swap(false, SeqCst) {
            let _ = self.renew(api);
        }
        let mut held = lock(&self.job);
        if held.is_none() {
            let (name, made) =
                (format!("sealrun-{}-{}", objects.run, random_name(4)), (Instant::now(), SystemTime::now()));
            let uid = api.create(Kind::Jobs, &objects.job(&name, self.life()), cancelled)?["metadata"]["uid"].take();
            *held = Some(Job { name, uid, made });
        }
        let Job { name, uid, .. } = held.as_ref().expect("it was made above");
        Ok(json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}))
    }

    /// One try.
    pub(crate) fn renew(&self, api: &Api) -> Result<(), Failure> {
        let Some((name, made)) = lock(&self.job).as_ref().map(|job| (job.name.clone(), job.made)) else {
            return Ok(());
        };
        let age = made.0.elapsed().max(made.1.elapsed().unwrap_or_default());
        let patch = json!({"spec": {"activeDeadlineSeconds": (age + self.life()).as_secs()}});
        let is_over =
            match api.once(Call { verb: "patch", kind: Kind::Jobs, rest: &format!("/{name}"), body: Some(&patch) }) {
                Ok(job) => {
                    let has_failed =
                        |condition: &Value| condition["type"] != "Suspended" && condition["status"] == "True";
                    job["metadata"]["deletionTimestamp"].is_string()
                        || each(&job["status"]["conditions"]).iter().any(has_failed)
                }
                Err(failure) if failure.has_status(404) => true,
                Err(failure) => return Err(failure),
            };
        lock(&self.job).take_if(|job| is_over && job.name == name);
        Ok(())
    }
}
