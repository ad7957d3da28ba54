//! What model calls used: a trial's, and a run's over all its legs.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sealrun_gateway::Gateway;
use serde::{Deserialize, Serialize};

use crate::{Error, FORMAT, store};

const LEDGER: &str = "spent.json";
/// A kill loses the count of at most this much of a run.
const LEDGER_INTERVAL: Duration = Duration::from_millis(50);

/// A figure is `None` unless it is known for every call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Cached ones included.
    pub input_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// Those that were answered.
    pub calls: Option<u64>,
    pub tool_calls: Option<u64>,
    /// Lower bounds, where tokens or cost are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_least: Option<Counted>,
}

/// The sums over those calls for which they are known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counted {
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}

impl From<&sealrun_gateway::Usage> for Usage {
    fn from(usage: &sealrun_gateway::Usage) -> Self {
        let exact = |tokens: Option<u64>| tokens.filter(|_| usage.unmetered_calls == 0);
        let counted = Counted {
            input_tokens: usage.input_tokens.unwrap_or(0),
            cached_tokens: usage.cached_tokens.unwrap_or(0),
            output_tokens: usage.output_tokens.unwrap_or(0),
            cost_usd: usage.known_cost_usd,
        };
        Self {
            input_tokens: exact(usage.input_tokens),
            cached_tokens: exact(usage.cached_tokens),
            output_tokens: exact(usage.output_tokens),
            cost_usd: usage.cost_usd,
            calls: Some(usage.calls),
            tool_calls: Some(usage.tool_calls),
            at_least: (usage.unmetered_calls > 0 || usage.cost_usd.is_none()).then_some(counted),
        }
    }
}

impl Usage {
    /// The exact figures, or their lower bounds.
    pub fn counted(&self) -> Counted {
        self.at_least.unwrap_or(Counted {
            input_tokens: self.input_tokens.unwrap_or(0),
            cached_tokens: self.cached_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            cost_usd: self.cost_usd.unwrap_or(0.0),
        })
    }

    /// What is left of a total without these parts of it, if any call is.
    pub(crate) fn less<'a>(&self, parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let (mut rest, mut calls, mut tool_calls) = (self.counted(), self.calls?, self.tool_calls?);
        for part in parts {
            let counted = part.counted();
            rest.input_tokens = rest.input_tokens.saturating_sub(counted.input_tokens);
            rest.cached_tokens = rest.cached_tokens.saturating_sub(counted.cached_tokens);
            rest.output_tokens = rest.output_tokens.saturating_sub(counted.output_tokens);
            rest.cost_usd = (rest.cost_usd - counted.cost_usd).max(0.0);
            calls = calls.saturating_sub(part.calls.unwrap_or(0));
            tool_calls = tool_calls.saturating_sub(part.tool_calls.unwrap_or(0));
        }
        (calls > 0).then(|| Self {
            input_tokens: self.input_tokens.and(Some(rest.input_tokens)),
            cached_tokens: self.cached_tokens.and(Some(rest.cached_tokens)),
            output_tokens: self.output_tokens.and(Some(rest.output_tokens)),
            cost_usd: self.cost_usd.and(Some(rest.cost_usd)),
            calls: Some(calls),
            tool_calls: Some(tool_calls),
            at_least: self.at_least.and(Some(rest)),
        })
    }
}

/// `spent.json`: all that a run has used, also in trials that a kill or a retry left with no result.
pub(crate) struct Ledger(PathBuf);

#[derive(Serialize, Deserialize)]
struct Entry {
    format: u32,
    #[serde(flatten)]
    usage: sealrun_gateway::Usage,
}

impl Ledger {
    pub(crate) fn of(run: &Path) -> Self {
        Self(run.join(LEDGER))
    }

    pub(crate) fn read(&self) -> Result<Option<sealrun_gateway::Usage>, Error> {
        if !self.0.exists() {
            return Ok(None);
        }
        let hint = "restore it, or remove it to let the run's limits count from zero";
        let entry: Entry = store::read_json(&self.0).map_err(|error| Error::refused(error.to_string(), hint))?;
        Ok(Some(entry.usage))
    }

    /// Keeps the file up with the gateway while `work` runs.
    pub(crate) fn keep<T>(&self, gateway: &Gateway, work: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        let follow = move || {
            let mut written = None;
            loop {
                let is_last = ended.recv_timeout(LEDGER_INTERVAL) != Err(RecvTimeoutError::Timeout);
                let usage = gateway.usage();
                let now = Some(Usage::from(&usage));
                // A disk that refuses this also errors the trials, and the next round tries again.
                if now != written && store::write_json(&self.0, &Entry { format: FORMAT, usage }).is_ok() {
                    written = now;
                }
                if is_last {
                    return;
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(follow);
            let _running = running;
            work()
        })
    }
}
