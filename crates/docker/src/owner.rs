//! Who owns what on the engine, and the removal of what dead owners left.
//!
//! Before a process makes anything it writes and locks a file in `$SEALRUN_HOME/docker/ENGINE/`, whose name goes into a
//! label on all that it makes. A file that nobody holds is a dead process's. Other homes' things are never looked at.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use crate::api::Api;
use crate::engine::Docker;
use crate::error::{Error, Result};

const LABEL: &str = "sealrun.owner";

#[derive(Debug)]
pub(crate) struct Owner {
    id: String,
    file: PathBuf,
    names: AtomicU64,
    _lock: File,
}

impl Owner {
    pub(crate) fn register(folder: &Path) -> Result<Self> {
        let register = || {
            fs::create_dir_all(folder)?;
            // Keeps a sweep from finding the file before it is locked.
            let gate = File::open(folder)?;
            gate.lock_shared()?;
            let (lock, file) = tempfile::Builder::new().prefix("").rand_bytes(12).tempfile_in(folder)?.keep()?;
            lock.lock()?;
            let id = file.file_name().unwrap_or_default().to_string_lossy().into();
            Ok(Self { id, file, names: AtomicU64::new(0), _lock: lock })
        };
        register().map_err(Error::io("write in", folder))
    }

    pub(crate) fn labels(&self) -> Value {
        json!({ LABEL: self.id })
    }

    /// A name that nothing else on the engine has.
    pub(crate) fn name(&self) -> String {
        format!("sealrun-{}-{}", self.id, self.names.fetch_add(1, Ordering::Relaxed))
    }

    /// The file stays if anything else does, so that a later sweep tries again.
    pub(crate) fn retire(&self, api: &Api) {
        if self.names.load(Ordering::Relaxed) == 0 || remove_all(api, &self.id).is_ok() {
            let _ = fs::remove_file(&self.file);
        }
    }
}

/// Returns how many containers, networks and volumes it removed.
pub(crate) fn sweep(api: &Api, folder: &Path) -> usize {
    let Ok(gate) = File::open(folder).and_then(|gate| gate.lock().map(|()| gate)) else { return 0 };
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let dead: Vec<_> = files
        .filter_map(|entry| Some((File::open(entry.path()).ok().filter(|file| file.try_lock().is_ok())?, entry)))
        .collect();
    drop(gate);
    let mut removed = 0;
    for (_lock, entry) in dead {
        if let Ok(count) = remove_all(api, &entry.file_name().to_string_lossy()) {
            removed += count;
            let _ = fs::remove_file(entry.path());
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
