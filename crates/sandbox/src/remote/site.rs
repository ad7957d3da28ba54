//! One group of containers, and the threads that keep a stream open to each of its guests.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sealrun_guest::lock;
use sealrun_guest::message::{Part, Terms};

use super::Remote;
use super::peer::Peer;
use crate::command::TICK;
use crate::error::{Doing, Error};
use crate::provider::{
    Abilities, Container, Group, GroupRequest, Member, Outbound, Provider, Role, USUAL_MEMORY_BYTES, lease,
};
use crate::scratch::Scratch;
use crate::{Cancel, Limits};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A guest that has never answered on this many streams is not going to.
const FIRST_STREAMS: u32 = 12;

/// Dropping it removes the containers, and waits for that.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) main: Arc<Peer>,
    pub(super) grader: Option<Arc<Peer>>,
    pub(super) abilities: Abilities,
    pub(super) scratch: Arc<Scratch>,
    services: Mutex<HashMap<String, Arc<Peer>>>,
    ground: Arc<Ground>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    is_open: Mutex<bool>,
    gradings: AtomicUsize,
    cancel: Cancel,
}

/// What the threads share.
#[derive(Debug)]
struct Ground {
    provider: Arc<dyn Provider>,
    request: GroupRequest,
    group: OnceLock<Result<Box<dyn Group>, Error>>,
    closing: Cancel,
}

impl Site {
    pub(super) fn open(remote: &Remote, request: GroupRequest, needs_setuid: bool) -> Result<Arc<Self>, Error> {
        let abilities = remote.provider.abilities();
        let peer = |container: &Container| {
            let part = match container.role {
                Role::Agent => Part::Agent,
                Role::WatchedAgent => Part::WatchedAgent,
                Role::SharedGrader => Part::SharedGrader,
                Role::Grader => Part::Grader,
            };
            let Limits { storage_bytes, memory_bytes, .. } = container.limits;
            let memory_bytes = abilities.watched_memory.then(|| memory_bytes.unwrap_or(USUAL_MEMORY_BYTES));
            let cpus = container.limits.cpus.or(abilities.watched_memory.then_some(crate::provider::USUAL_CPUS));
            let cores = Limits { cpus, ..container.limits }.cores();
            let terms = Terms {
                part,
                privileged: abilities.privileged_guests,
                needs_setuid,
                storage_bytes,
                memory_bytes,
                cores,
            };
            Peer::new(terms, remote.cancel.clone())
        };
        let (main, grader) = (peer(&request.main)?, request.grader.as_ref().map(peer).transpose()?);
        let ground =
            Ground { provider: remote.provider.clone(), request, group: OnceLock::new(), closing: Cancel::default() };
        let (services, threads, is_open, gradings) = Default::default();
        let (ground, scratch, cancel) = (Arc::new(ground), remote.scratch.clone(), remote.cancel.clone());
        let site = Self { main, grader, abilities, scratch, services, ground, threads, is_open, gradings, cancel };
        site.keep(Member::Main, &site.main, false)?;
        site.grader.iter().try_for_each(|grader| site.keep(Member::Grader, grader, abilities.late_grader))?;
        Ok(Arc::new(site))
    }

    pub(super) fn request(&self) -> &GroupRequest {
        &self.ground.request
    }

    pub(super) fn await_creation(&self) -> Result<(), Error> {
        while self.ground.group.get().is_none() {
            if self.cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            std::thread::sleep(TICK);
        }
        self.ground.group().map(drop)
    }

    pub(super) fn can_open(&self) -> bool {
        self.abilities.switches_network || self.request().outbound == Outbound::Always
    }

    pub(super) fn shares_files(&self) -> bool {
        self.request().main.role == Role::WatchedAgent
    }

    /// Returns how many graders have used the group before.
    pub(super) fn count_grading(&self) -> usize {
        self.gradings.fetch_add(1, Ordering::SeqCst)
    }

    pub(super) fn peer(&self, member: &Member) -> Result<Arc<Peer>, Error> {
        let name = match member {
            Member::Main => return Ok(self.main.clone()),
            Member::Grader => return Ok(self.grader.clone().expect("the group has a grader")),
            Member::Service(name) => name,
        };
        let mut services = lock(&self.services);
        if let Some(peer) = services.get(name) {
            return Ok(peer.clone());
        }
        let terms = Terms {
            part: Part::Service,
            privileged: false,
            needs_setuid: true,
            storage_bytes: u64::MAX,
            memory_bytes: None,
            cores: None,
        };
        let peer = Peer::new(terms, self.cancel.clone())?;
        self.keep(member.clone(), &peer, false)?;
        services.insert(name.clone(), peer.clone());
        Ok(peer)
    }

    /// The work must end once the guests have failed, and must not hold this site.
    pub(super) fn spawn(&self, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let thread = std::thread::Builder::new().spawn(work).doing("start a thread")?;
        lock(&self.threads).push(thread);
        Ok(())
    }

    fn keep(&self, member: Member, peer: &Arc<Peer>, on_demand: bool) -> Result<(), Error> {
        let (ground, writing, reading) = (self.ground.clone(), peer.clone(), peer.clone());
        self.spawn(move || writing.link.write())?;
        self.spawn(move || {
            if on_demand {
                reading.wanted.wait();
            }
            reading.fail(ground.keep(&member, &reading));
        })
    }

    pub(super) fn set_outbound(&self, open: bool) -> Result<(), Error> {
        let mut is_open = lock(&self.is_open);
        if *is_open != open {
            self.main.greet()?;
            self.ground.group()?.set_outbound(open)?;
            *is_open = open;
        }
        Ok(())
    }

    pub(super) fn failed_services(&self) -> Result<Vec<String>, Error> {
        self.ground.group()?.failed_services()
    }

    fn peers(&self) -> Vec<Arc<Peer>> {
        lock(&self.services).values().chain(&self.grader).chain([&self.main]).cloned().collect()
    }

    pub(super) fn hang_up(&self) {
        self.peers().iter().for_each(|peer| peer.quit());
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.ground.closing.cancel();
        self.peers().iter().for_each(|peer| peer.fail(Error::Lost));
        lock(&self.threads).drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Ground {
    fn group(&self) -> Result<&dyn Group, Error> {
        let group = self.group.get_or_init(|| match &self.request.services {
            Some(services) => services.clone().create(&self.request, &self.closing),
            None => self.provider.create(&self.request, &self.closing),
        });
        group.as_deref().map_err(Error::again)
    }

    /// Serves one stream after another. Returns why there will be no more.
    fn keep(&self, member: &Member, peer: &Arc<Peer>) -> Error {
        let (mut pause, mut failing_since, mut silent_streams) = (Duration::ZERO, None, 0);
        while !peer.has_failed() {
            let (tried, mut is_away) = (Instant::now(), false);
            let trouble = match self.group().and_then(|group| group.connect(member, &self.closing)) {
                Ok(stream) => match peer.serve(stream) {
                    Ok(ended) if ended.kind() == io::ErrorKind::InvalidData => return super::peer::misbehaved(&ended),
                    Ok(ended) => {
                        (pause, failing_since) = (Duration::ZERO, None);
                        ended.to_string()
                    }
                    Err(unanswered) => {
                        silent_streams += u32::from(!peer.was_reached());
                        format!("its guest does not answer: {unanswered}")
                    }
                },
                Err(Error::Unreachable(reason)) if matches!(self.group.get(), Some(Ok(_))) => {
                    is_away = true;
                    reason
                }
                Err(error) => return error,
            };
            if failing_since.get_or_insert_with(Instant::now).elapsed() > lease() || silent_streams == FIRST_STREAMS {
                return Error::Unreachable(trouble);
            }
            let paused = Instant::now();
            while paused.elapsed() < pause && !peer.has_failed() {
                std::thread::sleep(TICK);
            }
            if is_away {
                *lock(&peer.out_of_reach) += tried.elapsed();
            }
            pause = (pause * 2).clamp(TICK, LONGEST_PAUSE);
        }
        Error::Lost
    }
}
