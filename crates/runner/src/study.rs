//! What the grader did in a trial whose agent asks for it to be [studied](crate::Agent::studied).

use std::path::{Path, PathBuf};

use sealrun_sandbox::{Baseline, Budget, Changes, Exchange, Sandbox, Tap};
use serde::{Deserialize, Serialize};

use crate::{Error, FORMAT, TrialSummary, store};

const INDEX: &str = "grading.json";
const COPIES: &str = "grading";
const BUDGET: Budget = Budget { bytes: 32 << 20, entries: 20_000 };

/// `grading.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GradingStudy {
    format: u32,
    /// The files that changed while the grader ran.
    pub changes: Changes,
    /// What was said to servers on the grader's network.
    pub exchanges: Vec<Exchange>,
    /// The sandbox could not record them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unheard: bool,
}

pub(crate) struct Watcher(Baseline, Tap);

impl Watcher {
    pub(crate) fn start(grader: &mut Sandbox) -> Result<Self, Error> {
        Ok(Self(grader.baseline()?, grader.tap()?))
    }

    pub(crate) fn finish(self, grader: &Sandbox, dir: &Path) -> Result<(), Error> {
        let changes = grader.changes(&self.0, &dir.join(COPIES), BUDGET)?;
        let heard = self.1.exchanges()?;
        let study =
            GradingStudy { format: FORMAT, changes, unheard: heard.is_none(), exchanges: heard.unwrap_or_default() };
        store::write_json(&dir.join(INDEX), &study)
    }
}

impl TrialSummary {
    /// The study, and the folder that holds its files.
    pub fn grading(&self) -> Result<(GradingStudy, PathBuf), Error> {
        Ok((store::read_json(&self.dir.join(INDEX))?, self.dir.join(COPIES)))
    }

    /// The stored copy of the grader's `/logs/verifier`.
    pub fn verdict_folder(&self) -> PathBuf {
        self.dir.join(crate::record::VERDICT_FOLDER)
    }
}
