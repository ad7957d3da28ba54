//! A trial's `result.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::names::{AGENT_LOG, CHANGES, GRADER_LOG, RESULT, STEPS, STUDY, TRAJECTORY, VERDICT_FOLDER};
use crate::{Cause, Changes, Error, Fault, GradingStudy, Notes, Outcome, OutcomeKind, Phase, ProcessRecord};
use crate::{Replaced, Role, Usage, read_json, write_json};

/// What `--json` shows of a trial.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialSummary {
    #[serde(default)]
    pub id: String,
    pub task: String,
    pub agent: String,
    #[serde(default)]
    pub role: Role,
    /// `PROVIDER/NAME`.
    pub model: Option<String>,
    pub agent_version: Option<String>,
    /// The arm of an experiment.
    pub condition: Option<String>,
    #[serde(default)]
    pub dir: PathBuf,
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(flatten)]
    pub notes: Notes,
    #[serde(default)]
    pub seconds: f64,
    /// `None` unless the agent got as far as its model.
    pub usage: Option<Usage>,
    #[serde(flatten)]
    pub replaced: Replaced,
    /// Those of a multi-step task, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepSummary>,
}

/// One step in a trial's result. The rest is in the `result.json` of the step's own folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StepSummary {
    pub name: String,
    /// `None` if the trial ended before it.
    pub outcome: Option<OutcomeKind>,
    pub score: Option<f64>,
    pub passed: Option<bool>,
    #[serde(default)]
    pub seconds: f64,
    pub usage: Option<Usage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialRecord {
    pub format: u32,
    #[serde(flatten)]
    pub summary: TrialSummary,
    #[serde(default)]
    pub task_dir: PathBuf,
    /// In RFC 3339.
    #[serde(default)]
    pub started: String,
    #[serde(default)]
    pub phase_seconds: BTreeMap<Phase, f64>,
    #[serde(default)]
    pub digests: Digests,
    #[serde(default)]
    pub grading: GradingKind,
    /// The task's lowest and highest score. The first results of format 1 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score_range: Option<(f64, f64)>,
    /// The task's axes, each with the checks that it gates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub axes: BTreeMap<String, Vec<String>>,
    /// The grader's `SEALRUN_SEED`.
    #[serde(default)]
    pub seed: u64,
    #[serde(rename = "agent_step")]
    pub agent_process: Option<ProcessRecord>,
    #[serde(rename = "grader_step")]
    pub grader_process: Option<ProcessRecord>,
    /// The state that the agent left, once it has been stored.
    pub left: Option<Left>,
    /// Images that only stand in for those that the task names.
    #[serde(default)]
    pub stand_ins: Vec<String>,
    #[serde(default)]
    pub unenforced: Vec<Gap>,
    /// The back end that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The trial whose stored work was graded here.
    pub regrade_of: Option<PathBuf>,
    /// Whether each of the transcript's commands started in the folder in which the last one ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_directory: bool,
    /// The step that this is the record of, if not of a whole trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GradingKind {
    #[default]
    Shared,
    Separate,
    Live,
    /// Each step has its own.
    Steps,
}

/// What a trial's result depends on. Trials with different digests are different experiments.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digests {
    pub instruction: String,
    /// `None` when the image could not be had.
    pub image: Option<String>,
    /// The setup script, uploaded files, limits, network and the agent's user and timeout.
    pub environment: String,
    /// The tests, their image and settings, the artifacts and the scoring rules.
    pub grader: String,
    pub agent: String,
}

/// What the agent left beside its files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Left {
    /// Processes that were still running.
    #[serde(default)]
    pub processes: usize,
    /// The TCP ports on which they listened.
    #[serde(default)]
    pub ports: BTreeSet<u16>,
    /// Whether `/dev/shm` held files, which are not stored.
    #[serde(default)]
    pub memory_files: bool,
    pub workdir: String,
    /// Whether a secret was overwritten in the stored files.
    #[serde(default)]
    pub scrubbed: bool,
    /// The digest of the collect hooks that then ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<String>,
}

/// A protection that will not hold on this machine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    /// `memory`, `cpu`, `processes`, `users`, `network`, `grader-signals`, or another that docs/backends.md names.
    pub protection: String,
    pub reason: String,
    pub fix: String,
}

impl Gap {
    pub fn new(protection: &str, reason: &str, fix: &str) -> Self {
        Self { protection: protection.into(), reason: reason.into(), fix: fix.into() }
    }

    pub fn grader_signals() -> Self {
        let reason = "a process that the agent leaves behind can kill a shared grader, or reach the verdict through a \
            program that the grader runs as another user";
        Self::new("grader-signals", reason, "grade in separate mode, or use Linux 6.12 or later with Landlock")
    }
}

impl TrialSummary {
    pub fn is_graded(&self) -> bool {
        self.outcome.grade().is_some()
    }

    pub fn score(&self) -> Option<f64> {
        self.outcome.grade().map(|grade| grade.score)
    }

    pub fn passed(&self) -> Option<bool> {
        self.outcome.grade().map(|grade| grade.passed)
    }

    pub fn cause(&self) -> Option<Cause> {
        self.outcome.grade()?.cause
    }

    /// Empty unless it is graded.
    pub fn checks(&self) -> &BTreeMap<String, f64> {
        static NONE: BTreeMap<String, f64> = BTreeMap::new();
        self.outcome.grade().map_or(&NONE, |grade| &grade.checks)
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.outcome.fault()
    }

    /// Reads the whole record.
    pub fn record(&self) -> Result<TrialRecord, Error> {
        TrialRecord::read(&self.dir)
    }

    pub fn agent_log(&self) -> PathBuf {
        self.dir.join(AGENT_LOG)
    }

    /// The transcript of an agent that uses a model.
    pub fn trajectory(&self) -> PathBuf {
        self.dir.join(TRAJECTORY)
    }

    pub fn grader_log(&self) -> PathBuf {
        self.dir.join(GRADER_LOG)
    }

    /// The stored copy of the grader's `/logs/verifier`.
    pub fn verdict_folder(&self) -> PathBuf {
        self.dir.join(VERDICT_FOLDER)
    }

    /// The folder of one of its steps.
    pub fn step_dir(&self, name: &str) -> PathBuf {
        self.dir.join(STEPS).join(name)
    }

    /// What the grader did, and the folder that holds the files which it wrote.
    pub fn grading(&self) -> Result<(GradingStudy, PathBuf), Error> {
        Ok((GradingStudy::read(&self.dir)?, self.dir.join(STUDY)))
    }
}

impl TrialRecord {
    /// Reads a trial's folder, wherever it has been moved to.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let mut record: Self = read_json(&dir.join(RESULT))?;
        record.summary.dir = dir.into();
        if record.summary.role == Role::Unknown {
            let has_model = record.summary.model.is_some();
            record.summary.role = if has_model { Role::Model } else { Role::of_name(&record.summary.agent) };
            // The first audits of format 1 tell the step only in the agent's name.
            let named_step = record.summary.agent.split_once(" in step ").map(|(_, step)| step.to_owned());
            record.step = record.step.or(named_step);
        }
        Ok(record)
    }

    /// As [`TrialRecord::read`], or `None` if no result has been written. A power cut can leave the file empty.
    pub fn read_if_written(dir: &Path) -> Result<Option<Self>, Error> {
        let is_written = dir.join(RESULT).metadata().is_ok_and(|found| !found.is_file() || found.len() > 0);
        is_written.then(|| Self::read(dir)).transpose()
    }

    pub fn write(&self) -> Result<(), Error> {
        write_json(&self.summary.dir.join(RESULT), self)
    }

    /// The stored changes, and the folder that holds the files.
    pub fn changes(&self) -> Result<(Changes, PathBuf), Error> {
        Ok((Changes::read(&self.summary.dir)?, self.summary.dir.join(CHANGES)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{FaultKind, NoteKind};

    fn read(fields: &Value) -> Result<TrialSummary, String> {
        let mut all = json!({"id": "t-1", "task": "t", "agent": "nop", "dir": "t-1", "seconds": 1.0});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(all).map_err(|error| error.to_string())
    }

    #[test]
    fn an_outcome_that_lacks_its_data_is_refused() {
        assert!(read(&json!({"outcome": "graded", "score": null})).unwrap_err().contains("has no verdict"));
        assert!(read(&json!({"outcome": "errored", "score": 0})).unwrap_err().contains("has no fault"));
    }

    #[test]
    fn the_first_results_of_format_1_keep_their_lost_attempts_and_their_note_on_the_budget() {
        let notes = ["the agent timed out", "the agent spent its budget: limit of 3 model calls"];
        let summary = read(&json!({"outcome": "cancelled", "lost_attempts": 2, "notes": notes})).unwrap();
        assert_eq!(summary.replaced.0, [FaultKind::Lost; 2]);
        assert_eq!(
            summary.notes.0.iter().map(|note| note.kind).collect::<Vec<_>>(),
            [NoteKind::Other, NoteKind::Budget]
        );
    }

    #[test]
    fn what_is_read_is_written_again() {
        let fields = json!({
            "outcome": "graded", "score": 0.0, "passed": false, "checks": {}, "cause": "grader-timeout", "fault": null,
            "notes": ["why"], "note_kinds": ["blame"], "lost_attempts": 1, "replaced": ["provider", "lost"],
            "role": {"kind": "cheat", "name": "stub"},
        });
        let written = json!(read(&fields).unwrap());
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(written.get(name), Some(value), "{name}");
        }
    }
}
