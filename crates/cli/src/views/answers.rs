//! The end of a run that may have asked a question.

use sealrun_measure::Answered;

use super::{experiment, trials};
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::{self, sentences};

pub(crate) fn conclude(answered: &Answered, context: &Context) -> Status {
    let Answered { run, calibration, experiment: analysis } = answered;
    if let Some(analysis) = analysis {
        terminal::warn_all(&analysis.warnings);
    }
    context.answer(answered, || match (calibration, analysis) {
        (Some(calibration), _) => {
            format!("{}\n\n{}", sentences(&calibration.summary).trim_end(), trials::render_ending(run))
        }
        (_, Some(analysis)) => format!("{}\n\n{}", experiment::render(analysis), trials::render_ending(run)),
        (None, None) => trials::render(run),
    });
    trials::status(run)
}
