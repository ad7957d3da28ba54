//! One container of a group, as a sandbox.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sealrun_guest::lock;
use sealrun_guest::message::{Area, Request, Status, Work};
use sealrun_guest::wire::Wire;

use super::Files;
use super::peer::Peer;
use super::site::Site;
use crate::error::{Doing, Error};
use crate::provider::{Member, Role};
use crate::traffic::Conversations;
use crate::{Baseline, Budget, Changes, Export, Exported, Port, Surveyor, Tap, User};

#[derive(Debug)]
pub(crate) struct Sandbox {
    member: Member,
    /// Its own container's.
    own: Files,
    /// The agent's, for a shared grader that has entered its mounts.
    root: Files,
    hung_up: AtomicBool,
    site: Arc<Site>,
}

impl Sandbox {
    /// Returns at once. Whatever is asked of the sandbox waits until `prepare` has run.
    pub(super) fn start(
        site: Arc<Site>,
        member: &Member,
        prepare: impl FnOnce(&Files) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let ready = Arc::new(OnceLock::new());
        let own = Files {
            peer: site.peer(member)?,
            area: Area::Root,
            ready: Some(ready.clone()),
            scratch: site.scratch.clone(),
        };
        let early = Files { ready: None, ..own.clone() };
        site.spawn(move || drop(ready.set(early.peer.greet().and_then(|_| prepare(&early)))))?;
        let enters = *member == Member::Grader && site.shares_files() && site.abilities.privileged_guests;
        let root = if enters { Files { peer: site.main.clone(), ..own.clone() } } else { own.clone() };
        Ok(Self { member: member.clone(), own, root, hung_up: AtomicBool::new(false), site })
    }

    pub(super) fn site(&self) -> Arc<Site> {
        self.site.clone()
    }

    pub(super) fn peer(&self) -> Result<&Arc<Peer>, Error> {
        self.own.wait().map(|()| &self.own.peer)
    }

    /// For a grader that has joined an agent: the agent's guest, and whether they share files.
    pub(super) fn agent(&self) -> Option<(&Peer, bool)> {
        (self.member == Member::Grader).then(|| (&*self.site.main, self.site.shares_files()))
    }

    pub(crate) fn is_shared_grader(&self) -> bool {
        self.agent().is_some_and(|(_, shares_files)| shares_files)
    }

    fn is_grader(&self) -> bool {
        self.member == Member::Grader || self.site.request().main.role == Role::Grader
    }

    fn ask<T: Wire>(&self, request: Request) -> Result<T, Error> {
        self.peer()?.ask(request).doing("ask the sandbox's guest")
    }

    fn status(&self) -> Status {
        self.ask(Request::Status).unwrap_or_default()
    }

    pub(crate) fn files(&self) -> (crate::Files, Option<crate::Files>) {
        (self.root.clone().into(), self.is_grader().then(|| self.own.of(Area::Tests).into()))
    }

    pub(crate) fn service(&self, name: &str) -> Result<Self, Error> {
        self.wait_until_up()?;
        Self::start(self.site(), &Member::Service(name.into()), |_| Ok(()))
    }

    pub(crate) fn wait_until_up(&self) -> Result<(), Error> {
        self.own.wait()
    }

    pub(crate) fn can_open(&self) -> bool {
        self.site.can_open()
    }

    pub(crate) fn set_outbound(&self, open: bool) -> Result<(), Error> {
        self.site.set_outbound(open)
    }

    pub(crate) fn listen(&self, port: u16) -> Result<(TcpListener, Port), Error> {
        self.peer()?.listen(port).doing("open a port in the sandbox")
    }

    pub(crate) fn listening_ports(&self) -> Result<BTreeSet<u16>, Error> {
        self.ask::<Vec<u16>>(Request::Ports).map(BTreeSet::from_iter)
    }

    pub(crate) fn tap(&self) -> Result<Tap, Error> {
        let peer = self.peer()?.clone();
        *lock(&peer.heard) = Some(Conversations::default());
        let hears: bool = self.ask(Request::Tap { on: true })?;
        Ok(Tap(Box::new(move || {
            peer.ask::<bool>(Request::Tap { on: false }).doing("listen to the sandbox's network")?;
            Ok(lock(&peer.heard).take().filter(|_| hears).map(|heard| heard.exchanges))
        })))
    }

    pub(crate) fn is_alive(&self) -> Result<bool, Error> {
        self.processes().map(|_| true)
    }

    pub(crate) fn time_out_of_reach(&self) -> Duration {
        *lock(&self.own.peer.out_of_reach)
    }

    pub(crate) fn failed_services(&self) -> Result<Vec<String>, Error> {
        self.site.failed_services()
    }

    pub(crate) fn processes(&self) -> Result<usize, Error> {
        Ok(usize::try_from(self.ask::<i32>(Request::Count)?).unwrap_or(0))
    }

    pub(crate) fn kill_processes(&self) -> Result<(), Error> {
        if self.ask::<i32>(Request::KillAll)? == 0 { Ok(()) } else { Err(Error::Lost) }
    }

    pub(crate) fn process_list(&self) -> Result<Vec<crate::Process>, Error> {
        self.ask(Request::Processes)
    }

    pub(crate) fn has_memory_files(&self) -> bool {
        self.status().memory_files
    }

    pub(crate) fn memory_kills(&self) -> u64 {
        self.status().memory_kills
    }

    pub(crate) fn stopped_the_agent(&self) -> bool {
        self.agent().is_some_and(|(agent, _)| agent.ask(Request::Status).is_ok_and(|status: Status| status.stopped))
    }

    pub(crate) fn saw_a_stale_copy(&self) -> Result<bool, Error> {
        self.ask(Request::Lagged)
    }

    pub(crate) fn is_exposed(&self) -> bool {
        self.agent().is_some_and(|(agent, shares)| shares && agent.greet().is_ok_and(|confined| !confined))
    }

    pub(crate) fn baseline(&self) -> Result<Baseline, Error> {
        let kept_as = Some(self.root.ask(Work::Baseline).doing("list the sandbox's files")?);
        Ok(Baseline {
            #[cfg(target_os = "linux")]
            stamps: crate::local::Stamps::default(),
            kept_as,
        })
    }

    pub(crate) fn changes(&self, baseline: &Baseline, copies: &Path, budget: Budget) -> Result<Changes, Error> {
        self.root.changes(baseline.kept_as, copies, budget).doing("store the changed files")
    }

    pub(crate) fn export(&self, request: &Export<'_>, budget: &mut Budget) -> Result<Exported, Error> {
        let picked = self.root.pick(request.source, &|path, _| (request.exclude)(path));
        let exported = picked.and_then(|()| self.root.export(request, false, budget));
        exported.doing(format_args!("store {}", request.source.display()))
    }

    pub(crate) fn survey_memory_files(&self, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        self.root.survey(Path::new("/dev/shm"), true, user, visit)
    }

    pub(crate) fn give_verdict_folder_to(&self, user: &User) -> Result<(), Error> {
        let given = self.is_grader().then(|| self.own.of(Area::Verdict).give(Path::new("/"), user));
        given.unwrap_or(Ok(())).doing("hand a folder to the grader")
    }

    pub(crate) fn export_verdict_folder(
        &self,
        copy: &Path,
        first: &dyn Fn(&Path) -> bool,
        mut budget: Budget,
    ) -> Result<Exported, Error> {
        if !self.is_grader() {
            return Ok(Exported::default());
        }
        let (verdict, source) = (self.own.of(Area::Verdict), Path::new("/"));
        let mut pass = |firsts: bool| {
            verdict.pick(source, &|path, is_dir| !is_dir && first(path))?;
            verdict.export(&Export { source, copy, exclude: &|_| false, link_targets: &[] }, firsts, &mut budget)
        };
        let mut exported = pass(true).doing("store /logs/verifier")?;
        exported.entries.extend(pass(false).doing("store /logs/verifier")?.entries);
        Ok(exported)
    }

    pub(crate) fn storage_used(&self) -> u64 {
        self.root.ask(Work::Usage).unwrap_or(0)
    }

    pub(crate) fn hang_up(&self) {
        match self.member {
            _ if self.hung_up.swap(true, Ordering::SeqCst) => {}
            Member::Main => self.site.hang_up(),
            // The container stays for the next grader. If its processes may have stayed too, the agent cannot go on.
            Member::Grader => {
                if let Err(error) = self.ask::<()>(Request::Leave) {
                    self.site.main.fail(error);
                }
            }
            Member::Service(_) => {}
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.hang_up();
    }
}
