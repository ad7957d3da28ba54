//! A trial's ledger: which calls may start, what they used, and whether the provider has let the agent down.

use std::collections::{HashMap, HashSet};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use crate::lease::Trial;
use crate::{Ending, Usage, lock};

/// Tokens and cost are known only after a call, so under a limit on either this bounds the overshoot.
const MAX_CALLS_AT_ONCE: u64 = 16;
const MAX_REFUSALS: usize = 20;
const MAX_FAULTS_IN_A_ROW: u32 = 500;

pub(crate) struct Book {
    pub(crate) usage: Usage,
    /// What counts against the trial's limits. A provider's faults do not, or they could turn an outage into a zero.
    charged: Usage,
    pub(crate) ending: Option<Ending>,
    pub(crate) listeners: Vec<Box<dyn FnOnce() + Send>>,
    pub(crate) refusals: Vec<String>,
    /// The latest refusal, unless the model has answered since.
    pub(crate) last_refusal: Option<String>,
    /// The ids that the provider gave this trial, and which it may refer to.
    pub(crate) own_ids: HashSet<String>,
    /// The time between faults and the calls that recovered from them.
    pub(crate) lost: Duration,
    opened: Instant,
    last_answer: Option<Instant>,
    /// When each call in flight last heard from the provider.
    flights: HashMap<u64, Instant>,
    /// Requests that are yet to be booked and recorded, let through or not.
    visits: usize,
    admitted: u64,
    /// The calls in flight that `charged` does not count yet.
    pending: u64,
    trouble: Option<Trouble>,
}

/// Faults that no call has yet recovered from.
struct Trouble {
    first: Instant,
    last: Instant,
    count: u32,
    reason: String,
}

/// A call that has been let through. It holds a place under the limits on calls until it is dropped.
pub(crate) struct Flight<'a> {
    trial: &'a Trial,
    number: u64,
    started: Instant,
    is_pending: bool,
}

/// Keeps a closing lease waiting until it is dropped.
pub(crate) struct Visit<'a>(&'a Trial);

impl Book {
    pub(crate) fn new() -> Self {
        Self {
            usage: Usage::default(),
            charged: Usage::default(),
            ending: None,
            listeners: Vec::new(),
            refusals: Vec::new(),
            last_refusal: None,
            own_ids: HashSet::new(),
            lost: Duration::ZERO,
            opened: Instant::now(),
            last_answer: None,
            flights: HashMap::new(),
            visits: 0,
            admitted: 0,
            pending: 0,
            trouble: None,
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.visits > 0
    }

    /// The gateway turned a request down.
    pub(crate) fn refuse(&mut self, reason: &str) {
        self.last_refusal = Some(reason.to_owned());
        self.note_refusal(reason);
    }

    pub(crate) fn note_refusal(&mut self, reason: &str) {
        if self.refusals.len() < MAX_REFUSALS && !self.refusals.iter().any(|known| known == reason) {
            self.refusals.push(reason.to_owned());
        }
    }

    pub(crate) fn close(&mut self, stall: Duration) -> Ending {
        self.listeners.clear();
        // An agent that timed out while it waited for a provider that hung has not failed.
        let silence =
            self.flights.values().copied().max().map(|heard| self.last_answer.unwrap_or(heard).max(heard).elapsed());
        self.lost += silence.filter(|&silence| silence >= stall).unwrap_or_default();
        let stalled = silence
            .filter(|&silence| silence * 2 > self.opened.elapsed() && (silence >= stall || self.last_answer.is_none()))
            .map(|silence| {
                format!("the provider had sent nothing for {:.0} s when the trial ended", silence.as_secs_f64())
            });
        let outage = self.trouble.take().map(|trouble| trouble.reason).or(stalled);
        self.ending.get_or_insert(outage.map_or(Ending::Fine, Ending::Outage)).clone()
    }
}

impl Trial {
    pub(crate) fn visit(&self) -> Visit<'_> {
        lock(&self.book).visits += 1;
        Visit(self)
    }

    /// Lets a call through, or ends the lease.
    pub(crate) fn admit(&self) -> Result<Flight<'_>, Ending> {
        let limits = [self.terms.limits, self.run.settings.run_limits];
        let is_metered = limits.iter().any(|limits| limits.tokens.is_some() || limits.cost_usd.is_some());
        let is_crowded = |book: &mut Book| is_metered && book.pending >= MAX_CALLS_AT_ONCE && book.ending.is_none();
        let mut book = self.changed.wait_while(lock(&self.book), is_crowded).unwrap_or_else(PoisonError::into_inner);
        let mut run = lock(&self.run.book);
        let own = self.terms.limits.reached(&book.charged, book.pending);
        let ending = (book.ending.clone())
            .or(own.map(|limit| Ending::TrialBudget(format!("the trial reached its {limit}"))))
            .or_else(|| run.stopped.clone())
            .or_else(|| self.run.spent(&run.usage, run.pending));
        if let Some(ending) = ending {
            if ending.stops_run() {
                run.stopped.get_or_insert(ending.clone());
            }
            drop((run, book));
            return Err(self.end(ending));
        }
        run.pending += 1;
        book.pending += 1;
        book.admitted += 1;
        let (number, started) = (book.admitted, Instant::now());
        book.flights.insert(number, started);
        Ok(Flight { trial: self, number, started, is_pending: true })
    }
}

impl Flight<'_> {
    pub(crate) fn heard(&self) {
        lock(&self.trial.book).flights.insert(self.number, Instant::now());
    }

    /// Books what an attempt used, and returns the trial's total.
    pub(crate) fn charge(&mut self, usage: &Usage, is_agents_own: bool) -> Usage {
        let mut book = lock(&self.trial.book);
        let mut run = lock(&self.trial.run.book);
        run.usage += usage;
        book.usage += usage;
        if is_agents_own {
            book.charged += usage;
        }
        if usage.calls > 0 && std::mem::take(&mut self.is_pending) {
            run.pending -= 1;
            book.pending -= 1;
        }
        book.usage.clone()
    }

    /// The provider worked, if only to say that the request was wrong.
    pub(crate) fn served(&self) {
        let mut book = lock(&self.trial.book);
        (book.last_answer, book.last_refusal) = (Some(Instant::now()), None);
        // A call that was already under way, such as one for a title, is no recovery from another's fault.
        if let Some(trouble) = book.trouble.take_if(|trouble| trouble.last <= self.started) {
            book.lost += self.started - trouble.first;
        }
    }

    /// The provider failed. `is_abandoned` says that the agent no longer waits for this call.
    pub(crate) fn failed(&self, reason: &str, is_abandoned: bool) {
        let mut book = lock(&self.trial.book);
        if is_abandoned && book.last_answer > Some(self.started) {
            return;
        }
        let now = Instant::now();
        let (first, count) = book.trouble.as_ref().map_or((now, 1), |trouble| (trouble.first, trouble.count + 1));
        book.trouble = Some(Trouble { first, last: now, count, reason: reason.to_owned() });
        drop(book);
        if now - first >= self.trial.run.settings.patience.outage || count >= MAX_FAULTS_IN_A_ROW {
            self.trial.end(Ending::Outage(reason.to_owned()));
        }
    }

    /// The call goes to the provider now, after any wait.
    pub(crate) fn depart(&mut self) {
        self.started = Instant::now();
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        lock(&self.0.book).visits -= 1;
        self.0.changed.notify_all();
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let mut book = lock(&self.trial.book);
        book.flights.remove(&self.number);
        if self.is_pending {
            book.pending -= 1;
            lock(&self.trial.run.book).pending -= 1;
        }
        self.trial.changed.notify_all();
    }
}
