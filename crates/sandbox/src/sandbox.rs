//! A running sandbox.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::mount::MountFlags;
use sealrun_init::protocol::{Event, Request};

use crate::container::{Container, failure};
use crate::error::{Doing, Error};
use crate::export::{self, Export, Exported};
use crate::local::{Limits, Shared};
use crate::network::{self, Uplink};
use crate::overlay::{self, Overlay};
use crate::scratch::Folder;
use crate::{Baseline, Budget, Changes, Files, Privilege, User, changes, users, walk};

/// Dropping it ends its processes and removes its files, and waits for both.
#[derive(Debug)]
pub struct Sandbox {
    // Fields are dropped in this order: processes first, then what they used.
    pub(crate) container: Container,
    /// Shared with any sandbox on the same network.
    pub(crate) uplink: Arc<Mutex<Option<Uplink>>>,
    pub(crate) grading: Option<Grading>,
    pub(crate) watched: Option<Watched>,
    pub(crate) memory_files: Arc<MemoryFiles>,
    pub(crate) root: Arc<Overlay>,
    pub(crate) limits: Limits,
    /// Whether running out of memory ended the whole sandbox.
    pub(crate) collapsed: bool,
    pub(crate) shared: Arc<Shared>,
}

/// What only a grader has.
#[derive(Debug)]
pub(crate) struct Grading {
    pub(crate) verdict: Files,
    pub(crate) tests: Overlay,
}

/// The agent's sandbox, as held by a grader while its processes run on.
#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) control: Option<OwnedFd>,
    /// Its files and storage limit, unless the grader shares them.
    pub(crate) apart: Option<(Arc<Overlay>, u64)>,
    pub(crate) killed: bool,
}

impl Watched {
    /// Ends the agent's processes, unless that has been done or cannot be done without the grader's.
    pub(crate) fn kill_once(&mut self) -> bool {
        let Some(control) = self.control.take() else { return false };
        self.killed = true;
        rustix::net::send(&control, &[Request::KillAll.encode()], rustix::net::SendFlags::NOSIGNAL).is_ok()
            && crate::container::is_readable(&control, std::time::Duration::from_secs(30))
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
    /// Waits until the container is up. Whatever needs it waits by itself; this is for timing the start.
    pub fn wait_until_up(&mut self) -> Result<(), Error> {
        self.container.ready().map(drop)
    }

    /// The root file system, without what is mounted on it.
    pub fn files(&self) -> &Files {
        &self.root.files
    }

    /// Looks up `NAME`, `UID`, or either with `:GROUP`, in the sandbox's files as they are now.
    pub fn user(&self, wanted: &str) -> Result<User, Error> {
        let mut user = users::look_up(self.files(), wanted)?;
        let mapped = match self.shared.host.privilege {
            Privilege::Root => u32::MAX,
            Privilege::Mapped(count) => count,
            Privilege::SingleId => 1,
        };
        if user.uid.max(user.gid) >= mapped {
            return Err(Error::UnmappedUser(user.uid.max(user.gid)));
        }
        user.groups.retain(|group| *group < mapped);
        Ok(user)
    }

    /// Opens or closes the way out. A sandbox starts with none, and can never reach the host's loopback.
    pub fn set_outbound(&mut self, open: bool) -> Result<(), Error> {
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

    /// Whether further commands can run. Reaching a limit can end a whole sandbox; its files stay.
    pub fn is_alive(&mut self) -> bool {
        self.container.ready().is_ok_and(crate::container::Started::is_alive)
    }

    /// How many processes that commands started are still alive.
    pub fn processes(&mut self) -> Result<usize, Error> {
        self.ask_count(Request::Count)
    }

    /// Ends every process that commands started. The files stay, and further commands can run.
    pub fn kill_processes(&mut self) -> Result<(), Error> {
        if self.ask_count(Request::KillAll)? > 0 {
            self.container.stop();
        }
        Ok(())
    }

    fn ask_count(&mut self, request: Request) -> Result<usize, Error> {
        if !self.container.ready()?.is_alive() {
            return Ok(0);
        }
        match self.container.ask(request, &[])? {
            Event::Running { count } => Ok(usize::try_from(count).unwrap_or(0)),
            _ => Err(Error::Lost),
        }
    }

    /// Whether `/dev/shm` holds anything. It is no part of [`Sandbox::changes`].
    pub fn has_memory_files(&self) -> bool {
        std::fs::read_dir(self.memory_files.path()).is_ok_and(|mut names| names.next().is_some())
    }

    /// Whether the kernel has killed a process here because the memory limit was reached.
    pub fn ran_out_of_memory(&self) -> bool {
        self.collapsed || self.shared.host.cgroups.memory_kills(&self.container.name) > 0
    }

    /// Whether this grader had to end the agent's processes, because they went on filling its storage.
    pub fn stopped_the_agent(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.killed)
    }

    /// Whether some process has exactly these arguments.
    pub fn is_running(&mut self, argv: &[&str]) -> Result<bool, Error> {
        let processes = format!("/proc/{}/root/proc", self.container.ready()?.pid.as_raw_nonzero());
        let wanted = argv.join("\0") + "\0";
        let mut all = std::fs::read_dir(processes).into_iter().flatten().flatten();
        Ok(all
            .any(|process| std::fs::read(process.path().join("cmdline")).is_ok_and(|found| found == wanted.as_bytes())))
    }

    /// Marks the present state, so that [`Sandbox::changes`] can tell what came after.
    pub fn baseline(&self) -> Result<Baseline, Error> {
        changes::baseline(&self.root)
    }

    /// Lists what differs from the image, and copies the files into the host's folder `copies`.
    pub fn changes(&self, baseline: &Baseline, copies: &Path, budget: Budget) -> Result<Changes, Error> {
        changes::record(&self.root, baseline, copies, budget)
    }

    /// Copies a file or tree to the host, without setuid bits, special files or links that lead elsewhere.
    pub fn export(&self, request: &Export<'_>, budget: &mut Budget) -> Result<Exported, Error> {
        export::export(&self.root.files, &self.root.upper, request, budget)
    }

    /// A grader's `/tests`.
    pub fn tests(&self) -> Option<&Files> {
        self.grading.as_ref().map(|grading| &grading.tests.files)
    }

    /// Makes a grader's `/logs/verifier` this user's alone.
    pub fn give_verdict_folder_to(&self, user: &User) -> Result<(), Error> {
        self.grading.as_ref().map_or(Ok(()), |grading| grading.verdict.give_root_to(user.uid, user.gid))
    }

    /// Copies the regular files of a grader's `/logs/verifier` into the host's folder `copy`. Entries are named from
    /// that folder. The files named in `first` come before the rest, so that no budget crowds them out.
    pub fn export_verdict_folder(
        &self,
        copy: &Path,
        first: &dyn Fn(&Path) -> bool,
        mut budget: Budget,
    ) -> Result<Exported, Error> {
        let Some(Grading { verdict, .. }) = &self.grading else { return Ok(Exported::default()) };
        let is_dir = |path: &Path| verdict.literal_dir(path).is_some();
        let mut pass = |exclude: &dyn Fn(&Path) -> bool| {
            export::export(
                verdict,
                verdict,
                &Export { source: Path::new("/"), copy, exclude, link_targets: &[] },
                &mut budget,
            )
        };
        let mut exported = pass(&|path| !first(path) && !is_dir(path))?;
        exported.entries.extend(pass(&|path| first(path) && !is_dir(path))?.entries);
        Ok(exported)
    }

    /// The space that the sandbox's writes take.
    pub fn storage_used(&self) -> u64 {
        walk::disk_usage(&self.root.upper)
    }

    /// Ends every process now, without waiting for the clean-up.
    pub fn hang_up(&self) {
        self.container.hang_up();
    }
}
