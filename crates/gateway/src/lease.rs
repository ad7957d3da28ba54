//! One trial's right to call models.

use std::collections::HashMap;
use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::gateway::Run;
use crate::http::Server;
use crate::ledger::Ledger;
use crate::trajectory::Recorder;
use crate::{Ending, Limits, Model, Provider, Usage, control, front, lock};

/// Only a call that is still connecting takes any time to cut.
const CLOSING_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default)]
pub struct Terms {
    /// Empty for all of the run's.
    pub models: Vec<Model>,
    pub limits: Limits,
    /// Whether the provider may search and fetch for the agent.
    pub allow_web: bool,
    /// The program may ask for its Gemini model under another name. The first of `models` answers all the same.
    pub renames_model: bool,
    /// The program carries out what its model writes as text, and not only tool calls.
    pub acts_on_text: bool,
    /// Where to keep the trajectory, out of the agent's reach.
    pub trajectory: Option<PathBuf>,
    pub agent_name: String,
    pub agent_version: String,
    pub session_id: String,
    /// Tells the main conversation from the others, and is the only step if there is none.
    pub instruction: String,
}

#[derive(Debug, Clone)]
pub struct Account {
    pub usage: Usage,
    pub ending: Ending,
    /// The first few reasons why calls were turned down, by the gateway or as the agent's own mistake.
    pub refusals: Vec<String>,
    /// Why the gateway itself refused the agent's last request, if it did so before the model could act. An agent that
    /// then failed had no fair chance.
    pub last_refusal: Option<String>,
    /// The agent's time that went on the provider's faults, and on a long silence at the end.
    pub lost: std::time::Duration,
    /// Why the trajectory is missing or not whole.
    pub trajectory_error: Option<String>,
}

/// How the agent's program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProgramEnd {
    /// By its own choice, with any exit code.
    Exited,
    /// It had not, when it reached one of its limits.
    Running,
    /// By a signal, which one of its model's commands may have sent.
    Killed,
    /// The trial will have no score, whoever was at fault.
    Cancelled,
}

/// Dropping it closes it too.
pub struct Lease {
    pub(crate) trial: Arc<Trial>,
    server: Option<Server>,
    is_closed: bool,
}

pub(crate) struct Trial {
    pub(crate) run: Arc<Run>,
    pub(crate) terms: Terms,
    pub(crate) token: String,
    /// The trial's own, so that closing it cuts its calls and no others.
    pub(crate) clients: HashMap<Provider, ureq::Agent>,
    pub(crate) recorder: Recorder,
    pub(crate) ledger: Mutex<Ledger>,
    /// Signalled when a call lands or the lease ends.
    pub(crate) changed: Condvar,
    /// The size of the requests that are being served.
    pub(crate) bytes_held: AtomicUsize,
}

impl Lease {
    pub(crate) fn open(run: Arc<Run>, listener: Option<TcpListener>, terms: Terms) -> io::Result<Self> {
        let mut random = [0; 24];
        getrandom::getrandom(&mut random)?;
        let trial = Arc::new(Trial {
            token: format!("sealrun-{}", hex::encode(random)),
            clients: run
                .upstreams
                .iter()
                .map(|(&provider, upstream)| (provider, upstream.config.new_agent()))
                .collect(),
            recorder: Recorder::start(&terms, Arc::clone(&run.secrets))?,
            ledger: Mutex::new(Ledger::new()),
            changed: Condvar::new(),
            bytes_held: AtomicUsize::new(0),
            terms,
            run,
        });
        let stopped = {
            let mut ledger = lock(&trial.run.ledger);
            ledger.trials.retain(|trial| trial.strong_count() > 0);
            ledger.trials.push(Arc::downgrade(&trial));
            ledger.stopped.clone()
        };
        if let Some(ending) = stopped {
            trial.end(ending);
        }
        let mut lease = Self { trial: Arc::clone(&trial), server: None, is_closed: false };
        if let Some(listener) = listener {
            lease.server = Some(Server::start(listener, move |stream| front::serve(&trial, stream))?);
        }
        Ok(lease)
    }

    /// What the agent gets in place of a key.
    pub fn token(&self) -> &str {
        &self.trial.token
    }

    /// Why the lease is over, once it is. The agent can then do nothing more with it.
    pub fn ending(&self) -> Option<Ending> {
        lock(&self.trial.ledger).ending.clone()
    }

    /// Calls `listener` once, from any thread, when the lease ends other than by being closed.
    pub fn on_end(&self, listener: impl FnOnce() + Send + 'static) {
        let mut ledger = lock(&self.trial.ledger);
        if ledger.ending.is_none() {
            ledger.listeners.push(Box::new(listener));
        } else {
            drop(ledger);
            listener();
        }
    }

    /// Cuts the calls in flight. The trajectory is final on return.
    pub fn close(self) -> Account {
        self.close_after(ProgramEnd::Exited)
    }

    /// Like [`Self::close`]. Either may repeat two requests, to learn whose fault the last failure was.
    pub fn close_after(mut self, end: ProgramEnd) -> Account {
        self.shut(end)
    }

    fn shut(&mut self, end: ProgramEnd) -> Account {
        self.is_closed = true;
        let trial = &self.trial;
        let failure = lock(&trial.ledger).close(trial.run.settings.patience.stall);
        trial.changed.notify_all();
        self.server = None;
        trial.clients.values().cloned().for_each(ureq::Agent::shutdown);
        let landed = trial.changed.wait_timeout_while(lock(&trial.ledger), CLOSING_TIME, |ledger| ledger.is_busy());
        let ending = landed.unwrap_or_else(PoisonError::into_inner).0.ending.clone().unwrap_or(Ending::Fine);
        let ending = match failure {
            Some(failure) if failure.is_genuine(end) => Ending::Outage(failure.reason),
            Some(failure) => control::settle(trial, failure),
            None => ending,
        };
        let (usage, refusals, last_refusal, lost) = {
            let ledger = lock(&trial.ledger);
            (ledger.usage.clone(), ledger.refusals.clone(), ledger.last_refusal.clone(), ledger.lost)
        };
        let trajectory_error = trial.recorder.finish(&usage, &ending).err();
        Account { usage, ending, refusals, last_refusal, lost, trajectory_error }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_closed {
            self.shut(ProgramEnd::Cancelled);
        }
    }
}

impl Trial {
    /// The first ending stands, and is returned.
    pub(crate) fn end(&self, ending: Ending) -> Ending {
        let (ending, listeners) = {
            let mut ledger = lock(&self.ledger);
            (ledger.ending.get_or_insert(ending).clone(), std::mem::take(&mut ledger.listeners))
        };
        self.changed.notify_all();
        for listener in listeners {
            listener();
        }
        ending
    }

    /// Sleeps, unless the lease ends first.
    pub(crate) fn pause(&self, time: Duration) -> Result<(), Ending> {
        let woken = self.changed.wait_timeout_while(lock(&self.ledger), time, |ledger| ledger.ending.is_none());
        woken.unwrap_or_else(PoisonError::into_inner).0.ending.clone().map_or(Ok(()), Err)
    }
}
