//! The four wire formats, read into one shape. Nothing here changes what is passed on.
//!
//! Each format folds a stream's events into the body that the same call would have had unstreamed, and reads that.

mod chat;
mod gemini;
mod messages;
mod responses;

use serde_json::{Value, json};

use crate::Provider;
use crate::json::{list, text};
use crate::usage::Tokens;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Wire {
    Messages,
    Chat,
    Responses,
    Gemini,
}

#[derive(Debug, Clone)]
pub(crate) struct ToolCall {
    /// Empty if the provider gives none.
    pub(crate) id: String,
    pub(crate) name: String,
    /// Always an object.
    pub(crate) arguments: Value,
    /// Its name or its arguments have a form that a provider may refuse when the next request repeats them.
    pub(crate) is_malformed: bool,
}

/// One turn of the model's.
#[derive(Debug, Clone, Default)]
pub(crate) struct ModelTurn {
    pub(crate) text: String,
    pub(crate) reasoning: String,
    pub(crate) calls: Vec<ToolCall>,
}

/// A part of the conversation that a request holds.
#[derive(Debug)]
pub(crate) enum Entry {
    System(String),
    User(String),
    Agent(ModelTurn),
    Result { id: String, text: String },
}

#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) said: ModelTurn,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) is_whole: bool,
    /// The price table does not give its whole cost.
    pub(crate) has_other_fees: bool,
    /// Anthropic ran it in the United States alone, at a higher price.
    pub(crate) is_us_only: bool,
    pub(crate) stop_reason: Option<String>,
    pub(crate) error: Option<Value>,
    /// The ids and signatures that a later request may refer to. The answer's own id is first.
    pub(crate) ids: Vec<String>,
}

impl Wire {
    pub(crate) fn provider(self) -> Provider {
        match self {
            Self::Messages => Provider::Anthropic,
            Self::Chat | Self::Responses => Provider::OpenAi,
            Self::Gemini => Provider::Gemini,
        }
    }

    pub(crate) fn history(self, request: &Value) -> Vec<Entry> {
        let mut entries = match self {
            Self::Messages => messages::history(request),
            Self::Chat => chat::history(request),
            Self::Responses => responses::history(request),
            Self::Gemini => gemini::history(request),
        };
        entries.retain(|entry| !matches!(entry, Entry::System(text) | Entry::User(text) if text.is_empty()));
        entries
    }

    pub(crate) fn answer(self, body: &Value) -> Answer {
        let mut answer = match self {
            Self::Messages => messages::answer(body),
            Self::Chat => chat::answer(body),
            Self::Responses => responses::answer(body),
            Self::Gemini => gemini::answer(body),
        };
        answer.error = body.get("error").filter(|error| !error.is_null()).cloned();
        answer.has_other_fees = has_other_fees(body);
        // No prompt is empty, so this is a server that does not count.
        answer.tokens.take_if(|tokens| tokens.input == 0);
        answer
    }

    /// Says whether the event is the stream's last.
    fn fold(self, body: &mut Value, event: &Value) -> bool {
        let error = event.get("error").filter(|error| !error.is_null()).or((event["type"] == "error").then_some(event));
        if let Some(error) = error {
            *crate::json::slot(body, "error") = error.clone();
            return true;
        }
        match self {
            Self::Messages => return messages::fold(body, event),
            Self::Responses => return responses::fold(body, event),
            Self::Chat => chat::fold(body, event),
            Self::Gemini => gemini::fold(body, event),
        }
        false
    }
}

/// What it means that an answer has no tool call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The model has said what it had to say.
    Finished,
    /// It is empty, or the tool call that it was to have could not be read. Another try may do better.
    Unusable,
    OutputLimit,
    /// The model declined, or a filter stopped it.
    Declined,
}

impl Answer {
    pub(crate) fn stop(&self) -> Stop {
        // Proxies hand one provider's reasons on in another's format, so one table serves all four.
        match self.stop_reason.as_deref().unwrap_or_default().to_ascii_lowercase().as_str() {
            "length" | "max_tokens" | "max_output_tokens" | "model_context_window_exceeded" | "continuation" => {
                Stop::OutputLimit
            }
            "refusal" | "content_filter" | "safety" | "blocklist" | "prohibited_content" | "spii" | "model_armor" => {
                Stop::Declined
            }
            "malformed_function_call"
            | "unexpected_tool_call"
            | "too_many_tool_calls"
            | "recitation"
            | "tool_calls"
            | "function_call"
            | "tool_use"
            | "pause_turn"
            | "schema_enforcement_failed" => Stop::Unusable,
            _ if self.said.text.trim().is_empty() => Stop::Unusable,
            _ => Stop::Finished,
        }
    }
}

impl ModelTurn {
    pub(crate) fn size(&self) -> usize {
        self.text.len()
            + self.reasoning.len()
            + self.calls.iter().map(|call| call.arguments.to_string().len()).sum::<usize>()
    }
}

impl ToolCall {
    /// `arguments` is an object, or the JSON text of one. Anything else is kept under `input`.
    fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let object = match arguments {
            Value::Object(_) => Some(arguments.clone()),
            Value::Null => Some(json!({})),
            other => serde_json::from_str(text(other)).ok().filter(Value::is_object),
        };
        let name = text(name).to_owned();
        let is_name =
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        Self {
            id: text(id).to_owned(),
            name,
            is_malformed: object.is_none() || !is_name,
            arguments: object.unwrap_or_else(|| json!({"input": arguments})),
        }
    }
}

/// Whether the answer was served at another tier than the standard one, or the provider searched for it.
fn has_other_fees(body: &Value) -> bool {
    let usage = &body["usage"];
    let tiers = [&body["service_tier"], &usage["service_tier"], &usage["speed"], &body["usageMetadata"]["serviceTier"]];
    tiers
        .iter()
        .any(|tier| ["priority", "flex", "fast"].iter().any(|other| text(tier).to_ascii_lowercase().contains(other)))
        || usage["server_tool_use"]["web_search_requests"].as_u64() > Some(0)
        || list(&body["output"]).iter().any(|item| item["type"] == "web_search_call")
        || body["candidates"][0]["groundingMetadata"]["webSearchQueries"].is_array()
}

/// The functions that a request offers, in OpenAI's chat form, which is ATIF's.
pub(crate) fn tools(request: &Value) -> Vec<Value> {
    fn gather(tools: &Value, found: &mut Vec<Value>) {
        for tool in list(tools) {
            let nested =
                ["tools", "functionDeclarations", "function_declarations"].iter().find_map(|key| tool.get(key));
            if let Some(nested) = nested {
                gather(nested, found);
                continue;
            }
            let tool = tool.get("function").unwrap_or(tool);
            let schema = ["parameters", "input_schema", "parametersJsonSchema"].iter().find_map(|key| tool.get(key));
            let function = json!({"name": tool.get("name").unwrap_or(&tool["type"]),
                "description": text(&tool["description"]), "parameters": schema.unwrap_or(&json!({}))});
            found.push(json!({"type": "function", "function": function}));
        }
    }
    let mut found = Vec::new();
    gather(&request["tools"], &mut found);
    for item in list(&request["input"]).iter().filter(|item| item["type"] == "additional_tools") {
        gather(&item["tools"], &mut found);
    }
    found
}

/// A string, or parts with text. Images and the like are named, not kept.
fn content<'a>(parts: impl IntoIterator<Item = &'a Value>) -> String {
    let pieces = parts.into_iter().filter_map(|part| match part {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(parts) => Some(content(parts.as_slice())),
        _ => Some(match ["text", "refusal", "stdout"].iter().find_map(|key| part[key].as_str()) {
            Some(text) => text.to_owned(),
            None => format!("[{}]", part["type"].as_str().unwrap_or("attachment")),
        }),
    });
    pieces.collect::<Vec<_>>().join("\n")
}

/// Reads an answer as its bytes come.
pub(crate) struct AnswerReader {
    wire: Wire,
    is_events: bool,
    /// A body, or the part of a line that has come.
    unread: Vec<u8>,
    data: Vec<u8>,
    body: Value,
    has_ended: bool,
}

impl AnswerReader {
    pub(crate) fn new(wire: Wire, is_events: bool) -> Self {
        Self { wire, is_events, unread: Vec::new(), data: Vec::new(), body: json!({}), has_ended: false }
    }

    /// Says whether the stream's last event has come.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> bool {
        for piece in bytes.split_inclusive(|&byte| self.is_events && byte == b'\n').collect::<Vec<_>>() {
            self.unread.extend_from_slice(piece);
            if self.is_events && piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        self.has_ended
    }

    fn end_line(&mut self) {
        let line = self.unread.trim_ascii_end();
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
        } else if line.is_empty() {
            if let Ok(event) = serde_json::from_slice(&self.data) {
                self.has_ended |= self.wire.fold(&mut self.body, &event);
            }
            self.has_ended |= self.data.trim_ascii() == b"[DONE]";
            self.data.clear();
        }
        self.unread.clear();
    }

    pub(crate) fn finish(mut self) -> Answer {
        if self.is_events {
            // Some servers leave out the blank line after the last event.
            self.end_line();
            self.end_line();
        } else {
            match serde_json::from_slice(&self.unread).unwrap_or_default() {
                // Gemini's stream, without `alt=sse`.
                Value::Array(events) => events.iter().for_each(|event| _ = self.wire.fold(&mut self.body, event)),
                body => self.body = body,
            }
        }
        let mut answer = self.wire.answer(&self.body);
        if self.is_events {
            answer.is_whole &= match self.wire {
                Wire::Messages | Wire::Responses => self.has_ended,
                Wire::Chat | Wire::Gemini => self.has_ended || answer.stop_reason.is_some(),
            };
        }
        answer
    }
}
