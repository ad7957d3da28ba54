//! Deciding the band while trials come in.
//!
//! After c passes in n trials, a rate p is ruled out when (n + 1) × Binomial(c; n, p) ≤ 0.05. If p is the true rate,
//! the inverse of that product is a martingale that starts at 1, so the chance that it ever reaches 20 is at most 5%,
//! however often one looks. A wrong verdict needs the true rate to be ruled out.

use serde::Serialize;
use statrs::function::factorial::ln_binomial;

use crate::band::MOST_MORE_TRIALS;
use crate::{ALPHA, Band, BandVerdict, Interval, Rate, wilson};

/// How the number of trials was settled. That decides what they can show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stopping {
    /// Before any result was seen.
    #[default]
    Fixed,
    /// By looking at the results after each trial. Its intervals are wider, and hold wherever the trials stopped.
    Sequential,
}

impl Stopping {
    /// `None` with no trials.
    pub fn interval(self, rate: Rate) -> Option<Interval> {
        match self {
            Self::Fixed => wilson(rate.passes, rate.trials),
            Self::Sequential => interval(rate),
        }
    }

    pub fn verdict(self, band: Band, rate: Rate) -> BandVerdict {
        match self {
            Self::Fixed => band.verdict(rate),
            Self::Sequential => verdict(band, rate),
        }
    }

    /// Whether the verdict would be the same had the errored trials all passed, or all failed.
    pub fn is_robust(self, band: Band, rate: Rate, errored: u32) -> bool {
        let with = |passes| self.verdict(band, Rate { passes, trials: rate.trials + errored });
        [rate.passes, rate.passes + errored].map(with) == [self.verdict(band, rate); 2]
    }

    /// As [`Band::more_trials`], by this rule.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is from 0 to the number of trials")]
    pub fn more_trials(self, band: Band, rate: Rate) -> Option<u32> {
        if self == Self::Fixed {
            return band.more_trials(rate);
        }
        let seen = rate.value()?;
        let decides = |more: &u32| {
            let trials = rate.trials + more;
            verdict(band, Rate { passes: (seen * f64::from(trials)).round() as u32, trials }) != BandVerdict::Undecided
        };
        (0..=MOST_MORE_TRIALS).find(decides).filter(|more| *more > 0)
    }
}

/// Feed it verdicts in the order in which the trials were launched: those that finish first are not a fair sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SequentialBand {
    band: Band,
    rate: Rate,
    verdict: BandVerdict,
}

impl SequentialBand {
    pub fn new(band: Band) -> Self {
        Self { band, rate: Rate::default(), verdict: BandVerdict::Undecided }
    }

    /// Counts one graded trial. `Undecided` means go on. Once it has decided, later trials change nothing.
    pub fn observe(&mut self, passed: bool) -> BandVerdict {
        if self.verdict == BandVerdict::Undecided {
            self.rate = Rate { passes: self.rate.passes + u32::from(passed), trials: self.rate.trials + 1 };
            self.verdict = verdict(self.band, self.rate);
        }
        self.verdict
    }

    pub fn verdict(&self) -> BandVerdict {
        self.verdict
    }

    /// The trials that count: all of them, or those up to the decision.
    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// The rates that are not ruled out.
    pub fn interval(&self) -> Interval {
        interval(self.rate).unwrap_or((0.0, 1.0))
    }
}

fn verdict(Band { low, high }: Band, rate: Rate) -> BandVerdict {
    let Some(seen) = rate.value() else { return BandVerdict::Undecided };
    let above = |edge: f64| seen > edge && rules_out(rate, edge);
    let below = |edge: f64| seen < edge && rules_out(rate, edge);
    if above(high) {
        BandVerdict::TooEasy
    } else if below(low) {
        BandVerdict::TooHard
    } else if (low <= 0.0 || above(low)) && (high >= 1.0 || below(high)) {
        BandVerdict::Inside
    } else {
        BandVerdict::Undecided
    }
}

fn interval(rate: Rate) -> Option<Interval> {
    let seen = rate.value()?;
    let end = |mut outside: f64| {
        let mut inside = seen;
        for _ in 0..50 {
            let middle = f64::midpoint(inside, outside);
            *(if rules_out(rate, middle) { &mut outside } else { &mut inside }) = middle;
        }
        outside
    };
    Some((end(0.0), end(1.0)))
}

fn rules_out(Rate { passes, trials }: Rate, true_rate: f64) -> bool {
    let term = |count: u32, chance: f64| if count == 0 { 0.0 } else { f64::from(count) * chance.ln() };
    let binomial =
        ln_binomial(trials.into(), passes.into()) + term(passes, true_rate) + term(trials - passes, 1.0 - true_rate);
    (f64::from(trials) + 1.0).ln() + binomial <= ALPHA.ln()
}
