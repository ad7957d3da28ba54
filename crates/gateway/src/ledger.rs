//! A trial's ledger: which calls may start, what they used, and whether the provider has let the agent down.

use std::collections::{HashMap, HashSet};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use crate::lease::Trial;
use crate::relay::ModelRequest;
use crate::sender::{ProgramTurns, Sender};
use crate::{Ending, ProgramEnd, Usage, lock};

/// Tokens and cost are known only after a call, so under a limit on either this bounds the overshoot.
const MAX_CALLS_AT_ONCE: u64 = 16;
const MAX_REFUSALS: usize = 20;
const MAX_FAULTS_IN_A_ROW: u32 = 500;

pub(crate) struct Ledger {
    pub(crate) usage: Usage,
    /// What counts against the trial's limits. A provider's faults do not, or they could turn an outage into a zero.
    charged: Usage,
    pub(crate) ending: Option<Ending>,
    pub(crate) listeners: Vec<Box<dyn FnOnce() + Send>>,
    pub(crate) refusals: Vec<String>,
    /// The latest refusal before the model could act, unless the model has answered since.
    pub(crate) last_refusal: Option<String>,
    /// The ids that the provider gave this trial, and which it may refer to.
    pub(crate) own_ids: HashSet<String>,
    /// The time between faults and the calls that recovered from them.
    pub(crate) lost: Duration,
    pub(crate) program_turns: ProgramTurns,
    /// The name under which a program that renames its model asks for it.
    pub(crate) model_alias: Option<String>,
    pub(crate) first_answered: Option<ModelRequest>,
    opened: Instant,
    last_answer: Option<Instant>,
    /// Each call in flight, with when it last heard from the provider.
    flights: HashMap<u64, (Instant, ModelRequest)>,
    /// Requests that are yet to be booked and recorded, let through or not.
    open_requests: usize,
    admitted: u64,
    /// The calls in flight that `charged` does not count yet.
    pending: u64,
    /// Of the program's own requests.
    trouble: Option<FailureStreak>,
    /// Of requests that a command may have sent. It proves nothing by itself.
    doubt: Option<FailureStreak>,
}

/// Faults that no call has yet recovered from.
struct FailureStreak {
    first: Instant,
    last: Instant,
    count: u32,
    latest: Failure,
}

pub(crate) struct Failure {
    pub(crate) request: ModelRequest,
    pub(crate) reason: String,
    /// The provider found fault with the request, so that trying again would not help.
    pub(crate) is_rejection: bool,
}

impl Failure {
    /// Whether it needs no experiment to show that the model did not stage it.
    pub(crate) fn is_genuine(&self, end: ProgramEnd) -> bool {
        match (self.request.origin.sender, end) {
            (Sender::Program, _) | (Sender::LikelyProgram, ProgramEnd::Exited) | (_, ProgramEnd::Cancelled) => true,
            // A program waits out an outage, but gives up at once on a rejection that was its own.
            (Sender::LikelyProgram, ProgramEnd::Running) => !self.is_rejection,
            (Sender::LikelyProgram, ProgramEnd::Killed) | (Sender::Unknown, _) => false,
        }
    }
}

/// A call that has been let through. It holds a place under the limits on calls until it is dropped.
pub(crate) struct CallInFlight<'a> {
    trial: &'a Trial,
    request: ModelRequest,
    number: u64,
    started: Instant,
    is_pending: bool,
}

/// Keeps a closing lease waiting until it is dropped.
pub(crate) struct OpenRequest<'a>(&'a Trial);

impl Ledger {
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
            program_turns: ProgramTurns::default(),
            model_alias: None,
            first_answered: None,
            opened: Instant::now(),
            last_answer: None,
            flights: HashMap::new(),
            open_requests: 0,
            admitted: 0,
            pending: 0,
            trouble: None,
            doubt: None,
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.open_requests > 0
    }

    /// The gateway turned a request down.
    pub(crate) fn refuse(&mut self, reason: &str) {
        // Once the model has acted, it may have brought the refusal about.
        if !self.program_turns.model_has_acted() {
            self.last_refusal = Some(reason.to_owned());
        }
        self.note_refusal(reason);
    }

    pub(crate) fn note_refusal(&mut self, reason: &str) {
        if self.refusals.len() < MAX_REFUSALS && !self.refusals.iter().any(|known| known == reason) {
            self.refusals.push(reason.to_owned());
        }
    }

    /// Ends the lease. If nothing else had ended it, returns the failure that no later call recovered from.
    pub(crate) fn close(&mut self, stall: Duration) -> Option<Failure> {
        self.listeners.clear();
        let stalled = self.stalled(stall);
        if self.ending.is_some() {
            return None;
        }
        self.ending = Some(Ending::Fine);
        let (trouble, doubt) = (self.trouble.take(), self.doubt.take());
        trouble.map(|trouble| trouble.latest).or(stalled).or(doubt.map(|doubt| doubt.latest))
    }

    /// An agent that timed out while it waited for a provider that hung has not failed.
    fn stalled(&mut self, stall: Duration) -> Option<Failure> {
        let (heard, request) = self.flights.values().max_by_key(|(heard, _)| *heard)?;
        let silence = self.last_answer.unwrap_or(*heard).max(*heard).elapsed();
        if silence >= stall && request.origin.sender != Sender::Unknown {
            self.lost += silence;
        }
        let is_stalled = silence * 2 > self.opened.elapsed() && (silence >= stall || self.last_answer.is_none());
        let reason = format!("the provider had sent nothing for {:.0} s when the trial ended", silence.as_secs_f64());
        is_stalled.then(|| Failure { request: request.clone(), reason, is_rejection: false })
    }
}

impl Trial {
    pub(crate) fn open_request(&self) -> OpenRequest<'_> {
        lock(&self.ledger).open_requests += 1;
        OpenRequest(self)
    }

    /// Lets a call through, or ends the lease.
    pub(crate) fn admit(&self, request: &ModelRequest) -> Result<CallInFlight<'_>, Ending> {
        let limits = [self.terms.limits, self.run.settings.run_limits];
        let is_metered = limits.iter().any(|limits| limits.tokens.is_some() || limits.cost_usd.is_some());
        let is_crowded =
            |ledger: &mut Ledger| is_metered && ledger.pending >= MAX_CALLS_AT_ONCE && ledger.ending.is_none();
        let mut ledger =
            self.changed.wait_while(lock(&self.ledger), is_crowded).unwrap_or_else(PoisonError::into_inner);
        let mut run = lock(&self.run.ledger);
        let own = self.terms.limits.reached(&ledger.charged, ledger.pending);
        let ending = (ledger.ending.clone())
            .or(own.map(|limit| Ending::TrialBudget(format!("the trial reached its {limit}"))))
            .or_else(|| run.stopped.clone())
            .or_else(|| self.run.spent(&run.usage, run.pending));
        if let Some(ending) = ending {
            if ending.stops_run() {
                run.stopped.get_or_insert(ending.clone());
            }
            drop((run, ledger));
            return Err(self.end(ending));
        }
        run.pending += 1;
        ledger.pending += 1;
        ledger.admitted += 1;
        let (number, started) = (ledger.admitted, Instant::now());
        ledger.flights.insert(number, (started, request.clone()));
        Ok(CallInFlight { trial: self, request: request.clone(), number, started, is_pending: true })
    }
}

impl CallInFlight<'_> {
    pub(crate) fn heard(&self) {
        if let Some((heard, _)) = lock(&self.trial.ledger).flights.get_mut(&self.number) {
            *heard = Instant::now();
        }
    }

    /// Books what an attempt used, and returns the trial's total.
    pub(crate) fn charge(&mut self, usage: &Usage, is_agents_own: bool) -> Usage {
        let mut ledger = lock(&self.trial.ledger);
        let mut run = lock(&self.trial.run.ledger);
        run.usage += usage;
        ledger.usage += usage;
        if is_agents_own {
            ledger.charged += usage;
        }
        if usage.calls > 0 && std::mem::take(&mut self.is_pending) {
            run.pending -= 1;
            ledger.pending -= 1;
        }
        ledger.usage.clone()
    }

    /// The provider worked, if only to say that the conversation cannot go on.
    pub(crate) fn served(&self) {
        let mut ledger = lock(&self.trial.ledger);
        (ledger.last_answer, ledger.last_refusal) = (Some(Instant::now()), None);
        // A call that was already under way, such as one for a title, is no recovery from another's fault.
        if let Some(trouble) = ledger.trouble.take_if(|trouble| trouble.last <= self.started) {
            ledger.lost += self.started - trouble.first;
        } else if let Some(doubt) = &ledger.doubt
            && doubt.latest.request.request.body == self.request.request.body
        {
            // The same request failed before, so it was not bound to.
            let waited = self.started.saturating_duration_since(doubt.first);
            ledger.lost += waited;
        }
        ledger.doubt.take_if(|doubt| doubt.last <= self.started);
    }

    /// The provider failed. `is_abandoned` says that the agent no longer waits for this call.
    pub(crate) fn failed(&self, reason: &str, is_rejection: bool, is_abandoned: bool) {
        let mut ledger = lock(&self.trial.ledger);
        if is_abandoned && ledger.last_answer > Some(self.started) {
            return;
        }
        let now = Instant::now();
        let latest = Failure { request: self.request.clone(), reason: reason.to_owned(), is_rejection };
        let is_doubtful = !latest.is_genuine(ProgramEnd::Running);
        let slot = if is_doubtful { &mut ledger.doubt } else { &mut ledger.trouble };
        // After a 400, Claude Code tries again with other settings. The first failure is the one that is known to be its.
        let holds_programs = slot.as_ref().is_some_and(|known| known.latest.request.origin.sender != Sender::Unknown);
        if holds_programs && self.request.origin.sender == Sender::Unknown {
            return;
        }
        let is_same_request =
            |trouble: &FailureStreak| trouble.latest.request.request.body == self.request.request.body;
        let earlier = slot.take().filter(|trouble| !is_doubtful || is_same_request(trouble));
        let (first, count) = earlier.map_or((now, 1), |trouble| (trouble.first, trouble.count + 1));
        *slot = Some(FailureStreak { first, last: now, count, latest });
        drop(ledger);
        let has_lasted = now - first >= self.trial.run.settings.patience.outage || count >= MAX_FAULTS_IN_A_ROW;
        if has_lasted && !is_doubtful {
            self.trial.end(Ending::Outage(reason.to_owned()));
        }
    }

    /// The call goes to the provider now, after any wait.
    pub(crate) fn depart(&mut self) {
        self.started = Instant::now();
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        lock(&self.0.ledger).open_requests -= 1;
        self.0.changed.notify_all();
    }
}

impl Drop for CallInFlight<'_> {
    fn drop(&mut self) {
        let mut ledger = lock(&self.trial.ledger);
        ledger.flights.remove(&self.number);
        if self.is_pending {
            ledger.pending -= 1;
            lock(&self.trial.run.ledger).pending -= 1;
        }
        self.trial.changed.notify_all();
    }
}
