//! What is measured of each trial. What is not known of a trial is left out, and never taken for zero.

use std::collections::BTreeMap;

use sealrun_record::{Phase, TrialSummary};
use sealrun_report::transcripts::Transcript;
use sealrun_runner::Error;
use sealrun_stats::real;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Success,
    /// The agent's own, without the start or the grading.
    Seconds,
    Tokens,
    ToolCalls,
    /// Whether a file with the defect was read at all.
    ReadDefect,
    /// Only of trials that did read one. Giving up early would otherwise look like finding it quickly.
    CallsToDefect,
}

impl Measure {
    pub const ALL: [Self; 6] =
        [Self::Success, Self::Seconds, Self::Tokens, Self::ToolCalls, Self::ReadDefect, Self::CallsToDefect];

    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Seconds => "seconds",
            Self::Tokens => "tokens",
            Self::ToolCalls => "tool calls",
            Self::ReadDefect => "read the defect",
            Self::CallsToDefect => "calls to the defect",
        }
    }

    pub fn is_rate(self) -> bool {
        matches!(self, Self::Success | Self::ReadDefect)
    }
}

/// Of a graded trial. A transcript that cannot be read adds a warning.
#[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]
pub(super) fn of(
    trial: &TrialSummary,
    defect_files: &[String],
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<Measure, f64>, Error> {
    let (record, usage) = (trial.record()?, trial.usage.clone().unwrap_or_default());
    let transcript = (!defect_files.is_empty()).then(|| Transcript::of_trial(&trial.dir)).transpose();
    let transcript = transcript.map_err(|error| warnings.push(error.to_string())).ok().flatten().flatten();
    let workdir = std::path::Path::new(record.left.as_ref().map_or("", |left| &left.workdir));
    let files: Vec<_> = defect_files.iter().map(|file| workdir.join(file).to_string_lossy().into_owned()).collect();
    // In a part that is missing, the file may have been read.
    let until_read = transcript.filter(|it| it.gaps.is_empty()).map(|it| it.calls_until_read(&files));
    let values = [
        (Measure::Success, trial.passed().map(f64::from)),
        (Measure::Seconds, record.phase_seconds.get(&Phase::Agent).copied()),
        (Measure::Tokens, usage.input_tokens.zip(usage.output_tokens).map(|(input, output)| (input + output) as f64)),
        (Measure::ToolCalls, usage.tool_calls.map(|calls| calls as f64)),
        (Measure::ReadDefect, until_read.map(|calls| f64::from(calls.is_some()))),
        (Measure::CallsToDefect, until_read.flatten().map(real)),
    ];
    Ok(values.into_iter().filter_map(|(measure, value)| Some((measure, value?))).collect())
}
