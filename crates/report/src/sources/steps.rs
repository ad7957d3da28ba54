//! The steps of a multi-step trial, sealrun's or Harbor's. Each has a folder in the trial's, laid out like a trial.

use std::path::{Path, PathBuf};

use sealrun_record::StepSummary;
use sealrun_record::names::STEPS;

/// A step's folder, unless its name would lead out of the trial's.
pub(crate) fn step_dir(trial: &Path, name: &str) -> Option<PathBuf> {
    let is_plain = Path::new(name).file_name().is_some_and(|plain| plain == name);
    let dir = is_plain.then(|| trial.join(STEPS).join(name))?;
    dir.ancestors().take(2).all(|part| part.symlink_metadata().is_ok_and(|found| found.is_dir())).then_some(dir)
}

/// Whether a trial got through all its steps. One that did not has no pass, at any score.
pub(super) fn are_all_graded(steps: &[StepSummary]) -> bool {
    steps.iter().all(|step| step.score.is_some())
}
