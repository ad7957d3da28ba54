//! Reading ATIF 1.x. Unknown keys, missing keys and values of the wrong type are passed over.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::Value;

use super::{Call, Speaker, Step, Transcript};

/// Far more than any agent takes. It bounds the memory that a file of empty steps can claim.
const MAX_STEPS: usize = 100_000;

pub(super) fn parse(bytes: &[u8]) -> Result<Transcript, String> {
    let text = String::from_utf8_lossy(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes));
    let mut root: Value = serde_json::from_str(&text)
        .or_else(|_| serde_json::from_str(&repair(&text)))
        .map_err(|error| format!("it is not JSON: {error}"))?;
    if !root["steps"].is_array() {
        return Err("it has no list of steps".into());
    }
    let mut transcript = Transcript::default();
    gather(&mut root, false, &mut transcript);
    if transcript.steps.len() == MAX_STEPS {
        transcript.gaps.push(format!("only its first {MAX_STEPS} steps were read"));
    }
    if root["continued_trajectory_ref"].is_string() {
        transcript.gaps.push("it goes on in another file, which was not read".into());
    }
    Ok(transcript)
}

fn gather(trajectory: &mut Value, in_subagent: bool, into: &mut Transcript) {
    let mut subagents = list(trajectory, "subagent_trajectories");
    let named = |(index, subagent): (usize, &Value)| Some((subagent["trajectory_id"].as_str()?.to_owned(), index));
    let places: HashMap<String, usize> = subagents.iter().enumerate().filter_map(named).collect();
    for mut step in list(trajectory, "steps") {
        // Copied context is an earlier session's work.
        if !step.is_object() || step["is_copied_context"] == true || into.steps.len() == MAX_STEPS {
            continue;
        }
        let mut results = step.get_mut("observation").map(|seen| list(seen, "results")).unwrap_or_default();
        into.steps.push(read_step(&mut step, &results, into.steps.len() + 1, in_subagent));
        for reference in results.iter_mut().flat_map(|result| list(result, "subagent_trajectory_ref")) {
            const ELSEWHERE: &str = "a subagent's steps are in another file, which was not read";
            match reference["trajectory_id"].as_str().and_then(|id| places.get(id)) {
                Some(&place) => gather(&mut subagents[place], true, into),
                None if into.gaps.iter().any(|gap| gap == ELSEWHERE) => {}
                None => into.gaps.push(ELSEWHERE.into()),
            }
        }
    }
    // Those that were gathered above have no steps left.
    subagents.iter_mut().for_each(|subagent| gather(subagent, true, into));
}

fn read_step(step: &mut Value, results: &[Value], number: usize, in_subagent: bool) -> Step {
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
    Step { number, speaker, in_subagent, message, reasoning, calls, output }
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
