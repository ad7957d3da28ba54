//! A note of each run that has objects in a cluster, so that the next start removes a killed run's at once.
//!
//! It is `$SEALRUN_HOME/kubernetes/RUN.json`, written before anything is created and locked while its process lives.

use std::fs;
use std::io;
use std::path::Path;

use sealrun_host::Claims;
use serde::{Deserialize, Serialize};

/// The namespace in which a run has its objects.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Location {
    format: u32,
    server: String,
    namespace: String,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) run: String,
    file: sealrun_host::Claim,
}

fn claims(home: &Path) -> Claims {
    Claims::in_folder(home.join("kubernetes"))
}

impl Location {
    pub(crate) fn new(server: &str, namespace: &str) -> Self {
        Self { format: 1, server: server.into(), namespace: namespace.into() }
    }

    pub(crate) fn claim(&self, home: &Path, run: &str) -> io::Result<Claim> {
        let file = claims(home).add_file(&format!("{run}.json"), &serde_json::to_vec(self)?)?;
        Ok(Claim { run: run.into(), file })
    }

    /// The claims here that nobody holds, which are now the caller's.
    pub(crate) fn abandoned(&self, home: &Path) -> Vec<Claim> {
        let take = |file: sealrun_host::Claim| {
            let run = file.name().strip_suffix(".json")?.to_owned();
            let is_here = serde_json::from_slice::<Self>(&fs::read(file.path()).ok()?).ok()? == *self;
            (is_here && run.bytes().all(|c| c.is_ascii_alphanumeric())).then_some(Claim { run, file })
        };
        claims(home).abandoned().into_iter().filter_map(take).collect()
    }
}

impl Claim {
    /// Call it once the run's objects are gone.
    pub(crate) fn release(&self) {
        let _ = fs::remove_file(self.file.path());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dead_runs_claim_on_the_same_namespace_is_taken() {
        let (home, location) = (tempfile::tempdir().unwrap(), Location::new("https://lab.test", "trials"));
        let _live = location.claim(home.path(), "live").unwrap();
        drop(Location::new("https://lab.test", "other").claim(home.path(), "elsewhere").unwrap());
        let sample = r#"{"format": 1, "server": "https://lab.test", "namespace": "trials", "later": 1}"#;
        fs::write(home.path().join("kubernetes/dead.json"), sample).unwrap();
        let found: Vec<_> = location.abandoned(home.path()).into_iter().map(|claim| claim.run).collect();
        assert_eq!(found, ["dead"]);
    }
}
