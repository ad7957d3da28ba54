//! Who owns what on the engine, and the removal of what dead owners left.
//!
//! Before a process makes anything it writes and locks a file in `$SEALRUN_HOME/docker/ENGINE/`, whose name goes into a
//! label on all that it makes. A file that nobody holds is a dead process's. Other homes' things are never looked at.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use sealrun_host::{Claim, Claims};
use serde_json::{Value, json};

use crate::api::Api;
use crate::engine::Docker;
use crate::error::Result;

const LABEL: &str = "sealrun.owner";

#[derive(Debug)]
pub(crate) struct Owner {
    claim: Claim,
    names: AtomicU64,
}

impl Owner {
    pub(crate) fn register(folder: &Path) -> Result<Self> {
        let id: String = std::iter::repeat_with(fastrand::alphanumeric).take(12).collect();
        Ok(Self { claim: Claims::in_folder(folder).add_file(&id, b"")?, names: AtomicU64::new(0) })
    }

    pub(crate) fn labels(&self) -> Value {
        json!({ LABEL: self.claim.name() })
    }

    /// A name that nothing else on the engine has.
    pub(crate) fn name(&self) -> String {
        format!("sealrun-{}-{}", self.claim.name(), self.names.fetch_add(1, Ordering::Relaxed))
    }

    /// The file stays if anything else does, so that a later sweep tries again.
    pub(crate) fn retire(&self, api: &Api) {
        if self.names.load(Ordering::Relaxed) == 0 || remove_all(api, self.claim.name()).is_ok() {
            let _ = fs::remove_file(self.claim.path());
        }
    }
}

/// Returns how many containers, networks and volumes it removed.
pub(crate) fn sweep(api: &Api, folder: &Path) -> usize {
    let mut removed = 0;
    for dead in Claims::in_folder(folder).abandoned() {
        if let Ok(count) = remove_all(api, dead.name()) {
            removed += count;
            let _ = fs::remove_file(dead.path());
        }
    }
    removed
}

fn remove_all(api: &Api, id: &str) -> Result<usize> {
    let (mut count, mut outcome) = (0, Ok(()));
    // Containers come first, since they hold the rest.
    for (kind, list, key, how) in [
        ("containers", "/json?all=1&", "Id", "?force=1&v=1"),
        ("networks", "?", "Id", ""),
        ("volumes", "?", "Name", "?force=1"),
    ] {
        for thing in api.list(&format!("/{kind}{list}"), "label", &format!("{LABEL}={id}"))? {
            let name = thing[key].as_str().unwrap_or_default();
            outcome = outcome.and(api.delete("remove what a run left", &format!("/{kind}/{name}{how}")));
            count += 1;
        }
    }
    for image in api.list("/images/json?", "reference", &Docker::build_name(&format!("sealrun-{id}-*")))? {
        let names = image["RepoTags"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in names.filter(|name| name.contains(id)) {
            outcome = outcome.and(api.delete("remove what a build left", &format!("/images/{name}")));
        }
    }
    outcome.map(|()| count)
}
