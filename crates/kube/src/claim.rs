//! A note of each run that has objects in a cluster, so that the next start removes a killed run's at once.
//!
//! It is `$SEALRUN_HOME/kubernetes/RUN.json`, written before anything is created and locked while its process lives.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    format: u32,
    server: String,
    namespace: String,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) run: String,
    path: PathBuf,
    _lock: File,
}

impl Place {
    pub(crate) fn new(server: &str, namespace: &str) -> Self {
        Self { format: 1, server: server.into(), namespace: namespace.into() }
    }

    pub(crate) fn claim(&self, home: &Path, run: &str) -> io::Result<Claim> {
        let folder = home.join("kubernetes");
        fs::create_dir_all(&folder)?;
        let (file, path) = (tempfile::NamedTempFile::new_in(&folder)?, folder.join(format!("{run}.json")));
        file.as_file().lock()?;
        serde_json::to_writer(file.as_file(), self)?;
        Ok(Claim { run: run.into(), _lock: file.persist(&path)?, path })
    }

    /// The claims here that nobody holds, which are now the caller's.
    pub(crate) fn abandoned(&self, home: &Path) -> Vec<Claim> {
        let take = |path: PathBuf| {
            let run = path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned();
            let file = File::open(&path).ok().filter(|file| file.try_lock().is_ok())?;
            let is_here = serde_json::from_reader::<_, Self>(&file).ok()? == *self;
            (is_here && run.bytes().all(|c| c.is_ascii_alphanumeric())).then_some(Claim { run, path, _lock: file })
        };
        fs::read_dir(home.join("kubernetes"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| take(entry.path()))
            .collect()
    }
}

impl Claim {
    /// Once the run's objects are gone.
    pub(crate) fn release(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dead_runs_claim_on_the_same_namespace_is_taken() {
        let (home, place) = (tempfile::tempdir().unwrap(), Place::new("https://lab.test", "trials"));
        let _live = place.claim(home.path(), "live").unwrap();
        drop(Place::new("https://lab.test", "other").claim(home.path(), "elsewhere").unwrap());
        let sample = r#"{"format": 1, "server": "https://lab.test", "namespace": "trials", "later": 1}"#;
        fs::write(home.path().join("kubernetes/dead.json"), sample).unwrap();
        let found: Vec<_> = place.abandoned(home.path()).into_iter().map(|claim| claim.run).collect();
        assert_eq!(found, ["dead"]);
    }
}
