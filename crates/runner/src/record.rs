//! A trial's `result.json`. These types are a public format: fields may be added, and readers ignore unknown ones.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use sealrun_sandbox::{Captured, Changes, Ending, Gap};
use serde::{Deserialize, Serialize};

use crate::{Error, Fault, Phase, StepSummary, Usage, store};

pub(crate) const RESULT: &str = "result.json";
pub(crate) const SETUP_LOG: &str = "setup.log";
pub(crate) const AGENT_LOG: &str = "agent.log";
pub(crate) const GRADER_LOG: &str = "grader.log";
pub(crate) const TRAJECTORY: &str = "trajectory.json";
pub(crate) const CHANGES: &str = "changes";
pub(crate) const CHANGES_INDEX: &str = "changes.json";
pub(crate) const ARTIFACTS: &str = "artifacts";
pub(crate) const ARTIFACTS_INDEX: &str = "artifacts.json";
pub(crate) const VERDICT_FOLDER: &str = "verifier";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Graded,
    Errored,
    Cancelled,
}

/// What `--json` shows of a trial. Only a graded one has a score, and only an errored one a fault.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialSummary {
    pub id: String,
    pub task: String,
    pub agent: String,
    /// `PROVIDER/NAME`.
    pub model: Option<String>,
    pub agent_version: Option<String>,
    /// The arm of an experiment.
    pub condition: Option<String>,
    pub dir: PathBuf,
    pub outcome: Outcome,
    pub score: Option<f64>,
    pub passed: Option<bool>,
    pub checks: BTreeMap<String, f64>,
    pub fault: Option<Box<Fault>>,
    /// What a reader of the verdict should know, such as that the agent ran out of time.
    pub notes: Vec<String>,
    pub seconds: f64,
    /// `None` unless the agent got as far as its model.
    pub usage: Option<Usage>,
    /// How many earlier attempts lost their sandbox, if any did. They are in the folder `attempts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_attempts: Option<NonZeroU32>,
    /// Those of a multi-step task, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepSummary>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialRecord {
    pub format: u32,
    #[serde(flatten)]
    pub summary: TrialSummary,
    #[serde(default)]
    pub task_dir: PathBuf,
    pub started: String,
    pub phase_seconds: BTreeMap<Phase, f64>,
    pub digests: Digests,
    /// `shared`, `separate` or `live`; or `steps`, where each step has its own.
    pub grading: String,
    /// The task's axes, each with the checks that it gates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub axes: BTreeMap<String, Vec<String>>,
    /// The grader's `SEALRUN_SEED`.
    pub seed: u64,
    pub agent_step: Option<StepRecord>,
    pub grader_step: Option<StepRecord>,
    /// The state that the agent left, once it has been stored.
    pub left: Option<Left>,
    /// Images that only stand in for those that the task names.
    pub stand_ins: Vec<String>,
    pub unenforced: Vec<Gap>,
    /// The back end that it ran on. An early release had only `local`, and stored none.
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

/// What a trial's result depends on. Trials with different digests are different experiments.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndingKind {
    Exited,
    Signalled,
    TimedOut,
    StorageFull,
    /// It was ended because it could no longer call its model.
    Stopped,
}

/// How the agent, or the grader, ran.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    pub ending: EndingKind,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Whether any process in its sandbox was killed at the memory limit.
    pub out_of_memory: bool,
    pub output: Captured,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Left {
    /// Processes that were still running.
    pub processes: usize,
    /// The TCP ports on which they listened.
    #[serde(default)]
    pub ports: BTreeSet<u16>,
    /// Whether `/dev/shm` held files, which are not stored.
    pub memory_files: bool,
    pub workdir: String,
    /// Whether a secret was overwritten in the stored files.
    pub scrubbed: bool,
    /// The digest of the collect hooks that then ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<String>,
}

/// `changes.json`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ChangesIndex {
    pub(crate) format: u32,
    #[serde(flatten)]
    pub(crate) changes: Changes,
}

impl StepRecord {
    pub(crate) fn new(ending: Ending, out_of_memory: bool) -> Self {
        let (ending, exit_code, signal) = match ending {
            Ending::Exited(code) => (EndingKind::Exited, Some(code), None),
            Ending::Signalled(signal) => (EndingKind::Signalled, None, Some(signal)),
            Ending::TimedOut => (EndingKind::TimedOut, None, None),
            Ending::StorageFull => (EndingKind::StorageFull, None, None),
            Ending::Stopped => (EndingKind::Stopped, None, None),
        };
        Self { ending, exit_code, signal, out_of_memory, output: Captured::default() }
    }

    /// What went wrong, to follow "the agent" or "the grader".
    pub fn trouble(&self) -> Option<String> {
        match (self.ending, self.exit_code, self.signal) {
            (EndingKind::TimedOut, ..) => Some("timed out".into()),
            (EndingKind::StorageFull, ..) => Some("reached its storage limit".into()),
            _ if self.out_of_memory => Some("ran out of memory".into()),
            (_, Some(code @ 1..), _) => Some(format!("exited with code {code}")),
            (_, _, Some(signal)) => Some(format!("was killed by signal {signal}")),
            _ => None,
        }
    }
}

impl TrialSummary {
    /// The whole record.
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
}

impl TrialRecord {
    /// Reads a trial's folder, wherever it has been moved to.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let mut record: Self = store::read_json(&dir.join(RESULT))?;
        record.summary.dir = dir.into();
        Ok(record)
    }

    /// The stored changes, and the folder that holds the files.
    pub fn changes(&self) -> Result<(Changes, PathBuf), Error> {
        let index: ChangesIndex = store::read_json(&self.summary.dir.join(CHANGES_INDEX))?;
        Ok((index.changes, self.summary.dir.join(CHANGES)))
    }
}
