//! Tools of an agent's program that seem never to have started.

use sealrun_transcript::{Call, Trajectory};
use serde_json::Value;

/// The first tool that the model called, if each of its answers held one of the definition's `tool_failures`.
#[derive(Debug)]
pub(crate) struct DeadTool {
    pub(crate) name: String,
    pub(crate) failure: String,
    /// The model's first turn held no text for a tool, such as a command that prints the failure or brings it about.
    pub(crate) is_proven: bool,
}

impl DeadTool {
    pub(super) fn find(trajectory: &Trajectory, failures: &[String]) -> Option<Self> {
        let first_turn = &trajectory.steps.iter().find(|step| !step.calls.is_empty())?.calls;
        let first = first_turn.first()?;
        let failure_of = |call: &Call| failures.iter().find(|failure| call.output.contains(failure.as_str()));
        let failure = failure_of(first)?.clone();
        let mut answered = trajectory.calls().filter(|call| call.tool == first.tool && call.seconds.is_some());
        if answered.any(|call| failure_of(call).is_none()) {
            return None;
        }
        let is_proven = !first_turn.iter().any(|call| has_text(&call.arguments));
        Some(Self { name: first.tool.clone(), failure, is_proven })
    }
}

fn has_text(arguments: &Value) -> bool {
    match arguments {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(fields) => fields.values().any(has_text),
        _ => false,
    }
}
