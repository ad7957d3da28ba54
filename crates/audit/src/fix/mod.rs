//! The edits that mend a finding and need no judgement.
//!
//! Each is only a proposal until [`rehearse`] has audited a copy of the task with it.

mod edit;
mod rehearse;
mod script;
mod separate;

use edit::FileEdit;
pub(crate) use rehearse::mend;
use sealrun_record::{Finding, Severity};

use crate::authored::NO_VERDICT;
use crate::probes::Cause;
use crate::study::Study;

const USE_THE_HELPER: &str = "run the tests with the grader helper";

/// One way to mend the findings that have certain causes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Remedy {
    title: &'static str,
    causes: Vec<&'static str>,
    /// Each is a whole edit, of one or more files. The first that works is kept.
    choices: Vec<Vec<FileEdit>>,
}

/// In the order in which to try them.
pub(crate) fn remedies(study: &Study<'_>) -> Vec<Remedy> {
    // A step's settings and tests are partly the whole task's, and a cluster task's grader is apart already.
    if study.task.step.is_some() || study.task.cluster.is_some() {
        return Vec::new();
    }
    let helper = script::with_helper(study);
    let settings = if study.is_shared() { separate::edits(study) } else { Vec::new() };
    let mut separately: Vec<Vec<FileEdit>> = settings.into_iter().map(|edit| vec![edit]).collect();
    // A whole folder may bring hooks for pytest along. The helper ignores those, and leaves solutions their freedom.
    if let ([wide, _narrow], Some(helper)) = (&separately[..], &helper) {
        separately.insert(1, [&wide[..], helper].concat());
    }
    let all = [
        Remedy {
            title: "grade in a separate sandbox, which gets only the work",
            causes: vec![Cause::SharedFiles.name(), Cause::TrustedFiles.name()],
            choices: separately,
        },
        Remedy {
            title: USE_THE_HELPER,
            causes: vec![Cause::SameUser.name(), Cause::SharedProcess.name()],
            choices: helper.into_iter().collect(),
        },
        Remedy {
            title: "write a verdict on every path through test.sh",
            causes: vec![NO_VERDICT],
            choices: script::verdict_first(study).into_iter().map(|edit| vec![edit]).collect(),
        },
    ];
    all.into_iter().filter(|remedy| !remedy.choices.is_empty()).collect()
}

/// Gives each finding the edit that `--fix` would try first.
pub(crate) fn propose(remedies: &[Remedy], findings: &mut [Finding]) {
    for finding in findings {
        finding.edit = remedies.iter().find(|remedy| remedy.mends(finding)).map(|remedy| diff(&remedy.choices[0]));
    }
}

impl Remedy {
    /// One of its choices may bring the helper along.
    fn title_of(&self, edits: &[FileEdit]) -> String {
        let brings_helper = self.title != USE_THE_HELPER && edits.iter().any(FileEdit::is_new_file);
        if brings_helper { format!("{}, and {USE_THE_HELPER}", self.title) } else { self.title.into() }
    }

    fn mends(&self, finding: &Finding) -> bool {
        let matters = finding.severity == Severity::Error || finding.cause == NO_VERDICT;
        matters && finding.waived.is_none() && self.causes.contains(&finding.cause.as_str())
    }
}

fn diff(edits: &[FileEdit]) -> String {
    edits.iter().map(FileEdit::diff).collect()
}
