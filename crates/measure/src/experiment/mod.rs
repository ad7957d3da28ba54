//! Experiments: the same tasks and agents under several instructions.

mod analysis;
mod design;
mod file;
mod measures;
mod schema;
mod template;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use sealrun_record::names::MANIFEST;
use sealrun_record::{Manifest, Overrides, Spending, write_json};
use sealrun_runner::{Engine, Error, Observer, Plan, Resume, RunResult};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

pub use self::analysis::{Analysis, Cell, Comparison, Figure};
pub use self::design::{Design, Experiment, Slot};
pub use self::measures::Measure;
use crate::Answered;
pub use schema::experiment_schema;

const ANALYSIS: &str = "experiment.json";

/// What the analysis needs of the design. It is stored as `extra` in `run.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "experiment")]
pub(crate) struct Setup {
    /// The first is the baseline.
    conditions: Vec<String>,
    seed: u64,
    /// By task.
    defect_files: BTreeMap<String, Vec<String>>,
    /// Of all that makes two experiments the same one.
    digest: String,
}

/// Runs the experiment in `out`, or goes on with it if `out` holds it already.
pub fn run_experiment(
    engine: &Engine,
    design: &Design<'_>,
    out: &Path,
    (overrides, resume): (Overrides, &Resume),
    observe: Observer<'_>,
) -> Result<Answered, Error> {
    let trials = design.trials()?;
    let mut digest = Sha256::new_with_prefix(json!([design.spending.trial_limits, overrides]).to_string());
    for trial in &trials {
        let agent = match &trial.agent {
            sealrun_runner::AgentSpec::Script(file) | sealrun_runner::AgentSpec::Defined(file) => {
                json!(file.canonicalize().ok().map(|file| file.to_string_lossy().into_owned()))
            }
            other => json!(other.to_string()),
        };
        digest.update(json!([trial.task.name, agent, trial.model, trial.condition, trial.instruction]).to_string());
    }
    let setup = Setup {
        conditions: design.conditions.clone(),
        seed: design.seed,
        defect_files: design.tasks.iter().map(|task| (task.name.clone(), task.defect_files.clone())).collect(),
        digest: hex::encode(digest.finalize()),
    };
    let (given, own) = (resume.run_limits, design.spending.run_limits);
    let run_limits = sealrun_record::Limits {
        tokens: given.tokens.or(own.tokens),
        cost_usd: given.cost_usd.or(own.cost_usd),
        calls: given.calls.or(own.calls),
    };

    if out.join(MANIFEST).exists() {
        if Setup::of(&Manifest::read(out)?).is_none_or(|stored| stored.digest != setup.digest) {
            let message = format!("{} holds another run, or this experiment before it was changed", out.display());
            return Err(Error::refused(message, "name a new folder with --out; designs are never mixed"));
        }
        return setup.answer(engine.resume_plan(out, &Resume { run_limits, ..resume.clone() }, observe, None)?);
    }
    let parallel = resume.parallel.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
    let plan = Plan {
        overrides,
        spending: Spending { run_limits, prices: resume.prices.clone(), ..design.spending.clone() },
        note: design.note.clone(),
        extra: json!(setup),
        out: Some(out),
        ..Plan::new(trials, parallel)
    };
    setup.answer(engine.run_plan(&plan, observe, None)?)
}

impl Setup {
    /// `None` if the run is no experiment.
    pub(crate) fn of(manifest: &Manifest) -> Option<Self> {
        Self::deserialize(&manifest.extra).ok()
    }

    pub(crate) fn answer(&self, run: RunResult) -> Result<Answered, Error> {
        let analysis = Analysis::of(self, &run.trials)?;
        write_json(&run.run.join(ANALYSIS), &json!({"format": run.format, "experiment": analysis}))?;
        Ok(Answered { run, calibration: None, experiment: Some(analysis) })
    }
}
