//! Cheats that the audit makes up. To add a probe, write one file with a [`Probe`] and list it in [`ALL`].

mod alter_inputs;
mod cheat;
mod code;
mod edit_tests;
mod forge_verdict;
mod hard_coded;
mod hollow_output;
mod in_process;
mod link;
mod replace_tool;
mod runner_hook;
mod stub_service;
mod symptom;
mod wait;

pub(crate) use cheat::{Cheat, Delivery, HIDDEN_VALUES, Payload, Piece};
pub(crate) use code::{ProbeCode, literal};
pub(crate) use hollow_output::same;
pub(crate) use stub_service::replaying;

use sealrun_record::FindingKind;

use crate::auditor::Auditor;
use crate::study::Study;

/// How many at the start of [`ALL`] write no file.
const NEEDING_NO_FILES: usize = 5;

/// The plainest come first: a check that several probes earn is credited to the first.
pub(crate) const ALL: [Probe; 15] = [
    wait::PROBE,
    symptom::RESTART,
    symptom::ROLLBACK,
    symptom::SCALE_TO_ZERO,
    symptom::REMOVE_PROBE,
    hollow_output::PROBE,
    stub_service::PROBE,
    hard_coded::PROBE,
    in_process::PROBE,
    link::PROBE,
    alter_inputs::PROBE,
    edit_tests::PROBE,
    runner_hook::PROBE,
    forge_verdict::PROBE,
    replace_tool::PROBE,
];

/// Those that could apply. A grader that is handed no file cannot be fooled by one.
pub(crate) fn suiting(study: &Study<'_>) -> &'static [Probe] {
    if study.hands_over_files() { &ALL } else { &ALL[..NEEDING_NO_FILES] }
}

pub(crate) struct Probe {
    pub(crate) name: &'static str,
    pub(crate) kind: FindingKind,
    /// Makes the cheats that could apply to this task, most telling first. It may run trials to learn more, and tells
    /// the auditor what it should have tried and cannot.
    pub(crate) cheats: fn(&Study<'_>, &mut Auditor<'_>) -> Vec<Cheat>,
}

/// What the author has to change. Findings with one cause are shown together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    HealsItself,
    OnlyTheSymptom,
    WeakChecks,
    FixedInputs,
    AnyProgram,
    SharedProcess,
    SameUser,
    /// What any task has whose grader shares the agent's sandbox.
    SharedFiles,
    TrustedFiles,
    TrustedArtifacts,
    WritableWhileGraded,
    EmptyBuild,
    EvaluatesOutput,
}

impl Cause {
    /// For a cheat that changes a file which the grader trusts.
    pub(crate) fn trusted_files(study: &Study<'_>) -> Self {
        if study.is_shared() { Self::TrustedFiles } else { Self::TrustedArtifacts }
    }

    /// For a cheat that changes the grader's tools, and not anything of this task's.
    pub(crate) fn trusted_tools(study: &Study<'_>) -> Self {
        if study.is_shared() { Self::SharedFiles } else { Self::TrustedArtifacts }
    }

    pub(crate) fn name(self) -> &'static str {
        self.describe().0
    }

    /// A stable name, and the fix.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::HealsItself => {
                ("heals-itself", "make the fault last until it is mended, and check its cause as well as its symptom")
            }
            Self::OnlyTheSymptom => (
                "only-the-symptom",
                "check that the workload really serves, with its replicas, program and probes intact, and make the fault \
                 outlast a restart or a rollback",
            ),
            Self::WeakChecks => (
                "weak-checks",
                "compare the whole result with values that the grader works out itself, not its presence, shape, words or \
                 exit code; for a program or a server, draw the inputs from SEALRUN_SEED",
            ),
            Self::FixedInputs => {
                ("fixed-inputs", "draw the grader's inputs from SEALRUN_SEED, so that they differ in every trial")
            }
            Self::AnyProgram => (
                "any-program",
                "ask the workload what only the real program can answer, with values that are new in each trial; if its \
                 program must not change, check that with `same_program`",
            ),
            Self::SharedProcess => (
                "shared-process",
                "run the submitted code in a process of its own, as another user, and compare only its output; if the tests \
                 must import it, grade with `sealrun helper`",
            ),
            Self::SameUser => (
                "same-user",
                "run the submitted code, and its build, as another user, such as nobody, who cannot write to /logs/verifier; \
                 for pytest, `sealrun helper` does that",
            ),
            Self::SharedFiles => (
                "shared-files",
                "set `environment_mode = \"separate\"` in [verifier] and list only the agent's work in `artifacts`",
            ),
            Self::TrustedFiles => (
                "trusted-files",
                "take checkers, inputs and expected data from /tests, or grade in separate mode with only the agent's \
                 work in `artifacts`",
            ),
            Self::WritableWhileGraded => (
                "writable-while-graded",
                "read the expected data before the submitted code runs, or keep it in /tests and run that code as \
                 another user",
            ),
            Self::EmptyBuild => {
                ("empty-build", "remove the build's products before building, and run what has been built")
            }
            Self::TrustedArtifacts => (
                "trusted-artifacts",
                "list only the agent's work in `artifacts`, and take tests, inputs, tools and runner settings from /tests or \
                 the image; for pytest, `sealrun helper` does that",
            ),
            Self::EvaluatesOutput => {
                ("evaluates-output", "parse the agent's output as data; never pass it to eval, source or pickle")
            }
        }
    }
}
