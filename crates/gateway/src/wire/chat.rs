//! OpenAI's chat completions, which most local servers speak too.

use serde_json::{Value, json};

use super::{Answer, Entry, ModelTurn, ToolCall, content};
use crate::json::{append, count, item, list, slot, text};
use crate::usage::Tokens;

/// The reasons with which a server says that it, and not the model, ended the answer.
const GIVEN_UP: [&str; 3] = ["error", "abort", "insufficient_system_resource"];

pub(super) fn fold(body: &mut Value, event: &Value) {
    for key in ["usage", "service_tier"].into_iter().filter(|key| !event[key].is_null()) {
        *slot(body, key) = event[key].clone();
    }
    for update in list(&event["choices"]).iter().filter(|choice| count(&choice["index"]) == 0) {
        let choice = item(slot(body, "choices"), &Value::Null);
        if update["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty()) {
            *slot(choice, "finish_reason") = update["finish_reason"].clone();
        }
        let (message, delta) = (slot(choice, "message"), &update["delta"]);
        for key in ["content", "refusal", "reasoning_content", "reasoning"] {
            append(message, key, &delta[key]);
        }
        for piece in list(&delta["tool_calls"]) {
            let calls = slot(message, "tool_calls");
            // Some servers number no calls, and start each new one with its id.
            let unnumbered = list(calls).len().saturating_sub(usize::from(text(&piece["id"]).is_empty())).into();
            let call = item(calls, piece.get("index").unwrap_or(&unnumbered));
            if !text(&piece["id"]).is_empty() {
                *slot(call, "id") = piece["id"].clone();
            }
            let function = slot(call, "function");
            append(function, "arguments", &piece["function"]["arguments"]);
            if function["name"] != piece["function"]["name"] {
                append(function, "name", &piece["function"]["name"]);
            }
        }
    }
}

pub(super) fn answer(body: &Value) -> Answer {
    let (choice, usage) = (&body["choices"][0], &body["usage"]);
    let input = count(&usage["prompt_tokens"]);
    let tokens = Tokens {
        input,
        cached: count(&usage["prompt_tokens_details"]["cached_tokens"]),
        written: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
        written_for_an_hour: 0,
        // Some compatible servers count reasoning in the total only.
        output: count(&usage["completion_tokens"]).max(count(&usage["total_tokens"]).saturating_sub(input)),
    };
    Answer {
        said: said(&choice["message"]),
        tokens: Some(tokens).filter(|_| usage["completion_tokens"].is_number() || usage["total_tokens"].is_number()),
        is_whole: (choice["message"].is_object() || choice["finish_reason"].is_string())
            && !GIVEN_UP.contains(&text(&choice["finish_reason"])),
        stop_reason: choice["finish_reason"].as_str().map(str::to_owned),
        ..Answer::default()
    }
}

fn said(message: &Value) -> ModelTurn {
    let call = |call: &Value| match call.get("custom") {
        Some(custom) => ToolCall::new(&call["id"], &custom["name"], &json!({"input": custom["input"]})),
        None => ToolCall::new(&call["id"], &call["function"]["name"], &call["function"]["arguments"]),
    };
    ModelTurn {
        text: content([&message["content"]]) + text(&message["refusal"]),
        reasoning: message["reasoning_content"].as_str().unwrap_or(text(&message["reasoning"])).to_owned(),
        calls: list(&message["tool_calls"]).iter().map(call).collect(),
    }
}

pub(super) fn history(request: &Value) -> Vec<Entry> {
    let entry = |message: &Value| {
        let words = || content([&message["content"]]);
        match text(&message["role"]) {
            "assistant" => Entry::Agent(said(message)),
            "system" | "developer" => Entry::System(words()),
            "tool" | "function" => Entry::Result { id: text(&message["tool_call_id"]).to_owned(), text: words() },
            _ => Entry::User(words()),
        }
    };
    list(&request["messages"]).iter().map(entry).collect()
}
