//! Passing TCP connections from a listener to one fixed place.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::{Doing, Result};

/// Each costs two threads, and the client may be an agent.
const MOST_CONNECTIONS: usize = 256;
/// How often the server is checked while the relay is in use.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Connect = Box<dyn Fn() -> io::Result<TcpStream> + Send + Sync>;
/// Whether the server is down, by a check that began no earlier than the given time.
type IsDown = Box<dyn Fn(Instant) -> bool + Send + Sync>;

/// What the relay's threads share.
struct Shared {
    listener: TcpListener,
    connect: Connect,
    is_down: Option<IsDown>,
    most_connections: usize,
    stopped: AtomicBool,
    failures: AtomicUsize,
    /// Whether a client has come since the last check.
    was_used: AtomicBool,
    /// Each check holds it for reading, so that a writer can wait for them all.
    checks: RwLock<()>,
    clients: Mutex<HashMap<u64, Arc<TcpStream>>>,
}

impl Shared {
    fn clients(&self) -> MutexGuard<'_, HashMap<u64, Arc<TcpStream>>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(&self, since: Instant) {
        let _checking = self.checks.read().unwrap_or_else(PoisonError::into_inner);
        if !self.stopped.load(SeqCst) && self.is_down.as_ref().is_some_and(|is_down| is_down(since)) {
            self.failures.fetch_add(1, SeqCst);
        }
    }

    fn check_while_in_use(&self) {
        while !self.stopped.load(SeqCst) {
            if self.was_used.swap(false, SeqCst) || !self.clients().is_empty() {
                let now = Instant::now();
                self.check(now.checked_sub(CHECK_INTERVAL).unwrap_or(now));
                std::thread::sleep(CHECK_INTERVAL);
            } else {
                std::thread::sleep(CHECK_INTERVAL / 20);
            }
        }
    }

    fn accept(self: &Arc<Self>) {
        for number in (0..).take_while(|_| !self.stopped.load(SeqCst)) {
            let second = Timespec { tv_sec: 1, tv_nsec: 0 };
            let _ = rustix::event::poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&second));
            let Ok((client, _)) = self.listener.accept() else {
                std::thread::sleep(Duration::from_millis(2));
                continue;
            };
            if self.clients().len() >= self.most_connections {
                continue;
            }
            let client = Arc::new(client);
            self.clients().insert(number, client.clone());
            self.was_used.store(true, SeqCst);
            let shared = self.clone();
            let serve = move || {
                let on_silence = || shared.check(Instant::now());
                if (shared.connect)().and_then(|server| join(&client, &server, &on_silence)).is_err() {
                    shared.failures.fetch_add(1, SeqCst);
                }
                shared.clients().remove(&number);
            };
            if Builder::new().spawn(serve).is_err() {
                self.failures.fetch_add(1, SeqCst);
                self.clients().remove(&number);
            }
        }
    }
}

/// Dropping it closes the listener and every connection.
pub struct Relay {
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl std::fmt::Debug for Relay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "relay from {:?}", self.shared.listener)
    }
}

impl Relay {
    pub(crate) fn start(
        listener: TcpListener,
        connect: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::launch(listener, Box::new(connect), None, MOST_CONNECTIONS)
    }

    /// For sealrun's own connections, of which there may be several for each trial.
    pub(crate) fn start_unlimited(
        listener: TcpListener,
        connect: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::launch(listener, Box::new(connect), None, usize::MAX)
    }

    /// The relay cannot read what passes through it. A server that is unwell may still answer, with errors, and a client
    /// can make a sound one hang up. So `is_down` decides: it is asked every second while there are clients, and whenever
    /// a connection ends with no byte from the server.
    pub(crate) fn start_checked(
        listener: TcpListener,
        connect: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
        is_down: impl Fn(Instant) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let relay = Self::launch(listener, Box::new(connect), Some(Box::new(is_down)), MOST_CONNECTIONS)?;
        let shared = relay.shared.clone();
        Builder::new().spawn(move || shared.check_while_in_use()).doing("start a relay")?;
        Ok(relay)
    }

    fn launch(
        listener: TcpListener,
        connect: Connect,
        is_down: Option<IsDown>,
        most_connections: usize,
    ) -> Result<Self> {
        listener.set_nonblocking(true).doing("start a relay")?;
        let shared = Arc::new(Shared {
            listener,
            connect,
            is_down,
            most_connections,
            stopped: AtomicBool::new(false),
            failures: AtomicUsize::new(0),
            was_used: AtomicBool::new(false),
            checks: RwLock::default(),
            clients: Mutex::default(),
        });
        let accepting = shared.clone();
        let acceptor = Builder::new().spawn(move || accepting.accept()).doing("start a relay")?;
        Ok(Self { shared, acceptor: Some(acceptor) })
    }

    /// How often a connection could not be passed on, or the server was found down while it had clients.
    pub fn failures(&self) -> usize {
        let _checked = self.shared.checks.write().unwrap_or_else(PoisonError::into_inner);
        self.shared.failures.load(SeqCst)
    }
}

/// Copies both ways until both are done. A connection that breaks later is no failure of ours.
fn join(client: &TcpStream, server: &TcpStream, on_silence: &(dyn Fn() + Sync)) -> io::Result<()> {
    let heard = AtomicBool::new(false);
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        let _ = to.shutdown(how);
        if !heard.load(SeqCst) {
            on_silence();
        }
    };
    let answer = || {
        heard.store(server.peek(&mut [0]).is_ok_and(|count| count > 0), SeqCst);
        pass(server, client);
    };
    client.set_nonblocking(false)?;
    std::thread::scope(|scope| Builder::new().spawn_scoped(scope, answer).map(|_| pass(client, server)))
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        // This wakes the acceptor.
        let _ = rustix::net::shutdown(&self.shared.listener, rustix::net::Shutdown::Both);
        let _ = self.acceptor.take().map(JoinHandle::join);
        for client in self.shared.clients().values() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_relay_passes_bytes_counts_failures_and_ends_its_connections() {
        let [front, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let (entrance, target) = (front.local_addr().unwrap(), server.local_addr().unwrap());
        let relay = Relay::start(front, move || TcpStream::connect(target)).unwrap();
        let mut client = TcpStream::connect(entrance).unwrap();
        client.write_all(b"ping").unwrap();
        let (mut far, mut heard) = (server.accept().unwrap().0, [0; 4]);
        far.read_exact(&mut heard).unwrap();
        assert_eq!((&heard, relay.failures()), (b"ping", 0));

        drop(server);
        assert_eq!(TcpStream::connect(entrance).unwrap().read(&mut heard).unwrap(), 0);
        assert_eq!(relay.failures(), 1);

        drop(relay);
        assert_eq!((client.read(&mut heard).unwrap(), far.read(&mut heard).unwrap()), (0, 0));
    }

    #[test]
    fn an_outage_counts_though_the_server_answered_and_is_well_again() {
        let [front, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let mut client = TcpStream::connect(front.local_addr().unwrap()).unwrap();
        let target = server.local_addr().unwrap();
        let (tell, asked) = std::sync::mpsc::channel();
        let is_unwell = AtomicBool::new(true);
        let is_down = move |_| tell.send(()).is_ok() && is_unwell.swap(false, SeqCst);
        let relay = Relay::start_checked(front, move || TcpStream::connect(target), is_down).unwrap();
        let mut far = server.accept().unwrap().0;
        far.write_all(b"500").unwrap();
        client.read_exact(&mut [0; 3]).unwrap();
        asked.recv_timeout(Duration::from_secs(120)).unwrap();
        assert_eq!(relay.failures(), 1);
    }
}
