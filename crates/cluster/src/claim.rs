//! A trial's hold on a namespace, and the sweep of those that nobody holds.
//!
//! A claim is a file in `claims/`, written before its namespace is made and locked for as long as its process lives. Every
//! claim also locks the environment's folder: a cluster-scoped one alone, the others together.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::environment::{Cluster, make_private};
use crate::error::{Doing, Error, Result};
use crate::kubeconfig::write_private;
use crate::names::random;
use crate::namespace::Namespace;
use crate::rights::Rights;
use crate::wait::both;
use crate::{fence, wipe};

#[derive(Debug, Serialize, Deserialize)]
struct Note {
    format: u32,
    namespace: String,
    /// For a cluster-scoped trial: what was there before it.
    baseline: Option<BTreeSet<String>>,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) agent: &'static str,
    note: Note,
    path: PathBuf,
    _locks: [File; 2],
}

fn open(path: &Path) -> Result<File> {
    File::open(path).doing(format_args!("open {}", path.display()))
}

fn lock(path: &Path) -> Result<File> {
    let file = open(path)?;
    file.lock().doing(format_args!("lock {}", path.display())).map(|()| file)
}

impl Note {
    fn undo(&self, cluster: &Cluster, path: &Path) -> Result<()> {
        let namespace = cluster.namespace(self.namespace.clone());
        let remove = || {
            if let Some(baseline) = &self.baseline {
                wipe::restore(cluster, baseline)?;
                fence::install_policy(cluster)?;
            } else if namespace.is_ours(&namespace.fetch()?) {
                wipe::end_pods(&namespace.kubectl())?;
                namespace.kubectl().delete(&["namespace", &self.namespace])?;
            }
            Ok(())
        };
        both(remove, || cluster.dismiss(&namespace.staff()))?;
        fs::remove_file(path).doing(format_args!("remove {}", path.display()))
    }
}

impl Claim {
    pub(crate) fn release(self, cluster: &Cluster) -> Result<()> {
        self.note.undo(cluster, &self.path)
    }
}

impl Cluster {
    /// A new namespace with the ladder and the fence. Waits while a cluster-scoped trial is in the way.
    pub fn claim(&self, rights: &Rights, cancelled: &dyn Fn() -> bool) -> Result<Namespace, Error> {
        let alone = rights.cluster.is_some();
        if alone && !self.is_throwaway() {
            let message =
                format!("a cluster-scoped task runs only on a throw-away cluster, and `{}` is not one", self.context());
            return Err(Error::refused(message, "use an environment of the provider local, k3d or codespaces"));
        }
        let turn = open(&self.folder)?;
        while let Err(error) = if alone { turn.try_lock() } else { turn.try_lock_shared() } {
            match error {
                TryLockError::Error(error) => return Err(error).doing("lock the environment"),
                TryLockError::WouldBlock if cancelled() => return Err(Error::Interrupted),
                TryLockError::WouldBlock => std::thread::sleep(Duration::from_millis(50)),
            }
        }
        let (folder, one_at_a_time) = self.enter_claims()?;
        self.sweep_in(&folder)?;
        let name = format!("{}-{}", self.home_name(), random(3));
        let note =
            Note { format: 1, namespace: name.clone(), baseline: alone.then(|| wipe::baseline(self)).transpose()? };
        let path = folder.join(format!("{name}.json"));
        write_private(&path, &serde_json::to_string(&note).doing("write a claim")?)?;
        let claim = Claim { agent: rights.account(), note, _locks: [lock(&path)?, turn], path };
        drop(one_at_a_time);

        let namespace = Namespace { cluster: self.clone(), name, claim: Some(claim) };
        namespace.make(rights).map(|()| namespace)
    }

    /// Removes what killed runs left, and names their namespaces. Every claim does this first.
    pub fn sweep(&self) -> Result<Vec<String>, Error> {
        let (folder, _one_at_a_time) = self.enter_claims()?;
        self.sweep_in(&folder)
    }

    fn enter_claims(&self) -> Result<(PathBuf, File)> {
        let folder = self.folder.join("claims");
        make_private(&folder)?;
        lock(&folder).map(|lock| (folder, lock))
    }

    fn sweep_in(&self, folder: &Path) -> Result<Vec<String>> {
        let mut swept = Vec::new();
        for path in fs::read_dir(folder).doing("list the claims")?.flatten().map(|entry| entry.path()) {
            let Some(_held) = File::open(&path).ok().filter(|file| file.try_lock().is_ok()) else { continue };
            // Its owner may have released it just now. A file that is no note was never completed, and so led to nothing.
            let Some(note) = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok()) else {
                continue;
            };
            note.undo(self, &path)?;
            swept.push(note.namespace);
        }
        Ok(swept)
    }
}
