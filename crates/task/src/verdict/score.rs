//! Comparing scores and taking their weighted mean, so that rounding never decides whether a trial passes.

use super::VerdictError;
use super::checks::Checks;
use super::reward::Number;
use crate::model::Scoring;
use crate::text::quote;

/// How far rounding can take a sum from this mark. It is far above the error of adding weights, and far below any
/// difference that an author intends.
fn rounding_at(mark: f64) -> f64 {
    const RELATIVE: f64 = 1e-12;
    if mark == 0.0 { RELATIVE } else { RELATIVE * mark.abs() }
}

/// Whether `score` is at least `mark`, allowing for rounding: 0.7 + 0.1 + 0.1 + 0.1 reaches 1.
pub fn reaches(score: f64, mark: f64) -> bool {
    score >= mark - rounding_at(mark)
}

/// The pass score or the end of the range that `value` misses only by rounding, or else `value` itself.
pub(crate) fn snapped(value: f64, scoring: &Scoring) -> f64 {
    let marks = [scoring.pass_score, scoring.range.1, scoring.range.0];
    if marks.contains(&value) {
        return value;
    }
    marks.into_iter().find(|mark| (value - mark).abs() <= rounding_at(*mark)).unwrap_or(value)
}

pub(super) fn within_range(what: &str, number: &Number, scoring: &Scoring) -> Result<f64, VerdictError> {
    let (low, high) = scoring.range;
    if (low..=high).contains(&number.value) {
        Ok(number.value)
    } else {
        Err(VerdictError::OutOfRange { what: what.to_owned(), value: number.written.clone(), low, high })
    }
}

pub(super) fn mean(checks: &Checks, scoring: &Scoring) -> Result<f64, VerdictError> {
    let (mut sum, mut total) = (0.0, 0.0);
    let (mut least, mut most) = (f64::INFINITY, f64::NEG_INFINITY);
    for (name, check) in checks.iter().filter(|(_, check)| check.weight > 0.0) {
        let value = within_range(&format!("the check {}", quote(name)), &check.number, scoring)?;
        sum += check.weight * value;
        total += check.weight;
        (least, most) = (least.min(value), most.max(value));
    }
    if total == 0.0 {
        return Err(VerdictError::NoWeight);
    }
    if least >= most {
        return Ok(most);
    }
    // However little a failed check weighs, it keeps the score from reaching full marks.
    let short_of_most = most - 2.0 * rounding_at(most);
    Ok(snapped(sum / total, scoring).min(short_of_most).max(least))
}
