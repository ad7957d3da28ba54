//! The thread that starts, reaps and kills commands.
//!
//! Capabilities, a Landlock domain and a mount namespace belong to a thread. Commands inherit this one's, and the rest
//! of the guest stays outside them. Limits are kept here, so they hold while the host is out of reach.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;
use rustix::thread::{CapabilitySet, CapabilitySets};
use sealrun_init::processes::{self, Elders};

use super::watch::{self, Watch};
use super::{Mailbox, VERDICT, answer, mailbox, poll, pump, spawn};
use crate::grader_run::GraderRun;
use crate::link::Link;
use crate::message::{Ended, Launch, Mode, Part, Request, Status, Terms};
use crate::tree::Tree;
use crate::wire::Wire;

const TICK: Duration = Duration::from_millis(20);
/// Those of a `local` sandbox.
const CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

pub(super) enum Order {
    Call(u64, Request),
    Stop(u64),
    Run(Box<dyn FnOnce(&mut Launcher) + Send>),
}

pub(super) struct Launcher {
    link: Arc<Link>,
    pump: Mailbox<pump::Order>,
    watch: Arc<Watch>,
    terms: Option<Terms>,
    running: Option<Running>,
    guarding: bool,
    pub(super) has_launched: bool,
    status: Status,
    entry_point: Option<i32>,
    /// From the start of a grader's script until its output has been fetched, with `/logs/verifier`.
    pub(super) grader_run: Option<(GraderRun, Tree)>,
}

struct Running {
    id: u64,
    pid: i32,
    elders: Elders,
    deadline: Option<Instant>,
    limited: bool,
    spares_background: bool,
}

impl Mailbox<Order> {
    /// Does something on the launcher's thread, and waits for it.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Launcher) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        self.post(Order::Run(Box::new(move |launcher| drop(sender.send(work(launcher))))));
        result.recv().map_err(io::Error::other)?
    }
}

pub(super) fn kill_all() -> i32 {
    processes::kill_all_but(&Elders::default())
}

pub(super) fn start(link: Arc<Link>, pump: Mailbox<pump::Order>, watch: Arc<Watch>) -> io::Result<Mailbox<Order>> {
    let (mailbox, inbox) = mailbox()?;
    let children = sealrun_init::child_signals()?;
    let mut launcher = Launcher {
        link,
        pump,
        watch,
        terms: None,
        running: None,
        guarding: false,
        has_launched: false,
        status: Status::default(),
        entry_point: None,
        grader_run: None,
    };
    spawn(move || {
        loop {
            let watches_memory = launcher.terms.as_ref().is_some_and(|terms| terms.memory_bytes.is_some());
            let busy = launcher.running.is_some() || launcher.guarding;
            let pause = if busy { Some(TICK) } else { watches_memory.then_some(TICK * 5) };
            let mut files = vec![inbox.bell(), PollFd::new(&children, PollFlags::IN)];
            let news = launcher.grader_run.as_ref().and_then(|(run, _)| run.news());
            files.extend(news.map(|news| PollFd::from_borrowed_fd(news, PollFlags::IN)));
            poll(&mut files, pause);
            if let Some((run, folder)) = &mut launcher.grader_run {
                run.tend(folder);
            }
            let _ = (&children).read(&mut [0; 128]);
            launcher.reap();
            for order in inbox.take() {
                match order {
                    Order::Call(id, request) => launcher.call(id, request),
                    Order::Stop(id) if launcher.running.as_ref().is_some_and(|running| running.id == id) => {
                        launcher.cut_short(Ended::Stopped);
                    }
                    Order::Stop(_) => {}
                    Order::Run(work) => work(&mut launcher),
                }
            }
            launcher.keep_limits();
        }
    })?;
    Ok(mailbox)
}

impl Launcher {
    /// Gives up what commands must not have. Returns whether they are confined to their own processes.
    pub(super) fn settle(&mut self, terms: Terms) -> io::Result<bool> {
        let (part, privileged) = (terms.part, terms.privileged);
        if let Some(count) = terms.cores {
            sealrun_init::limit_cores(count)?;
        }
        // In a pod, every stream to this guest is a process that an agent who is root could keep killing.
        let needs_confining = part == Part::WatchedAgent || (part == Part::Agent && !privileged);
        let may_confine = needs_confining && sealrun_init::can_scope() && (privileged || !terms.needs_setuid);
        if may_confine && !privileged {
            rustix::thread::set_no_new_privs(true)?;
        }
        let confined = may_confine && sealrun_init::scope();
        self.terms = Some(terms);
        // A service's commands get what the service has.
        if part == Part::Service {
            return Ok(false);
        }
        let shield = if privileged { CapabilitySet::WAKE_ALARM } else { CapabilitySet::MKNOD };
        let held = rustix::thread::capabilities(None)?;
        if !held.permitted.contains(shield) {
            return Err(io::Error::other(format!("the container was not given the capability {shield:?}")));
        }
        let root = Tree::open("/".as_ref())?;
        let can_filter = privileged || may_confine;
        if !can_filter
            || !held.permitted.contains(CapabilitySet::NET_RAW)
            || root.exists(sealrun_init::LOADER_FOR_32_BITS.as_ref())
        {
            root.clear_capabilities_of_ping();
        }
        let kept = if part == Part::SharedGrader { CAPABILITIES | shield } else { CAPABILITIES };
        for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            match (!kept.contains(capability)).then(|| rustix::thread::remove_capability_from_bounding_set(capability))
            {
                Some(Err(errno)) if errno != Errno::INVAL => return Err(errno.into()),
                _ => {}
            }
        }
        // A program starts with no more than the bounding and inheritable sets, whatever this thread still has.
        rustix::thread::set_capabilities(None, CapabilitySets { inheritable: CapabilitySet::empty(), ..held })?;
        Ok(confined)
    }

    fn call(&mut self, id: u64, request: Request) {
        let value = match request {
            Request::Launch { command } => match self.launch(id, command) {
                Ok(None) => return,
                Ok(Some(ended)) => ended.encode(),
                Err(error) => {
                    Ended::NotStarted { errno: error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()) }.encode()
                }
            },
            Request::Count => processes::count().encode(),
            Request::KillAll => {
                self.entry_point = None;
                kill_all().encode()
            }
            Request::Guard { afresh } => {
                self.watch.arm(afresh);
                (self.guarding, self.status.stopped) = (true, false);
                Vec::new()
            }
            _ => Status {
                memory_kills: self.status.memory_kills + watch::memory_kills(),
                memory_files: std::fs::read_dir("/dev/shm").is_ok_and(|mut names| names.next().is_some()),
                ..self.status
            }
            .encode(),
        };
        answer(&self.link, id, Ok(value));
    }

    /// `None` while the command runs.
    fn launch(&mut self, id: u64, command: Launch) -> io::Result<Option<Ended>> {
        let terms = self.terms.as_ref().filter(|_| self.running.is_none()).ok_or(Errno::BUSY)?;
        let Launch { argv, env, workdir, user, timeout_millis, mode, has_input } = command;
        let size = if let Mode::Interact { size } = mode { size } else { None };
        let [source, sink, input, mut output] = size.map_or_else(pipes, terminal)?;
        if let Mode::Grade { access } = mode {
            let folder = Tree::open(VERDICT.as_ref())?;
            let (run, file) = GraderRun::begin(&folder, access)?;
            output = file;
            self.grader_run = Some((run, folder));
        }
        let limited = matches!(mode, Mode::Run { .. } | Mode::Grade { .. });
        let launch = sealrun_init::protocol::Launch {
            argv,
            env,
            workdir,
            uid: user.uid,
            gid: user.gid,
            groups: user.groups,
            // Else a setuid file of the agent's would give root back to a program that the grader runs as another user.
            no_new_privileges: terms.part == Part::SharedGrader && user.uid == 0,
            terminal: size.is_some(),
        };
        if limited {
            self.guarding = false;
            self.watch.arm(matches!(terms.part, Part::Grader | Part::SharedGrader));
        }
        self.has_launched = true;
        let elders = Elders::now();
        let pid = sealrun_init::start(&launch, input, output).inspect_err(|_| self.watch.disarm())?;
        let sink = has_input.then_some(sink);
        self.pump.post(pump::Order::Open { channel: id, source, sink, metered: matches!(mode, Mode::Interact { .. }) });
        if mode == Mode::EntryPoint {
            self.entry_point = Some(pid);
            return Ok(Some(Ended::Started));
        }
        let deadline = timeout_millis.and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
        let spares_background = mode == Mode::Run { spares_background: true };
        self.running = Some(Running { id, pid, elders, deadline, limited, spares_background });
        Ok(None)
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = sealrun_init::reap() {
            if self.entry_point.take_if(|entry_point| *entry_point == pid).is_some() {
                self.status.entry_point = Some(status);
            }
            let Some(running) = self.running.as_ref().filter(|running| running.pid == pid) else { continue };
            let is_grader =
                self.terms.as_ref().is_some_and(|terms| matches!(terms.part, Part::Grader | Part::SharedGrader));
            match running.limited.then(|| self.watch.conclude()).flatten() {
                Some(ended) if ended == Ended::DiskFull || !is_grader => self.cut_short(ended),
                _ => self.finish(Ended::Status { status }),
            }
        }
    }

    fn keep_limits(&mut self) {
        let limit = self.terms.as_ref().and_then(|terms| terms.memory_bytes);
        if limit.is_some_and(|limit| watch::memory_held() >= limit) && processes::kill_largest() {
            self.status.memory_kills += 1;
        }
        match (&self.running, self.watch.alarm()) {
            (Some(Running { deadline: Some(deadline), .. }), _) if Instant::now() >= *deadline => {
                self.cut_short(Ended::TimedOut);
            }
            (Some(Running { limited: true, .. }), Some(ended)) => self.cut_short(ended),
            (None, Some(Ended::StorageFull)) if self.guarding => {
                self.watch.disarm();
                (self.guarding, self.status.stopped) = (false, processes::count() > 0);
                self.entry_point = None;
                kill_all();
            }
            _ => {}
        }
    }

    fn cut_short(&mut self, ended: Ended) {
        let survivors = match &self.running {
            Some(running) if running.spares_background && matches!(ended, Ended::TimedOut | Ended::Stopped) => {
                processes::kill_foreground(running.pid, &running.elders)
            }
            Some(running) => processes::kill_all_but(&running.elders),
            None => 0,
        };
        if let Some(running) = self.running.take_if(|_| survivors > 0) {
            answer(&self.link, running.id, Err(io::Error::other("its processes could not be killed")));
        }
        self.finish(ended);
    }

    fn finish(&mut self, ended: Ended) {
        self.watch.disarm();
        if let Some(running) = self.running.take() {
            self.pump.post(pump::Order::Finish(running.id, ended));
        }
    }
}

/// The guest's ends for reading and writing, then the command's.
fn pipes() -> io::Result<[OwnedFd; 4]> {
    let ((source, output), (input, sink)) = (io::pipe()?, io::pipe()?);
    Ok([source.into(), sink.into(), input.into(), output.into()])
}

fn terminal((rows, columns): (u16, u16)) -> io::Result<[OwnedFd; 4]> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    pump::resize(&master, rows, columns);
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok([master.try_clone()?, master, slave.try_clone()?, slave])
}
