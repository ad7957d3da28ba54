//! A problem in a task's files, with the line that holds it.

use std::fmt::Write;
use std::io::Read;

use console::Style;
use sealrun_task::{Diagnostic, Severity};

use crate::terminal::{hanging, safe_line};

const MAX_SOURCE_BYTES: u64 = 1 << 20;
const MAX_LINE_CHARS: usize = 140;

pub(crate) fn render(problem: &Diagnostic, on_stderr: bool) -> String {
    let base = if on_stderr { Style::new().for_stderr() } else { Style::new() };
    let label = match problem.severity {
        Severity::Error => base.clone().red().bold().apply_to("error:"),
        Severity::Warning => base.clone().yellow().bold().apply_to("warning:"),
    };
    let mut text =
        format!("{label} {}\n --> {}", hanging(&problem.message, 2), safe_line(&problem.file.to_string_lossy()));
    for number in [problem.line, problem.column].into_iter().flatten() {
        let _ = write!(text, ":{number}");
    }
    if let Some(line) = source_line(problem) {
        let _ = write!(text, "\n  {} {}", base.clone().dim().apply_to("|"), safe_line(&line));
    }
    if let Some(hint) = &problem.hint {
        let _ = write!(text, "\n{} {}", base.cyan().bold().apply_to("hint:"), hanging(hint, 6));
    }
    text + "\n"
}

fn source_line(problem: &Diagnostic) -> Option<String> {
    let number = problem.line.filter(|_| problem.file.is_file())?;
    let mut bytes = Vec::new();
    std::fs::File::open(&problem.file).ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    let source = sealrun_task::decode(&bytes);
    let line = source.lines().nth(number.checked_sub(1)?)?;
    Some(line.chars().take(MAX_LINE_CHARS).collect()).filter(|_| !line.trim().is_empty())
}
