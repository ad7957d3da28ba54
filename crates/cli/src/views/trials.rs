//! The end of a run: a row for each trial if they are few, a row for each task, and the faults.

use std::fmt::Write;

use console::style;
use sealrun_runner::{Outcome, RunResult, TrialSummary};

use crate::context::Context;
use crate::failure::Status;
use crate::terminal::{count, hanging, safe_line, table};

const MAX_ROWS: usize = 20;
const MAX_FAULTS: usize = 5;
const MAX_CHECKS: usize = 3;

pub(crate) fn conclude(result: &RunResult, context: &Context) -> Status {
    context.answer(result, || render(result));
    if result.trials.iter().all(|trial| trial.outcome == Outcome::Graded) { Status::Done } else { Status::NoVerdict }
}

fn render(result: &RunResult) -> String {
    let trials = &result.trials;
    let mut sections = Vec::new();
    if trials.len() <= MAX_ROWS {
        sections.push(table(
            &["TRIAL", "RESULT", "SCORE", "TIME", "NOTES"],
            &trials.iter().map(trial_row).collect::<Vec<_>>(),
        ));
    } else {
        let notes = tally(trials.iter().flat_map(|trial| &trial.notes), |note| *note);
        sections.push(
            notes
                .iter()
                .take(MAX_ROWS)
                .map(|(note, times)| count(*times, "trial") + ": " + &safe_line(note) + "\n")
                .collect(),
        );
    }
    let slug = |trial: &TrialSummary| trial.id.rsplit_once('-').map(|(slug, _)| slug.to_owned());
    let rows: Vec<_> = trials.chunk_by(|one, other| slug(one) == slug(other)).map(task_row).collect();
    sections.push(table(&["TASK", "AGENT", "PASSED", "PASS RATE (95%)", "MEAN SCORE", "ERRORED"], &rows));

    let faults = tally(trials.iter().filter_map(|trial| Some((trial, trial.fault.as_ref()?))), |(trial, fault)| {
        fault.message.replace(&trial.id, "")
    });
    for ((trial, fault), times) in faults.iter().take(MAX_FAULTS) {
        let others = if *times > 1 { format!(" and {} more", times - 1) } else { String::new() };
        let mut text =
            format!("{} {}{others}: {}\n", style("errored:").red().bold(), trial.id, hanging(&fault.message, 2));
        if let Some(log) = &fault.log {
            let _ = writeln!(text, "  | {}", crate::terminal::safe(log).replace('\n', "\n  | "));
        }
        if let Some(hint) = &fault.hint {
            let _ = writeln!(text, "{} {}", style("hint:").cyan().bold(), hanging(hint, 6));
        }
        sections.push(text);
    }
    let run = safe_line(&result.run.to_string_lossy());
    let mut ending = String::new();
    if faults.len() > MAX_FAULTS {
        let _ = writeln!(
            ending,
            "{} not shown; see each trial's result.json.",
            count(faults.len() - MAX_FAULTS, "other fault")
        );
    }
    for name in &result.stand_ins {
        let _ = writeln!(ending, "Ran on a stand-in for {}.", safe_line(name));
    }
    let _ = match trials.iter().filter(|trial| trial.outcome == Outcome::Cancelled).count() {
        0 => write!(ending, "Results are in {run}"),
        left => write!(ending, "{} did not finish. To go on: sealrun resume {run}", count(left, "trial")),
    };
    sections.push(ending);
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The first item of each kind, and how many there are of that kind.
fn tally<T, K: std::hash::Hash + Eq>(items: impl Iterator<Item = T>, kind: impl Fn(&T) -> K) -> Vec<(T, usize)> {
    let (mut firsts, mut places) = (Vec::new(), std::collections::HashMap::new());
    for item in items {
        let place = *places.entry(kind(&item)).or_insert(firsts.len());
        if place == firsts.len() {
            firsts.push((item, 0));
        }
        firsts[place].1 += 1;
    }
    firsts
}

fn trial_row(trial: &TrialSummary) -> Vec<String> {
    let result = match (trial.outcome, trial.passed) {
        (Outcome::Graded, Some(true)) => style("passed").green(),
        (Outcome::Graded, _) => style("failed").yellow(),
        (Outcome::Errored, _) => style("errored").red(),
        (Outcome::Cancelled, _) => style("cancelled").dim(),
    };
    let mut notes = trial.notes.clone();
    let failed: Vec<&str> =
        trial.checks.iter().filter(|(_, value)| **value <= 0.0).map(|(name, _)| name.as_str()).collect();
    if !failed.is_empty() {
        let more =
            if failed.len() > MAX_CHECKS { format!(" and {} more", failed.len() - MAX_CHECKS) } else { String::new() };
        notes.push(format!("failed {}{more}", failed[..failed.len().min(MAX_CHECKS)].join(", ")));
    }
    vec![
        trial.id.clone(),
        result.to_string(),
        score(trial.score),
        format!("{:.2}s", trial.seconds),
        safe_line(&notes.join("; ")),
    ]
}

fn task_row(trials: &[TrialSummary]) -> Vec<String> {
    let number =
        |wanted: &dyn Fn(&TrialSummary) -> bool| trials.iter().map(|trial| u32::from(wanted(trial))).sum::<u32>();
    let (graded, passes) =
        (number(&|trial| trial.outcome == Outcome::Graded), number(&|trial| trial.passed == Some(true)));
    let rate = sealrun_stats::wilson(passes, graded).map_or_else(
        || "-".into(),
        |(low, high)| {
            // Rounded outwards, and never to "all" or "none" from anything less.
            let rate = (100.0 * f64::from(passes) / f64::from(graded)).round();
            let rate = if passes == 0 || passes == graded { rate } else { rate.clamp(1.0, 99.0) };
            format!("{rate}% ({}-{}%)", (100.0 * low).floor(), (100.0 * high).ceil())
        },
    );
    let mean = (graded > 0).then(|| trials.iter().filter_map(|trial| trial.score).sum::<f64>() / f64::from(graded));
    let errored = number(&|trial| trial.outcome == Outcome::Errored).to_string();
    vec![
        safe_line(&trials[0].task),
        safe_line(&trials[0].agent),
        format!("{passes}/{graded}"),
        rate,
        score(mean),
        errored,
    ]
}

fn score(score: Option<f64>) -> String {
    score.map_or_else(|| "-".into(), |score| format!("{score:.3}"))
}
