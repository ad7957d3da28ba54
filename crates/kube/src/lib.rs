//! The `kubernetes` back end: sandboxes as pods in one namespace that it is given.
//!
//! All traffic goes through the API server, and all that is known of pods comes from one watch. Every pod belongs to the
//! run's Job, which runs nothing and expires unless it is renewed. Nothing here prints, or sees a score.

mod api;
mod claim;
mod exec;
mod keeper;
mod network;
mod objects;
mod pod;
mod provider;
mod proxy;
mod queue;
mod registry;
mod session;
mod settings;
mod status;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use provider::{Kubernetes, Notice};
pub use sealrun_cluster::Error;
use serde_json::Value;
pub use settings::{Repository, Settings, StoredSettings};

/// A Role with every right that the back end uses.
pub const ROLE: &str = include_str!("../assets/role.yaml");

/// How often a wait looks at its clock, and at whether it is cancelled.
const TICK: Duration = Duration::from_millis(200);

type Cancelled<'a> = &'a (dyn Fn() -> bool + Sync);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// False if it was cancelled.
fn pause(length: Duration, cancelled: Cancelled<'_>) -> bool {
    let end = Instant::now() + length;
    while !cancelled() {
        let Some(left) = end.checked_duration_since(Instant::now()) else { return true };
        std::thread::sleep(left.min(TICK / 4));
    }
    false
}

fn random_name(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}

fn failed(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::Failed { message: message.into(), hint: Some(hint.into()) }
}

/// A string field, or nothing.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The members of an array field, or nothing.
fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
