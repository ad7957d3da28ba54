//! What the grader did in a trial whose agent asks for it to be [studied](crate::Agent::studied).

use std::path::{Path, PathBuf};

use sealrun_sandbox::{Baseline, Budget, Changes, Exchange, Sandbox, Tap};
use serde::{Deserialize, Serialize};

use crate::{Error, FORMAT, TrialSummary, store};

const INDEX: &str = "grading.json";
const COPIES: &str = "grading";
const BUDGET: Budget = Budget { bytes: 32 << 20, entries: 20_000 };
/// What goes through a cluster's API server is encrypted, so the cluster helper is made to write it down.
const RECORDER: &[u8] = include_bytes!("../assets/record_proxied.py");
const HELPER: &str = "/.sealrun-cluster/sealrun_cluster.py";
const PROXIED: &str = "/.sealrun-cluster/proxied.jsonl";
const MAX_BYTES: u64 = 16 << 20;

/// `grading.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GradingStudy {
    format: u32,
    /// The files that changed while the grader ran.
    pub changes: Changes,
    /// What was said to servers on the grader's network, and to a cluster's workloads through its API server.
    pub exchanges: Vec<Exchange>,
    /// The sandbox could not record them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unheard: bool,
}

pub(crate) struct Watcher(Baseline, Tap);

impl Watcher {
    pub(crate) fn start(grader: &mut Sandbox) -> Result<Self, Error> {
        if let Some(helper) = grader.files().read(HELPER, MAX_BYTES) {
            grader.files().write(HELPER, &[&helper[..], b"\n", RECORDER].concat(), 0o644)?;
        }
        Ok(Self(grader.baseline()?, grader.tap()?))
    }

    pub(crate) fn finish(self, grader: &Sandbox, dir: &Path) -> Result<(), Error> {
        let heard = self.1.exchanges()?;
        let (unheard, mut exchanges) = (heard.is_none(), heard.unwrap_or_default());
        if let Some(lines) = grader.files().read(PROXIED, MAX_BYTES) {
            exchanges.extend(lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()));
            grader.files().remove(PROXIED)?;
        }
        let changes = grader.changes(&self.0, &dir.join(COPIES), BUDGET)?;
        let study = GradingStudy { format: FORMAT, changes, unheard, exchanges };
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
