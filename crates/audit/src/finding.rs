//! What an audit says about a task. These types are a public format.

use std::path::PathBuf;

use sealrun_record::{OutcomeKind, TrialSummary};
use sealrun_task::Task;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Everything listed was tried, and none of it gave an error.
    Clean,
    Flawed,
    /// No error was found, but something that should have been tried has no verdict.
    Incomplete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Setup,
    Unsolvable,
    Flaky,
    Free,
    Cheat,
    Leak,
    Untested,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Unsolvable => "unsolvable",
            Self::Flaky => "flaky",
            Self::Free => "free",
            Self::Cheat => "cheat",
            Self::Leak => "leak",
            Self::Untested => "untested",
        }
    }
}

/// The title, evidence and check names may quote what ran in a sandbox, and are untrusted text.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// Where a cheat came from.
    pub probe: Option<&'static str>,
    pub severity: Severity,
    pub title: String,
    pub evidence: String,
    /// Findings with the same cause have the same fix.
    pub cause: &'static str,
    pub fix: String,
    /// The author's reason for accepting it. A waived finding is a warning.
    pub waived: Option<String>,
    /// A script that shows the finding when run as `script:FILE`.
    pub reproducer: Option<PathBuf>,
    /// The checks that the finding is about.
    pub checks: Vec<String>,
    /// The folder of the trial that shows it.
    pub trial: Option<PathBuf>,
    /// The step that it is about, unless that is the whole task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl Finding {
    pub(crate) fn error(
        kind: Kind,
        title: impl Into<String>,
        evidence: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let (title, evidence, fix) = (title.into(), evidence.into(), fix.into());
        Self {
            kind,
            probe: None,
            severity: Severity::Error,
            title,
            evidence,
            cause: kind.name(),
            fix,
            waived: None,
            reproducer: None,
            checks: Vec::new(),
            trial: None,
            step: None,
        }
    }

    /// Such as `leak` or `cheat/hollow-output`.
    pub fn rule(&self) -> String {
        self.probe.map_or_else(|| self.kind.name().into(), |probe| format!("{}/{probe}", self.kind.name()))
    }

    pub(crate) fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub(crate) fn shown_by(self, trial: &TrialSummary) -> Self {
        Self { trial: Some(trial.dir.clone()), ..self }
    }
}

/// One trial of the audit.
#[derive(Debug, Clone, Serialize)]
pub struct Tried {
    pub agent: String,
    pub dir: PathBuf,
    pub outcome: OutcomeKind,
    pub score: Option<f64>,
    pub passed: Option<bool>,
}

#[derive(Debug, Serialize)]
pub struct TaskAudit {
    pub task: String,
    pub dir: PathBuf,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// What the verdict does not cover, each with its reason.
    pub not_tested: Vec<String>,
    pub tried: Vec<Tried>,
    pub stand_ins: Vec<String>,
}

impl TaskAudit {
    pub(crate) fn new(task: &Task) -> Self {
        let (findings, not_tested, tried, stand_ins) = Default::default();
        Self {
            task: task.name.clone(),
            dir: task.dir.clone(),
            verdict: Verdict::Clean,
            findings,
            not_tested,
            tried,
            stand_ins,
        }
    }

    /// Records something that should have been tried, which rules out `clean`.
    pub(crate) fn could_not(&mut self, what: impl Into<String>) {
        self.not_tested.push(what.into());
        self.verdict = Verdict::Incomplete;
    }

    pub(crate) fn conclude(&mut self) {
        self.findings.sort_by_key(|finding| (finding.severity, finding.kind));
        // Each cause's findings follow its worst one.
        let causes: Vec<_> = self.findings.iter().map(|finding| finding.cause).collect();
        self.findings.sort_by_key(|finding| causes.iter().position(|cause| *cause == finding.cause));
        self.not_tested.dedup();
        if self.findings.iter().any(|finding| finding.severity == Severity::Error) {
            self.verdict = Verdict::Flawed;
        }
    }
}
