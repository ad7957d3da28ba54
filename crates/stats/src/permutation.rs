//! Tests that assume nothing about the shape of the scores.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::intervals::{difference_interval, paired_interval, variance};
use crate::shuffles::{Part, p_value};
use crate::{ALPHA, Difference, Interval, Test, mean, mean_interval, real, rerun_interval};

/// One task's trials under each of two conditions.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stratum {
    pub a: Vec<f64>,
    pub b: Vec<f64>,
}

/// What the values are. The p-value is the same for each; the interval is not.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Measure {
    /// 1 or 0.
    Binary,
    /// Scores in this range.
    Bounded(Interval),
    /// Such as seconds or tokens. With no range to go by, the interval is a point if no task's values vary.
    Numeric,
}

/// Compares two conditions within tasks, by shuffling the labels inside each task.
///
/// The difference is the mean of the tasks' differences, so each task counts once. It speaks of these exact tasks. A
/// task that lacks either side is left out. `None` if no task is left, or a value is not finite.
///
/// The p-value is exact where the shuffles can be counted. Otherwise it comes from 9,999 shuffles drawn with `seed`,
/// or, past 2,000 trials, from the normal distribution with the shuffles' variance.
pub fn stratified(strata: &[Stratum], measure: Measure, seed: u64) -> Option<Difference> {
    let strata: Vec<&Stratum> = strata.iter().filter(|it| !it.a.is_empty() && !it.b.is_empty()).collect();
    let a: Vec<&[f64]> = strata.iter().map(|it| it.a.as_slice()).collect();
    let b: Vec<&[f64]> = strata.iter().map(|it| it.b.as_slice()).collect();
    let centre = |side: &[&[f64]]| mean(&side.iter().filter_map(|values| mean(values)).collect::<Vec<_>>());
    let (of_a, of_b) = (centre(&a)?, centre(&b)?);
    let difference = Some(of_b - of_a).filter(|difference| difference.is_finite())?;
    let side = |side: &[&[f64]]| match (measure, side) {
        (Measure::Bounded(range), [only]) => mean_interval(only, range),
        (Measure::Bounded(range), _) => rerun_interval(side, range),
        _ => rerun_interval(side, (0.0, 1.0)),
    };
    let interval = match measure {
        Measure::Numeric => welch(&strata, difference)?,
        _ => difference_interval((of_a, side(&a)?), (of_b, side(&b)?)),
    };
    let parts: Vec<Part> = strata.iter().map(|it| Part::new(&it.a, &it.b)).collect();
    Some(Difference { difference, interval, p_value: p_value(&parts, seed), test: Test::Permutation })
}

/// The sign-flip test for pairs of values in `range`, such as each task's rate in two runs. It speaks of other pairs
/// of the same kind, and cannot reach 0.05 with fewer than six that differ. The p-value is found as in [`stratified`].
pub fn sign_flip(pairs: &[(f64, f64)], range: Interval, seed: u64) -> Option<Difference> {
    let changes: Vec<f64> = pairs.iter().map(|(a, b)| b - a).collect();
    let difference = mean(&changes).filter(|difference| difference.is_finite())?;
    let interval = paired_interval(&changes, range.1 - range.0, student(real(pairs.len() - 1).max(1.0))?)?;
    // Swapping the labels of a pair flips the sign of its difference.
    let parts: Vec<Part> = pairs.iter().map(|(a, b)| Part::new(&[*a], &[*b])).collect();
    Some(Difference { difference, interval, p_value: p_value(&parts, seed), test: Test::SignFlip })
}

/// Welch's interval, summed over the tasks.
fn welch(strata: &[&Stratum], difference: f64) -> Option<Interval> {
    // Each term is a share of the variance, with its degrees of freedom.
    let mut terms = Vec::new();
    for Stratum { a, b } in strata {
        let (in_a, in_b) = (real(a.len()), real(b.len()));
        match variance(a).zip(variance(b)) {
            Some((of_a, of_b)) => terms.extend([(of_a / in_a, in_a - 1.0), (of_b / in_b, in_b - 1.0)]),
            // A lone trial shows no spread. That of both sides together includes the effect, so it errs wide.
            None => terms.push((variance(&[&a[..], &b[..]].concat())? * (1.0 / in_a + 1.0 / in_b), in_a + in_b - 1.0)),
        }
    }
    let total: f64 = terms.iter().map(|(share, _)| share).sum();
    if total <= 0.0 {
        return Some((difference, difference));
    }
    let freedom = 1.0 / terms.iter().map(|(share, freedom)| (share / total).powi(2) / freedom).sum::<f64>();
    let reach = student(freedom)? * total.sqrt() / real(strata.len());
    Some((difference - reach, difference + reach))
}

/// The 97.5th percentile of Student's distribution.
fn student(freedom: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(1.0 - ALPHA / 2.0))
}
