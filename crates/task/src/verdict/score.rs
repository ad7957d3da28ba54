//! The weighted mean, computed so that rounding never decides whether a trial passes.

use super::VerdictError;
use super::checks::Checks;
use super::reward::Number;
use crate::model::Scoring;
use crate::text::quote;

/// Far above the error of summing the weights, and far below any difference that an author intends.
const ROUNDING: f64 = 1e-12;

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
    let mean = sum / total;
    // Weights of 0.1 and 0.7 out of 1 must reach a pass score of 0.8.
    let is_on_the_mark = (mean - scoring.pass_score).abs() <= ROUNDING * scoring.pass_score.abs();
    let mean = if is_on_the_mark { scoring.pass_score } else { mean };
    // However little a failed check weighs, it keeps the score below full marks.
    Ok(mean.max(least).min(most.next_down()))
}
