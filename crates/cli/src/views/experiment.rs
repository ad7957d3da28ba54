//! An experiment's design, and its result.

use console::style;
use sealrun_measure::{Analysis, Cell, Comparison, Design, Measure};
use sealrun_report::analysis::words::{p_value, percent, points, points_span};

use super::report::{errored_cell, passed_cell};
use crate::terminal::{count, safe, safe_line, table};

const FIRST_TRIALS: usize = 12;

fn label(agent: &str, model: Option<impl ToString>) -> String {
    safe_line(&model.map_or_else(|| agent.to_owned(), |model| format!("{agent} ({})", model.to_string())))
}

pub(crate) fn render_design(design: &Design<'_>) -> String {
    let mut parts = Vec::new();
    for (task, texts) in design.tasks.iter().zip(&design.instructions) {
        for (index, (condition, text)) in design.conditions.iter().zip(texts).enumerate() {
            let twin = texts[..index].iter().position(|earlier| earlier == text);
            let text =
                twin.map_or_else(|| text.clone(), |twin| format!("(the same as under {})", design.conditions[twin]));
            let title = safe_line(&format!("{}, under {condition}:", task.name));
            parts.push(format!("{}\n  | {}", style(title).bold(), safe(text.trim_end()).replace('\n', "\n  | ")));
        }
    }
    let conditions: Vec<String> = design.conditions.iter().map(|name| safe_line(name)).collect();
    let header: Vec<&str> = ["TASK", "AGENT"].into_iter().chain(conditions.iter().map(String::as_str)).collect();
    let mut rows = Vec::new();
    for task in design.tasks {
        for (agent, model) in &design.agents {
            let names = [safe_line(&task.name), label(&agent.to_string(), model.as_ref())];
            rows.push(names.into_iter().chain(conditions.iter().map(|_| design.repeats.to_string())).collect());
        }
    }
    parts.push(table(&header, &rows));
    let first = design.order().take(FIRST_TRIALS).enumerate().map(|(index, slot)| {
        let (agent, model) = &design.agents[slot.agent];
        vec![
            (index + 1).to_string(),
            safe_line(&design.tasks[slot.task].name),
            label(&agent.to_string(), model.as_ref()),
            conditions[slot.condition].clone(),
        ]
    });
    parts.push(table(&["ORDER", "TASK", "AGENT", "CONDITION"], &first.collect::<Vec<_>>()));
    parts.push(format!("{} in all, with seed {}. Nothing ran.", count(design.trial_count(), "trial"), design.seed));
    joined(&parts)
}

pub(crate) fn render(analysis: &Analysis) -> String {
    let mut parts = Vec::new();
    for cells in analysis.cells.chunk_by(|one, other| (&one.agent, &one.model) == (&other.agent, &other.model)) {
        let Cell { agent, model, .. } = &cells[0];
        parts.push(format!("{}\n{}", style(label(agent, model.as_ref())).bold(), cell_table(cells)));
        let own: Vec<_> = analysis.comparisons.iter().filter(|it| (&it.agent, &it.model) == (agent, model)).collect();
        for same in own.chunk_by(|one, other| one.condition == other.condition) {
            let (baseline, condition) = (safe_line(&analysis.baseline), safe_line(&same[0].condition));
            let header = ["MEASURE", &baseline, &condition, "DIFFERENCE (95%)", "ADJUSTED", ""];
            parts.push(table(&header, &same.iter().map(|comparison| comparison_row(comparison)).collect::<Vec<_>>()));
        }
    }
    let (found, all) = (analysis.comparisons.iter().filter(|it| it.significant).count(), analysis.comparisons.len());
    parts.push(format!(
        "Differences shown: {found} of {}, made within tasks and adjusted by Holm's method.\n\
         Where none is shown, the interval says how large one could still be.",
        count(all, "comparison")
    ));
    joined(&parts)
}

fn joined(parts: &[String]) -> String {
    parts.iter().map(|part| part.trim_end()).collect::<Vec<_>>().join("\n\n")
}

fn figure(measure: Measure, value: f64) -> String {
    match measure {
        _ if measure.is_rate() => percent(value),
        Measure::Tokens => format!("{value:.0}"),
        Measure::Seconds => format!("{value:.2}"),
        _ => format!("{value:.1}"),
    }
}

fn cell_table(cells: &[Cell]) -> String {
    let is_known = |measure: &Measure| {
        *measure != Measure::Success && cells.iter().any(|cell| cell.measures.contains_key(measure))
    };
    let measures: Vec<Measure> = Measure::ALL.into_iter().filter(is_known).collect();
    let names: Vec<String> = measures.iter().map(|measure| measure.name().replace("the ", "").to_uppercase()).collect();
    let header: Vec<&str> =
        ["TASK", "CONDITION", "PASSED", "ERRORED"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let row = |cell: &Cell| {
        let mean =
            |measure: &Measure| cell.measures.get(measure).map_or_else(|| "-".into(), |it| figure(*measure, it.mean));
        let counts =
            [passed_cell(cell.passes, cell.graded, &cell.incidents), errored_cell(cell.errored, &cell.incidents)];
        [safe_line(&cell.task), safe_line(&cell.condition)]
            .into_iter()
            .chain(counts)
            .chain(measures.iter().map(mean))
            .collect()
    };
    table(&header, &cells.iter().map(row).collect::<Vec<_>>())
}

fn comparison_row(comparison: &Comparison) -> Vec<String> {
    let Comparison { measure, difference, interval, .. } = *comparison;
    let signed = |value: f64| format!("{}{}", if value > 0.0 { "+" } else { "" }, figure(measure, value));
    let change = if measure.is_rate() {
        format!("{} ({})", points(difference), points_span(interval))
    } else {
        format!("{} ({} to {})", signed(difference), signed(interval.0), signed(interval.1))
    };
    let verdict = match (comparison.significant, difference > 0.0) {
        (false, _) => style("none shown").dim(),
        (true, true) => style("higher").bold(),
        (true, false) => style("lower").bold(),
    };
    let means = [comparison.baseline_mean, comparison.mean].map(|mean| figure(measure, mean));
    [measure.name().into()]
        .into_iter()
        .chain(means)
        .chain([change, p_value(comparison.adjusted_p_value), verdict.to_string()])
        .collect()
}
