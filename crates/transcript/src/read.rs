//! Reading an ATIF document into one list of steps.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use crate::atif::{self, ConversationKind, Document, ToolResult};
use crate::{Call, Step, Trajectory};

const MAX_FILE_MEBIBYTES: u64 = 512;
/// Far more than any agent takes.
const MAX_STEPS: usize = 100_000;
/// It bounds the memory that a file of empty steps or calls can claim.
const MAX_LISTED_OBJECTS: usize = 2_000_000;
/// Subagents that are started further down than this come last.
const MAX_DEPTH: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is not a regular file of at most {MAX_FILE_MEBIBYTES} MiB")]
    NotAFile,
    #[error("it is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("it has no list of steps")]
    NoSteps,
    #[error("it has more than {MAX_LISTED_OBJECTS} steps, calls and results")]
    TooLarge,
}

impl Trajectory {
    pub fn read(file: &Path) -> Result<Self, Error> {
        let about = file.metadata()?;
        if !about.is_file() || about.len() > MAX_FILE_MEBIBYTES << 20 {
            return Err(Error::NotAFile);
        }
        Self::parse(&std::fs::read(file)?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let text = String::from_utf8_lossy(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes));
        let json: Value = serde_json::from_str(&text).or_else(|_| serde_json::from_str(&repair(&text)))?;
        if !json["steps"].is_array() {
            return Err(Error::NoSteps);
        }
        if listed_objects(&json) > MAX_LISTED_OBJECTS {
            return Err(Error::TooLarge);
        }
        let root: Document = serde_json::from_value(json)?;
        let mut reader = Reader::default();
        reader.take_subagents(root.subagent_trajectories);
        reader.gather(root.steps, 0);
        // Those that a step started have no steps left by now.
        for steps in std::mem::take(&mut reader.subagents) {
            reader.gather(steps, 1);
        }
        // Subagents may work at the same time, and not every one is linked to the step that started it.
        if !reader.indexes.is_empty() && reader.steps.iter().all(|(time, _)| time.is_some()) {
            reader.steps.sort_by_key(|(time, _)| *time);
        }

        let mut gaps = Vec::new();
        if reader.steps.len() == MAX_STEPS {
            gaps.push(format!("only its first {MAX_STEPS} steps were read"));
        }
        if reader.lacks_subagent {
            gaps.push("a subagent's steps are in another file, which was not read".into());
        }
        if root.continued_trajectory_ref.is_some() {
            gaps.push("it goes on in another file, which was not read".into());
        }
        if let Some(note) = root.notes.filter(|_| root.extra.recorded_by.as_deref() == Some(atif::RECORDER)) {
            gaps.push(note.trim_end_matches('.').chars().take(200).collect());
        }
        let steps = reader.steps.into_iter().zip(1..).map(|((_, step), number)| Step { number, ..step });
        Ok(Self { steps: steps.collect(), gaps })
    }
}

fn listed_objects(json: &Value) -> usize {
    match json {
        Value::Array(items) => items.iter().map(|item| usize::from(item.is_object()) + listed_objects(item)).sum(),
        Value::Object(fields) => {
            let calls = json["tool_calls"].as_array().map_or(0, Vec::len);
            calls + fields.values().map(listed_objects).sum::<usize>()
        }
        _ => 0,
    }
}

#[derive(Default)]
struct Reader {
    steps: Vec<(Option<Timestamp>, Step)>,
    /// The steps of each subagent, until they are gathered.
    subagents: Vec<Vec<atif::Step>>,
    /// Each subagent's index there, by its id.
    indexes: HashMap<String, usize>,
    lacks_subagent: bool,
}

impl Reader {
    fn take_subagents(&mut self, subagents: Vec<Document>) {
        for subagent in subagents {
            self.take_subagents(subagent.subagent_trajectories);
            if subagent.extra.kind != Some(ConversationKind::SideCall) {
                self.indexes.insert(subagent.trajectory_id.unwrap_or_default(), self.subagents.len());
                self.subagents.push(subagent.steps);
            }
        }
    }

    fn gather(&mut self, steps: Vec<atif::Step>, depth: usize) {
        for mut step in steps {
            if step.is_copied_context || self.steps.len() == MAX_STEPS {
                continue;
            }
            let results = step.observation.take().unwrap_or_default().results;
            let time = step.timestamp.as_ref().and_then(|time| time.parse().ok());
            self.steps.push((time, read_step(step, &results, depth > 0)));
            for reference in results.iter().flat_map(|result| &result.subagent_trajectory_ref) {
                let index = reference.trajectory_id.as_ref().and_then(|id| self.indexes.get(id)).copied();
                self.lacks_subagent |= index.is_none();
                let subagent = index.filter(|_| depth < MAX_DEPTH).and_then(|index| self.subagents.get_mut(index));
                let steps = subagent.map(std::mem::take).unwrap_or_default();
                self.gather(steps, depth + 1);
            }
        }
    }
}

fn read_step(step: atif::Step, results: &[ToolResult], in_subagent: bool) -> Step {
    let mut calls = Vec::new();
    let mut indexes = HashMap::new();
    for call in step.tool_calls {
        let arguments = match call.arguments {
            Value::String(text) => serde_json::from_str(&text).ok().filter(Value::is_object).unwrap_or(text.into()),
            arguments => arguments,
        };
        indexes.insert(call.tool_call_id, calls.len());
        calls.push(Call { tool: call.function_name, arguments, output: String::new(), seconds: None });
    }
    let mut output = String::new();
    for result in results {
        let mut text = &mut output;
        if let Some(index) = indexes.get(&result.source_call_id).copied().or((calls.len() == 1).then_some(0)) {
            let call = &mut calls[index];
            call.seconds = call.seconds.or(result.extra.as_ref().map(|timing| timing.seconds));
            text = &mut call.output;
        }
        if !text.is_empty() {
            text.push('\n');
        }
        text.push_str(result.content.as_deref().unwrap_or_default());
    }
    let atif::Step { source: speaker, message, reasoning_content: reasoning, .. } = step;
    Step { number: 0, speaker, in_subagent, message, reasoning, calls, output }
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
