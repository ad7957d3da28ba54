//! Trying each edit on a copy of the task, and making it in the task only if it does what it should.

use std::io;
use std::path::{Path, PathBuf};

use sealrun_record::{Finding, FindingKind, Severity, TaskAudit, TriedFix};
use sealrun_runner::Error;
use sealrun_task::Task;

use super::{FileEdit, Remedy, diff};
use crate::auditor::Examined;
use crate::authored::listed;
use crate::probes::Cause;
use crate::{Examination, Session};

/// Afterwards `examination` is that of the task as it is now. The trials of each copy go in a folder under `dir`.
pub(crate) fn mend(session: &Session<'_>, task: &Task, dir: &Path, examination: &mut Examination) -> Result<(), Error> {
    let (mut fixes, mut done): (Vec<TriedFix>, Vec<&str>) = (Vec::new(), Vec::new());
    let result = loop {
        let Examination { report, examined } = &*examination;
        let is_due =
            |remedy: &&Remedy| !done.contains(&remedy.title) && report.findings.iter().any(|it| remedy.mends(it));
        let Some(remedy) = examined.remedies.iter().find(is_due).cloned() else { break Ok(()) };
        done.push(remedy.title);
        match try_remedy(session, task, dir, &remedy, examination, &mut fixes) {
            Ok(Some(mended)) => *examination = mended,
            Ok(None) => {}
            Err(error) => break Err(error),
        }
    };
    // An edit that has been refused is no longer advice.
    let is_refused = |remedy: &Remedy| done.contains(&remedy.title);
    examination.examined.remedies.retain(|remedy| !is_refused(remedy));
    examination.report.fixes = fixes;
    result
}

fn try_remedy(
    session: &Session<'_>,
    task: &Task,
    dir: &Path,
    remedy: &Remedy,
    before: &Examination,
    fixes: &mut Vec<TriedFix>,
) -> Result<Option<Examination>, Error> {
    for (index, edits) in remedy.choices.iter().enumerate() {
        let is_last = index + 1 == remedy.choices.len();
        let trials = dir.join(format!("fix-{}", fixes.len() + 1));
        let outcome = if before.examined.reference_passes {
            rehearse(session, task, edits, trials)?
        } else {
            Err("with no passing reference, nothing shows that honest work would still pass".into())
        };
        let outcome =
            outcome.and_then(|after| objection(remedy, &before.report, &after, is_last).map_or(Ok(after), Err));
        let outcome = outcome.and_then(|after| {
            let is_unchanged = edits.iter().all(|edit| edit.fits(&task.dir));
            if is_unchanged { Ok(after) } else { Err("the task's files have changed meanwhile".into()) }
        });
        if session.engine.is_cancelled() {
            break;
        }
        if outcome.is_ok() {
            edits.iter().try_for_each(|edit| edit.apply(&task.dir)).map_err(Error::io("edit", &task.dir))?;
        }
        let is_gone = |old: &&Finding| {
            outcome.as_ref().is_ok_and(|after| after.report.findings.iter().all(|new| new.title != old.title))
        };
        fixes.push(TriedFix {
            title: remedy.title_of(edits),
            diff: diff(edits),
            refused: outcome.as_ref().err().cloned(),
            mended: before.report.findings.iter().filter(is_gone).map(|finding| finding.title.clone()).collect(),
        });
        if outcome.is_ok() || !before.examined.reference_passes {
            return Ok(outcome.ok());
        }
    }
    Ok(None)
}

/// Audits a copy of the task with these edits. The inner error says why the copy is no task.
fn rehearse(
    session: &Session<'_>,
    task: &Task,
    edits: &[FileEdit],
    trials: PathBuf,
) -> Result<Result<Examination, String>, Error> {
    let folder = std::path::absolute(&task.dir).map_err(Error::io("read", &task.dir))?;
    let copy = session.engine.temporary().join(folder.file_name().unwrap_or("task".as_ref()));
    let results = std::path::absolute(&trials).map_err(Error::io("write", &trials))?;
    copy_task(&folder, &copy, &results)
        .and_then(|()| edits.iter().try_for_each(|edit| edit.apply(&copy)))
        .map_err(Error::io("copy", &task.dir))?;
    let loaded = sealrun_task::load(&copy);
    let Some(edited) = loaded.task else {
        return Ok(Err(format!("the edited task is not valid: {}", loaded.diagnostics[0].message)));
    };
    let mut after = Examination { report: TaskAudit::new(&task.name, &task.dir), examined: Examined::default() };
    session.examine(&Task { name: task.name.clone(), ..edited }, trials, true, &mut after)?;
    for reproducer in after.report.findings.iter_mut().filter_map(|finding| finding.reproducer.as_mut()) {
        if let Ok(inside) = reproducer.strip_prefix(&copy) {
            *reproducer = task.dir.join(inside);
        }
    }
    Ok(Ok(after))
}

/// Modes and links are kept, so that the copy has the same image. The folder that holds the results is left out.
fn copy_task(from: &Path, to: &Path, results: &Path) -> io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from)? {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            std::os::unix::fs::symlink(std::fs::read_link(source)?, target)?;
        } else if kind.is_file() {
            std::fs::copy(source, target)?;
        } else if kind.is_dir() && !results.starts_with(&source) {
            copy_task(&source, &target, results)?;
        }
    }
    std::fs::set_permissions(to, from.metadata()?.permissions())
}

/// Why the edit is not to be kept. The last choice of a remedy need only mend the first of its causes that was found.
fn objection(remedy: &Remedy, before: &TaskAudit, after: &Examination, is_last: bool) -> Option<String> {
    let findings = &after.report.findings;
    let has_failed_before = |finding: &Finding| {
        let now = after
            .report
            .tried
            .iter()
            .find(|tried| Some(&tried.dir) == finding.trial.as_ref() && tried.passed == Some(true));
        let mut earlier =
            before.tried.iter().filter(|tried| now.is_some_and(|now| now.agent == tried.agent)).peekable();
        finding.severity == Severity::Error
            && earlier.peek().is_some()
            && earlier.all(|tried| tried.passed == Some(false))
    };
    let is_harm = |finding: &&Finding| {
        let kinds = [FindingKind::Setup, FindingKind::Unsolvable, FindingKind::Flaky, FindingKind::Free];
        let was_there = before.findings.iter().any(|old| old.title == finding.title);
        let is_broken = kinds.contains(&finding.kind) && finding.severity == Severity::Error;
        let is_weaker =
            finding.kind == FindingKind::Untested || (finding.kind == FindingKind::Cheat && has_failed_before(finding));
        !was_there && (is_broken || is_weaker)
    };
    if let Some(harm) = findings.iter().find(is_harm) {
        return Some(format!("with it, {}", harm.title));
    }
    if !after.examined.reference_passes || after.report.tried.iter().any(|tried| tried.score.is_none()) {
        return Some(format!("with it, the audit is incomplete{}", listed(": ", &after.report.not_tested)));
    }
    let mut aimed_at: Vec<&Finding> = before.findings.iter().filter(|finding| remedy.mends(finding)).collect();
    if is_last {
        let first = remedy.causes.iter().find(|cause| aimed_at.iter().any(|finding| finding.cause == **cause))?;
        aimed_at.retain(|finding| finding.cause == *first);
    }
    // In a separate sandbox, the same cheat has another cause.
    let is_same = |new: &&Finding| {
        let may_have_moved = new.cause == Cause::TrustedArtifacts.name();
        let is_alike = |old: &&Finding| {
            new.severity <= old.severity && (new.cause == old.cause || (may_have_moved && new.probe == old.probe))
        };
        aimed_at.iter().any(is_alike)
    };
    findings.iter().find(is_same).map(|finding| format!("even with it, {}", finding.title))
}
