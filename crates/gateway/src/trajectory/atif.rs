//! A story as an ATIF document. Harbor refuses keys that it does not know, so ours are under `extra`.

use serde_json::{Value, json};

use super::story::{Kind, Step, Story};

const VERSION: &str = "ATIF-v1.8";

pub(super) fn document(story: &Story) -> Value {
    let main = story.main();
    let mut root = trajectory(story, main, main);
    let others: Vec<Value> = (0..story.threads.len())
        .filter(|&index| Some(index) != main)
        .map(|index| {
            let mut other = trajectory(story, Some(index), main);
            let thread = &story.threads[index];
            let kind = if thread.parent.is_some() || !thread.tools.is_empty() { "subagent" } else { "side-call" };
            other["trajectory_id"] = trajectory_id(index).into();
            other["extra"] = json!({"kind": kind});
            other
        })
        .collect();
    let usage = &story.usage;
    root["final_metrics"] = present(json!({
        "total_prompt_tokens": usage.input_tokens,
        "total_completion_tokens": usage.output_tokens,
        "total_cached_tokens": usage.cached_tokens,
        "total_cost_usd": usage.cost_usd,
        "total_steps": root["steps"].as_array().map(Vec::len),
        "extra": {"calls": usage.calls, "failed_calls": usage.failed_calls, "unmetered_calls": usage.unmetered_calls},
    }));
    root["subagent_trajectories"] = others.into();
    root["notes"] =
        story.is_full().then_some("Later calls are left out: the trajectory reached its limit of size.").into();
    root["extra"] = present(json!({"recorded_by": "sealrun", "ending": story.ending}));
    present(root)
}

fn trajectory_id(thread: usize) -> String {
    format!("conversation-{}", thread + 1)
}

fn trajectory(story: &Story, index: Option<usize>, main: Option<usize>) -> Value {
    let (terms, thread) = (&story.terms, index.map(|index| &story.threads[index]));
    let mut steps: Vec<Value> = (thread.iter().flat_map(|thread| &thread.steps).enumerate())
        .map(|(number, at)| {
            step(at, number + 1, |call| {
                let place = index.map(|index| (index, number, call));
                story.threads.iter().position(|thread| thread.parent == place).filter(|&child| Some(child) != main)
            })
        })
        .collect();
    if steps.is_empty() {
        steps.push(json!({"step_id": 1, "source": "user", "message": terms.instruction}));
    }
    let agent = json!({
        "name": terms.agent_name,
        "version": terms.agent_version,
        "model_name": thread.map(|thread| thread.model.clone()).or(terms.models.first().map(ToString::to_string)),
        "tool_definitions": thread.map(|thread| &thread.tools),
    });
    let mut whole = json!({"schema_version": VERSION, "session_id": terms.session_id, "agent": present(agent)});
    whole["steps"] = steps.into();
    whole
}

/// `child` gives the thread that a tool call started.
fn step(step: &Step, number: usize, child: impl Fn(usize) -> Option<usize>) -> Value {
    let said = &step.said;
    let source = match step.kind {
        Kind::System | Kind::Compaction => "system",
        Kind::User => "user",
        Kind::Agent(_) => "agent",
    };
    let mut whole = json!({
        "step_id": number,
        "timestamp": format!("{:.6}", step.time),
        "source": source,
        "message": said.text,
        "reasoning_content": (!said.reasoning.is_empty()).then_some(&said.reasoning),
        "is_copied_context": step.is_copied.then_some(true),
    });
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for (index, (call, result)) in said.calls.iter().zip(&step.results).enumerate() {
        let id = if call.id.is_empty() { format!("call-{number}-{}", index + 1) } else { call.id.clone() };
        calls.push(json!({"tool_call_id": id, "function_name": call.name, "arguments": call.arguments}));
        let child = child(index).map(|child| json!([{"trajectory_id": trajectory_id(child)}]));
        if result.is_some() || child.is_some() {
            let content = result.as_ref().map(|(text, _)| text);
            let extra = result
                .as_ref()
                .map(|(_, time)| json!({"seconds": time.duration_since(step.time).as_secs_f64().max(0.0)}));
            results.push(present(json!({"source_call_id": id, "content": content, "subagent_trajectory_ref": child,
                "extra": extra})));
        }
    }
    whole["tool_calls"] = calls.into();
    whole["observation"] = (!results.is_empty()).then(|| json!({"results": results})).into();
    match &step.kind {
        Kind::Compaction => {
            whole["extra"] = json!({"context_management": {"type": "compaction", "boundary": "replace"}});
        }
        Kind::Agent(Some(made)) => {
            whole["model_name"] = made.model.as_str().into();
            whole["llm_call_count"] = 1.into();
            whole["metrics"] = (made.tokens.map(|tokens| {
                present(json!({"prompt_tokens": tokens.input, "cached_tokens": tokens.cached,
                    "completion_tokens": tokens.output, "cost_usd": made.cost_usd}))
            }))
            .into();
            whole["extra"] = present(json!({"call": made.number, "stop_reason": made.stop_reason,
                "incomplete": (!made.is_whole).then_some(true)}));
        }
        _ => {}
    }
    present(whole)
}

/// Drops the fields that are null or empty lists.
fn present(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    }
    object
}
