//! What can be said from counts of passes alone.

use statrs::function::beta::beta_reg;
use statrs::function::factorial::ln_binomial;

use crate::intervals::{difference_interval, paired_interval};
use crate::{Difference, Test, Z, real, wilson};

/// Passes among graded trials.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rate {
    pub passes: u32,
    pub trials: u32,
}

impl Rate {
    pub fn value(self) -> Option<f64> {
        (self.trials > 0 && self.passes <= self.trials).then(|| f64::from(self.passes) / f64::from(self.trials))
    }
}

/// The chance that at least one of `k` trials passes. `None` with fewer than `k` trials.
pub fn pass_at_k(rate: Rate, k: u32) -> Option<f64> {
    pass_hat_k(Rate { passes: rate.trials.checked_sub(rate.passes)?, ..rate }, k).map(|all_fail| 1.0 - all_fail)
}

/// The chance that all of `k` trials pass. `None` with fewer than `k` trials.
pub fn pass_hat_k(rate: Rate, k: u32) -> Option<f64> {
    let next = |drawn: u32| f64::from(rate.passes.saturating_sub(drawn)) / f64::from(rate.trials - drawn);
    ((1..=rate.trials).contains(&k) && rate.passes <= rate.trials).then(|| (0..k).map(next).product())
}

/// The chance of `hits` marked items among `drawn` of `all`.
pub(crate) fn hypergeometric(all: u64, marked: u64, drawn: u64, hits: u64) -> f64 {
    let Some(misses) = drawn.checked_sub(hits) else { return 0.0 };
    (ln_binomial(marked, hits) + ln_binomial(all - marked, misses) - ln_binomial(all, drawn)).exp()
}

/// The chance that two unrelated checks, which fail in `one` and in `other` of the trials, fail together in at least
/// `both` of them.
pub fn overlap_chance(trials: u32, one: u32, other: u32, both: u32) -> f64 {
    let (all, marked, drawn) = (trials.into(), one.min(trials).into(), other.min(trials).into());
    (both..=one.min(other)).map(|hits| hypergeometric(all, marked, drawn, hits.into())).sum::<f64>().min(1.0)
}

/// Fisher's exact test for two independent sets of trials, with Newcombe's interval.
pub fn fisher(a: Rate, b: Rate) -> Option<Difference> {
    let side = |rate: Rate| rate.value().zip(wilson(rate.passes, rate.trials));
    let (of_a, of_b) = (side(a)?, side(b)?);
    let (all, passes) = (u64::from(a.trials) + u64::from(b.trials), u64::from(a.passes) + u64::from(b.passes));
    let chance = |hits: u32| hypergeometric(all, passes, b.trials.into(), hits.into());
    // Tables that are equally likely differ by rounding.
    let seen = chance(b.passes) * (1.0 + 1e-7);
    let p_value = (0..=b.trials).map(chance).filter(|chance| *chance <= seen).sum::<f64>();
    let p_value = if p_value > 1.0 - 1e-9 { 1.0 } else { p_value };
    let interval = difference_interval(of_a, of_b);
    Some(Difference { difference: of_b.0 - of_a.0, interval, p_value, test: Test::Fisher })
}

/// The exact McNemar test. Each pair says whether A passed, and whether B did.
pub fn mcnemar(pairs: &[(bool, bool)]) -> Option<Difference> {
    let changes: Vec<f64> = pairs.iter().map(|(a, b)| f64::from(i8::from(*b) - i8::from(*a))).collect();
    let interval = paired_interval(&changes, 1.0, Z)?;
    let count = |wanted: (bool, bool)| real(pairs.iter().filter(|pair| **pair == wanted).count());
    let (gained, lost) = (count((false, true)), count((true, false)));
    let p_value =
        if (gained - lost).abs() <= 1.0 { 1.0 } else { 2.0 * beta_reg(gained.max(lost), gained.min(lost) + 1.0, 0.5) };
    Some(Difference { difference: (gained - lost) / real(pairs.len()), interval, p_value, test: Test::Mcnemar })
}

/// Holm's correction for making several tests. The adjusted p-values are in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|one, other| p_values[*one].total_cmp(&p_values[*other]));
    let (mut adjusted, mut highest) = (vec![1.0; p_values.len()], 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max((p_values[index] * real(p_values.len() - rank)).min(1.0));
        adjusted[index] = highest;
    }
    adjusted
}
