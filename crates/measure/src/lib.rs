//! Runs that answer a question: whether a task is in its band, and whether a condition matters.
//!
//! Each is an ordinary run, whose `run.json` also says what it asks. This crate never prints.

mod calibrate;
mod experiment;

use std::path::Path;

pub use calibrate::{Calibration, calibrate};
pub use experiment::{
    Analysis, Cell, Comparison, Design, Experiment, Figure, Measure, Slot, experiment_schema, run_experiment,
};
use sealrun_record::{Manifest, StoppingRule};
use sealrun_runner::{Engine, Error, Observer, Resume, RunResult};
use sealrun_stats::Band;
use serde::Serialize;

/// A run with its answer, as `--json` prints it.
#[derive(Debug, Serialize)]
pub struct Answered {
    #[serde(flatten)]
    pub run: RunResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experiment: Option<Analysis>,
}

/// Goes on with any run, by its own stopping rule if it has one.
pub fn resume(engine: &Engine, run: &Path, resume: &Resume, observe: Observer<'_>) -> Result<Answered, Error> {
    let manifest = Manifest::read(run)?;
    if let Some(StoppingRule::Calibrate { band: (low, high) }) = manifest.stopping_rule() {
        return calibrate::steered(Band { low, high }, |steer| engine.resume_plan(run, resume, observe, Some(steer)));
    }
    let run = engine.resume_plan(run, resume, observe, None)?;
    match experiment::Setup::of(&manifest) {
        Some(setup) => setup.answer(run),
        None => Ok(Answered { run, calibration: None, experiment: None }),
    }
}
