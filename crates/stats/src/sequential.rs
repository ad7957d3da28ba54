//! Deciding the band while trials come in.
//!
//! After c passes in n trials, a rate p is ruled out when (n + 1) × Binomial(c; n, p) ≤ 0.05. If p is the true rate,
//! the inverse of that product is a martingale that starts at 1, so the chance that it ever reaches 20 is at most 5%,
//! however often one looks. A wrong verdict needs the true rate to be ruled out.

use statrs::function::factorial::ln_binomial;

use crate::{ALPHA, Band, BandVerdict, Interval, Rate};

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
            let (Band { low, high }, seen) = (self.band, self.rate.value().unwrap_or_default());
            let above = |edge: f64| seen > edge && self.rules_out(edge);
            let below = |edge: f64| seen < edge && self.rules_out(edge);
            self.verdict = if above(high) {
                BandVerdict::TooEasy
            } else if below(low) {
                BandVerdict::TooHard
            } else if (low <= 0.0 || above(low)) && (high >= 1.0 || below(high)) {
                BandVerdict::Inside
            } else {
                BandVerdict::Undecided
            };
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

    /// The rates that are not ruled out. It is wider than Wilson's, and holds whenever the trials were stopped.
    pub fn interval(&self) -> Interval {
        let Some(seen) = self.rate.value() else { return (0.0, 1.0) };
        let end = |mut outside: f64| {
            let mut inside = seen;
            for _ in 0..50 {
                let middle = f64::midpoint(inside, outside);
                *(if self.rules_out(middle) { &mut outside } else { &mut inside }) = middle;
            }
            outside
        };
        (end(0.0), end(1.0))
    }

    fn rules_out(&self, rate: f64) -> bool {
        let Rate { passes, trials } = self.rate;
        let term = |count: u32, chance: f64| if count == 0 { 0.0 } else { f64::from(count) * chance.ln() };
        let binomial =
            ln_binomial(trials.into(), passes.into()) + term(passes, rate) + term(trials - passes, 1.0 - rate);
        (f64::from(trials) + 1.0).ln() + binomial <= ALPHA.ln()
    }
}
