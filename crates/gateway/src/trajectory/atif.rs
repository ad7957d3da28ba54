//! A trial's conversations as an ATIF document.

use sealrun_transcript::atif::{
    self, Agent, ConversationKind, Document, DocumentExtra, Observation, Speaker, SubagentRef, Timing, ToolCall,
    ToolResult,
};
use serde_json::{Value, json};

use super::conversations::{Conversations, Kind, Step};

pub(super) fn document(conversations: &Conversations) -> Document {
    let main = conversations.main();
    let mut root = conversation(conversations, main, main);
    for (index, thread) in conversations.threads.iter().enumerate().filter(|(index, _)| Some(*index) != main) {
        let is_subagent = thread.parent.is_some() || !thread.tools.is_empty();
        let mut other = conversation(conversations, Some(index), main);
        other.trajectory_id = Some(trajectory_id(index));
        other.extra.kind = Some(if is_subagent { ConversationKind::Subagent } else { ConversationKind::SideCall });
        root.subagent_trajectories.push(other);
    }
    let usage = &conversations.usage;
    root.final_metrics = Some(without_nulls(json!({
        "total_prompt_tokens": usage.input_tokens,
        "total_completion_tokens": usage.output_tokens,
        "total_cached_tokens": usage.cached_tokens,
        "total_cost_usd": usage.cost_usd,
        "total_steps": root.steps.len(),
        "extra": {"calls": usage.calls, "failed_calls": usage.failed_calls, "unmetered_calls": usage.unmetered_calls},
    })));
    if conversations.is_full() {
        root.notes = Some("Later calls are left out: the trajectory reached its limit of size.".into());
    }
    let ending = conversations.ending.as_ref().map(|ending| json!(ending));
    root.extra = DocumentExtra { kind: None, recorded_by: Some(atif::RECORDER.into()), ending };
    root
}

fn trajectory_id(thread: usize) -> String {
    format!("conversation-{}", thread + 1)
}

fn conversation(conversations: &Conversations, index: Option<usize>, main: Option<usize>) -> Document {
    let terms = &conversations.terms;
    let thread = index.map(|index| &conversations.threads[index]);
    let mut steps = Vec::new();
    for (number, recorded) in thread.iter().flat_map(|thread| &thread.steps).enumerate() {
        steps.push(step(recorded, number + 1, |call| {
            let parent = index.map(|index| (index, number, call));
            conversations.threads.iter().position(|thread| thread.parent == parent).filter(|&child| Some(child) != main)
        }));
    }
    if steps.is_empty() {
        let message = terms.instruction.clone();
        steps.push(atif::Step { number: 1, source: Speaker::User, message, ..atif::Step::default() });
    }
    let agent = Agent {
        name: terms.agent_name.clone(),
        version: terms.agent_version.clone(),
        model_name: thread.map(|thread| thread.model.clone()).or(terms.models.first().map(ToString::to_string)),
        tool_definitions: thread.map(|thread| thread.tools.clone()).unwrap_or_default(),
    };
    Document {
        schema_version: atif::VERSION,
        session_id: terms.session_id.clone(),
        agent,
        steps,
        ..Document::default()
    }
}

/// `child` gives the thread that a tool call started.
fn step(step: &Step, number: usize, child: impl Fn(usize) -> Option<usize>) -> atif::Step {
    let mut written = atif::Step {
        number,
        timestamp: Some(format!("{:.6}", step.time)),
        source: match step.kind {
            Kind::System | Kind::Compaction => Speaker::System,
            Kind::User => Speaker::User,
            Kind::Agent(_) => Speaker::Agent,
        },
        message: step.said.text.clone(),
        reasoning_content: step.said.reasoning.clone(),
        is_copied_context: step.is_copied,
        ..atif::Step::default()
    };
    for (index, (call, result)) in step.said.calls.iter().zip(&step.results).enumerate() {
        let id = if call.id.is_empty() { format!("call-{number}-{}", index + 1) } else { call.id.clone() };
        let child = child(index).map(|child| SubagentRef { trajectory_id: Some(trajectory_id(child)) });
        if result.is_some() || child.is_some() {
            let seconds = result.as_ref().map(|(_, time)| time.duration_since(step.time).as_secs_f64().max(0.0));
            written.observation.get_or_insert_with(Observation::default).results.push(ToolResult {
                source_call_id: id.clone(),
                content: result.as_ref().map(|(text, _)| text.clone()),
                subagent_trajectory_ref: child.into_iter().collect(),
                extra: seconds.map(|seconds| Timing { seconds }),
            });
        }
        let arguments = call.arguments.clone();
        written.tool_calls.push(ToolCall { tool_call_id: id, function_name: call.name.clone(), arguments });
    }
    match &step.kind {
        Kind::Compaction => {
            written.extra = Some(json!({"context_management": {"type": "compaction", "boundary": "replace"}}));
        }
        Kind::Agent(Some(facts)) => {
            written.model_name = Some(facts.model.clone());
            written.llm_call_count = Some(1);
            written.metrics = facts.tokens.map(|tokens| {
                without_nulls(json!({"prompt_tokens": tokens.input, "cached_tokens": tokens.cached,
                    "completion_tokens": tokens.output, "cost_usd": facts.cost_usd}))
            });
            written.extra = Some(without_nulls(json!({"call": facts.number, "stop_reason": facts.stop_reason,
                "incomplete": (!facts.is_whole).then_some(true)})));
        }
        _ => {}
    }
    written
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
