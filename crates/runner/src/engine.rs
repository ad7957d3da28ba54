//! What every trial of a process shares: the image store, the back end and the request to stop.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sealrun_image::{Depot, Store};
use sealrun_record::{StoredBackend, TrialSummary};
use sealrun_sandbox::provider::Abilities;
use sealrun_sandbox::{Backend, Cancel, Gap};

use crate::Error;

pub struct Engine {
    pub(crate) home: PathBuf,
    pub(crate) images: Store,
    pub(crate) depot: Arc<dyn Depot>,
    pub(crate) backend: Backend,
    /// It reads Compose files, where it is the back end.
    pub(crate) docker: Option<sealrun_docker::Docker>,
    pub(crate) cancel: Cancel,
    pub(crate) cluster: crate::cluster::ClusterChoice,
    temporaries: AtomicU64,
}

/// What happens during a command, in order.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// A line of progress from building, pulling or unpacking a task's image.
    Image {
        task: &'a str,
        line: &'a str,
    },
    /// A line of progress from installing an agent's program.
    Install {
        agent: &'a str,
        line: &'a str,
    },
    /// Said before any of the task's trials starts.
    Unenforced(&'a Gap),
    StandIn(&'a str),
    /// Something that the task asks for, and gets in another form or not at all.
    Notice(&'a str),
    /// This many more trials will run.
    Queued(usize),
    Started {
        id: &'a str,
    },
    Finished(&'a TrialSummary),
}

pub type Observer<'a> = &'a (dyn Fn(Event<'_>) + Sync);

impl Engine {
    pub(crate) fn new(backend: Backend, depot: Arc<dyn Depot>, images: Store, home: &Path, cancel: Cancel) -> Self {
        Self {
            home: home.into(),
            images,
            depot,
            backend,
            docker: None,
            cancel,
            cluster: crate::cluster::ClusterChoice::default(),
            temporaries: AtomicU64::new(0),
        }
    }

    pub fn abilities(&self) -> Abilities {
        self.backend.abilities()
    }

    pub(crate) fn stored_backend(&self) -> StoredBackend {
        StoredBackend { name: self.backend.name().into(), settings: self.backend.settings() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// A path that does not exist yet, in a folder that goes with the engine.
    pub fn temporary(&self) -> PathBuf {
        self.backend.temporary_folder().join(self.temporaries.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Copies a folder of a task once, so that an edit during the run cannot change what its digest stands for.
    pub(crate) fn stage(&self, from: &Path) -> Result<Staged, Error> {
        let dir = self.temporary();
        Ok(Staged { digest: sealrun_task::stage(from, &dir)?, dir })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Staged {
    pub(crate) dir: PathBuf,
    pub(crate) digest: String,
}
