//! `trajectory.json` in ATIF, made from the traffic. A thread of its own keeps it up to date, so no call waits for it.

mod atif;
mod conversations;

use std::fs;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use self::conversations::Conversations;
use crate::secret::Secrets;
use crate::wire::{Answer, Wire};
use crate::{Ending, Terms, Usage, lock};

/// A request, and whatever came of it.
pub(crate) struct Exchange {
    pub(crate) wire: Wire,
    pub(crate) model: String,
    pub(crate) request: Value,
    pub(crate) asked: Timestamp,
    pub(crate) answered: Option<Answered>,
}

pub(crate) struct Answered {
    pub(crate) answer: Answer,
    pub(crate) cost_usd: Option<f64>,
    pub(crate) is_whole: bool,
    /// The trial's usage so far.
    pub(crate) total: Usage,
}

enum Update {
    Exchange(Box<Exchange>, Timestamp),
    End(Usage, Ending),
}

pub(crate) struct Recorder {
    sender: Option<SyncSender<Update>>,
    writer: Mutex<Option<JoinHandle<Result<(), String>>>>,
}

impl Recorder {
    pub(crate) fn start(terms: &Terms, secrets: Arc<Secrets>) -> io::Result<Self> {
        let Some(file) = terms.trajectory.clone() else { return Ok(Self { sender: None, writer: Mutex::new(None) }) };
        let (conversations, (sender, receiver)) = (Conversations::new(terms.clone()), mpsc::sync_channel(16));
        let writer = thread::Builder::new()
            .name("trajectory".into())
            .spawn(move || keep(conversations, &receiver, &file, &secrets))?;
        Ok(Self { sender: Some(sender), writer: Mutex::new(Some(writer)) })
    }

    pub(crate) fn record(&self, exchange: Exchange) {
        self.send(Update::Exchange(Box::new(exchange), Timestamp::now()));
    }

    /// Writes the file for the last time.
    pub(crate) fn finish(&self, usage: &Usage, ending: &Ending) -> Result<(), String> {
        self.send(Update::End(usage.clone(), ending.clone()));
        let writer = lock(&self.writer).take();
        writer.map_or(Ok(()), |writer| writer.join().unwrap_or_else(|_| Err("the trajectory's writer crashed".into())))
    }

    fn send(&self, update: Update) {
        if let Some(sender) = &self.sender {
            let _ = sender.send(update);
        }
    }
}

fn keep(
    mut conversations: Conversations,
    updates: &Receiver<Update>,
    file: &Path,
    secrets: &Secrets,
) -> Result<(), String> {
    let (mut is_stale, mut due) = (true, Instant::now());
    loop {
        if is_stale && Instant::now() >= due {
            let started = Instant::now();
            // An error here comes up again at the end, if it lasts.
            let _ = write(&conversations, file, secrets);
            // However long the file grows, writing it takes a twentieth of the time at most.
            (is_stale, due) = (false, Instant::now() + started.elapsed() * 20);
        }
        match updates.recv_timeout(if is_stale { due.saturating_duration_since(Instant::now()) } else { Duration::MAX })
        {
            Ok(Update::Exchange(exchange, time)) => {
                conversations.add(*exchange, time);
                is_stale = true;
            }
            Ok(Update::End(usage, ending)) => {
                (conversations.usage, conversations.ending) = (usage, Some(ending));
                break;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    write(&conversations, file, secrets).map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    if conversations.is_full() {
        Err(format!("{} is not whole: it reached its limit of size", file.display()))
    } else {
        Ok(())
    }
}

fn write(conversations: &Conversations, file: &Path, secrets: &Secrets) -> io::Result<()> {
    // By way of a `Value`, whose keys are sorted.
    let mut bytes = serde_json::to_vec_pretty(&serde_json::to_value(atif::document(conversations))?)?;
    bytes.push(b'\n');
    let draft = file.with_extension("json.part");
    fs::write(&draft, secrets.mask(&bytes))?;
    fs::rename(draft, file)
}
