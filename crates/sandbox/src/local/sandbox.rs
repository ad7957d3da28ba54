//! A running sandbox.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::mount::MountFlags;
use sealrun_guest::tree::{CopyFolder, Selection, Tree, walk};
use sealrun_init::protocol::Request;

use super::container::{Container, EntryPoint, State, failure};
use super::network::{self, Uplink};
use super::overlay::{self, Overlay};
use super::{Shared, changes};
use crate::error::{Doing, Error};
use crate::scratch::Folder;
use crate::{Baseline, Budget, Changes, Ending, Export, Exported, Files, Limits, Surveyor, User};

/// Dropping it ends its processes and removes its files, and waits for both.
#[derive(Debug)]
pub(crate) struct Sandbox {
    pub(crate) container: Arc<Container>,
    /// Shared with any sandbox on the same network.
    pub(crate) uplink: Arc<Mutex<Option<Uplink>>>,
    pub(crate) grading: Option<Grading>,
    pub(crate) watched: Option<Watched>,
    pub(crate) memory_files: Arc<MemoryFiles>,
    pub(crate) root: Arc<Overlay>,
    /// The root that the runtime was given. For a shared grader it is an empty one.
    pub(crate) _runtime_root: Arc<Overlay>,
    pub(crate) limits: Limits,
    pub(crate) shared: Arc<Shared>,
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // The processes go before what they used, even while a grader still holds the container.
        self.container.stop();
    }
}

/// What only a grader has.
#[derive(Debug)]
pub(crate) struct Grading {
    pub(crate) verdict: Tree,
    pub(crate) tests: Overlay,
}

/// The agent's sandbox, as held by a grader while its processes run on.
#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) container: Arc<Container>,
    /// Its files and storage limit, unless the grader shares them.
    pub(crate) apart: Option<(Arc<Overlay>, u64)>,
    /// Its PID namespace, if the grader is in that, and so ends when it does.
    pub(crate) processes: Option<File>,
    /// Whether that namespace is its entry point's.
    pub(crate) is_under_entry_point: bool,
    /// Whether it has processes that this kernel cannot keep from killing the grader's.
    pub(crate) is_exposed: bool,
    pub(crate) killed: AtomicBool,
}

impl Watched {
    /// Ends the agent's processes, unless that has been done or cannot be done without the grader's.
    pub(crate) fn kill_once(&self) -> Result<bool, Error> {
        // Only a scoped sandbox can end its own processes and spare the grader's.
        let spares_grader = self.processes.is_none() || self.container.ready()?.scoped;
        if !spares_grader || self.killed.swap(true, Ordering::SeqCst) {
            return Ok(false);
        }
        let request = if self.is_under_entry_point { Request::KillAllButEntryPoint } else { Request::KillAll };
        self.container.kill(request).map(|()| true)
    }

    /// Whether the agent's side may be what has killed the grader's first process.
    fn may_have_killed(&self) -> Result<bool, Error> {
        Ok(self.is_exposed
            || (self.is_under_entry_point && matches!(self.container.entry_point()?, EntryPoint::Ended(_))))
    }
}

/// The sandbox's `/dev/shm`, mounted on the host so that a grader can share it.
#[derive(Debug)]
pub(crate) struct MemoryFiles(Folder);

impl MemoryFiles {
    pub(crate) fn mount(folder: Folder) -> Result<Self, Error> {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        rustix::mount::mount("shm", &folder.0, "tmpfs", flags, c"mode=1777,size=65536k").doing("mount /dev/shm")?;
        Ok(Self(folder))
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.0.clone()
    }
}

impl Drop for MemoryFiles {
    fn drop(&mut self) {
        overlay::unmount(&self.0.0);
    }
}

impl Sandbox {
    pub(crate) fn wait_until_up(&mut self) -> Result<(), Error> {
        self.state().map(drop)
    }

    /// The root, and a grader's `/tests`.
    pub(crate) fn files(&self) -> (Files, Option<Files>) {
        let root = Files::of_container(self.root.files.clone(), &self.container);
        (root, self.grading.as_ref().map(|grading| grading.tests.files.clone().into()))
    }

    /// The user with only those groups that this machine can map.
    pub(crate) fn admit(&self, mut user: User) -> Result<User, Error> {
        let mapped = self.shared.host.id_count();
        if user.uid.max(user.gid) >= mapped {
            return Err(Error::UnmappedUser(user.uid.max(user.gid)));
        }
        user.groups.retain(|group| *group < mapped);
        Ok(user)
    }

    pub(crate) fn set_outbound(&mut self, open: bool) -> Result<(), Error> {
        let mut uplink = self.uplink.lock().unwrap_or_else(PoisonError::into_inner);
        if !open {
            *uplink = None;
        } else if uplink.is_none() {
            let (_, namespace) = self.container.ready()?.namespace("network");
            *uplink = Some(Uplink::connect(&namespace, &self.container.folder.0.join("network.log"))?);
        }
        Ok(())
    }

    /// A command that lost its network through no fault of its own has no fair result.
    pub(crate) fn check_network(&self) -> Result<(), Error> {
        let mut uplink = self.uplink.lock().unwrap_or_else(PoisonError::into_inner);
        if uplink.as_mut().is_none_or(Uplink::is_up) {
            return Ok(());
        }
        Err(failure(network::PROGRAM, &self.container.folder.0.join("network.log")))
    }

    /// The container's state. A grader's also depends on the agent's sandbox that it has joined.
    pub(crate) fn state(&self) -> Result<State, Error> {
        // In this order, since the agent's end comes before that of a grader among its processes.
        let own = self.container.state();
        let Some(agent) = &self.watched else { return own };
        match (own, agent.container.state()?) {
            (Err(Error::Cancelled), _) => Err(Error::Cancelled),
            (Err(_), State::Collapsed) if agent.processes.is_some() => Err(Error::Gone {
                reason: "what the agent left running used up its memory".into(),
                out_of_memory: true,
            }),
            (Err(_), State::Running) if agent.may_have_killed()? => Ok(State::Collapsed),
            (own, _) => own,
        }
    }

    pub(crate) fn is_shared_grader(&self) -> bool {
        self.watched.as_ref().is_some_and(|agent| agent.apart.is_none())
    }

    pub(crate) fn entry_point_ending(&self) -> Result<Option<Ending>, Error> {
        Ok(if let EntryPoint::Ended(ending) = self.container.entry_point()? { Some(ending) } else { None })
    }

    pub(crate) fn is_alive(&self) -> Result<bool, Error> {
        Ok(self.state()? == State::Running)
    }

    pub(crate) fn processes(&self) -> Result<usize, Error> {
        self.container.count(Request::Count)
    }

    pub(crate) fn kill_processes(&self) -> Result<(), Error> {
        self.container.kill(Request::KillAll)
    }

    pub(crate) fn has_memory_files(&self) -> bool {
        std::fs::read_dir(self.memory_files.path()).is_ok_and(|mut names| names.next().is_some())
    }

    pub(crate) fn memory_kills(&self) -> u64 {
        self.container.memory_kills()
    }

    pub(crate) fn stopped_the_agent(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.killed.load(Ordering::SeqCst))
    }

    pub(crate) fn process_list(&self) -> Result<Vec<crate::Process>, Error> {
        let processes = format!("/proc/{}/root/proc", self.container.ready()?.pid.as_raw_nonzero());
        Ok(sealrun_guest::processes::list(processes.as_ref()))
    }

    pub(crate) fn baseline(&self) -> Result<Baseline, Error> {
        Ok(Baseline { stamps: changes::baseline(&self.root)?, kept_as: None })
    }

    pub(crate) fn changes(&self, baseline: &Baseline, copies: &Path, budget: Budget) -> Result<Changes, Error> {
        changes::record(&self.root, &baseline.stamps, copies, budget)
    }

    pub(crate) fn export(&self, request: &Export<'_>, budget: &mut Budget) -> Result<Exported, Error> {
        export(&self.root.files, &self.root.upper, request, budget)
    }

    pub(crate) fn survey_memory_files(&self, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        let tree = self.shared.ids.open_tree(&self.memory_files.path())?;
        crate::files::survey(&tree, Path::new("/"), Path::new("/dev/shm"), user, visit)
    }

    pub(crate) fn give_verdict_folder_to(&self, user: &User) -> Result<(), Error> {
        let give = |grading: &Grading| grading.verdict.give(Path::new("/"), user).doing("hand a folder to the grader");
        self.grading.as_ref().map_or(Ok(()), give)
    }

    pub(crate) fn export_verdict_folder(
        &self,
        copy: &Path,
        first: &dyn Fn(&Path) -> bool,
        mut budget: Budget,
    ) -> Result<Exported, Error> {
        let Some(Grading { verdict, .. }) = &self.grading else { return Ok(Exported::default()) };
        let mut pass = |exclude: &dyn Fn(&Path) -> bool| {
            export(verdict, verdict, &Export { source: Path::new("/"), copy, exclude, link_targets: &[] }, &mut budget)
        };
        let mut exported = pass(&|path| !first(path) && !verdict.is_folder(path))?;
        exported.entries.extend(pass(&|path| first(path) && !verdict.is_folder(path))?.entries);
        Ok(exported)
    }

    pub(crate) fn storage_used(&self) -> u64 {
        walk::disk_usage(&self.root.upper)
    }

    pub(crate) fn hang_up(&self) {
        self.container.hang_up();
    }
}

/// `upper` holds all that was written in the sandbox.
fn export(files: &Tree, upper: &Tree, request: &Export<'_>, budget: &mut Budget) -> Result<Exported, Error> {
    let Export { source, copy, exclude, link_targets } = *request;
    let selection = Selection { source, exclude, link_targets, made_here: &|path| upper.literal(path).is_some() };
    let exported = files.export(&selection, budget, &mut CopyFolder { from: source, copies: copy });
    exported.doing(format_args!("store {}", source.display()))
}
