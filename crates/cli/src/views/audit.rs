//! An audit's findings, each with its evidence and fix.

use std::collections::HashSet;
use std::fmt::Write;

use console::style;
use sealrun_record::{Audit, AuditVerdict, Finding, FindingKind, RunAs, Severity, TaskAudit, TriedFix, Watched};

use crate::terminal::{count, hanging, safe_line};

const LABEL_WIDTH: usize = 11;
/// How many paths of one kind are shown of what the grader does.
const MAX_SHOWN: usize = 6;

pub(crate) fn render(audit: &Audit) -> String {
    let mut text = String::new();
    for task in &audit.tasks {
        // A refused edit is of no interest once a later one has been made in its place.
        let is_replaced = |fix: &&TriedFix| {
            fix.refused.is_some()
                && task.fixes.iter().any(|kept| kept.refused.is_none() && kept.title.starts_with(&fix.title))
        };
        text.extend(task.fixes.iter().filter(|fix| !is_replaced(fix)).map(|fix| render_fix(&task.task, fix)));
        let mut shown_edits = HashSet::new();
        for group in task.findings.chunk_by(|one, other| (&one.cause, &one.fix) == (&other.cause, &other.fix)) {
            text += &render_cause(&task.task, group, &mut shown_edits);
        }
    }
    for task in &audit.tasks {
        text += &summary(task);
    }
    text + "\nResults are in " + &safe_line(&audit.out.to_string_lossy())
}

/// Cheats with one cause are one defect, so only the first is shown in full. Other findings each have their own place.
fn render_cause<'a>(task: &str, group: &'a [Finding], shown_edits: &mut HashSet<&'a str>) -> String {
    let mut text = render_finding(task, &group[0]);
    for finding in &group[1..] {
        let is_the_same_defect = finding.kind == FindingKind::Cheat && finding.waived == group[0].waived;
        text += &if is_the_same_defect {
            field("also", &format!("{} ({}[{}])", finding.title, finding.severity, finding.rule()))
        } else {
            render_finding(task, finding)
        };
    }
    let _ = writeln!(text, "{} {}", style("fix:").cyan().bold(), hanging(&group[0].fix, 2));
    if let Some(edit) = &group[0].edit {
        let diff = if shown_edits.insert(edit) {
            format!("this edit\n{}", render_diff(edit))
        } else {
            "the edit above\n".into()
        };
        let _ = write!(text, "{} where a reference passes, `--fix` tries {diff}", style("edit:").cyan().bold());
    }
    text + "\n"
}

fn render_fix(task: &str, fix: &TriedFix) -> String {
    let (task, title) = (safe_line(task), style(&fix.title).bold());
    let (label, details) = match &fix.refused {
        None => (style("fixed").green(), fix.mended.iter().map(|title| field("mends", title)).collect()),
        Some(why) => (style("not fixed").yellow(), field("because", why)),
    };
    format!("{} {task}: {title}\n{}{details}\n", label.bold(), render_diff(&fix.diff))
}

fn render_diff(diff: &str) -> String {
    let mut text = String::new();
    for line in diff.lines().map(safe_line) {
        let line = match line.chars().next() {
            Some('+') => style(line).green(),
            Some('-') => style(line).red(),
            _ => style(line),
        };
        let _ = writeln!(text, "  {line}");
    }
    text
}

fn render_watched(watched: &Watched) -> String {
    let some = |names: &[String]| {
        let shown = names.iter().take(MAX_SHOWN).map(|name| safe_line(name)).collect::<Vec<_>>().join(", ");
        if names.len() > MAX_SHOWN { format!("{shown} and {} more", names.len() - MAX_SHOWN) } else { shown }
    };
    let by_user = |runs: &[RunAs]| -> Vec<String> {
        let paths = |group: &[RunAs]| group.iter().map(|run| run.path.clone()).collect::<Vec<_>>();
        let groups = runs.chunk_by(|one, other| one.user == other.user);
        groups.map(|group| format!("{} as {}", some(&paths(group)), safe_line(&group[0].user))).collect()
    };
    let mut lines = Vec::new();
    for (verb, paths) in
        [("reads the agent's", &watched.work), ("trusts", &watched.trusted), ("looks in vain for", &watched.absent)]
    {
        lines.extend((!paths.is_empty()).then(|| format!("{verb} {}", some(paths))));
    }
    lines.extend(by_user(&watched.runs).iter().map(|runs| format!("runs the agent's {runs}")));
    lines.extend(by_user(&watched.tools).iter().map(|tools| format!("starts {tools}")));
    lines.splice(..0, watched.step.iter().map(|step| format!("of step `{}`", safe_line(step))));
    if lines.is_empty() { String::new() } else { field("the grader", &lines.join("\n")) }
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
    text.extend(task.watched.iter().map(render_watched));
    text.extend(task.not_tested.iter().map(|what| field("not tested", what)));
    text.extend(task.stand_ins.iter().map(|name| field("stand-in", name)));
    text
}
