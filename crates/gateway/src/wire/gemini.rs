//! Gemini's `generateContent`.

use serde_json::Value;

use super::{Answer, Entry, ModelTurn, ToolCall, content};
use crate::json::{count, item, items, list, slot, text};
use crate::usage::Tokens;

/// The reasons with which Gemini says that it, and not the model, ended the answer.
const GIVEN_UP: [&str; 4] = ["OTHER", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED"];

pub(super) fn fold(body: &mut Value, event: &Value) {
    for key in ["usageMetadata", "promptFeedback"].into_iter().filter(|key| event[key].is_object()) {
        *slot(body, key) = event[key].clone();
    }
    for update in list(&event["candidates"]).iter().filter(|candidate| count(&candidate["index"]) == 0) {
        let candidate = item(slot(body, "candidates"), &Value::Null);
        for key in ["finishReason", "groundingMetadata"].into_iter().filter(|key| !update[key].is_null()) {
            *slot(candidate, key) = update[key].clone();
        }
        items(slot(slot(candidate, "content"), "parts")).extend_from_slice(list(&update["content"]["parts"]));
    }
}

pub(super) fn answer(body: &Value) -> Answer {
    let (candidate, usage) = (&body["candidates"][0], &body["usageMetadata"]);
    let tokens = Tokens {
        input: count(&usage["promptTokenCount"]) + count(&usage["toolUsePromptTokenCount"]),
        cached: count(&usage["cachedContentTokenCount"]),
        // Thoughts are billed as output, and are not among the candidates' tokens.
        output: count(&usage["candidatesTokenCount"]) + count(&usage["thoughtsTokenCount"]),
        ..Tokens::default()
    };
    let stop_reason = candidate["finishReason"].as_str().or(body["promptFeedback"]["blockReason"].as_str());
    let signatures = list(&candidate["content"]["parts"]).iter().filter_map(|part| part["thoughtSignature"].as_str());
    Answer {
        said: said(&candidate["content"]),
        tokens: Some(tokens),
        is_whole: (candidate.is_object() || stop_reason.is_some())
            && !GIVEN_UP.contains(&text(&candidate["finishReason"])),
        ids: signatures.map(str::to_owned).collect(),
        stop_reason: stop_reason.map(str::to_owned),
        ..Answer::default()
    }
}

/// A request may spell each field in either way.
fn field<'a>(object: &'a Value, camel: &str, snake: &str) -> Option<&'a Value> {
    object.get(camel).or_else(|| object.get(snake))
}

fn said(turn: &Value) -> ModelTurn {
    let mut said = ModelTurn::default();
    for part in list(&turn["parts"]) {
        *(if part["thought"] == true { &mut said.reasoning } else { &mut said.text }) += text(&part["text"]);
        if let Some(call) = field(part, "functionCall", "function_call") {
            said.calls.push(ToolCall::new(&call["id"], &call["name"], &call["args"]));
        }
    }
    said
}

pub(super) fn history(request: &Value) -> Vec<Entry> {
    let system = field(request, "systemInstruction", "system_instruction");
    let mut entries = vec![Entry::System(content(system.map(|system| &system["parts"])))];
    for turn in list(&request["contents"]) {
        if turn["role"] == "model" {
            entries.push(Entry::Agent(said(turn)));
            continue;
        }
        let mut rest = Vec::new();
        for part in list(&turn["parts"]) {
            let Some(result) = field(part, "functionResponse", "function_response") else {
                rest.push(part);
                continue;
            };
            let response = &result["response"];
            let output = response["output"].as_str().map_or_else(|| response.to_string(), str::to_owned);
            entries.push(Entry::Result { id: text(&result["id"]).to_owned(), text: output });
        }
        entries.push(Entry::User(content(rest)));
    }
    entries
}
