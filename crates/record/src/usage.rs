//! What model calls used, as results show it.

use serde::{Deserialize, Serialize};

use crate::Spent;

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

impl From<&Spent> for Usage {
    fn from(usage: &Spent) -> Self {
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
    pub fn less<'a>(&self, parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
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
