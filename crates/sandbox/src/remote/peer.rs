//! The host's end of the link to one guest. Whatever the guest says is checked: the agent may have taken it over.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sealrun_guest::link::{Greeting, Link, broken};
use sealrun_guest::lock;
use sealrun_guest::message::{Piece, Request, Terms, ToGuest, ToHost};
use sealrun_guest::wire::Wire;

use super::channel::Channels;
use crate::command::TICK;
use crate::error::{Doing, Error};
use crate::provider::{Stream, lease};
use crate::traffic::Conversations;
use crate::{Cancel, scratch};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a guest that is within reach may work on one call without a word.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_MESSAGE_CHARS: usize = 500;

type Closer = Arc<dyn Fn() + Send + Sync>;

pub(super) struct Peer {
    pub(super) link: Link,
    pub(super) channels: Channels,
    pub(super) heard: Mutex<Option<Conversations>>,
    /// Set by the first call, or by failure.
    pub(super) wanted: OnceLock<()>,
    /// For how long, in all, the provider could open no stream.
    pub(super) out_of_reach: Mutex<Duration>,
    terms: Terms,
    secret: u128,
    cancel: Cancel,
    next_id: AtomicU64,
    calls: Mutex<HashMap<u64, SyncSender<ToHost>>>,
    /// A stream on which the guest has yet to answer.
    unanswered: Mutex<Option<(Instant, Closer)>>,
    reached: AtomicBool,
    greeted: OnceLock<Result<bool, Error>>,
    fate: OnceLock<Error>,
}

impl std::fmt::Debug for Peer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Peer").field("terms", &self.terms).finish_non_exhaustive()
    }
}

pub(super) fn misbehaved(how: &io::Error) -> Error {
    Error::Provider {
        message: format!("the sandbox's guest broke the rules: {how}"),
        hint: "if SEALRUN_GUEST is set, name the guest program of this release".into(),
    }
}

/// A call that is under way.
pub(super) struct Call<'a> {
    peer: &'a Peer,
    pub(super) id: u64,
    replies: Receiver<ToHost>,
    last_word: Instant,
    /// How long the work itself may take.
    pub(super) takes: Duration,
}

impl Peer {
    pub(super) fn new(terms: Terms, cancel: Cancel) -> Result<Arc<Self>, Error> {
        let (channels, heard, wanted, next_id, calls, unanswered, reached, greeted, fate) = Default::default();
        let (link, secret) = (Link::new(lease()), scratch::random()?);
        Ok(Arc::new(Self {
            link,
            channels,
            heard,
            wanted,
            out_of_reach: Mutex::default(),
            terms,
            secret,
            cancel,
            next_id,
            calls,
            unanswered,
            reached,
            greeted,
            fate,
        }))
    }

    /// Waits until the guest is ready. Returns whether its commands are confined to their own processes.
    pub(super) fn greet(&self) -> Result<bool, Error> {
        let hello = || self.ask(Request::Hello { terms: self.terms.clone() }).doing("start the sandbox's guest");
        self.greeted.get_or_init(hello).as_ref().copied().map_err(Error::again)
    }

    /// Its id is known before the request is sent.
    pub(super) fn call(&self) -> Call<'_> {
        let (id, (sender, replies)) = (self.next_id.fetch_add(1, Ordering::SeqCst), mpsc::sync_channel(2));
        lock(&self.calls).insert(id, sender);
        self.wanted.get_or_init(|| ());
        Call { peer: self, id, replies, last_word: Instant::now(), takes: Duration::ZERO }
    }

    pub(super) fn ask<T: Wire>(&self, request: Request) -> io::Result<T> {
        self.ask_for(request, &mut |_| Err(broken("it sent what was not asked for")))
    }

    pub(super) fn ask_for<T: Wire>(
        &self,
        request: Request,
        each: &mut dyn FnMut(Piece) -> io::Result<()>,
    ) -> io::Result<T> {
        let mut call = self.call();
        call.send(request);
        loop {
            if let Some(value) = call.poll(each)? {
                return Ok(value);
            }
        }
    }

    /// Reads a stream until it ends, and returns why. It fails if the guest never answered on it.
    pub(super) fn serve(self: &Arc<Self>, stream: Stream) -> io::Result<io::Error> {
        let Stream { mut reader, mut writer, close } = stream;
        let close = Closer::from(close);
        *lock(&self.unanswered) = Some((Instant::now(), close.clone()));
        let mut exchange = || {
            self.check()?;
            Greeting { secret: self.secret, received: self.link.received() }.write(&mut writer)?;
            Greeting::read(&mut reader)
        };
        let greeting = exchange().inspect_err(|_| close());
        *lock(&self.unanswered) = None;
        let received = greeting?.received;
        self.reached.store(true, Ordering::SeqCst);
        Ok(match self.link.attach(writer, Box::new(move || close()), received) {
            Ok(()) => self.link.read(reader, &mut |message| self.deliver(message)),
            Err(error) => error,
        })
    }

    fn deliver(self: &Arc<Self>, message: &[u8]) -> io::Result<()> {
        match ToHost::decode(message).ok_or_else(|| broken("it sent a malformed message"))? {
            reply @ (ToHost::Pieces { id, .. } | ToHost::Done { id, .. } | ToHost::Failed { id, .. }) => {
                let caller = lock(&self.calls).get(&id).cloned();
                // A caller that has given up needs no reply.
                let _ = caller.map(|caller| caller.send(reply));
            }
            ToHost::Flow { channel, flow } => self.channels.deliver(channel, flow)?,
            ToHost::Accepted { port, channel } => self.accept(port, channel)?,
            ToHost::Segment { bytes } => lock(&self.heard).iter_mut().for_each(|heard| heard.add(&bytes.0)),
        }
        Ok(())
    }

    pub(super) fn was_reached(&self) -> bool {
        self.reached.load(Ordering::SeqCst)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.fate.get().is_some()
    }

    fn check(&self) -> io::Result<()> {
        self.fate.get().map_or(Ok(()), |fate| Err(io::Error::other(fate.again())))
    }

    /// Tells the guest to exit, without waiting.
    pub(super) fn quit(&self) {
        let _ = self.fate.set(Error::Lost);
        self.link.send_now(&ToGuest::Quit);
    }

    /// Every call fails from now on, with the first reason given.
    pub(super) fn fail(&self, reason: Error) {
        let _ = self.fate.set(reason);
        self.wanted.get_or_init(|| ());
        self.link.end();
        self.give_up_greeting(Duration::ZERO);
        self.channels.close_all();
    }

    fn give_up_greeting(&self, after: Duration) {
        let overdue = lock(&self.unanswered).take_if(|(since, _)| since.elapsed() >= after);
        if let Some((_, close)) = overdue {
            close();
        }
    }
}

impl Call<'_> {
    pub(super) fn send(&self, request: Request) {
        self.peer.link.send_now(&ToGuest::Call { id: self.id, request });
    }

    /// Waits for a moment. `None` until the result is there.
    pub(super) fn poll<T: Wire>(&mut self, each: &mut dyn FnMut(Piece) -> io::Result<()>) -> io::Result<Option<T>> {
        let peer = self.peer;
        if peer.cancel.is_cancelled() {
            return Err(io::Error::other(Error::Cancelled));
        }
        match self.replies.recv_timeout(TICK) {
            Ok(ToHost::Pieces { pieces, .. }) => {
                let mut rest = &pieces.0[..];
                while !rest.is_empty() {
                    each(Piece::take_from(&mut rest).ok_or_else(|| broken("its guest sent a malformed answer"))?)?;
                    self.last_word = Instant::now();
                }
            }
            Ok(ToHost::Done { value, .. }) => {
                return T::decode(&value.0).map(Some).ok_or_else(|| broken("its guest sent a malformed result"));
            }
            Ok(ToHost::Failed { errno, message, .. }) => {
                // Linux and macOS agree on the lowest numbers.
                let known = errno.filter(|errno| (1..=34).contains(errno)).map(io::Error::from_raw_os_error);
                let message: String =
                    message.chars().filter(|letter| !letter.is_control()).take(MAX_MESSAGE_CHARS).collect();
                return Err(io::Error::new(known.map_or(io::ErrorKind::Other, |known| known.kind()), message));
            }
            Ok(_) | Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                peer.check()?;
                peer.link.tend();
                peer.give_up_greeting(GREETING_TIMEOUT);
                // How long a container may wait for its turn is the provider's matter.
                if !peer.was_reached() {
                    self.last_word = Instant::now();
                }
                if self.last_word.elapsed() > self.takes.saturating_add(lease() + ANSWER_TIMEOUT) {
                    peer.fail(Error::Lost);
                }
            }
        }
        Ok(None)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        lock(&self.peer.calls).remove(&self.id);
    }
}
