//! Streams within the link: commands' input and output, and connections from a sandbox's loopback to the host.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};

use sealrun_guest::link::broken;
use sealrun_guest::lock;
use sealrun_guest::message::{CHUNK_BYTES, CREDIT, FIRST_GUEST_CHANNEL, Flow, MAX_CONNECTIONS, Request, ToGuest};
use sealrun_guest::wire::Bytes;

use super::peer::Peer;
use crate::{Capture, Port};

#[derive(Default)]
pub(super) struct Channels {
    sinks: Mutex<HashMap<u64, Sink>>,
    credits: Mutex<HashMap<u64, SyncSender<()>>>,
    /// The host's listener for each port of the sandbox.
    tunnels: Mutex<HashMap<u16, SocketAddr>>,
    /// Each connection's threads hold a clone.
    connections: Arc<()>,
}

enum Sink {
    File(Capture),
    Queue(SyncSender<Vec<u8>>),
}

impl Channels {
    pub(super) fn capture(&self, channel: u64, capture: &Capture) {
        lock(&self.sinks).insert(channel, Sink::File(capture.clone()));
    }

    /// Its reader answers each chunk with `Taken`.
    pub(super) fn queue(&self, channel: u64) -> Receiver<Vec<u8>> {
        // A command's last output does not wait for credit.
        let (sender, chunks) = mpsc::sync_channel(4 * CREDIT);
        lock(&self.sinks).insert(channel, Sink::Queue(sender));
        chunks
    }

    pub(super) fn close(&self, channel: u64) {
        lock(&self.sinks).remove(&channel);
        lock(&self.credits).remove(&channel);
    }

    pub(super) fn close_all(&self) {
        lock(&self.sinks).clear();
        lock(&self.credits).clear();
    }

    pub(super) fn deliver(&self, channel: u64, flow: Flow) -> io::Result<()> {
        match flow {
            Flow::Data { bytes } if bytes.0.len() > CHUNK_BYTES => {
                return Err(broken("it sent a chunk that is too long"));
            }
            Flow::Data { bytes } => match lock(&self.sinks).get(&channel) {
                Some(Sink::File(capture)) => capture.push(&bytes.0),
                Some(Sink::Queue(queue)) => {
                    if let Err(TrySendError::Full(_)) = queue.try_send(bytes.0) {
                        return Err(broken("it sent more than it had credit for"));
                    }
                }
                None => {}
            },
            Flow::Taken => drop(lock(&self.credits).get(&channel).map(|credits| credits.try_send(()))),
            Flow::End => drop(lock(&self.sinks).remove(&channel)),
            Flow::Refuse => drop(lock(&self.credits).remove(&channel)),
        }
        Ok(())
    }
}

/// The writing end of a channel. Dropping it says that there is no more.
pub(super) struct Outlet {
    peer: Arc<Peer>,
    channel: u64,
    credit: usize,
    credits: Receiver<()>,
}

impl Outlet {
    /// Waits until the command whose input this is has started.
    pub(super) fn invited(self) -> Option<Self> {
        self.credits.recv().ok().map(|()| self)
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.credit == 0 {
            self.credits.recv().map_err(|_| io::ErrorKind::BrokenPipe)?;
            self.credit += 1;
        }
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !chunk.is_empty() {
            self.credit -= 1;
            self.peer.flow(self.channel, Flow::Data { bytes: Bytes(chunk.into()) })?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        lock(&self.peer.channels.credits).remove(&self.channel);
        let _ = self.peer.flow(self.channel, Flow::End);
    }
}

/// While it lives, connections to a port of the sandbox go to a listener on the host's loopback.
#[derive(Debug)]
pub(crate) struct Tunnel {
    peer: Arc<Peer>,
    port: u16,
    /// Keeps the host's port from going to something else, which the sandbox would then reach.
    _listener: TcpListener,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        lock(&self.peer.channels.tunnels).remove(&self.port);
        self.peer.link.send_now(&ToGuest::Unlisten { port: self.port });
    }
}

impl Peer {
    pub(super) fn flow(&self, channel: u64, flow: Flow) -> io::Result<()> {
        if self.link.send(&ToGuest::Flow { channel, flow }) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    pub(super) fn outlet(self: &Arc<Self>, channel: u64) -> Outlet {
        let (sender, credits) = mpsc::sync_channel(CREDIT + 1);
        lock(&self.channels.credits).insert(channel, sender);
        Outlet { peer: self.clone(), channel, credit: CREDIT, credits }
    }

    pub(super) fn listen(self: &Arc<Self>, port: u16) -> io::Result<(TcpListener, Port)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = self.ask(Request::Listen { port })?;
        let tunnel = Tunnel { peer: self.clone(), port, _listener: listener.try_clone()? };
        lock(&self.channels.tunnels).insert(port, listener.local_addr()?);
        Ok((listener, Port { number: port, _tunnel: Some(tunnel) }))
    }

    pub(super) fn accept(self: &Arc<Self>, port: u16, channel: u64) -> io::Result<()> {
        // The guest counts a connection as over a moment before its threads here are.
        if channel < FIRST_GUEST_CHANNEL || Arc::strong_count(&self.channels.connections) > 4 * MAX_CONNECTIONS {
            return Err(broken("it opened too many connections"));
        }
        let (chunks, mut outlet, peer) = (self.channels.queue(channel), self.outlet(channel), self.clone());
        let (address, counted) = (lock(&self.channels.tunnels).get(&port).copied(), self.channels.connections.clone());
        let relay = move || {
            let stream = address.and_then(|address| TcpStream::connect(address).ok());
            std::thread::scope(|scope| {
                let passed = stream.as_ref().is_some_and(|mut stream| {
                    let _ = stream.set_nodelay(true);
                    let back = move || io::copy(&mut io::BufReader::with_capacity(CHUNK_BYTES, stream), &mut outlet);
                    std::thread::Builder::new().spawn_scoped(scope, back).is_ok()
                        && chunks.iter().all(|chunk| {
                            stream.write_all(&chunk).and_then(|()| peer.flow(channel, Flow::Taken)).is_ok()
                        })
                });
                if !passed {
                    lock(&peer.channels.sinks).remove(&channel);
                    let _ = peer.flow(channel, Flow::Refuse);
                }
                let how = if peer.has_failed() { Shutdown::Both } else { Shutdown::Write };
                let _ = stream.as_ref().map(|stream| stream.shutdown(how));
            });
            drop(counted);
        };
        std::thread::Builder::new().spawn(relay).map(drop)
    }
}
