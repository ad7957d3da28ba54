//! How a lease ended, which decides whether its trial is graded.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Each text is a sentence for people.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "reason", rename_all = "kebab-case")]
pub enum Ending {
    Fine,
    /// The agent asked for a call that its own limits did not allow.
    TrialBudget(String),
    /// The agent asked for a call that the run's limits did not allow.
    RunBudget(String),
    /// The provider failed, and no later call succeeded.
    Outage(String),
    /// The provider does not accept the key, or its account cannot pay.
    BadKey(String),
}

impl Ending {
    /// Whether the agent had its fair chance.
    pub fn is_graded(&self) -> bool {
        matches!(self, Self::Fine | Self::TrialBudget(_))
    }

    pub fn stops_run(&self) -> bool {
        matches!(self, Self::RunBudget(_) | Self::BadKey(_))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Fine => "fine",
            Self::TrialBudget(_) => "trial-budget",
            Self::RunBudget(_) => "run-budget",
            Self::Outage(_) => "outage",
            Self::BadKey(_) => "bad-key",
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fine => f.write_str("the trial is over"),
            Self::TrialBudget(text) | Self::RunBudget(text) | Self::Outage(text) | Self::BadKey(text) => {
                f.write_str(text)
            }
        }
    }
}
