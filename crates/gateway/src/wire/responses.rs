//! OpenAI's responses.

use serde_json::{Value, json};

use super::{Answer, Entry, ModelTurn, ToolCall, content};
use crate::json::{count, items, list, slot, text};
use crate::usage::Tokens;

pub(super) fn fold(body: &mut Value, event: &Value) -> bool {
    match text(&event["type"]) {
        "response.output_item.done" => items(slot(body, "output")).push(event["item"].clone()),
        kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
            // Some servers do not repeat the items at the end.
            let streamed = std::mem::replace(body, event["response"].clone())["output"].clone();
            if list(&body["output"]).is_empty() {
                *slot(body, "output") = list(&streamed).into();
            }
            if kind == "response.failed" && body["error"].is_null() {
                *slot(body, "error") = json!({"message": "the response failed"});
            }
            return true;
        }
        _ => {}
    }
    false
}

pub(super) fn answer(body: &Value) -> Answer {
    let (output, usage) = (list(&body["output"]), &body["usage"]);
    let mut said = ModelTurn::default();
    for item in output {
        add(&mut said, item);
    }
    let tokens = Tokens {
        input: count(&usage["input_tokens"]),
        cached: count(&usage["input_tokens_details"]["cached_tokens"]),
        written: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        written_for_an_hour: 0,
        output: count(&usage["output_tokens"]),
    };
    Answer {
        said,
        tokens: Some(tokens),
        is_whole: body["output"].is_array() && !["failed", "cancelled"].contains(&text(&body["status"])),
        stop_reason: body["incomplete_details"]["reason"].as_str().or(body["status"].as_str()).map(str::to_owned),
        ids: std::iter::once(body).chain(output).filter_map(|item| item["id"].as_str().map(str::to_owned)).collect(),
        ..Answer::default()
    }
}

fn add(said: &mut ModelTurn, item: &Value) {
    let id = item.get("call_id").unwrap_or(&item["id"]);
    match text(&item["type"]) {
        "reasoning" => said.reasoning += &content(list(&item["summary"]).iter().chain(list(&item["content"]))),
        "function_call" => said.calls.push(ToolCall::new(id, &item["name"], &item["arguments"])),
        "custom_tool_call" => said.calls.push(ToolCall::new(id, &item["name"], &json!({"input": item["input"]}))),
        kind if kind.ends_with("_call") => {
            let arguments = ["action", "operation", "arguments"].iter().find_map(|key| item.get(key));
            said.calls.push(ToolCall::new(
                id,
                &kind.trim_end_matches("_call").into(),
                arguments.unwrap_or(&Value::Null),
            ));
        }
        _ if item["role"] == "assistant" => said.text += &content([&item["content"]]),
        _ => {}
    }
}

pub(super) fn history(request: &Value) -> Vec<Entry> {
    let input = &request["input"];
    let mut entries = vec![Entry::System(content([&request["instructions"]])), Entry::User(text(input).to_owned())];
    for item in list(input) {
        let kind = text(&item["type"]);
        match text(&item["role"]) {
            "system" | "developer" => entries.push(Entry::System(content([&item["content"]]))),
            "user" => entries.push(Entry::User(content([&item["content"]]))),
            _ if kind.ends_with("_output") => {
                let id = text(item.get("call_id").unwrap_or(&item["id"])).to_owned();
                entries.push(Entry::Result { id, text: content([&item["output"]]) });
            }
            role if role == "assistant" || kind == "reasoning" || kind.ends_with("_call") => {
                // One turn is a row of items.
                if !matches!(entries.last(), Some(Entry::Agent(_))) {
                    entries.push(Entry::Agent(ModelTurn::default()));
                }
                if let Some(Entry::Agent(said)) = entries.last_mut() {
                    add(said, item);
                }
            }
            _ => {}
        }
    }
    entries
}
