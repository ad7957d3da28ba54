//! What a run may ask of models, and what it has asked, in terms that are the same for every provider.

use std::ops::AddAssign;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::json::write_versioned;
use crate::names::SPENT;
use crate::{Error, Model, read_json};

/// What a run's agents may ask of their models.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    pub trial_limits: Limits,
    pub run_limits: Limits,
    /// A file whose prices win over the built-in ones.
    pub prices: Option<PathBuf>,
    /// Those that an agent may call beside its own.
    pub other_models: Vec<Model>,
}

/// `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Input, cached input included, plus output.
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub calls: Option<u64>,
}

/// The gateway's running count of model calls. A run's `spent.json` holds the count over all its legs, also of trials that
/// a kill or a retry left with no result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    /// Calls that the model answered.
    pub calls: u64,
    /// Calls that the provider failed or turned down.
    pub failed_calls: u64,
    pub tool_calls: u64,
    /// Cached tokens included. The three counts are `None` when calls were made and none reported its usage.
    pub input_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    /// Reasoning included.
    pub output_tokens: Option<u64>,
    /// Calls whose final usage never came. With any, the token counts are lower bounds.
    pub unmetered_calls: u64,
    /// `None` if any call had no price, no usage, or fees that the price table lacks.
    pub cost_usd: Option<f64>,
    /// The cost of the reported tokens that have a price, at the standard tier.
    pub known_cost_usd: f64,
    /// A guess at what the unmetered calls used, so that limits hold for them too.
    pub estimated_tokens: u64,
    pub estimated_cost_usd: f64,
}

impl Spent {
    /// `None` if the run has called no model.
    pub fn read(run: &Path) -> Result<Option<Self>, Error> {
        let file = run.join(SPENT);
        file.exists().then(|| read_json(&file)).transpose()
    }

    pub fn write(&self, run: &Path) -> Result<(), Error> {
        write_versioned(&run.join(SPENT), self)
    }
}

impl Default for Spent {
    fn default() -> Self {
        Self {
            calls: 0,
            failed_calls: 0,
            tool_calls: 0,
            input_tokens: Some(0),
            cached_tokens: Some(0),
            output_tokens: Some(0),
            unmetered_calls: 0,
            cost_usd: Some(0.0),
            known_cost_usd: 0.0,
            estimated_tokens: 0,
            estimated_cost_usd: 0.0,
        }
    }
}

impl AddAssign<&Self> for Spent {
    fn add_assign(&mut self, other: &Self) {
        let sum = |a: Option<u64>, b: Option<u64>| Some(a.unwrap_or(0).saturating_add(b.unwrap_or(0)));
        let is_known = self.input_tokens.is_some() && other.input_tokens.is_some();
        self.input_tokens = sum(self.input_tokens, other.input_tokens);
        self.cached_tokens = sum(self.cached_tokens, other.cached_tokens);
        self.output_tokens = sum(self.output_tokens, other.output_tokens);
        if !is_known && self.input_tokens == Some(0) {
            (self.input_tokens, self.cached_tokens, self.output_tokens) = (None, None, None);
        }
        self.calls += other.calls;
        self.failed_calls += other.failed_calls;
        self.tool_calls += other.tool_calls;
        self.unmetered_calls += other.unmetered_calls;
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(a, b)| add_dollars(a, b));
        self.known_cost_usd = add_dollars(self.known_cost_usd, other.known_cost_usd);
        self.estimated_tokens += other.estimated_tokens;
        self.estimated_cost_usd = add_dollars(self.estimated_cost_usd, other.estimated_cost_usd);
    }
}

/// Rounded, so that a sum reads 0.3 and meets a limit of 0.3.
pub fn add_dollars(a: f64, b: f64) -> f64 {
    ((a + b) * 1e10).round() / 1e10
}

impl Limits {
    /// What is left of them after `usage`, or the limit that it has reached, in words.
    pub fn less(&self, usage: &Spent) -> Result<Self, String> {
        if let Some(limit) = self.reached(usage, 0) {
            return Err(limit);
        }
        let tokens = [usage.input_tokens, usage.output_tokens].into_iter().flatten();
        let tokens = tokens.fold(usage.estimated_tokens, u64::saturating_add);
        Ok(Self {
            tokens: self.tokens.map(|most| most - tokens),
            cost_usd: self.cost_usd.map(|most| add_dollars(most, -usage.known_cost_usd - usage.estimated_cost_usd)),
            calls: self.calls.map(|most| most - usage.calls),
        })
    }

    /// The limit that `usage` has reached, in words, with `pending` more calls under way.
    pub fn reached(&self, usage: &Spent, pending: u64) -> Option<String> {
        let reported = usage.input_tokens.unwrap_or(0).saturating_add(usage.output_tokens.unwrap_or(0));
        let tokens = reported.saturating_add(usage.estimated_tokens);
        let cost = add_dollars(usage.known_cost_usd, usage.estimated_cost_usd);
        let note = if usage.estimated_tokens > 0 { ", in part by estimate" } else { "" };
        if let Some(most) = self.calls.filter(|&most| usage.calls + pending >= most) {
            Some(format!("limit of {most} model call{}", if most == 1 { "" } else { "s" }))
        } else if let Some(most) = self.tokens.filter(|&most| tokens >= most) {
            Some(format!("limit of {most} tokens ({tokens} used{note})"))
        } else {
            self.cost_usd.filter(|&most| cost >= most).map(|most| format!("limit of ${most} (${cost:.4} spent{note})"))
        }
    }
}
