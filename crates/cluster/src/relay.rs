//! Passing TCP connections from a listener to one fixed place.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::{Doing, Result};

/// Each costs two threads, and the client may be an agent.
const MOST_CONNECTIONS: usize = 256;

#[derive(Debug, Default)]
struct Shared {
    stopped: AtomicBool,
    failures: AtomicUsize,
    /// Held while a silent server is being checked.
    checking: Mutex<()>,
    clients: Mutex<HashMap<u64, Arc<TcpStream>>>,
}

impl Shared {
    fn checking(&self) -> MutexGuard<'_, ()> {
        self.checking.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One check at a time stands for every connection that is in doubt meanwhile.
    fn check(&self, is_down: &dyn Fn() -> bool) {
        if let Ok(_checking) = self.checking.try_lock()
            && is_down()
        {
            self.failures.fetch_add(1, SeqCst);
        }
    }

    fn clients(&self) -> MutexGuard<'_, HashMap<u64, Arc<TcpStream>>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropping it closes the listener and every connection.
#[derive(Debug)]
pub struct Relay {
    shared: Arc<Shared>,
    listener: Arc<TcpListener>,
    acceptor: Option<JoinHandle<()>>,
}

impl Relay {
    pub(crate) fn start(
        listener: TcpListener,
        connect: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::start_checked(listener, connect, || false)
    }

    /// A load balancer takes connections even when nothing is behind it, and a client can make a sound server hang up.
    /// So a connection that ends with no byte from the server is a failure only if `is_down` then says so.
    pub(crate) fn start_checked(
        listener: TcpListener,
        connect: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
        is_down: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let is_down = Arc::new(is_down);
        listener.set_nonblocking(true).doing("start a relay")?;
        let (shared, listener, connect) = (Arc::new(Shared::default()), Arc::new(listener), Arc::new(connect));
        let (state, door) = (shared.clone(), listener.clone());
        let accept = move || {
            for number in (0..).take_while(|_| !state.stopped.load(SeqCst)) {
                let _ = rustix::event::poll(
                    &mut [PollFd::new(&door, PollFlags::IN)],
                    Some(&Timespec { tv_sec: 1, tv_nsec: 0 }),
                );
                let Ok((client, _)) = door.accept() else {
                    std::thread::sleep(Duration::from_millis(2));
                    continue;
                };
                if state.clients().len() >= MOST_CONNECTIONS {
                    continue;
                }
                let (client, own, connect) = (Arc::new(client), state.clone(), connect.clone());
                state.clients().insert(number, client.clone());
                let is_down = is_down.clone();
                let serve = move || {
                    let on_silence = || own.check(&|| !own.stopped.load(SeqCst) && is_down());
                    if connect().and_then(|server| join(&client, &server, &on_silence)).is_err() {
                        own.failures.fetch_add(1, SeqCst);
                    }
                    own.clients().remove(&number);
                };
                if Builder::new().spawn(serve).is_err() {
                    state.failures.fetch_add(1, SeqCst);
                    state.clients().remove(&number);
                }
            }
        };
        Ok(Self { shared, listener, acceptor: Some(Builder::new().spawn(accept).doing("start a relay")?) })
    }

    /// How many connections could not be passed on, through no fault of the client.
    pub fn failures(&self) -> usize {
        let _checked = self.shared.checking();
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
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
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
        let [door, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let (entrance, target) = (door.local_addr().unwrap(), server.local_addr().unwrap());
        let relay = Relay::start(door, move || TcpStream::connect(target)).unwrap();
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
}
