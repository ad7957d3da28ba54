//! The end of a run: a row for each trial if they are few, a row for each task, and the faults.

use std::fmt::Write;

use console::style;
use sealrun_record::{Outcome, TrialSummary, Usage};
use sealrun_report::analysis::{Incidents, words};
use sealrun_runner::RunResult;
use sealrun_stats::{Rate, wilson};

use super::report::{RATE_HEADERS, errored_cell, passed_cell};
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::{count, hanging, safe_line, sentences, table};

const MAX_ROWS: usize = 20;
const MAX_FAULTS: usize = 5;
const MAX_CHECKS: usize = 3;

pub(crate) fn conclude(result: &RunResult, context: &Context) -> Status {
    context.answer(result, || render(result));
    status(result)
}

pub(super) fn status(result: &RunResult) -> Status {
    if result.trials.iter().all(TrialSummary::is_graded) { Status::Done } else { Status::NoVerdict }
}

pub(super) fn render(result: &RunResult) -> String {
    let trials = &result.trials;
    let mut sections = Vec::new();
    if trials.len() <= MAX_ROWS {
        let metered = trials.iter().any(|trial| trial.usage.is_some());
        let usage = if metered { &["CALLS", "TOKENS", "COST"][..] } else { &[] };
        sections.push(table(
            &[&["TRIAL", "RESULT", "SCORE", "TIME"], usage, &["NOTES"]].concat(),
            &trials.iter().map(|trial| trial_row(trial, metered)).collect::<Vec<_>>(),
        ));
    } else {
        let notes = tally(trials.iter().flat_map(|trial| &trial.notes.0).map(|note| &note.text), |note| *note);
        sections.push(
            notes
                .iter()
                .take(MAX_ROWS)
                .map(|(note, times)| count(*times, "trial") + ": " + &safe_line(note) + "\n")
                .collect(),
        );
    }
    let arms = group(trials.iter(), |trial| trial.id.rsplit_once('-').map(|(slug, _)| slug));
    let rows: Vec<_> = arms.iter().map(|arm| task_row(arm)).collect();
    sections.push(table(&[&["TASK", "AGENT"][..], &RATE_HEADERS].concat(), &rows));
    sections.push(sentences(&incidents(trials).sentences()));
    sections.push(render_ending(result));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The faults, the spending, and where the results are.
pub(super) fn render_ending(result: &RunResult) -> String {
    let (trials, mut sections) = (&result.trials, Vec::new());
    let faults = tally(trials.iter().filter_map(|trial| Some((trial, trial.fault()?))), |(trial, fault)| {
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
    if let Some(spent) = &result.spent {
        let _ = writeln!(ending, "Spent: {}.", spending(spent));
    }
    if let Some(abandoned) = &result.abandoned {
        let _ = writeln!(ending, "Of that, on trials that were interrupted or replaced: {}.", spending(abandoned));
    }
    if let Some(why) = &result.stopped {
        let _ = writeln!(ending, "The run stopped: {}", safe_line(why));
    }
    let _ = match trials.iter().filter(|trial| trial.outcome == Outcome::Cancelled).count() {
        0 => write!(ending, "Results are in {run}"),
        left => write!(ending, "{} did not finish. To go on: sealrun resume {run}", count(left, "trial")),
    };
    sections.push(ending);
    sections.join("\n")
}

/// The first item of each kind, and how many there are of that kind.
fn tally<T, K: std::hash::Hash + Eq>(items: impl Iterator<Item = T>, kind: impl Fn(&T) -> K) -> Vec<(T, usize)> {
    let first = |mut alike: Vec<T>| {
        let times = alike.len();
        (alike.swap_remove(0), times)
    };
    group(items, kind).into_iter().map(first).collect()
}

/// The items of each kind, in the order in which the kinds first appear.
fn group<T, K: std::hash::Hash + Eq>(items: impl Iterator<Item = T>, kind: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::new(), std::collections::HashMap::new());
    for item in items {
        let place = *places.entry(kind(&item)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(item);
    }
    groups
}

/// Calls, tokens and cost. A lower bound ends in `+`, and what is not known at all is `?`.
fn figures(usage: &Usage) -> [String; 3] {
    let counted = usage.counted();
    let mark = |figure: String, is_exact: bool, is_zero: bool| match (is_exact, is_zero) {
        (true, _) => figure,
        (false, false) => figure + "+",
        (false, true) => "?".into(),
    };
    let (tokens, cost) = (counted.input_tokens + counted.output_tokens, counted.cost_usd);
    let decimals = if cost < 0.1 { 4 } else { 2 };
    [
        usage.calls.map_or_else(|| "?".into(), |calls| calls.to_string()),
        mark(
            indicatif::HumanCount(tokens).to_string(),
            usage.input_tokens.and(usage.output_tokens).is_some(),
            tokens == 0,
        ),
        mark(format!("${cost:.decimals$}"), usage.cost_usd.is_some(), cost <= 0.0),
    ]
}

fn spending(usage: &Usage) -> String {
    let [calls, tokens, cost] = figures(usage);
    let cost = if cost == "?" { "at an unknown cost" } else { &cost };
    format!("{calls} model call{}, {tokens} tokens, {cost}", if usage.calls == Some(1) { "" } else { "s" })
}

fn trial_row(trial: &TrialSummary, metered: bool) -> Vec<String> {
    let result = match &trial.outcome {
        Outcome::Graded(grade) if grade.passed => style("passed").green(),
        Outcome::Graded(_) => style("failed").yellow(),
        Outcome::Errored(_) => style("errored").red(),
        Outcome::Cancelled => style("cancelled").dim(),
    };
    let mut notes = trial.notes.texts();
    let failed: Vec<&str> =
        trial.checks().iter().filter(|(_, value)| **value <= 0.0).map(|(name, _)| name.as_str()).collect();
    if !failed.is_empty() {
        let more =
            if failed.len() > MAX_CHECKS { format!(" and {} more", failed.len() - MAX_CHECKS) } else { String::new() };
        notes.push(format!("failed {}{more}", failed[..failed.len().min(MAX_CHECKS)].join(", ")));
    }
    let mut row = vec![trial.id.clone(), result.to_string(), score(trial.score()), format!("{:.2}s", trial.seconds)];
    if metered {
        row.extend(trial.usage.as_ref().map_or_else(|| ["-"; 3].map(String::from), figures));
    }
    row.push(safe_line(&notes.join("; ")));
    row
}

fn task_row(trials: &[&TrialSummary]) -> Vec<String> {
    let number =
        |wanted: &dyn Fn(&TrialSummary) -> bool| trials.iter().map(|trial| u32::from(wanted(trial))).sum::<u32>();
    let (graded, passes) = (number(&TrialSummary::is_graded), number(&|trial| trial.passed() == Some(true)));
    let rate = Rate { passes, trials: graded };
    let incidents = incidents(trials.iter().copied());
    let mean = (graded > 0).then(|| trials.iter().filter_map(|trial| trial.score()).sum::<f64>() / f64::from(graded));
    let errored = number(&|trial| trial.fault().is_some());
    let with = |name: &str, detail: &Option<String>| {
        safe_line(&detail.as_ref().map_or_else(|| name.into(), |detail| format!("{name} ({detail})")))
    };
    vec![
        with(&trials[0].task, &trials[0].condition),
        with(&trials[0].agent, &trials[0].model),
        passed_cell(passes, graded, &incidents),
        words::rate(rate.value(), wilson(passes, graded)),
        score(mean),
        errored_cell(errored, &incidents),
    ]
}

fn incidents<'a>(trials: impl IntoIterator<Item = &'a TrialSummary>) -> Incidents {
    let mut incidents = Incidents::default();
    for trial in trials {
        incidents.add(trial.cause(), &trial.replaced.0);
    }
    incidents
}

fn score(score: Option<f64>) -> String {
    score.map_or_else(|| "-".into(), |score| format!("{score:.3}"))
}
