//! Turns the files in `/logs/verifier` into a verdict.
//!
//! The bytes are untrusted, since a grader runs the agent's code. Size, depth and count are bounded, and whatever a
//! message quotes is shortened and stripped of control codes. No verdict is an error, never a zero.

mod checks;
mod ctrf;
mod error;
mod junit;
mod report;
mod reward;
mod score;

use std::collections::BTreeMap;

use self::checks::{Check, Checks};
pub use self::error::VerdictError;
use self::report::Reports;
use self::reward::Reward;
pub use self::score::reaches;
pub(crate) use self::score::snapped;
use crate::model::Scoring;
use crate::text::quote;

/// The largest file that is read. A caller may cut a larger one to one byte more, and it is then refused as too large.
pub const MAX_VERDICT_FILE_BYTES: u64 = 16 << 20;

const MAX_CHECKS: usize = 50_000;
/// The most notes of one kind.
const MAX_NOTES: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    pub score: f64,
    pub passed: bool,
    pub checks: BTreeMap<String, f64>,
    /// What a reader should know about how the score came about.
    pub notes: Vec<String>,
}

/// Whether a file, by its path relative to `/logs/verifier`, is worth passing to [`read_verdict`].
pub fn may_hold_verdict(relative_path: &str) -> bool {
    relative_path == reward::TEXT_FILE || report::Format::of(relative_path).is_some()
}

/// Reads a verdict from `files`: paths relative to `/logs/verifier`, with their contents, in any order.
pub fn read_verdict(files: &[(String, Vec<u8>)], scoring: &Scoring) -> Result<Verdict, VerdictError> {
    let mut notes = Vec::new();
    let reward = reward::read(files, &mut notes)?;
    let wrote_reward_file = reward.is_some();
    let Reward { mut score, mut checks } = reward.unwrap_or_default();
    for number in score.iter_mut().chain(checks.values_mut()) {
        number.value = snapped(number.value, scoring);
    }
    let stated = score.map(|score| score::within_range("the score", &score, scoring)).transpose()?;

    let mut has_gaps = false;
    let mut checks = if checks.is_empty() {
        let Reports { mut tests, gaps } = match (report::read(files), stated) {
            (Ok(Some(reports)), _) => reports,
            (Ok(None), Some(_)) => Reports::default(),
            (Ok(None), None) if wrote_reward_file => return Err(VerdictError::NoScore),
            (Ok(None), None) => return Err(VerdictError::Missing),
            (Err(error), None) => return Err(error),
            (Err(error), Some(_)) => {
                notes.push(format!("no tests are listed, because {error}"));
                Reports::default()
            }
        };
        if tests.is_empty() && stated.is_none() {
            notes.push("the report holds no tests, so nothing has passed".to_owned());
            let checks = scoring.weights.keys().map(|name| (name.clone(), 0.0)).collect();
            return Ok(Verdict { score: 0.0, passed: false, checks, notes });
        }
        // A grader that states its reward has judged the reports itself.
        if stated.is_none() {
            has_gaps = !gaps.is_empty();
            notes.extend(gaps.iter().take(MAX_NOTES).map(|gap| format!("the trial does not pass, because {gap}")));
            tests.extend(gaps.iter().map(report::Gap::as_failed_test));
        }
        checks::from_tests(tests, scoring)
    } else {
        checks::from_reward(checks, scoring)
    };

    notes.extend(checks::gate(&mut checks, scoring));

    let score = stated.map_or_else(|| score::mean(&checks, scoring), Ok)?;
    let mut passed = reaches(score, scoring.pass_score) && !has_gaps;
    let unproven = unproven(&checks, scoring);
    if stated.is_some() && passed && !unproven.is_empty() {
        passed = false;
        notes.push("the trial does not pass despite its reward, because a declared check did not run".to_owned());
    }
    notes.extend(unproven);
    let checks = checks.into_iter().map(|(name, check)| (name, check.number.value)).collect();
    Ok(Verdict { score, passed, checks, notes })
}

/// Notes on the declared checks that were skipped or absent.
fn unproven(checks: &Checks, scoring: &Scoring) -> Vec<String> {
    let note = |name: &String| {
        let Check { not_run, .. } = checks.get(name)?;
        Some(format!("the declared check {} {} and counts as 0", quote(name), (*not_run)?))
    };
    let mut notes: Vec<_> = scoring.weights.keys().filter_map(note).collect();
    if notes.len() > MAX_NOTES {
        let more = notes.split_off(MAX_NOTES).len();
        notes.push(format!("{more} more declared checks did not run"));
    }
    notes
}
