//! The thread that moves bytes between the link and the container's pipes and sockets.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::Shutdown;

use super::{Inbox, Mailbox, answer, mailbox, poll, spawn};
use crate::link::Link;
use crate::message::{CHUNK_BYTES, CREDIT, Ended, FIRST_GUEST_CHANNEL, Flow, MAX_CONNECTIONS, ToHost};
use crate::tap::Tap;
use crate::wire::{Bytes, Wire};

pub(super) enum Order {
    /// Output that is not `metered` goes to a file, and needs no credit.
    Open {
        channel: u64,
        source: OwnedFd,
        sink: Option<OwnedFd>,
        metered: bool,
    },
    /// Ends a command's call, after what it has written so far.
    Finish(u64, Ended),
    Flow(u64, Flow),
    Resize(u64, u16, u16),
    Listen(u64, u16),
    Unlisten(u16),
    Tap(u64, bool),
}

struct Channel {
    source: Option<OwnedFd>,
    sink: Option<OwnedFd>,
    credit: usize,
    /// An empty chunk stands for the end.
    unwritten: VecDeque<Vec<u8>>,
}

struct Pump {
    link: Arc<Link>,
    channels: BTreeMap<u64, Channel>,
    listeners: BTreeMap<u16, TcpListener>,
    tap: Option<Tap>,
    next_channel: u64,
}

#[derive(Clone, Copy)]
enum Ready {
    Source(u64),
    Sink(u64),
    Listener(u16),
    Other,
}

pub(super) fn start(link: Arc<Link>) -> io::Result<Mailbox<Order>> {
    let (mailbox, inbox) = mailbox()?;
    let (channels, listeners) = Default::default();
    let mut pump = Pump { link, channels, listeners, tap: None, next_channel: FIRST_GUEST_CHANNEL };
    spawn(move || {
        loop {
            for ready in pump.wait(&inbox) {
                match ready {
                    Ready::Source(channel) => _ = pump.read(channel),
                    Ready::Sink(channel) => pump.write(channel),
                    Ready::Listener(port) => drop(pump.accept(port)),
                    Ready::Other => {}
                }
            }
            pump.pass_segments();
            for order in inbox.take() {
                pump.obey(order);
            }
            pump.channels.retain(|_, channel| channel.source.is_some() || channel.sink.is_some());
        }
    })?;
    Ok(mailbox)
}

pub(super) fn resize(terminal: &OwnedFd, rows: u16, columns: u16) {
    let size = rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let _ = rustix::termios::tcsetwinsize(terminal, size);
}

impl Pump {
    fn wait(&self, inbox: &Inbox<Order>) -> Vec<Ready> {
        let mut all = vec![(inbox.bell(), Ready::Other)];
        for (id, channel) in &self.channels {
            let source = channel.source.iter().filter(|_| channel.credit > 0);
            all.extend(source.map(|source| (PollFd::new(source, PollFlags::IN), Ready::Source(*id))));
            let sink = channel.sink.iter().filter(|_| !channel.unwritten.is_empty());
            all.extend(sink.map(|sink| (PollFd::new(sink, PollFlags::OUT), Ready::Sink(*id))));
        }
        let has_room = self.channels.range(FIRST_GUEST_CHANNEL..).count() < MAX_CONNECTIONS;
        let listeners = self.listeners.iter().filter(|_| has_room);
        all.extend(listeners.map(|(port, listener)| (PollFd::new(listener, PollFlags::IN), Ready::Listener(*port))));
        let taps = self.tap.iter().flat_map(Tap::sockets);
        all.extend(taps.map(|socket| (PollFd::new(socket, PollFlags::IN), Ready::Other)));
        let (mut files, meanings): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        poll(&mut files, None);
        files.iter().zip(meanings).filter(|(file, _)| !file.revents().is_empty()).map(|(_, ready)| ready).collect()
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Open { channel, source, sink, metered } => {
                if sink.is_some() {
                    self.link.send_now(&ToHost::Flow { channel, flow: Flow::Taken });
                }
                self.open(channel, source, sink, metered);
            }
            Order::Finish(id, ended) => {
                // What is in the pipe now, and no more: a background process may never stop writing.
                let source = self.channels.get(&id).and_then(|channel| channel.source.as_ref());
                let waiting = source.and_then(|source| rustix::io::ioctl_fionread(source).ok()).unwrap_or(0);
                let mut left = usize::try_from(waiting).unwrap_or(0) + 1;
                while left > 0
                    && let count @ 1.. = self.read(id)
                {
                    left = left.saturating_sub(count);
                }
                answer(&self.link, id, Ok(ended.encode()));
            }
            Order::Flow(id, flow) => {
                let Some(channel) = self.channels.get_mut(&id) else { return };
                match flow {
                    Flow::Data { bytes } => channel.unwritten.extend(channel.sink.is_some().then_some(bytes.0)),
                    Flow::End => channel.unwritten.push_back(Vec::new()),
                    Flow::Taken => channel.credit = channel.credit.saturating_add(1),
                    Flow::Refuse => channel.source = None,
                }
            }
            Order::Resize(id, rows, columns) => {
                if let Some(terminal) = self.channels.get(&id).and_then(|channel| channel.source.as_ref()) {
                    resize(terminal, rows, columns);
                }
            }
            Order::Listen(id, port) => {
                let port = self.listen(port);
                answer(&self.link, id, port.map(|port| port.encode()));
            }
            Order::Unlisten(port) => drop(self.listeners.remove(&port)),
            Order::Tap(id, on) => {
                self.pass_segments();
                self.tap = on.then(Tap::open);
                answer(&self.link, id, Ok(self.tap.as_ref().is_some_and(|tap| tap.sockets().count() > 0).encode()));
            }
        }
    }

    fn open(&mut self, id: u64, source: OwnedFd, sink: Option<OwnedFd>, metered: bool) {
        for file in sink.iter().chain([&source]) {
            let _ = rustix::io::ioctl_fionbio(file, true);
        }
        let credit = if metered { CREDIT } else { usize::MAX };
        self.channels.insert(id, Channel { source: Some(source), sink, credit, unwritten: VecDeque::new() });
    }

    fn listen(&mut self, port: u16) -> io::Result<u16> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = bind(port).or_else(|_| bind(0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        self.listeners.insert(port, listener);
        Ok(port)
    }

    fn accept(&mut self, port: u16) -> io::Result<()> {
        let (stream, _) = self.listeners[&port].accept()?;
        stream.set_nodelay(true)?;
        self.next_channel += 1;
        self.open(self.next_channel, stream.try_clone()?.into(), Some(stream.into()), true);
        self.link.send(&ToHost::Accepted { port, channel: self.next_channel });
        Ok(())
    }

    /// Reads once, and returns how much came.
    fn read(&mut self, id: u64) -> usize {
        let Some(channel) = self.channels.get_mut(&id) else { return 0 };
        let Some(source) = &channel.source else { return 0 };
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        let (count, flow) = match rustix::io::read(source, rustix::buffer::spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            Ok(count @ 1..) => (count, Flow::Data { bytes: Bytes(bytes) }),
            _ => {
                channel.source = None;
                (0, Flow::End)
            }
        };
        channel.credit = channel.credit.saturating_sub(1);
        self.link.send(&ToHost::Flow { channel: id, flow });
        count
    }

    fn write(&mut self, id: u64) {
        let Some(channel) = self.channels.get_mut(&id) else { return };
        let Some((sink, chunk)) = channel.sink.as_ref().zip(channel.unwritten.front_mut()) else { return };
        if chunk.is_empty() {
            // A pipe only needs closing.
            let _ = rustix::net::shutdown(sink, Shutdown::Write);
            channel.sink = None;
            return;
        }
        let flow = match rustix::io::write(sink, chunk) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            Ok(count) if count < chunk.len() => return drop(chunk.drain(..count)),
            Ok(_) => Flow::Taken,
            Err(_) => {
                channel.sink = None;
                Flow::Refuse
            }
        };
        channel.unwritten.pop_front();
        self.link.send_now(&ToHost::Flow { channel: id, flow });
    }

    fn pass_segments(&mut self) {
        if let Some(tap) = &mut self.tap {
            tap.drain(&mut |segment| _ = self.link.send(&ToHost::Segment { bytes: Bytes(segment.into()) }));
        }
    }
}
