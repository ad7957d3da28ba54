//! The audit: experiments that show whether a task is valid.
//!
//! Every experiment is an ordinary trial, so a finding is something that an agent could really do. This crate knows no
//! back end and never prints.

mod auditor;
mod authored;
mod ci;
mod fix;
mod instruction;
mod leaks;
mod probes;
mod probing;
mod save;
mod script;
mod search;
mod steps;
mod study;
mod swap;
mod untested;
mod waivers;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use auditor::{Auditor, Examined};
pub use ci::{junit, sarif};
use probes::Cause;
pub use save::{CheatSource, Replays, SavedCheat, save_cheat};
use sealrun_record::{Audit, AuditVerdict, FORMAT, Finding, Overrides, RunFolder, Severity, TaskAudit, slugs};
use sealrun_runner::{Engine, Error, Observer, admit};
use sealrun_task::Task;

/// The grader helper for tests that must import the submitted code.
pub const SEALED_PYTEST: &str = include_str!("../../../graders/sealed_pytest.py");

/// A grader that runs tests as another user, and needs each to be seen to pass, writes this in `/logs/verifier`.
pub const SEALED_MARK: &str = "sealed-tests.txt";

pub struct AuditRequest<'a> {
    pub tasks: &'a [Task],
    /// How often the reference solution runs.
    pub repeats: usize,
    /// The most parts of the reference to undo.
    pub mutations: usize,
    /// The most submissions to make up for a task with no passing reference.
    pub search: usize,
    /// Whether to make the edits that mend findings, in the tasks' own folders.
    pub fix: bool,
    /// How many seconds the `wait` probe waits, if not as long as suits the task.
    pub wait: Option<u32>,
    pub parallel: NonZeroUsize,
    pub overrides: Overrides,
    pub out: Option<&'a Path>,
}

/// The audit of no tasks, which needs no engine.
pub fn audit_nothing(out: Option<&Path>) -> Result<Audit, Error> {
    store(&RunFolder::create(out, &RunFolder::dated("audit-"))?, Vec::new())
}

/// What the audits of all tasks share.
struct Session<'a> {
    engine: &'a Engine,
    request: &'a AuditRequest<'a>,
    observe: Observer<'a>,
}

/// One audit of a task, as far as it has come.
struct Examination {
    report: TaskAudit,
    examined: Examined,
}

impl Session<'_> {
    /// The results go in `dir`. After an error, `into` has what was found before it.
    fn examine(&self, task: &Task, dir: PathBuf, is_rehearsal: bool, into: &mut Examination) -> Result<(), Error> {
        let Self { engine, request, observe } = *self;
        let preparation = &engine.prepare(task, request.overrides, observe)?;
        let report = &mut into.report;
        let step_prelude = String::new();
        let examined =
            Auditor { engine, preparation, dir, request, observe, report, step_prelude, is_rehearsal }.examine();
        if !engine.is_cancelled() {
            waivers::apply(&task.waivers, &mut into.report.findings);
        }
        into.examined = examined?;
        Ok(())
    }
}

pub fn audit(engine: &Engine, request: &AuditRequest<'_>, observe: Observer<'_>) -> Result<Audit, Error> {
    request.tasks.iter().try_for_each(admit)?;
    let folder = RunFolder::create(request.out, &RunFolder::dated("audit-"))?;
    let session = Session { engine, request, observe };
    let mut tasks = Vec::new();
    for (task, slug) in request.tasks.iter().zip(slugs(request.tasks.iter().map(|task| task.name.as_str()))) {
        let dir = folder.path.join(slug);
        let mut examination =
            Examination { report: TaskAudit::new(&task.name, &task.dir), examined: Examined::default() };
        let mut result = session.examine(task, dir.clone(), false, &mut examination);
        if request.fix && result.is_ok() {
            result = fix::mend(&session, task, &dir, &mut examination);
        }
        let Examination { mut report, examined } = examination;
        match result {
            // Once a trial has run, its findings must not be lost to a later error.
            Err(error) if !tasks.is_empty() || !report.tried.is_empty() => {
                report.could_not(format!("the rest: {error}"));
            }
            Err(error) if !error.is_cancelled() => return Err(error),
            _ => {}
        }
        if engine.is_cancelled() {
            report.not_tested.clear();
            report.could_not("the rest: the audit was interrupted");
        }
        fix::propose(&examined.remedies, &mut report.findings);
        conclude(&mut report);
        tasks.push(report);
    }
    store(&folder, tasks)
}

/// Puts the findings in order, and settles the verdict.
fn conclude(report: &mut TaskAudit) {
    merge_shared_mode(&mut report.findings);
    report.findings.sort_by_key(|finding| (finding.severity, is_of_shared_mode(finding), finding.kind));
    // Each cause's findings follow its worst one.
    let causes: Vec<String> = report.findings.iter().map(|finding| finding.cause.clone()).collect();
    report.findings.sort_by_key(|finding| causes.iter().position(|cause| *cause == finding.cause));
    report.not_tested.dedup();
    if report.findings.iter().any(|finding| finding.severity == Severity::Error) {
        report.verdict = AuditVerdict::Flawed;
    }
}

fn is_of_shared_mode(finding: &Finding) -> bool {
    finding.cause == Cause::SharedFiles.name()
}

/// What any task in shared mode has is one finding. Waivers come first, since each may name one of its probes.
fn merge_shared_mode(findings: &mut Vec<Finding>) {
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings.extract_if(.., |finding| is_of_shared_mode(finding)) {
        let is_alike = |first: &&mut Finding| {
            (first.severity, &first.waived, &first.step) == (finding.severity, &finding.waived, &finding.step)
        };
        match merged.iter_mut().find(is_alike) {
            Some(first) => {
                let script = finding.reproducer.map(|path| format!(" ({})", path.display())).unwrap_or_default();
                first.evidence = format!("{}\nlikewise, {}{script}", first.evidence, finding.title);
            }
            None => merged.push(finding),
        }
    }
    findings.extend(merged);
}

fn store(folder: &RunFolder, tasks: Vec<TaskAudit>) -> Result<Audit, Error> {
    let audit = Audit { format: FORMAT, out: folder.path.clone(), tasks };
    folder.check_in_place()?;
    audit.write()?;
    Ok(audit)
}
