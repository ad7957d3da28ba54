//! One process's use of one engine.

use std::collections::{HashMap, HashSet};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use sealrun_net::{BadEntry, ClosedRanges};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::api::Api;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::owner::{self, Owner};

/// What it made on the engine goes when the last clone does.
#[derive(Debug, Clone)]
pub struct Docker(pub(crate) Arc<Engine>);

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) api: Api,
    pub(crate) facts: Facts,
    pub(crate) owner: Owner,
    pub(crate) home_id: String,
    swept: usize,
    /// The volume that holds the guest program.
    pub(crate) guest: Mutex<Option<String>>,
    /// On Podman, the path of each seccomp profile that it has been given.
    pub(crate) seccomp_paths: Mutex<HashMap<String, String>>,
    pub(crate) closed_ranges: ClosedRanges,
    /// The connection to the container that has closed those ranges.
    pub(crate) firewall: Mutex<Option<UnixStream>>,
    /// Networks with a way out that no sandbox is on.
    pub(crate) idle_uplinks: Mutex<Vec<String>>,
    /// The images that the engine is known to have.
    pub(crate) loaded: Mutex<HashSet<String>>,
    pub(crate) has_buildkit: OnceLock<bool>,
}

/// From `docker info`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[expect(clippy::struct_excessive_bools, reason = "the engine's own fields")]
pub(crate) struct Facts {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "OSType")]
    os_type: String,
    pub(crate) server_version: String,
    pub(crate) operating_system: String,
    pub(crate) kernel_version: String,
    pub(crate) architecture: String,
    pub(crate) memory_limit: bool,
    pub(crate) swap_limit: bool,
    pub(crate) cpu_cfs_quota: bool,
    pub(crate) pids_limit: bool,
    security_options: Option<Vec<String>>,
}

impl Facts {
    pub(crate) fn has(&self, security: &str) -> bool {
        let wanted = format!("name={security}");
        self.security_options.iter().flatten().any(|option| option.split(',').any(|part| part == wanted))
    }
}

impl Docker {
    /// Finds the engine as the `docker` program does, and removes what this home's killed processes left on it.
    pub fn connect(home: &Path) -> Result<Self, Error> {
        let closed_ranges =
            ClosedRanges::from_environment().map_err(|error| Error::unusable(error.to_string(), BadEntry::HINT))?;
        let api = Api::negotiate(Endpoint::find(&|name| std::env::var(name).ok())?)?;
        let facts: Facts = serde_json::from_value(api.get("describe itself", "/info")?).unwrap_or_default();
        if facts.os_type != "linux" {
            let message = format!("the engine at {} does not run Linux containers", api.endpoint.address());
            return Err(Error::unusable(message, "switch Docker to Linux containers"));
        }
        let folder = home.join("docker").join(&digest(&facts.id)[..16]);
        let swept = owner::sweep(&api, &folder);
        let owner = Owner::register(&folder)?;
        let home_id = home_id(&home.join("docker/id"))?;
        Ok(Self(Arc::new(Engine {
            api,
            facts,
            owner,
            home_id,
            swept,
            closed_ranges,
            guest: Mutex::default(),
            seccomp_paths: Mutex::default(),
            firewall: Mutex::default(),
            idle_uplinks: Mutex::default(),
            loaded: Mutex::default(),
            has_buildkit: OnceLock::new(),
        })))
    }

    /// Whether this home has ever used Docker. It contacts no engine.
    pub fn was_used(home: &Path) -> bool {
        home.join("docker").is_dir()
    }

    /// How many containers, networks and volumes of killed processes [`Docker::connect`] removed.
    pub fn swept(&self) -> usize {
        self.0.swept
    }
}

impl std::fmt::Display for Docker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Docker {} at {}", self.0.facts.server_version, self.0.api.endpoint.address())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.owner.retire(&self.api);
    }
}

/// A random name, made once. The first link to the file wins.
fn home_id(file: &Path) -> Result<String> {
    if !file.exists() {
        let make = || {
            let new = tempfile::Builder::new().rand_bytes(16).tempfile_in(file.parent().unwrap_or(file))?;
            std::fs::write(&new, new.path().as_os_str().as_encoded_bytes())?;
            std::fs::hard_link(&new, file).or_else(|error| if file.exists() { Ok(()) } else { Err(error) })
        };
        make().map_err(Error::io("write", file))?;
    }
    Ok(digest(std::fs::read(file).map_err(Error::io("read", file))?)[..12].into())
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
