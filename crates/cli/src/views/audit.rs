//! An audit's findings, each with its evidence and fix.

use std::fmt::Write;

use console::style;
use sealrun_record::{Audit, AuditVerdict, Finding, FindingKind, Severity, TaskAudit};

use crate::terminal::{count, hanging, safe_line};

const LABEL_WIDTH: usize = 11;

pub(crate) fn render(audit: &Audit) -> String {
    let mut text = String::new();
    for task in &audit.tasks {
        for group in task.findings.chunk_by(|one, other| (&one.cause, &one.fix) == (&other.cause, &other.fix)) {
            text.extend(group.iter().map(|finding| render_finding(&task.task, finding)));
            let label = if group.len() > 1 { format!("fix for these {}:", group.len()) } else { "fix:".into() };
            let _ = writeln!(text, "{} {}\n", style(label).cyan().bold(), hanging(&group[0].fix, 2));
        }
    }
    for task in &audit.tasks {
        text += &summary(task);
    }
    text + "\nResults are in " + &safe_line(&audit.out.to_string_lossy())
}

fn field(label: &str, value: &str) -> String {
    format!("  {} {}\n", style(format!("{label:LABEL_WIDTH$}")).dim(), hanging(value, LABEL_WIDTH + 3))
}

fn render_finding(task: &str, finding: &Finding) -> String {
    let name = finding.rule();
    let label = match finding.severity {
        Severity::Error => style(format!("error[{name}]")).red().bold(),
        Severity::Warning if finding.waived.is_some() => style(format!("waived[{name}]")).bold(),
        Severity::Warning => style(format!("warning[{name}]")).yellow().bold(),
    };
    let mut text = format!("{label} {}: {}\n", safe_line(task), style(safe_line(&finding.title)).bold());
    text += &field("evidence", &finding.evidence);
    text.extend(finding.waived.as_ref().map(|reason| field("reason", reason)));
    for (label, path) in [("reproducer", &finding.reproducer), ("trial", &finding.trial)] {
        text.extend(path.as_ref().map(|path| field(label, &path.to_string_lossy())));
    }
    text
}

fn summary(task: &TaskAudit) -> String {
    let verdict = match task.verdict {
        AuditVerdict::Clean => style("clean").green(),
        AuditVerdict::Flawed => style("flawed").red(),
        AuditVerdict::Incomplete => style("incomplete").yellow(),
    };
    let number = |severity| task.findings.iter().filter(|finding| finding.severity == severity).count();
    let (errors, warnings) = (count(number(Severity::Error), "error"), count(number(Severity::Warning), "warning"));
    let cheats = task
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Warning && finding.kind == FindingKind::Cheat)
        .count();
    let waived = task.findings.iter().filter(|finding| finding.waived.is_some()).count();
    let of_which = [(cheats, "about cheating"), (waived, "waived")].into_iter().filter(|(number, _)| *number > 0);
    let warnings = of_which.fold(warnings, |text, (number, what)| format!("{text}, {number} {what}"));
    let mut text = String::new();
    let _ = writeln!(
        text,
        "{}: {} ({errors}, {warnings}; {})",
        safe_line(&task.task),
        verdict.bold(),
        count(task.tried.len(), "trial")
    );
    text.extend(task.not_tested.iter().map(|what| field("not tested", what)));
    text.extend(task.stand_ins.iter().map(|name| field("stand-in", name)));
    text
}
