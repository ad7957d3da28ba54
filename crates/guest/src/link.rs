//! Messages that arrive once and in order, over streams that may break.
//!
//! Each end keeps what it has sent until the other says that it came. A new stream starts with each end's count of
//! messages received, and the rest are sent again. A frame is a length, that count, and a message, which may be empty.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;
use crate::wire::Wire;

pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// A sender waits while this much has not been confirmed.
const WINDOW_BYTES: usize = 2 << 20;
/// What keeping a message costs, beside its length.
const OVERHEAD_BYTES: usize = 64;
const CONFIRM_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 12;
const LONGEST_BEAT: Duration = Duration::from_secs(5);
/// A stream is given up after this many beats without a word.
const MISSED_BEATS: u32 = 6;
/// The last byte is the version of the messages.
const MAGIC: [u8; 8] = *b"sealrun\x02";

/// The first bytes on a stream, each way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Greeting {
    /// The host's first greeting sets it. The guest answers with 0.
    pub secret: u128,
    pub received: u64,
}

impl Greeting {
    pub fn write(self, to: &mut dyn Write) -> io::Result<()> {
        to.write_all(&[&MAGIC[..], &self.secret.to_le_bytes(), &self.received.to_le_bytes()].concat())?;
        to.flush()
    }

    pub fn read(from: &mut dyn Read) -> io::Result<Self> {
        let mut magic = [0; 8];
        let mut secret = [0; 16];
        let mut received = [0; 8];
        [&mut magic[..], &mut secret, &mut received].into_iter().try_for_each(|field| from.read_exact(field))?;
        if magic != MAGIC {
            return Err(broken("it is not this release's guest program"));
        }
        Ok(Self { secret: u128::from_le_bytes(secret), received: u64::from_le_bytes(received) })
    }
}

/// An error after which no new stream can help.
pub fn broken(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub type Closer = Box<dyn Fn() + Send + Sync>;

pub struct Link {
    state: Mutex<State>,
    changed: Condvar,
    beat: Duration,
}

#[derive(Default)]
struct State {
    unconfirmed: VecDeque<Arc<Vec<u8>>>,
    unconfirmed_bytes: usize,
    /// How many messages have been confirmed, and how many written to the present stream.
    confirmed: u64,
    written: u64,
    received: u64,
    untold_bytes: usize,
    /// Waits here for the writing thread.
    writer: Option<Box<dyn Write + Send>>,
    closer: Option<Closer>,
    stream: u64,
    heard: Option<Instant>,
    ended: bool,
}

impl State {
    fn confirm(&mut self, count: u64) -> io::Result<()> {
        let newly = count.checked_sub(self.confirmed).and_then(|newly| usize::try_from(newly).ok());
        let newly = newly.filter(|newly| *newly <= self.unconfirmed.len());
        for message in self.unconfirmed.drain(..newly.ok_or_else(|| broken("it has lost count of the messages"))?) {
            self.unconfirmed_bytes -= message.len() + OVERHEAD_BYTES;
        }
        (self.confirmed, self.written) = (count, self.written.max(count));
        Ok(())
    }
}

impl Link {
    /// Each end says something several times within a lease.
    pub fn new(lease: Duration) -> Self {
        let state = Mutex::new(State { heard: Some(Instant::now()), ..State::default() });
        Self { state, changed: Condvar::new(), beat: LONGEST_BEAT.min(lease / 4) }
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Waits for room first. False once the link has ended.
    pub fn send(&self, message: &impl Wire) -> bool {
        let mut state = lock(&self.state);
        while state.unconfirmed_bytes >= WINDOW_BYTES && !state.ended {
            drop(self.wait(state, self.beat));
            self.tend();
            state = lock(&self.state);
        }
        drop(state);
        self.send_now(message)
    }

    /// For short messages from a thread that must not wait.
    pub fn send_now(&self, message: &impl Wire) -> bool {
        let message = message.encode();
        let mut state = lock(&self.state);
        if !state.ended {
            state.unconfirmed_bytes += message.len() + OVERHEAD_BYTES;
            state.unconfirmed.push_back(Arc::new(message));
            self.changed.notify_all();
        }
        !state.ended
    }

    pub fn received(&self) -> u64 {
        lock(&self.state).received
    }

    /// How long the other end has said nothing.
    pub fn silence(&self) -> Duration {
        lock(&self.state).heard.map_or(Duration::ZERO, |heard| heard.elapsed())
    }

    /// Closes a stream that has gone quiet, as one does whose route is lost.
    pub fn tend(&self) {
        if self.silence() > LONGEST_BEAT * MISSED_BEATS {
            self.detach();
        }
    }

    /// Goes on over a new stream, whose other end has received this many messages.
    pub fn attach(&self, writer: Box<dyn Write + Send>, closer: Closer, received: u64) -> io::Result<()> {
        let mut state = lock(&self.state);
        let usable = if state.ended { Err(io::ErrorKind::NotConnected.into()) } else { state.confirm(received) };
        usable.inspect_err(|_| closer())?;
        state.stream += 1;
        (state.written, state.heard) = (received, Some(Instant::now()));
        (state.writer, state.closer) = (Some(writer), Some(closer));
        self.changed.notify_all();
        Ok(())
    }

    /// Closes the present stream, if there is one.
    pub fn detach(&self) {
        let mut state = lock(&self.state);
        state.stream += 1;
        let (writer, closer) = (state.writer.take(), state.closer.take());
        drop(state);
        self.changed.notify_all();
        if let Some(close) = closer {
            close();
        }
        drop(writer);
    }

    pub fn end(&self) {
        lock(&self.state).ended = true;
        self.detach();
    }

    /// Hands over each message of a stream until that fails. One thread reads all streams in turn.
    pub fn read(&self, from: impl Read, deliver: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Error {
        let (mut from, mut message) = (BufReader::with_capacity(32 << 10, from), Vec::new());
        let mut next = || {
            let mut header = [0; HEADER_BYTES];
            from.read_exact(&mut header)?;
            let [l0, l1, l2, l3, count @ ..] = header;
            let length = u32::from_le_bytes([l0, l1, l2, l3]);
            let count = u64::from_le_bytes(count);
            if length as usize > MAX_MESSAGE_BYTES {
                return Err(broken("it sent a message that is too long"));
            }
            message.resize(length as usize, 0);
            from.read_exact(&mut message)?;
            let mut state = lock(&self.state);
            let was_full = state.unconfirmed_bytes >= WINDOW_BYTES;
            state.confirm(count)?;
            state.heard = Some(Instant::now());
            if length > 0 {
                state.received += 1;
                state.untold_bytes += message.len() + OVERHEAD_BYTES;
            }
            if was_full || state.untold_bytes >= CONFIRM_BYTES {
                self.changed.notify_all();
            }
            drop(state);
            if length > 0 { deliver(&message) } else { Ok(()) }
        };
        loop {
            if let Err(error) = next() {
                self.detach();
                return error;
            }
        }
    }

    /// Writes to each stream in turn, until the link ends.
    pub fn write(&self) {
        let mut state = lock(&self.state);
        while !state.ended {
            let Some(mut writer) = state.writer.take() else {
                state = self.wait(state, self.beat);
                continue;
            };
            let stream = state.stream;
            drop(state);
            while let Some(frames) = self.frames(stream) {
                if writer.write_all(&frames).and_then(|()| writer.flush()).is_err() {
                    if lock(&self.state).stream == stream {
                        self.detach();
                    }
                    break;
                }
                self.tend();
            }
            drop(writer);
            state = lock(&self.state);
        }
    }

    /// Waits until there is something to say. `None` once the stream has been replaced.
    fn frames(&self, stream: u64) -> Option<Vec<u8>> {
        let (mut state, started) = (lock(&self.state), Instant::now());
        let unwritten = |state: &State| usize::try_from(state.written - state.confirmed).unwrap_or(usize::MAX);
        while state.stream == stream
            && unwritten(&state) == state.unconfirmed.len()
            && state.untold_bytes < CONFIRM_BYTES
            && let Some(left) = self.beat.checked_sub(started.elapsed())
        {
            state = self.wait(state, left);
        }
        if state.stream != stream {
            return None;
        }
        let mut room = CONFIRM_BYTES;
        let fits = |message: &&Arc<Vec<u8>>| {
            let left = room.saturating_sub(message.len());
            std::mem::replace(&mut room, left) > 0
        };
        let mut messages: Vec<_> = state.unconfirmed.range(unwritten(&state)..).take_while(fits).cloned().collect();
        state.written += messages.len() as u64;
        state.untold_bytes = 0;
        let received = state.received;
        drop(state);
        if messages.is_empty() {
            messages.push(Arc::default());
        }
        let mut frames = Vec::new();
        for message in messages {
            frames.extend(u32::try_from(message.len()).unwrap_or(u32::MAX).to_le_bytes());
            frames.extend(received.to_le_bytes());
            frames.extend_from_slice(&message);
        }
        Some(frames)
    }
}
