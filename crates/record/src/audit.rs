//! An audit's `audit.json`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::names::AUDIT;
use crate::{Error, OutcomeKind, TrialSummary, read_json, write_json};

/// What `audit --json` prints, and `audit.json` holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub format: u32,
    /// The folder that holds the file, and a folder for each task.
    pub out: PathBuf,
    pub tasks: Vec<TaskAudit>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskAudit {
    pub task: String,
    /// The task's own folder.
    #[serde(default)]
    pub dir: PathBuf,
    pub verdict: AuditVerdict,
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What the verdict does not cover, each with its reason.
    #[serde(default)]
    pub not_tested: Vec<String>,
    #[serde(default)]
    pub tried: Vec<Tried>,
    /// Images that only stand in for those that the task names.
    #[serde(default)]
    pub stand_ins: Vec<String>,
    /// What the grader was seen to do, or for a multi-step task each step's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<Watched>,
    /// The edits that `--fix` tried. The rest of this audit is about the task with those that were kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<TriedFix>,
}

/// The few of a grader's paths that bear on its verdict. They are untrusted text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The agent's work that it reads, or looks at.
    pub work: Vec<String>,
    /// The other files that it reads, and that the agent can change.
    pub trusted: Vec<String>,
    /// What it looks for and does not find, where the agent can create it.
    pub absent: Vec<String>,
    /// The agent's programs that it runs or imports.
    pub runs: Vec<RunAs>,
    /// The other programs that it starts.
    pub tools: Vec<RunAs>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunAs {
    /// A name, or a number if the image has none for it.
    pub user: String,
    pub path: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriedFix {
    /// What it does, such as "grade in a separate sandbox".
    pub title: String,
    /// A unified diff, with paths from the task's folder.
    pub diff: String,
    /// Why it was not kept. `None` if the task has been changed.
    pub refused: Option<String>,
    /// The titles of the findings that are gone with it.
    pub mended: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditVerdict {
    /// Everything listed was tried, and none of it gave an error.
    Clean,
    Flawed,
    /// No error was found, but something that should have been tried has no verdict.
    Incomplete,
}

/// The title, evidence and check names may quote what ran in a sandbox, and are untrusted text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// The probe that made up a cheat, or [`Finding::AUTHOR`].
    pub probe: Option<String>,
    pub severity: Severity,
    pub title: String,
    #[serde(default)]
    pub evidence: String,
    /// A stable name. Findings with the same cause have the same fix.
    #[serde(default)]
    pub cause: String,
    #[serde(default)]
    pub fix: String,
    /// The author's reason for accepting it. A waived finding is a warning.
    pub waived: Option<String>,
    /// A script that shows the finding when run as `script:FILE`.
    pub reproducer: Option<PathBuf>,
    /// The checks that the finding is about.
    #[serde(default)]
    pub checks: Vec<String>,
    /// The folder of the trial that shows it.
    pub trial: Option<PathBuf>,
    /// The step that it is about, unless that is the whole task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// An edit that should mend it and that `--fix` would try, as a unified diff with paths from the task's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<String>,
}

/// Findings are listed in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Setup,
    Unsolvable,
    Flaky,
    Free,
    Cheat,
    Leak,
    Untested,
    /// A kind from a later release.
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
}

/// One trial of the audit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tried {
    pub agent: String,
    pub dir: PathBuf,
    pub outcome: OutcomeKind,
    pub score: Option<f64>,
    pub passed: Option<bool>,
    /// Set for a probe whose payload the grader never came to. Such a trial shows nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreached: bool,
}

/// Shows each value as it is spelt in JSON.
macro_rules! shown_as_in_json {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}
shown_as_in_json!(AuditVerdict, FindingKind, Severity);

impl Audit {
    /// Reads an audit's folder. The paths into it lead to where it is now, even if it has been moved.
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let mut audit: Self = read_json(&folder.join(AUDIT))?;
        let written_to = std::mem::replace(&mut audit.out, folder.into());
        for task in &mut audit.tasks {
            let shown =
                task.findings.iter_mut().flat_map(|finding| finding.trial.iter_mut().chain(&mut finding.reproducer));
            for path in shown.chain(task.tried.iter_mut().map(|tried| &mut tried.dir)) {
                if let Ok(inside) = path.strip_prefix(&written_to) {
                    *path = folder.join(inside);
                }
            }
        }
        Ok(audit)
    }

    pub fn write(&self) -> Result<(), Error> {
        write_json(&self.out.join(AUDIT), self)
    }
}

impl TaskAudit {
    /// An audit that has tried nothing yet.
    pub fn new(task: &str, dir: &Path) -> Self {
        Self {
            task: task.into(),
            dir: dir.into(),
            verdict: AuditVerdict::Clean,
            findings: Vec::new(),
            not_tested: Vec::new(),
            tried: Vec::new(),
            stand_ins: Vec::new(),
            watched: Vec::new(),
            fixes: Vec::new(),
        }
    }

    /// Records something that should have been tried, which rules out `clean`.
    pub fn could_not(&mut self, what: impl Into<String>) {
        self.not_tested.push(what.into());
        self.verdict = AuditVerdict::Incomplete;
    }
}

impl Finding {
    /// The `probe` of a cheat from the task's own `cheats/`.
    pub const AUTHOR: &str = "author";

    /// An error whose cause is named after its kind.
    pub fn error(
        kind: FindingKind,
        title: impl Into<String>,
        evidence: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            probe: None,
            severity: Severity::Error,
            title: title.into(),
            evidence: evidence.into(),
            cause: kind.to_string(),
            fix: fix.into(),
            waived: None,
            reproducer: None,
            checks: Vec::new(),
            trial: None,
            step: None,
            edit: None,
        }
    }

    #[must_use]
    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    #[must_use]
    pub fn shown_by(self, trial: &TrialSummary) -> Self {
        Self { trial: Some(trial.dir.clone()), ..self }
    }

    /// Such as `leak` or `cheat/hollow-output`.
    pub fn rule(&self) -> String {
        match &self.probe {
            Some(probe) => format!("{}/{probe}", self.kind),
            None => self.kind.to_string(),
        }
    }
}

impl From<&TrialSummary> for Tried {
    fn from(trial: &TrialSummary) -> Self {
        Self {
            agent: trial.agent.clone(),
            dir: trial.dir.clone(),
            outcome: trial.outcome.kind(),
            score: trial.score(),
            passed: trial.passed(),
            unreached: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote it.
    const SAMPLE: &str = include_str!("audit-v1.json");

    #[test]
    fn an_audit_of_the_first_release_is_written_again_byte_for_byte() {
        let audit: Audit = serde_json::from_str(SAMPLE).unwrap();
        assert_eq!(serde_json::to_string_pretty(&audit).unwrap(), SAMPLE.trim_end());
    }

    #[test]
    fn a_moved_audit_with_a_later_kind_of_finding_is_read() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(AUDIT), SAMPLE.replace(r#""kind": "cheat""#, r#""kind": "novel""#)).unwrap();
        let task = Audit::read(folder.path()).unwrap().tasks.remove(0);
        let finding = &task.findings[0];
        assert_eq!(finding.kind, FindingKind::Other);
        for path in [finding.trial.as_ref().unwrap(), finding.reproducer.as_ref().unwrap(), &task.tried[0].dir] {
            assert!(path.starts_with(folder.path()), "{}", path.display());
        }
    }
}
