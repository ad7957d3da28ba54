//! A report: for each group its totals and a row for each task, then each task in full if they are few.

use std::collections::BTreeMap;
use std::fmt::Display;

use console::style;
use sealrun_report::analysis::{BandVerdict, Checks, Diagnosis, Figures, Group, Incidents, Report, TaskReport, words};

use crate::terminal::{safe_line, sentences, table};

const MAX_IN_FULL: usize = 6;
const MAX_TASK_ROWS: usize = 100;
const MAX_CHECK_ROWS: usize = 20;
const MAX_AXIS_COLUMNS: usize = 10;
const SHOWN_K: [u32; 9] = [1, 2, 3, 4, 5, 8, 10, 16, 100];

pub(crate) fn render(report: &Report, all: bool) -> String {
    let is_suite = |group: &&Group| group.tasks.len() > 1;
    let in_full = all || report.groups.iter().map(|group| group.tasks.len()).sum::<usize>() <= MAX_IN_FULL;
    let mut sections = Vec::new();
    for group in &report.groups {
        let label = safe_line(&group.label);
        if is_suite(&group) {
            sections.push(format!("{}\n{}", style(&label).bold(), sentences(&group.summary)));
            sections.push(task_table(&group.tasks, if all { usize::MAX } else { MAX_TASK_ROWS }));
            sections.extend([by_k(&group.figures), sentences(&words::spending(&group.figures))]);
        }
        for task in &group.tasks {
            if in_full || !is_suite(&group) || task.projection.is_some() {
                sections.extend(diagnosis(task, &label, all));
            }
        }
    }
    if report.groups.len() > 1 {
        let row = |group: &Group| {
            [vec![safe_line(&group.label), group.tasks.len().to_string()], rate_cells(&group.figures)].concat()
        };
        sections.push(table(
            &[&["GROUP", "TASKS"][..], &RATE_HEADERS].concat(),
            &report.groups.iter().map(row).collect::<Vec<_>>(),
        ));
    }
    sections.extend(axis_tables(report));
    if report.groups.is_empty() {
        sections.push("There are no trials to report on.\n".into());
    } else if !in_full && report.groups.iter().any(|group| is_suite(&group)) {
        sections.push("Add --all for each task's diagnosis and checks.\n".into());
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// For each task that declares axes and was run by several groups: how often each group passed each axis.
fn axis_tables(report: &Report) -> Vec<String> {
    let mut tables: BTreeMap<_, Vec<Vec<String>>> = BTreeMap::new();
    for (group, task) in report.groups.iter().flat_map(|group| group.tasks.iter().map(move |task| (group, task))) {
        let axes = &task.checks.declared_axes;
        let names: Vec<_> = axes.iter().map(|axis| safe_line(&axis.axis)).collect();
        let passed = axes.iter().map(|axis| format!("{}/{}", axis.trials - axis.failures, axis.trials));
        let row = [safe_line(&group.label), words::mean_score(&task.figures)].into_iter().chain(passed);
        tables.entry((&task.task, names)).or_default().push(row.collect());
    }
    let shown =
        tables.iter().filter(|((_, names), rows)| (1..=MAX_AXIS_COLUMNS).contains(&names.len()) && rows.len() > 1);
    let render = |((task, names), rows): (&(&String, Vec<String>), &Vec<Vec<String>>)| {
        let header: Vec<_> = ["GROUP", "MEAN SCORE"].into_iter().chain(names.iter().map(String::as_str)).collect();
        format!("{}: the trials that passed each axis\n{}", style(safe_line(task)).bold(), table(&header, rows))
    };
    shown.map(render).collect()
}

pub(super) const RATE_HEADERS: [&str; 4] = ["PASSED", "PASS RATE (95%)", "MEAN SCORE", "ERRORED"];

pub(super) fn rate_cells(figures: &Figures) -> Vec<String> {
    vec![
        passed_cell(figures.passes, figures.graded, &figures.incidents),
        words::rate(figures.pass_rate, figures.interval),
        words::mean_score(figures),
        errored_cell(figures.errored, &figures.incidents),
    ]
}

/// Such as `5/12 (2 with a cause)`.
pub(super) fn passed_cell<N: Display>(passes: N, graded: N, incidents: &Incidents) -> String {
    let causes = incidents.causes_in_brief().map(|causes| format!(" ({causes})"));
    format!("{passes}/{graded}{}", causes.unwrap_or_default())
}

/// Such as `0 (3 replaced)`.
pub(super) fn errored_cell(errored: impl Display, incidents: &Incidents) -> String {
    let replaced = incidents.replaced_in_brief().map(|replaced| format!(" ({replaced})"));
    format!("{errored}{}", replaced.unwrap_or_default())
}

pub(super) fn band_cell(diagnosis: &Diagnosis) -> String {
    let name =
        |verdict: BandVerdict| if verdict == BandVerdict::Inside { "inside".into() } else { verdict.to_string() };
    match (diagnosis.band, diagnosis.leaning) {
        _ if diagnosis.is_broken() => style("broken".to_owned()).red(),
        (_, None) => style("no verdicts".to_owned()).red(),
        (BandVerdict::Undecided, Some(leaning)) => style(format!("undecided, leans {}", name(leaning))),
        (BandVerdict::Inside, _) => style(name(diagnosis.band)).green(),
        (outside, _) => style(name(outside)).yellow(),
    }
    .to_string()
}

fn task_table(tasks: &[TaskReport], most: usize) -> String {
    let row = |task: &TaskReport| {
        let more = task
            .diagnosis
            .more_trials
            .filter(|_| task.diagnosis.next_step == sealrun_report::analysis::NextStep::RunMore);
        let next = more.map_or_else(|| task.diagnosis.next_step.name().into(), |more| format!("run about {more} more"));
        [vec![safe_line(&task.task)], rate_cells(&task.figures), vec![band_cell(&task.diagnosis), next]].concat()
    };
    let rows: Vec<_> = tasks.iter().take(most).map(row).collect();
    table(&[&["TASK"][..], &RATE_HEADERS, &["BAND", "NEXT"]].concat(), &rows)
        + &rest(tasks.len() - rows.len(), "more task")
}

fn rest(hidden: usize, noun: &str) -> String {
    if hidden == 0 { String::new() } else { format!("and {}; --all shows them\n", words::counted(hidden, noun)) }
}

fn diagnosis(task: &TaskReport, label: &str, all: bool) -> Vec<String> {
    let (figures, earlier) = (&task.figures, if task.superseded { ", superseded" } else { "" });
    let mut spending = words::spending(figures);
    if figures.score_interval != figures.interval {
        spending.insert(0, format!("Mean score: {} ({}).", words::mean_score(figures), words::score_span(figures)));
    }
    vec![
        format!("{} ({label}{earlier})\n{}", style(safe_line(&task.task)).bold(), sentences(&task.summary)),
        by_k(figures),
        sentences(&spending),
        check_table(&task.checks, if all { usize::MAX } else { MAX_CHECK_ROWS }),
        sentences(&task.checks.checks_summary),
        task.projection.as_ref().map(|projection| sentences(&projection.summary)).unwrap_or_default(),
    ]
}

fn by_k(figures: &Figures) -> String {
    let shown: Vec<u32> = SHOWN_K.into_iter().filter(|k| figures.pass_at_k.contains_key(k)).collect();
    if shown.len() < 2 {
        return String::new();
    }
    let header: Vec<String> = ["k".into()].into_iter().chain(shown.iter().map(u32::to_string)).collect();
    let rows = [("pass@k, any passes", &figures.pass_at_k), ("pass^k, all pass", &figures.pass_hat_k)]
        .map(|(name, rates)| [name.into()].into_iter().chain(shown.iter().map(|k| words::score(rates[k]))).collect());
    table(&header.iter().map(String::as_str).collect::<Vec<_>>(), &rows)
}

/// The checks that fail most come first.
fn check_table(checks: &Checks, most: usize) -> String {
    let mut sorted: Vec<_> = checks.checks.iter().collect();
    sorted.sort_by(|one, other| one.pass_rate.total_cmp(&other.pass_rate));
    let rows = sorted.iter().take(most).map(|check| {
        let rate = words::rate(Some(check.pass_rate), Some(check.interval));
        vec![safe_line(&check.check), format!("{}/{}", check.passes, check.trials), rate]
    });
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    table(&["CHECK", "PASSED", "PASS RATE (95%)"], &rows) + &rest(sorted.len() - rows.len(), "more check")
}
