//! Reading ATIF 1.x. Unknown keys, missing keys and values of the wrong type are passed over.

use std::collections::HashMap;
use std::fmt::Write;

use jiff::Timestamp;
use serde_json::Value;

use super::{Call, Speaker, Step, Transcript};

/// Far more than any agent takes. It bounds the memory that a file of empty steps can claim.
const MAX_STEPS: usize = 100_000;
/// Subagents that are started further down than this come last.
const MAX_DEPTH: usize = 16;

pub(super) fn parse(bytes: &[u8]) -> Result<Transcript, String> {
    let text = String::from_utf8_lossy(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes));
    let mut root: Value = serde_json::from_str(&text)
        .or_else(|_| serde_json::from_str(&repair(&text)))
        .map_err(|error| format!("it is not JSON: {error}"))?;
    if !root["steps"].is_array() {
        return Err("it has no list of steps".into());
    }
    let mut reader = Reader::default();
    reader.take_subagents(&mut root);
    reader.gather(&mut root, 0);
    // Those that a step started have no steps left by now.
    for mut subagent in std::mem::take(&mut reader.subagents) {
        reader.gather(&mut subagent, 1);
    }
    // Subagents may work at the same time, and not every one is linked to the step that started it.
    if !reader.places.is_empty() && reader.steps.iter().all(|(time, _)| time.is_some()) {
        reader.steps.sort_by_key(|(time, _)| *time);
    }
    let own_note = root["notes"].as_str().filter(|_| root["extra"]["recorded_by"] == "sealrun");
    let gaps = [
        (reader.steps.len() == MAX_STEPS).then(|| format!("only its first {MAX_STEPS} steps were read")),
        reader.lacks_subagent.then(|| "a subagent's steps are in another file, which was not read".into()),
        root["continued_trajectory_ref"].is_string().then(|| "it goes on in another file, which was not read".into()),
        own_note.map(|note| note.trim_end_matches('.').chars().take(200).collect()),
    ];
    let steps = reader.steps.into_iter().zip(1..).map(|((_, step), number)| Step { number, ..step });
    Ok(Transcript { steps: steps.collect(), gaps: gaps.into_iter().flatten().collect() })
}

#[derive(Default)]
struct Reader {
    steps: Vec<(Option<Timestamp>, Step)>,
    subagents: Vec<Value>,
    /// Each subagent's place, by its id.
    places: HashMap<String, usize>,
    lacks_subagent: bool,
}

impl Reader {
    fn take_subagents(&mut self, trajectory: &mut Value) {
        for mut subagent in list(trajectory, "subagent_trajectories") {
            self.take_subagents(&mut subagent);
            // A side call, such as for a title, is no part of the work.
            if subagent["extra"]["kind"] != "side-call" {
                self.places.insert(text(&subagent["trajectory_id"]), self.subagents.len());
                self.subagents.push(subagent);
            }
        }
    }

    fn gather(&mut self, trajectory: &mut Value, depth: usize) {
        for mut step in list(trajectory, "steps") {
            // Copied context is work that has been told before.
            if !step.is_object() || step["is_copied_context"] == true || self.steps.len() == MAX_STEPS {
                continue;
            }
            let mut results = step.get_mut("observation").map(|seen| list(seen, "results")).unwrap_or_default();
            let time = step["timestamp"].as_str().and_then(|time| time.parse().ok());
            self.steps.push((time, read_step(&mut step, &results, depth > 0)));
            for reference in results.iter_mut().flat_map(|result| list(result, "subagent_trajectory_ref")) {
                let place = reference["trajectory_id"].as_str().and_then(|id| self.places.get(id)).copied();
                self.lacks_subagent |= place.is_none();
                let subagent = place.filter(|_| depth < MAX_DEPTH).and_then(|place| self.subagents.get_mut(place));
                let mut subagent = subagent.map(Value::take).unwrap_or_default();
                self.gather(&mut subagent, depth + 1);
            }
        }
    }
}

fn read_step(step: &mut Value, results: &[Value], in_subagent: bool) -> Step {
    let (mut calls, mut places) = (Vec::new(), HashMap::new());
    for mut call in list(step, "tool_calls") {
        let arguments = match call.get_mut("arguments").map(Value::take).unwrap_or_default() {
            Value::String(text) => serde_json::from_str(&text).ok().filter(Value::is_object).unwrap_or(text.into()),
            arguments => arguments,
        };
        places.insert(text(&call["tool_call_id"]), calls.len());
        calls.push(Call { tool: text(&call["function_name"]), arguments, output: String::new(), actions: Vec::new() });
    }
    let mut output = String::new();
    for result in results {
        let place = places.get(&text(&result["source_call_id"])).copied().or((calls.len() == 1).then_some(0));
        let to = place.map_or(&mut output, |place| &mut calls[place].output);
        to.extend((!to.is_empty()).then_some('\n'));
        to.push_str(&text(&result["content"]));
    }
    let speaker = match step["source"].as_str().map(str::to_lowercase).as_deref() {
        Some("system") => Speaker::System,
        Some("user") => Speaker::User,
        _ => Speaker::Agent,
    };
    let (message, reasoning) = (text(&step["message"]), text(&step["reasoning_content"]));
    Step { number: 0, speaker, in_subagent, message, reasoning, calls, output }
}

/// Takes a list out of an object.
fn list(object: &mut Value, key: &str) -> Vec<Value> {
    match object.get_mut(key).map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}

/// A string, or a list of parts. An image or a sound is named, and its file is never opened.
fn text(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join("\n"),
        part => match (part["text"].as_str(), part["type"].as_str()) {
            (Some(text), _) => text.into(),
            (None, Some(kind)) => format!("[{kind}]"),
            (None, None) => part.to_string(),
        },
    }
}

/// Mends what Python writes and JSON forbids: half a surrogate pair, left by cutting a string, and `NaN`.
fn repair(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest, mut in_string) = (String::with_capacity(text.len()), text, false);
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        let mut instead = None;
        match (next, in_string) {
            ('"', _) => in_string = !in_string,
            ('\\', true) => match (unit(rest), rest.get(6..).and_then(unit)) {
                (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => length = 12,
                (Some(0xD800..=0xDFFF), _) => (length, instead) = (6, Some("\u{FFFD}")),
                _ => length += rest[1..].chars().next().map_or(0, char::len_utf8),
            },
            ('\0'..'\u{20}', true) => {
                let _ = write!(mended, "\\u{:04x}", u32::from(next));
                instead = Some("");
            }
            (_, false) => {
                if let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| rest.starts_with(**word)) {
                    (length, instead) = (word.len(), Some("null"));
                }
            }
            _ => {}
        }
        mended.push_str(instead.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    mended
}
