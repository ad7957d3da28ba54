//! A trial's hold on a namespace, and the sweep of those that nobody holds.
//!
//! A claim is a file in `claims/`, written before its namespace is made and locked for as long as its process lives. Every
//! claim also locks the environment's folder: a cluster-scoped one alone, the others together.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sealrun_host::{Claims, Deadline, Lock, LockMode};
use serde::{Deserialize, Serialize};

use crate::environment::Cluster;
use crate::error::{Doing, Error, Result};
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
    file: sealrun_host::Claim,
    _turn: Lock,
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
        self.note.undo(cluster, self.file.path())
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
        let deadline = Deadline::never().or_when(cancelled);
        let turn = Lock::wait(&self.folder, if alone { LockMode::Exclusive } else { LockMode::Shared }, deadline)?;
        // Undoing a dead cluster-scoped trial removes every new namespace, so none may be claimed meanwhile.
        let one_at_a_time = Lock::wait(&self.folder.join("claims.lock"), LockMode::Exclusive, deadline)?;
        let claims = Claims::in_folder(self.folder.join("claims"));
        self.sweep(&claims)?;
        let name = format!("{}-{}", self.home_name(), random(3));
        let note =
            Note { format: 1, namespace: name.clone(), baseline: alone.then(|| wipe::baseline(self)).transpose()? };
        let file = claims.add_file(&format!("{name}.json"), &serde_json::to_vec(&note).doing("write a claim")?)?;
        let claim = Claim { agent: rights.account(), note, file, _turn: turn };
        drop(one_at_a_time);

        let namespace = Namespace { cluster: self.clone(), name, claim: Some(claim) };
        namespace.make(rights).map(|()| namespace)
    }

    /// Removes what killed runs left.
    fn sweep(&self, claims: &Claims) -> Result<()> {
        for dead in claims.abandoned() {
            // A file that is no note was never completed, and so led to nothing.
            if let Some(note) = fs::read(dead.path()).ok().and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok())
            {
                note.undo(self, dead.path())?;
            }
        }
        Ok(())
    }
}
