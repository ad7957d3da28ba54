//! Runs that answer a question: whether a task is in its band, and whether a condition matters.
//!
//! Each is an ordinary run, whose `run.json` also says what it asks. This crate never prints.

mod calibrate;
mod experiment;

use std::path::Path;

pub use calibrate::{Calibration, calibrate};
pub use experiment::{
    Analysis, Cell, Comparison, Design, Experiment, Figure, Measure, experiment_schema, run_experiment,
};
use sealrun_runner::{Engine, Error, Observer, Resume, RunResult};
use serde::{Deserialize, Serialize};

/// `extra` in `run.json`. This is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Question {
    Calibrate { band: (f64, f64) },
    Experiment(experiment::Setup),
}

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

impl Question {
    fn of(run: &Path) -> Result<Option<Self>, Error> {
        Ok(serde_json::from_value(sealrun_record::Manifest::read(run)?.extra).ok())
    }

    fn stored(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}

/// Goes on with any run, by its own stopping rule if it has one.
pub fn resume(engine: &Engine, run: &Path, resume: &Resume, observe: Observer<'_>) -> Result<Answered, Error> {
    match Question::of(run)? {
        Some(Question::Calibrate { band: (low, high) }) => {
            calibrate::steered(sealrun_stats::Band { low, high }, |steer| {
                engine.resume_plan(run, resume, observe, Some(steer))
            })
        }
        Some(Question::Experiment(setup)) => setup.answer(engine.resume_plan(run, resume, observe, None)?),
        None => {
            Ok(Answered { run: engine.resume_plan(run, resume, observe, None)?, calibration: None, experiment: None })
        }
    }
}
