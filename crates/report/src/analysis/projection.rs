//! What planned axes would do to a task's scores.
//!
//! Each graded trial is replayed under every combination of the new axes failing. An axis that fails takes its checks
//! with it, independently of the other axes and of how the trial went.

use std::collections::BTreeMap;
use std::str::FromStr;

use sealrun_stats::real;
use sealrun_task::reaches;

use super::words::{self, listed, percent};
use super::{Figures, PlannedAxis, Projection, ScoreChance, rates};
use crate::sources::Trial;

pub(super) const MOST_AXES: usize = 8;
const MOST_SCORES_NAMED: usize = 4;

/// Reads `NAME:RATE:CHECKS`, such as `retries:40%:login,+2`. `+2` is two new checks, and no CHECKS is `+1`.
impl FromStr for PlannedAxis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write NAME:FAILURE_RATE:CHECKS, such as retries:40%:login,+2";
        let mut parts = text.splitn(3, ':').map(str::trim);
        let (name, rate) = parts.next().filter(|name| !name.is_empty()).zip(parts.next()).ok_or(FORM)?;
        let number: f64 = rate.trim_end_matches('%').trim().replace(',', ".").parse().map_err(|_| FORM)?;
        if rate == "1" {
            return Err("a failure rate of 1 is ambiguous; write 1% or 100%".into());
        }
        let failure_rate = if rate.ends_with('%') || number > 1.0 { number / 100.0 } else { number };
        if !(0.0..=1.0).contains(&failure_rate) {
            return Err("the failure rate must be from 0% to 100%".into());
        }
        let mut axis = Self { name: name.into(), failure_rate, checks: Vec::new(), new_checks: 0 };
        for check in parts.next().unwrap_or("+1").split(',').map(str::trim) {
            match check.strip_prefix('+').map(str::parse::<u16>) {
                Some(Ok(new @ 1..)) => axis.new_checks = axis.new_checks.saturating_add(new.into()),
                None if !check.is_empty() => axis.checks.push(check.into()),
                _ => return Err(FORM.into()),
            }
        }
        Ok(axis)
    }
}

/// `None` if the task has no verdict, or lacks a check that an axis names.
pub(super) fn project(
    trials: &[&Trial],
    figures: &Figures,
    axes: &[PlannedAxis],
    pass_score: Option<f64>,
) -> Option<Projection> {
    let graded: Vec<(&Trial, f64)> =
        rates::counting(trials).filter_map(|trial| Some((trial, trial.score()?))).collect();
    let is_known = |check: &String| graded.iter().any(|(trial, _)| trial.checks.contains_key(check));
    if axes.is_empty() || !axes.iter().flat_map(|axis| &axis.checks).all(is_known) {
        return None;
    }
    let (measured, (low, high)) = figures.pass_rate.zip(figures.interval)?;
    let passing = graded.iter().filter(|(trial, _)| trial.passed() == Some(true));
    let (_, top) = rates::score_range(trials);
    let needed = pass_score.unwrap_or_else(|| passing.map(|(_, score)| *score).fold(top, f64::min));
    // Scores are scaled by it.
    let top = if top > 0.0 { top } else { 1.0 };
    // Such a grader gives nothing for a trial that passes some checks.
    let is_strict = graded.iter().all(|(_, score)| *score <= 0.0 || *score >= top)
        && graded.iter().any(|(trial, score)| *score <= 0.0 && trial.checks.values().any(|value| *value > 0.0));

    let (mut chances, mut pass_rate, mut all_hold) = (BTreeMap::new(), 0.0, 1.0);
    for failing in 0..1_u32 << axes.len() {
        let fails = |place: usize| failing >> place & 1 == 1;
        let failed: Vec<&PlannedAxis> = axes.iter().enumerate().filter(|it| fails(it.0)).map(|it| it.1).collect();
        let of_axis = |(place, axis): (usize, &PlannedAxis)| {
            if fails(place) { axis.failure_rate } else { 1.0 - axis.failure_rate }
        };
        let of_combination: f64 = axes.iter().enumerate().map(of_axis).product();
        all_hold = if failing == 0 { of_combination } else { all_hold };
        let chance = of_combination / real(graded.len());
        for (trial, score) in graded.iter().filter(|_| chance > 0.0) {
            let score = if is_strict {
                score * f64::from(failed.is_empty())
            } else {
                top * rescore(trial, score / top, axes, &failed)
            };
            let withheld = trial.passed() == Some(false) && trial.score().is_some_and(|own| reaches(own, needed));
            pass_rate += if reaches(score, needed) && !withheld { chance } else { 0.0 };
            #[expect(clippy::cast_possible_truncation, reason = "scores that agree to six places are one score")]
            let key = (score * 1e6).round() as i64;
            chances.entry(key).or_insert(ScoreChance { score, chance: 0.0 }).chance += chance;
        }
    }
    // Passes survive at least when no new axis fails, which is all there is to go by if none were seen.
    let surviving = if measured > 0.0 { pass_rate / measured } else { all_hold };
    let scores: Vec<ScoreChance> = chances.into_values().collect();
    let mut projection = Projection {
        axes: axes.to_vec(),
        pass_rate,
        interval: ((low * surviving).min(pass_rate), (high * surviving).max(pass_rate).min(1.0)),
        mean_score: scores.iter().map(|it| it.score * it.chance).sum(),
        scores,
        summary: Vec::new(),
    };
    projection.summary = sentences(&projection, is_strict);
    Some(projection)
}

/// The mean over the old checks and the new. A task with no checks has its score as its only one.
fn rescore(trial: &Trial, score: f64, axes: &[PlannedAxis], failed: &[&PlannedAxis]) -> f64 {
    let is_lost = |name: &String| failed.iter().any(|axis| axis.checks.contains(name));
    let earned: f64 = trial.checks.values().sum();
    let lost: f64 = trial.checks.iter().filter(|(name, _)| is_lost(name)).map(|(_, value)| value).sum();
    let kept = if earned > 0.0 { 1.0 - lost / earned } else { 1.0 };
    let old = real(trial.checks.len().max(1));
    let new: f64 = axes.iter().map(|axis| f64::from(axis.new_checks)).sum();
    let new_lost: f64 = failed.iter().map(|axis| f64::from(axis.new_checks)).sum();
    (score * kept * old + new - new_lost) / (old + new)
}

fn sentences(projection: &Projection, is_strict: bool) -> Vec<String> {
    let axes = projection.axes.iter().map(|axis| format!("{} failing {}", axis.name, percent(axis.failure_rate)));
    let mut likeliest = projection.scores.clone();
    likeliest.sort_by(|one, other| other.chance.total_cmp(&one.chance));
    let scores = likeliest.iter().take(MOST_SCORES_NAMED);
    let scores: Vec<_> =
        scores.map(|it| format!("{} in {} of trials", words::score(it.score), percent(it.chance))).collect();
    vec![
        format!(
            "Projection, not a measurement: with {} of the time, the mean score would be {} and the pass rate {} ({}).",
            listed(&axes.collect::<Vec<_>>()),
            words::score(projection.mean_score),
            percent(projection.pass_rate),
            words::span(projection.interval)
        ),
        format!("The likeliest scores would be {}.", listed(&scores)),
        format!(
            "It assumes that new axes fail independently of each other and of today's failures, and that {}.",
            if is_strict { "the score stays all or nothing" } else { "checks weigh the same" }
        ),
    ]
}
