//! The range of pass rates that an author wants, and what a finished batch of trials says about it.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use statrs::function::beta::beta_reg;

use crate::{Interval, Rate, Z, wilson};

/// Past this, "more trials" is no useful advice.
pub(crate) const MOST_MORE_TRIALS: u32 = 1000;

/// Both edges are inside it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Band {
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BandVerdict {
    Inside,
    TooEasy,
    TooHard,
    Undecided,
}

/// Where the true rate lies, from a flat prior. The three add up to 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct BandChances {
    pub too_hard: f64,
    pub inside: f64,
    pub too_easy: f64,
}

impl Default for Band {
    fn default() -> Self {
        Self { low: 0.3, high: 0.7 }
    }
}

impl Band {
    /// Decides by the Wilson interval. That holds for one look: to look after each trial, use
    /// [`crate::SequentialBand`].
    pub fn verdict(self, rate: Rate) -> BandVerdict {
        wilson(rate.passes, rate.trials).map_or(BandVerdict::Undecided, |interval| self.place(interval))
    }

    pub fn place(self, (low, high): Interval) -> BandVerdict {
        if low > self.high {
            BandVerdict::TooEasy
        } else if high < self.low {
            BandVerdict::TooHard
        } else if low >= self.low && high <= self.high {
            BandVerdict::Inside
        } else {
            BandVerdict::Undecided
        }
    }

    pub fn chances(self, rate: Rate) -> Option<BandChances> {
        rate.value()?;
        let (a, b) = (f64::from(rate.passes) + 1.0, f64::from(rate.trials - rate.passes) + 1.0);
        let below = |edge: f64| beta_reg(a, b, edge.clamp(0.0, 1.0));
        let (too_hard, up_to_high) = (below(self.low), below(self.high));
        Some(BandChances { too_hard, inside: (up_to_high - too_hard).max(0.0), too_easy: 1.0 - up_to_high })
    }

    /// How many more trials would decide, if the rate stayed as it is. `None` if it is decided already, or so near an
    /// edge that a thousand would not do.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is from 1 to 1000")]
    pub fn more_trials(self, rate: Rate) -> Option<u32> {
        let value = rate.value().filter(|_| self.verdict(rate) == BandVerdict::Undecided)?;
        // The number of trials at which an end of the Wilson interval reaches the edge.
        let clearing = |edge: f64| Z * Z * edge * (1.0 - edge) / (value - edge).powi(2).max(f64::MIN_POSITIVE);
        let needed = if value > self.high {
            clearing(self.high)
        } else if value < self.low {
            clearing(self.low)
        } else {
            clearing(self.low).max(clearing(self.high))
        };
        let more = (needed.ceil() - f64::from(rate.trials)).max(1.0);
        (more <= f64::from(MOST_MORE_TRIALS)).then_some(more as u32)
    }
}

impl BandChances {
    /// The three, from the likeliest.
    pub fn ranked(self) -> [(BandVerdict, f64); 3] {
        let mut all = [
            (BandVerdict::Inside, self.inside),
            (BandVerdict::TooEasy, self.too_easy),
            (BandVerdict::TooHard, self.too_hard),
        ];
        all.sort_by(|one, other| other.1.total_cmp(&one.1));
        all
    }
}

/// Reads `30..70`, `30%..70%`, `30-70` or `0.3..0.7`.
impl FromStr for Band {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.trim().trim_end_matches('%').trim_end().replace(',', ".").parse::<f64>().ok();
        let edges = text.split_once("..").or_else(|| text.split_once(['-', '–']));
        let (low, high) = edges
            .and_then(|(low, high)| number(low).zip(number(high)))
            .ok_or("write two pass rates in percent, such as 30..70")?;
        let whole = if high <= 1.0 && !text.contains('%') { 1.0 } else { 100.0 };
        if !(0.0 <= low && low < high && high <= whole) {
            return Err("the edges must be from 0 to 100, the lower one first, such as 30..70".into());
        }
        if whole > 1.0 && 0.0 < low && low < 1.0 && !text.contains('%') {
            return Err(format!("{low} could be a share or a percentage; write {low}%..{high}% if it is a percentage"));
        }
        Ok(Self { low: low / whole, high: high / whole })
    }
}

impl fmt::Display for Band {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |edge: f64| (edge * 1e6).round() / 1e4;
        write!(formatter, "{}% to {}%", percent(self.low), percent(self.high))
    }
}

impl fmt::Display for BandVerdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Inside => "inside the band",
            Self::TooEasy => "too easy",
            Self::TooHard => "too hard",
            Self::Undecided => "undecided",
        })
    }
}
