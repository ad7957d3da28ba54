//! A comparison: the two sides, the tasks that moved most, and the verdict.

use std::path::Path;

use sealrun_report::analysis::{Comparison, TaskDifference, words};

use super::report::{RATE_HEADERS, rate_cells};
use crate::terminal::{safe_line, sentences, table};

const MAX_ROWS: usize = 15;

pub(crate) fn render(comparison: &Comparison, [a, b]: [&Path; 2]) -> String {
    let sides = [("A", a, &comparison.a), ("B", b, &comparison.b)].map(|(name, source, side)| {
        let names = vec![name.into(), safe_line(&source.to_string_lossy()), safe_line(&side.label)];
        [names, rate_cells(&side.figures)].concat()
    });
    let mut sections = vec![table(&[&["", "SOURCE", "AGENT"][..], &RATE_HEADERS].concat(), &sides)];
    let size = |task: &TaskDifference| task.pass_rate.difference.abs();
    let mut moved: Vec<_> = comparison.tasks.iter().filter(|task| size(task) > 0.0).collect();
    moved.sort_by(|one, other| size(other).total_cmp(&size(one)));
    if comparison.tasks.len() > 1 && !moved.is_empty() {
        let rows: Vec<_> = moved.into_iter().take(MAX_ROWS).map(task_row).collect();
        let others = match comparison.tasks.len() - rows.len() {
            0 => String::new(),
            others => format!("and {} that moved no more than these\n", words::counted(others, "task")),
        };
        sections.push(table(&["TASK", "A", "B", "B MINUS A", "HOLM-ADJUSTED"], &rows) + &others);
    }
    sections.push(sentences(&comparison.summary));
    sections.join("\n")
}

fn task_row(task: &TaskDifference) -> Vec<String> {
    let [a, b] = [0, 1].map(|side| format!("{}/{}", task.passes[side], task.graded[side]));
    vec![safe_line(&task.task), a, b, words::points(task.pass_rate.difference), words::p_value(task.adjusted_p_value)]
}
