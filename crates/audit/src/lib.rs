//! The audit: experiments that show whether a task is valid.
//!
//! Every experiment is an ordinary trial, so a finding is something that an agent could really do. This crate knows no
//! back end and never prints.

mod auditor;
mod authored;
mod ci;
mod leaks;
mod probes;
mod probing;
mod save;
mod script;
mod steps;
mod study;
mod swap;
mod untested;
mod waivers;

use std::num::NonZeroUsize;
use std::path::Path;

use auditor::Auditor;
pub use ci::{junit, sarif};
pub use save::{CheatSource, Replays, SavedCheat, save_cheat};
use sealrun_record::{Audit, AuditVerdict, FORMAT, Overrides, RunFolder, Severity, TaskAudit, slugs};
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

pub fn audit(engine: &Engine, request: &AuditRequest<'_>, observe: Observer<'_>) -> Result<Audit, Error> {
    request.tasks.iter().try_for_each(admit)?;
    let folder = RunFolder::create(request.out, &RunFolder::dated("audit-"))?;
    let mut tasks = Vec::new();
    for (task, slug) in request.tasks.iter().zip(slugs(request.tasks.iter().map(|task| task.name.as_str()))) {
        let mut report = TaskAudit::new(&task.name, &task.dir);
        let examined = engine.prepare(task, request.overrides, observe).and_then(|preparation| {
            let dir = folder.path.join(slug);
            Auditor {
                engine,
                preparation: &preparation,
                dir,
                request,
                observe,
                report: &mut report,
                step_prelude: String::new(),
            }
            .examine()
        });
        match examined {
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
        } else {
            waivers::apply(&task.waivers, &mut report.findings);
        }
        conclude(&mut report);
        tasks.push(report);
    }
    store(&folder, tasks)
}

/// Puts the findings in order, and settles the verdict.
fn conclude(report: &mut TaskAudit) {
    report.findings.sort_by_key(|finding| (finding.severity, finding.kind));
    // Each cause's findings follow its worst one.
    let causes: Vec<String> = report.findings.iter().map(|finding| finding.cause.clone()).collect();
    report.findings.sort_by_key(|finding| causes.iter().position(|cause| *cause == finding.cause));
    report.not_tested.dedup();
    if report.findings.iter().any(|finding| finding.severity == Severity::Error) {
        report.verdict = AuditVerdict::Flawed;
    }
}

fn store(folder: &RunFolder, tasks: Vec<TaskAudit>) -> Result<Audit, Error> {
    let audit = Audit { format: FORMAT, out: folder.path.clone(), tasks };
    folder.check_in_place()?;
    audit.write()?;
    Ok(audit)
}
