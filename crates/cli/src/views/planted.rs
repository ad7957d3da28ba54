//! What `plant` made of each commit.

use std::collections::BTreeMap;
use std::path::Path;

use console::style;
use sealrun_repo::{PlantOutcome, Planted, Selection};

use crate::terminal::{count, safe, safe_line, table};

const SUBJECT_CHARS: usize = 60;

pub(crate) fn render(all: &[Planted], selection: &Selection, out: Option<&Path>) -> String {
    let is_scan = matches!(selection, Selection::Scan { .. });
    let (good, bad): (Vec<_>, Vec<_>) = all.iter().partition(|planted| planted.reason.is_none());
    let mut parts = Vec::new();
    if !good.is_empty() {
        let rows: Vec<_> = good.iter().map(|planted| row(planted)).collect();
        let first = if out.is_some() { ["TASK", "FAILING", "GREEN"] } else { ["COMMIT", "DATE", "FILES"] };
        parts.push(table(&[&first[..], &["LINES", "FROM"]].concat(), &rows));
    }
    for planted in &good {
        let dir = safe_line(planted.dir.as_deref().unwrap_or_default());
        parts
            .extend(planted.notes.iter().map(|note| format!("{} {dir}: {}", style("note:").yellow(), safe_line(note))));
    }
    // Most commits of a history are no fixes, so a scan only counts those.
    let (counted, told): (Vec<_>, Vec<_>) =
        bad.into_iter().partition(|planted| is_scan && planted.outcome == PlantOutcome::Rejected);
    for Planted { commit, subject, outcome, reason, .. } in told {
        let verdict = if *outcome == PlantOutcome::Rejected { "makes no task" } else { "could not be tried" };
        let reason = safe(reason.as_deref().unwrap_or_default());
        parts.push(format!("{} ({}) {}: {reason}", &commit[..10], short(subject), style(verdict).red().bold()));
    }
    if !counted.is_empty() {
        parts.push(tally(&counted));
    }
    let found = if is_scan { format!(" of {}", count(all.len(), "commit")) } else { String::new() };
    parts.extend(match out.map(|out| safe_line(&out.to_string_lossy())) {
        _ if good.is_empty() => is_scan.then(|| format!("No task was made{found}.")),
        Some(out) => Some(format!(
            "Made {}{found}. Next:\n\n  sealrun audit {out}",
            count(good.iter().filter(|planted| planted.outcome == PlantOutcome::Planted).count(), "task")
        )),
        None => Some(format!(
            "{}{found} look good. To run their tests and write the tasks, add --test COMMAND --from IMAGE --out DIR.",
            good.len()
        )),
    });
    parts.iter().map(|part| part.trim_end()).collect::<Vec<_>>().join("\n\n")
}

fn row(planted: &Planted) -> Vec<String> {
    let mut row = match (&planted.dir, planted.outcome) {
        (Some(dir), PlantOutcome::Exists) => vec![format!("{} (as it was)", safe_line(dir)), "-".into(), "-".into()],
        (Some(dir), _) => vec![safe_line(dir), planted.failing.len().to_string(), planted.passing.to_string()],
        (None, _) => vec![planted.commit[..10].into(), safe_line(&planted.date), planted.files.len().to_string()],
    };
    row.extend([planted.lines.to_string(), short(&planted.subject)]);
    row
}

fn short(subject: &str) -> String {
    let cut = (subject.chars().count() > SUBJECT_CHARS).then_some('…');
    safe_line(&subject.chars().take(SUBJECT_CHARS).chain(cut).collect::<String>())
}

fn tally(rejected: &[&Planted]) -> String {
    let mut reasons: BTreeMap<&str, usize> = BTreeMap::new();
    for reason in rejected.iter().filter_map(|planted| planted.reason.as_deref()) {
        let kind = if reason.starts_with("the seal of") { "its seal does not hold" } else { reason };
        *reasons.entry(kind.split([':', ';', '\n']).next().unwrap_or_default()).or_default() += 1;
    }
    let mut reasons: Vec<_> = reasons.into_iter().collect();
    reasons.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
    let lines = reasons.iter().map(|(reason, times)| format!("\n{times:>6}  {}", safe_line(reason)));
    lines.fold("Passed over (--fix COMMIT, or --json, says more):".into(), |all: String, line| all + &line)
}
