//! Playbooks: the steps that passing trials share, and a row for each trial.

use console::style;
use sealrun_report::analysis::words::listed;
use sealrun_report::transcripts::{Playbook, PlaybookRow, Tally};

use crate::terminal::{count, safe_line, sentences, table};

const MAX_IN_FULL: usize = 6;
const MAX_ROWS: usize = 20;
const MAX_WARNINGS: usize = 3;

pub(crate) fn render(playbooks: &[Playbook], all: bool) -> String {
    if playbooks.len() > MAX_IN_FULL && !all {
        return format!("\nThere are {}; --all shows them.\n", count(playbooks.len(), "playbook"));
    }
    let sections = playbooks.iter().flat_map(|playbook| sections(playbook, all));
    sections.filter(|section| !section.is_empty()).fold(String::new(), |text, section| text + "\n" + &section)
}

fn sections(playbook: &Playbook, all: bool) -> [String; 5] {
    let counts = |tally: Tally| {
        let of = |part, whole| if whole == 0 { "-".into() } else { format!("{part}/{whole}") };
        vec![of(tally.passing, playbook.totals.passing), of(tally.failing, playbook.totals.failing)]
    };
    let filled =
        |header: &[&str], rows: Vec<Vec<String>>| if rows.is_empty() { String::new() } else { table(header, &rows) };
    let rest = |shown: usize, whole: usize, noun| match whole.saturating_sub(shown) {
        0 => String::new(),
        hidden => format!("and {}; --all shows them\n", count(hidden, noun)),
    };
    let steps = playbook.steps.iter().zip(1..).map(|(step, number)| {
        let remark = style(safe_line(&step.remark().unwrap_or_default())).yellow().to_string();
        [vec![format!("{number:>2}. {}", safe_line(&step.step))], counts(step.taken), vec![remark]].concat()
    });
    let behaviours = playbook.behaviours.iter().map(|it| [vec![safe_line(&it.behaviour)], counts(it.seen)].concat());
    let (most_rows, most_warnings) = if all { (usize::MAX, usize::MAX) } else { (MAX_ROWS, MAX_WARNINGS) };
    let rows = playbook.trials.iter().take(most_rows).map(row).collect();
    let title = style(format!("Playbook for {}", safe_line(&playbook.task))).bold();
    [
        format!("{title} ({})\n{}", safe_line(&playbook.label), sentences(&playbook.summary)),
        sentences(&playbook.warnings[..playbook.warnings.len().min(most_warnings)])
            + &rest(most_warnings, playbook.warnings.len(), "more warning"),
        filled(&["STEP", "PASSING", "FAILING"], steps.collect()),
        filled(&["BEHAVIOUR", "PASSING", "FAILING"], behaviours.collect()),
        filled(&["TRIAL", "SCORE", "MISSES", "FAILED CHECKS", "BEHAVIOURS (@STEP OF THE TRANSCRIPT)"], rows)
            + &rest(most_rows, playbook.trials.len(), "more trial"),
    ]
}

fn row(trial: &PlaybookRow) -> Vec<String> {
    let score = match (trial.score, trial.passed) {
        (Some(score), Some(true)) => style(format!("{score:.3}")).green(),
        (Some(score), _) => style(format!("{score:.3}")).yellow(),
        (None, _) => style("-".to_owned()),
    };
    let misses = trial.parts.as_ref().map(|parting| format!("step {} @{}", parting.playbook_step, parting.step));
    let seen: Vec<_> = trial.behaviours.iter().map(|it| format!("{} @{}", it.behaviour, it.steps[0])).collect();
    let seen =
        if trial.has_transcript { safe_line(&seen.join(", ")) } else { style("no transcript").dim().to_string() };
    let failed = match trial.failed_checks.as_slice() {
        [first, _, _, ..] => format!("{first} and {} more", trial.failed_checks.len() - 1),
        few => listed(few),
    };
    vec![safe_line(&trial.id), score.to_string(), misses.unwrap_or_default(), safe_line(&failed), seen]
}
