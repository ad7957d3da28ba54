//! A transcript as it is shown: each step with its calls and their results.

use serde_json::Value;

use super::parts::{self, Label, abridge, capped};
use super::trial::Limits;
use crate::analysis::words::counted;
use crate::transcripts::{Call, PlaybookRow, Speaker, Step, Transcript};

const MOST_CALLS: usize = 50;
/// A longer text starts folded.
const OPEN_LINES: usize = 14;

#[derive(Default)]
pub(super) struct Conversation {
    pub(super) turns: Vec<Turn>,
    pub(super) notes: Vec<String>,
}

pub(super) struct Turn {
    pub(super) number: usize,
    pub(super) speaker: &'static str,
    /// How many steps before it are left out.
    pub(super) skipped: usize,
    pub(super) marks: Vec<Label>,
    pub(super) blocks: Vec<Block>,
}

/// A message, a tool's input or a result.
pub(super) struct Block {
    pub(super) kind: &'static str,
    pub(super) heading: String,
    pub(super) detail: String,
    pub(super) text: String,
    pub(super) open: bool,
}

impl Conversation {
    pub(super) fn new(transcript: &Transcript, studied: Option<&PlaybookRow>, limits: Limits) -> Self {
        let sightings = studied.map_or(&[][..], |row| &row.behaviours);
        let parting = studied.and_then(|row| row.parts.as_ref());
        let (mut turns, mut bytes) = (Vec::<Turn>::new(), 0);
        for step in &transcript.steps {
            let parts_here = parting.filter(|parting| parting.step == step.number);
            // Past the limit, the steps that something links to are still shown, and so is the last.
            let is_linked = parts_here.is_some() || sightings.iter().any(|it| it.steps[0] == step.number);
            let fits = turns.len() < limits.steps && bytes < 2 * limits.section_bytes;
            if !fits && !is_linked && step.number < transcript.steps.len() {
                continue;
            }
            let seen = sightings.iter().filter(|sighting| sighting.steps.binary_search(&step.number).is_ok());
            let mut marks: Vec<_> = seen.map(|sighting| Label::new(&sighting.behaviour, "chip", None)).collect();
            let parts = parts_here.map(|it| format!("misses the playbook's step {}", it.playbook_step));
            marks.extend(parts.map(|text| Label::new(&text, "chip warn", None)));
            let speaker = match step.speaker {
                _ if step.in_subagent => "subagent",
                Speaker::System => "system",
                Speaker::User => "user",
                Speaker::Agent => "agent",
            };
            let (blocks, before) = (blocks(step, limits.text_bytes), turns.last().map_or(0, |turn| turn.number));
            bytes += blocks.iter().map(|block| block.text.len()).sum::<usize>();
            turns.push(Turn { number: step.number, speaker, skipped: step.number - before - 1, marks, blocks });
        }
        let gaps = transcript.gaps.iter().map(|gap| format!("This transcript is not whole: {gap}."));
        Self { notes: capped(turns.len(), transcript.steps.len(), "steps").into_iter().chain(gaps).collect(), turns }
    }
}

fn blocks(step: &Step, bytes: usize) -> Vec<Block> {
    let block = |kind, heading: &str, text: &str| {
        let lines = text.trim_end().lines().count();
        let is_short = lines <= OPEN_LINES && text.len() <= 120 * OPEN_LINES;
        let open =
            kind != "thought" && if step.speaker == Speaker::System { false } else { is_short || kind != "result" };
        let detail = if lines > 1 { counted(lines, "line") } else { String::new() };
        Block { kind, heading: parts::clip(heading, 100), detail, text: abridge(text, bytes), open }
    };
    let said = if step.speaker == Speaker::System { "thought" } else { "said" };
    let mut blocks = vec![block("thought", "Reasoning", &step.reasoning), block(said, "Prompt", &step.message)];
    blocks.retain(|block| !block.text.is_empty());
    for call in step.calls.iter().take(MOST_CALLS) {
        blocks.push(block("call", &call.tool, &input(call)));
        blocks.extend((!call.output.trim().is_empty()).then(|| block("result", "Result", &call.output)));
    }
    blocks.extend(capped(MOST_CALLS, step.calls.len(), "calls of this step").map(|note| block("said", "", &note)));
    blocks.extend((!step.output.trim().is_empty()).then(|| block("result", "Result", &step.output)));
    blocks
}

/// A call's script, and then each of its other arguments, with strings as they are and not as JSON spells them.
fn input(call: &Call) -> String {
    let script = call.script();
    let others = call.arguments.as_object().into_iter().flatten();
    let others = others.filter(|(_, value)| script.is_none() || value.as_str() != script);
    let mut others: Vec<_> = others.collect();
    // The file comes first, and an edit's old text before its new.
    others.sort_by_key(|(key, _)| (!key.to_lowercase().ends_with("path"), !key.starts_with("old")));
    let line = |(key, value): (&String, &Value)| match value {
        Value::String(text) if text.trim_end().contains('\n') => {
            format!("{key}:\n  {}", text.trim_end().replace('\n', "\n  "))
        }
        Value::String(text) => format!("{key}: {}", text.trim_end()),
        other => format!("{key}: {other}"),
    };
    let others: Vec<String> = others.into_iter().map(line).collect();
    let parts = [script.unwrap_or_default().trim_end().to_owned(), others.join("\n")];
    parts.join("\n\n").trim_matches('\n').into()
}
