//! What the grader did in a trial whose agent asks for it to be [studied](crate::Agent::studied).

use std::path::Path;

use sealrun_record::{GradingStudy, names};
use sealrun_sandbox::{Baseline, Budget, Sandbox, Tap};

use crate::Error;

const BUDGET: Budget = Budget { bytes: 32 << 20, entries: 20_000 };
/// What goes through a cluster's API server is encrypted, so the cluster helper is made to write it down.
const RECORDER: &[u8] = include_bytes!("../../assets/record_proxied.py");
const HELPER: &str = "/.sealrun-cluster/sealrun_cluster.py";
const PROXIED: &str = "/.sealrun-cluster/proxied.jsonl";
const MAX_BYTES: u64 = 16 << 20;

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
        let changes = grader.changes(&self.0, &dir.join(names::STUDY), BUDGET)?;
        Ok(GradingStudy { changes, exchanges, unheard }.write(dir)?)
    }
}
