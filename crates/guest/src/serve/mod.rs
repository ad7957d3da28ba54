//! The guest program.
//!
//! All its threads start before any command does, so a container that has reached its limit on processes still
//! answers. The reading thread only hands each message to one of the others: [`launcher`] for processes, [`pump`] for
//! pipes and sockets, and [`file_worker`] for files.

mod file_worker;
mod join;
mod launcher;
mod ledger;
mod mirror;
mod pump;
mod streams;
mod watch;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, Timespec};
use rustix::process::DumpableBehavior;

use crate::link::{Link, broken};
use crate::message::{Request, ToGuest, ToHost};
use crate::wire::{Bytes, Wire};

/// What is mounted in every container, or holds the guest. None of it is a sandbox's file.
const MOUNTED: [&str; 4] = ["/dev", "/proc", "/sys", "/.sealrun"];
/// An engine mounts these, and a grader that joins the agent has the same ones.
const ENGINES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
const TESTS: &str = "/tests";
const VERDICT: &str = "/logs/verifier";
const KNOCK_TIMEOUT: Duration = Duration::from_millis(1200);

pub fn main(arguments: &[String]) -> io::Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [mode @ ("serve" | "serve-stdio"), name, lease] => {
            serve(name, mode == "serve-stdio", Duration::from_secs(lease.parse().map_err(io::Error::other)?))
        }
        ["connect", name] => streams::bridge(name),
        ["install", path] => std::fs::copy("/proc/self/exe", path).map(drop),
        // These two let a provider find out whether one container can reach another.
        ["listen", port] => {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port.parse().map_err(io::Error::other)?))?;
            listener.incoming().for_each(drop);
            Ok(())
        }
        // It fails if it gets through, so that no other failure can pass for a closed network.
        ["knock", ref targets @ ..] => targets.chunks(2).zip(10..).try_for_each(|(target, code)| {
            let [host, port] = target else { return Err(io::ErrorKind::InvalidInput.into()) };
            let address =
                SocketAddr::new(host.parse().map_err(io::Error::other)?, port.parse().map_err(io::Error::other)?);
            TcpStream::connect_timeout(&address, KNOCK_TIMEOUT).map_or(Ok(()), |_| std::process::exit(code))
        }),
        _ => Err(io::Error::other("this program is started by sealrun")),
    }
}

/// Returns when the host says so, or has been silent for the lease.
fn serve(name: &str, stdio: bool, lease: Duration) -> io::Result<()> {
    sealrun_init::harden()?;
    rustix::process::umask(0o022.into());
    let link = Arc::new(Link::new(lease));
    let watch = watch::start()?;
    let pump = pump::start(link.clone())?;
    let launcher = launcher::start(link.clone(), pump.clone(), watch.clone())?;
    let file_worker = file_worker::start(link.clone(), launcher.clone(), watch)?;
    let (quit, told) = mpsc::channel();

    let writing = link.clone();
    spawn(move || writing.write())?;
    let processes = launcher.clone();
    streams::start(name, stdio, link.clone(), move |bytes| {
        match ToGuest::decode(bytes).ok_or_else(|| broken("the host's message is malformed"))? {
            ToGuest::Call { id, request } => match request {
                Request::Launch { .. }
                | Request::Count
                | Request::KillAll
                | Request::Guard { .. }
                | Request::Status => launcher.post(launcher::Order::Call(id, request)),
                Request::Listen { port } => pump.post(pump::Order::Listen(id, port)),
                Request::Tap { on } => pump.post(pump::Order::Tap(id, on)),
                other => drop(file_worker.send((id, other))),
            },
            ToGuest::Stop { id } => launcher.post(launcher::Order::Stop(id)),
            ToGuest::Flow { channel, flow } => pump.post(pump::Order::Flow(channel, flow)),
            ToGuest::Resize { channel, rows, columns } => pump.post(pump::Order::Resize(channel, rows, columns)),
            ToGuest::Unlisten { port } => pump.post(pump::Order::Unlisten(port)),
            ToGuest::Quit => drop(quit.send(())),
        }
        Ok(())
    })?;
    while lease.checked_sub(link.silence()).is_some_and(|left| told.recv_timeout(left).is_err()) {}
    // The kernel ends the rest only when the first process of a namespace exits.
    if std::process::id() != 1 {
        processes.run(|_| Ok(launcher::kill_all()))?;
    }
    Ok(())
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // The deepest tree that a walk enters takes a thousand nested calls.
    std::thread::Builder::new().stack_size(8 << 20).spawn(work).map(drop)
}

fn answer(link: &Link, id: u64, result: io::Result<Vec<u8>>) {
    link.send_now(&match result {
        Ok(value) => ToHost::Done { id, value: Bytes(value) },
        Err(error) => ToHost::Failed { id, errno: error.raw_os_error(), message: error.to_string() },
    });
}

/// Walks ask this of every name, and comparing bytes is much quicker than comparing components.
fn is_within(path: &Path, folder: &str) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(folder.as_bytes());
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

fn is_mounted(path: &Path) -> bool {
    MOUNTED.iter().any(|mounted| is_within(path, mounted))
}

fn is_the_engines(path: &Path) -> bool {
    ENGINES.iter().any(|file| path.as_os_str() == *file)
}

fn is_the_graders(path: &Path) -> bool {
    is_within(path, TESTS) || is_within(path, VERDICT)
}

fn poll(files: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // Callers look at each file, and come back.
    let _ = rustix::event::poll(files, timeout.as_ref());
}

/// Sends orders to a thread that waits in `poll`.
struct Mailbox<T>(mpsc::Sender<T>, Arc<OwnedFd>);

struct Inbox<T>(mpsc::Receiver<T>, Arc<OwnedFd>);

fn mailbox<T>() -> io::Result<(Mailbox<T>, Inbox<T>)> {
    let bell = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Mailbox(sender, bell.clone()), Inbox(receiver, bell)))
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> Mailbox<T> {
    fn post(&self, order: T) {
        let _ = self.0.send(order);
        let _ = rustix::io::write(&self.1, &1_u64.to_ne_bytes());
    }
}

impl<T> Inbox<T> {
    fn bell(&self) -> PollFd<'_> {
        PollFd::from_borrowed_fd(self.1.as_fd(), rustix::event::PollFlags::IN)
    }

    fn take(&self) -> Vec<T> {
        let _ = rustix::io::read(&self.1, &mut [0; 8]);
        self.0.try_iter().collect()
    }
}
