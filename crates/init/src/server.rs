//! The loop that answers the host of a `local` container.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use crate::entry_point::EntryPoint;
use crate::processes::{self, Elders};
use crate::protocol::{CORES_FLAG, Event, JOIN_FLAG, Launch, Request, SCOPE_FLAG};
use crate::{mounts, sys};

/// An entry point has not ended until every other process in its namespace has.
const COLLAPSE_PATIENCE: Duration = Duration::from_secs(20);

struct Server {
    control: File,
    /// The commands whose end has yet to be reported.
    running: HashSet<i32>,
    latest: i32,
    /// What ran before the latest command.
    elders: Elders,
    entry_point: Option<EntryPoint>,
}

/// Serves the host until it hangs up.
pub fn serve() -> io::Result<()> {
    let control = sys::take_control_socket()?;
    let has_flag = |flag: &str| std::env::args().any(|argument| argument == flag);
    sys::harden()?;
    if has_flag(JOIN_FLAG) {
        mounts::enter(sys::take_mount_namespace().as_fd())?;
    }
    if let Some(count) = std::env::args().find_map(|argument| argument.strip_prefix(CORES_FLAG)?.parse().ok()) {
        crate::limit_cores(count)?;
    }
    let scoped = has_flag(SCOPE_FLAG) && sys::scope();
    sys::withhold_administration()?;
    let children = sys::child_signals()?;

    let mut server =
        Server { control, running: HashSet::new(), latest: 0, elders: Elders::default(), entry_point: None };
    server.send(Event::Ready { scoped })?;
    loop {
        let is_asked = sys::wait(&server.control, &children)?;
        server.reap()?;
        if is_asked {
            let Some((byte, files)) = sys::receive(&server.control)? else { return Ok(()) };
            let reply = server.answer(Request::decode(byte).ok_or(io::ErrorKind::InvalidData)?, files)?;
            server.send(reply)?;
        }
    }
}

impl Server {
    fn send(&self, event: Event) -> io::Result<()> {
        sys::send(&self.control, &event.encode())
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Some((pid, status)) = sys::reap() {
            self.entry_point.take_if(|entry_point| entry_point.pid == pid);
            if self.running.remove(&pid) {
                self.send(Event::Exited { pid, status })?;
            }
        }
        Ok(())
    }

    /// Waits out an entry point that is ending, since its namespace takes no new process.
    fn await_collapse(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + COLLAPSE_PATIENCE;
        while self.entry_point.as_ref().is_some_and(EntryPoint::is_ending) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            self.reap()?;
        }
        Ok(())
    }

    fn answer(&mut self, request: Request, files: Vec<OwnedFd>) -> io::Result<Event> {
        self.await_collapse()?;
        let count = match request {
            Request::Launch | Request::LaunchEntryPoint => {
                return Ok(match self.launch(request, files) {
                    Ok(pid) => Event::Started { pid },
                    Err(error) => Event::Failed { errno: error.raw_os_error().unwrap_or(sys::EINVAL) },
                });
            }
            Request::CheckEntryPoint => self.entry_point.is_some().into(),
            Request::KillLatest => processes::kill_all_but(&self.elders),
            Request::KillForeground => processes::kill_foreground(self.latest, &self.elders),
            Request::KillAll => processes::kill_all_but(&Elders::default()),
            Request::KillAllButEntryPoint => {
                processes::kill_all_but(&Elders::sparing(self.entry_point.as_ref().map(|entry_point| entry_point.pid)))
            }
            Request::Count => processes::count(),
        };
        Ok(Event::Running { count })
    }

    fn launch(&mut self, request: Request, files: Vec<OwnedFd>) -> io::Result<i32> {
        let [description, input, output]: [OwnedFd; 3] = files.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        let mut bytes = Vec::new();
        File::from(description).read_to_end(&mut bytes)?;
        let launch = Launch::decode(&bytes).ok_or(io::ErrorKind::InvalidData)?;

        self.elders = Elders::now().with_adopter(self.entry_point.as_ref().map(|entry_point| entry_point.pid));
        self.latest = if request == Request::LaunchEntryPoint && self.entry_point.is_none() {
            self.entry_point.insert(EntryPoint::start(&launch, input, output)?).pid
        } else {
            crate::start(&launch, input, output)?
        };
        self.running.insert(self.latest);
        Ok(self.latest)
    }
}
