//! Anthropic's messages.

use serde_json::Value;

use super::{Answer, Entry, ModelTurn, ToolCall, content};
use crate::json::{append, count, item, list, slot, text};
use crate::usage::Tokens;

pub(super) fn fold(body: &mut Value, event: &Value) -> bool {
    let delta = &event["delta"];
    match text(&event["type"]) {
        "message_start" => *body = event["message"].clone(),
        "content_block_start" => *item(slot(body, "content"), &event["index"]) = event["content_block"].clone(),
        "content_block_delta" => {
            for key in ["text", "thinking", "partial_json"] {
                append(item(slot(body, "content"), &event["index"]), key, &delta[key]);
            }
        }
        "message_delta" => {
            *slot(body, "stop_reason") = delta["stop_reason"].clone();
            // These counts are totals so far. Some compatible servers send zero for what they do not repeat.
            for (key, value) in event["usage"].as_object().into_iter().flatten() {
                if !value.is_null() && *value != 0 {
                    *slot(slot(body, "usage"), key) = value.clone();
                }
            }
        }
        kind => return kind == "message_stop",
    }
    false
}

pub(super) fn answer(body: &Value) -> Answer {
    let usage = &body["usage"];
    // The totals leave out a compaction that the provider ran on the way.
    let compactions = list(&usage["iterations"]).iter().filter(|part| part["type"] == "compaction");
    let sum =
        |pointer| compactions.clone().chain([usage]).filter_map(|part| part.pointer(pointer)).map(count).sum::<u64>();
    let (cached, written) = (sum("/cache_read_input_tokens"), sum("/cache_creation_input_tokens"));
    let tokens = Tokens {
        // Alone among the formats, this one leaves cached tokens out of the input.
        input: sum("/input_tokens") + cached + written,
        cached,
        written,
        written_for_an_hour: sum("/cache_creation/ephemeral_1h_input_tokens"),
        output: sum("/output_tokens"),
    };
    Answer {
        said: said(&body["content"]),
        tokens: Some(tokens),
        is_whole: body["content"].is_array(),
        is_us_only: text(&usage["inference_geo"]).eq_ignore_ascii_case("us"),
        stop_reason: body["stop_reason"].as_str().map(str::to_owned),
        ids: body["id"].as_str().map(str::to_owned).into_iter().collect(),
        ..Answer::default()
    }
}

fn said(blocks: &Value) -> ModelTurn {
    let mut said = ModelTurn { text: text(blocks).to_owned(), ..ModelTurn::default() };
    for block in list(blocks) {
        said.text += text(&block["text"]);
        said.reasoning += text(&block["thinking"]);
        if text(&block["type"]).ends_with("tool_use") {
            let streamed = block.get("partial_json").filter(|json| *json != "");
            said.calls.push(ToolCall::new(&block["id"], &block["name"], streamed.unwrap_or(&block["input"])));
        }
    }
    said
}

pub(super) fn history(request: &Value) -> Vec<Entry> {
    let mut entries = vec![Entry::System(content([&request["system"]]))];
    for message in list(&request["messages"]) {
        let blocks = &message["content"];
        match text(&message["role"]) {
            "assistant" => entries.push(Entry::Agent(said(blocks))),
            "system" => entries.push(Entry::System(content([blocks]))),
            _ if blocks.is_string() => entries.push(Entry::User(content([blocks]))),
            _ => {
                let (results, rest): (Vec<_>, Vec<_>) =
                    list(blocks).iter().partition(|block| block["type"] == "tool_result");
                entries.extend(results.iter().map(|result| Entry::Result {
                    id: text(&result["tool_use_id"]).to_owned(),
                    text: content([&result["content"]]),
                }));
                entries.push(Entry::User(content(rest)));
            }
        }
    }
    entries
}
