//! `run.json`: all that is needed to finish a run. It is written before anything is built.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::names::MANIFEST;
use crate::{Digests, Error, Model, Spending, read_json, write_json};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The release that began the run.
    #[serde(default)]
    pub sealrun: String,
    #[serde(default)]
    pub created: String,
    pub note: Option<String>,
    /// The agent of each arm that has none of its own.
    #[serde(flatten)]
    pub agent: AgentChoice,
    /// The most that any arm has.
    pub trials: u32,
    #[serde(default = "one_job")]
    pub jobs: NonZeroUsize,
    #[serde(flatten)]
    pub overrides: Overrides,
    #[serde(flatten)]
    pub spending: Spending,
    #[serde(rename = "tasks")]
    pub arms: Vec<Arm>,
    /// Arms by index, each with a number of trials. Without it, each arm has `trials` in turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Vec<(usize, u32)>>,
    /// The run was told to stop after this many trials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_after: Option<usize>,
    /// The run whose trials this one grades again.
    pub regrade_of: Option<PathBuf>,
    /// The settings of the `calibrate` or `experiment` that made the run.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub extra: serde_json::Value,
    /// Where its latest trials ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<StoredBackend>,
    /// Where the run's folder was when the paths in this file were written. It shows whether the run has moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<PathBuf>,
}

fn one_job() -> NonZeroUsize {
    NonZeroUsize::MIN
}

/// How a run decides by its results when to stop. It is stored as [`Manifest::extra`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum StoppingRule {
    /// As soon as the pass rate is shown to be inside this band, or outside it.
    Calibrate { band: (f64, f64) },
}

/// What the command line changes in a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    /// No phase gets a network, whatever the task says.
    pub no_network: bool,
}

/// Where a run's trials ran. It is part of no digest: a task's verdict does not depend on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBackend {
    pub name: String,
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub settings: serde_json::Value,
}

/// Who attempts a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentChoice {
    /// As the command line named it.
    #[serde(rename = "agent")]
    pub name: String,
    /// The script of a `script:` agent, as an absolute path.
    pub script: Option<PathBuf>,
    /// The file that defines an agent's program, as an absolute path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<PathBuf>,
    pub model: Option<Model>,
}

/// The trials of a run that are alike: one task, one agent and one condition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Arm {
    pub task: String,
    /// Its trials are `trials/SLUG-NUMBER`.
    pub slug: String,
    /// The task's folder.
    #[serde(default)]
    pub dir: PathBuf,
    /// It takes the place of the run's agent.
    #[serde(flatten)]
    pub agent: Option<AgentChoice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// It takes the place of the task's instruction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    /// The version that its trials run, once it has been prepared.
    pub digests: Option<Digests>,
}

impl Manifest {
    pub fn read(run: &Path) -> Result<Self, Error> {
        let path = run.join(MANIFEST);
        if !path.is_file() {
            return Err(Error::NotARun(run.into()));
        }
        let manifest: Self = read_json(&path)?;
        if manifest.order.iter().flatten().any(|(arm, _)| *arm >= manifest.arms.len()) {
            return Err(Error::Damaged { path, cause: "`order` names a task that it does not list".into() });
        }
        Ok(manifest)
    }

    pub fn write(&self, run: &Path) -> Result<(), Error> {
        write_json(&run.join(MANIFEST), self)
    }

    /// `None` if its number of trials was fixed beforehand.
    pub fn stopping_rule(&self) -> Option<StoppingRule> {
        StoppingRule::deserialize(&self.extra).ok()
    }

    pub fn agent_of<'a>(&'a self, arm: &'a Arm) -> &'a AgentChoice {
        arm.agent.as_ref().unwrap_or(&self.agent)
    }

    /// The index of each trial's arm, and the trial's id, in the order in which they start. Those that were not needed,
    /// since the run was told to stop, are left out.
    pub fn planned(&self) -> impl Iterator<Item = (usize, String)> {
        let order = self.order.clone().unwrap_or_else(|| (0..self.arms.len()).map(|arm| (arm, self.trials)).collect());
        let mut numbers = vec![0_u64; self.arms.len()];
        let arms = order.into_iter().flat_map(|(arm, times)| (0..times).map(move |_| arm));
        arms.take(self.stopped_after.unwrap_or(usize::MAX)).map(move |arm| {
            numbers[arm] += 1;
            (arm, format!("{}-{}", self.arms[arm].slug, numbers[arm]))
        })
    }
}
