//! Sorts a trial's calls into conversations.
//!
//! Every request repeats its conversation, but agents edit what they repeat: they move cache marks, add reminders and
//! clear old output. So a request is placed by the last turn in it that the model is known to have made, its anchor, and
//! only what follows that is new. A request with no anchor starts a subagent, a side call or a compacted context.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use jiff::Timestamp;
use serde_json::Value;

use super::{Answered, Exchange};
use crate::json::text;
use crate::usage::Tokens;
use crate::wire::{self, Entry, ModelTurn};
use crate::{Ending, Terms, Usage};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_TRAJECTORY_BYTES: usize = 64 << 20;
/// How many of a request's last turns are tried as its anchor.
const MAX_ANCHOR_TRIES: usize = 16;
const SHORTEST_UNIQUE_ID: usize = 13;
/// The arguments in which a tool with `agent` or `task` in its name hands work to a subagent.
const BRIEFS: [&str; 4] = ["prompt", "message", "task", "instructions"];

pub(super) struct Conversations {
    pub(super) terms: Terms,
    pub(super) threads: Vec<Thread>,
    pub(super) usage: Usage,
    pub(super) ending: Option<Ending>,
    size: usize,
    calls: usize,
}

#[derive(Default)]
pub(super) struct Thread {
    pub(super) model: String,
    pub(super) tools: Vec<Value>,
    pub(super) steps: Vec<Step>,
    /// The tool call that started it, as a thread, a step and a call.
    pub(super) parent: Option<(usize, usize, usize)>,
    has_instruction: bool,
    /// A hash of what comes before the model's first turn.
    opening: u64,
    /// What has been added after each anchor, so that a retry adds nothing.
    seen: HashSet<u64>,
}

pub(super) struct Step {
    pub(super) time: Timestamp,
    pub(super) kind: Kind,
    pub(super) said: ModelTurn,
    /// For each tool call, its result and when that came.
    pub(super) results: Vec<Option<(String, Timestamp)>>,
    /// The agent supplied it as context, and the gateway did not see it happen.
    pub(super) is_copied: bool,
}

pub(super) enum Kind {
    System,
    User,
    Compaction,
    Agent(Option<CallFacts>),
}

/// What is known of a turn that came through the gateway.
pub(super) struct CallFacts {
    pub(super) number: usize,
    pub(super) model: String,
    pub(super) tokens: Option<Tokens>,
    pub(super) cost_usd: Option<f64>,
    pub(super) stop_reason: Option<String>,
    pub(super) is_whole: bool,
    id: Option<String>,
}

#[derive(Clone, Copy)]
struct Anchor {
    thread: usize,
    step: usize,
    /// Where the request's new entries start.
    next: usize,
}

impl Conversations {
    pub(super) fn new(terms: Terms) -> Self {
        Self { terms, threads: Vec::new(), usage: Usage::default(), ending: None, size: 0, calls: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.size > MAX_TRAJECTORY_BYTES
    }

    /// The agent's own conversation: the first with tools and the instruction, or else the nearest to that.
    pub(super) fn main(&self) -> Option<usize> {
        let rank = |thread: &Thread| {
            let length = if thread.tools.is_empty() { thread.steps.len() } else { 0 };
            (thread.parent.is_none(), !thread.tools.is_empty(), thread.has_instruction, length)
        };
        (0..self.threads.len()).rev().max_by_key(|&index| rank(&self.threads[index]))
    }

    pub(super) fn add(&mut self, exchange: Exchange, time: Timestamp) {
        let Exchange { wire, model, request, asked, answered } = exchange;
        if let Some(answered) = &answered {
            self.usage = answered.total.clone();
        }
        if self.is_full() {
            return;
        }
        let (entries, tools) = (wire.history(&request), wire::tools(&request));
        let start: Vec<&str> = (entries.iter().take_while(|entry| matches!(entry, Entry::System(_) | Entry::User(_))))
            .filter_map(|entry| if let Entry::User(text) = entry { Some(text.as_str()) } else { None })
            .collect();
        let opening = hash(&start);
        let previous = request["previous_response_id"].as_str().or(request["thread"]["previous_message_id"].as_str());
        let anchor = self.anchor(&entries, opening, previous);
        if let Some(anchor) = anchor {
            self.attach_results(anchor, &entries[anchor.next..], asked);
        }

        let fits = |thread: &Thread| thread.tools.is_empty() == tools.is_empty();
        let parent = start.last().filter(|_| anchor.is_none()).and_then(|brief| self.spawner(brief));
        let known = match anchor {
            // One that repeats the conversation without its tools is asking about it, not carrying it on.
            Some(Anchor { thread, .. }) => (previous.is_some() || fits(&self.threads[thread])).then_some(thread),
            None if parent.is_some() => None,
            None => self.threads.iter().rposition(|thread| thread.opening == opening && fits(thread)).or_else(|| {
                self.main().filter(|&main| !tools.is_empty() && names(&self.threads[main].tools).eq(names(&tools)))
            }),
        };
        let index = known.unwrap_or_else(|| {
            let has_instruction = start.iter().any(|text| text.contains(self.terms.instruction.trim()));
            self.size += Value::from(tools.as_slice()).to_string().len();
            self.threads.push(Thread {
                model: model.clone(),
                tools,
                parent,
                has_instruction,
                opening,
                ..Thread::default()
            });
            self.threads.len() - 1
        });

        let is_compacted =
            previous.is_none() && std::mem::replace(&mut self.threads[index].opening, opening) != opening;
        if is_compacted {
            self.push(index, Step::new(asked, Kind::Compaction, "The agent replaced its context."));
            for text in start.iter().filter(|_| anchor.is_some()) {
                self.push(index, Step { is_copied: true, ..Step::new(asked, Kind::User, text) });
            }
        }
        self.add_entries(index, anchor, entries, asked, is_compacted);
        if let Some(answered) = answered {
            self.add_answer(index, model, answered, time);
        }
    }

    fn add_entries(
        &mut self,
        index: usize,
        anchor: Option<Anchor>,
        entries: Vec<Entry>,
        time: Timestamp,
        is_compacted: bool,
    ) {
        let place = (anchor.map(|anchor| (anchor.thread, anchor.step)), self.threads[index].opening);
        let mut last_turn = None;
        for (position, entry) in entries.into_iter().skip(anchor.map_or(0, |anchor| anchor.next)).enumerate() {
            let mut step = match entry {
                Entry::System(text) => Step::new(time, Kind::System, &text),
                Entry::User(text) => Step::new(time, Kind::User, &text),
                Entry::Agent(said) => Step::turn(time, said, None),
                Entry::Result { id, text } => {
                    if let Some(step) = last_turn {
                        self.attach_results(
                            Anchor { thread: index, step, next: 0 },
                            &[Entry::Result { id, text }],
                            time,
                        );
                    }
                    continue;
                }
            };
            let is_turn = matches!(step.kind, Kind::Agent(_));
            step.is_copied = anchor.is_none() && (is_compacted || is_turn);
            // Some formats repeat the system prompt beside the new entries.
            let key = if let Kind::System = step.kind {
                hash(&step.said.text)
            } else {
                hash((place, position, &step.said.text))
            };
            if self.threads[index].seen.insert(key) {
                last_turn = is_turn.then_some(self.threads[index].steps.len()).or(last_turn);
                self.push(index, step);
            }
        }
    }

    fn add_answer(&mut self, index: usize, model: String, answered: Answered, time: Timestamp) {
        let Answered { answer, cost_usd, is_whole, .. } = answered;
        self.calls += 1;
        let (tokens, stop_reason, id) = (answer.tokens, answer.stop_reason, answer.ids.into_iter().next());
        let facts = CallFacts { number: self.calls, model, tokens, cost_usd, stop_reason, is_whole, id };
        self.push(index, Step::turn(time, answer.said, Some(facts)));
    }

    fn push(&mut self, index: usize, step: Step) {
        self.size += step.said.size() + 256 * (1 + step.results.len());
        self.threads[index].steps.push(step);
    }

    fn anchor(&self, entries: &[Entry], opening: u64, previous: Option<&str>) -> Option<Anchor> {
        // Among equal turns, the one in a conversation that opened in the same way, and then the latest.
        let find = |next: usize, is_it: &dyn Fn(&Step, bool) -> bool| {
            let found = self.threads.iter().enumerate().filter_map(|(index, thread)| {
                let step = thread.steps.iter().rposition(|step| is_it(step, thread.opening == opening))?;
                Some(((thread.opening == opening, thread.steps[step].time), Anchor { thread: index, step, next }))
            });
            found.max_by_key(|(rank, _)| *rank).map(|(_, anchor)| anchor)
        };
        if previous.is_some() {
            return find(
                0,
                &|step, _| matches!(&step.kind, Kind::Agent(Some(facts)) if facts.id.as_deref() == previous),
            );
        }
        let from_the_end = || entries.iter().enumerate().rev();
        let turns = from_the_end()
            .filter_map(|(at, entry)| if let Entry::Agent(said) = entry { Some((at, said)) } else { None });
        let by_turn = turns.take(MAX_ANCHOR_TRIES).find_map(|(at, said)| {
            [true, false]
                .into_iter()
                .find_map(|is_exact| find(at + 1, &|step, is_near| step.is(said, is_near, is_exact)))
        });
        // An agent that refers to the model's turns by id sends only their results.
        by_turn.or_else(|| {
            let (last, Entry::Result { id, .. }) =
                from_the_end().find(|(_, entry)| matches!(entry, Entry::Result { .. }))?
            else {
                return None;
            };
            let row = entries[..last].iter().rev().take_while(|entry| matches!(entry, Entry::Result { .. })).count();
            find(last - row, &|step, _| !id.is_empty() && step.said.calls.iter().any(|call| call.id == *id))
        })
    }

    /// Matches results to calls by id, or by order where the provider gave no ids.
    fn attach_results(&mut self, anchor: Anchor, entries: &[Entry], time: Timestamp) {
        let step = &mut self.threads[anchor.thread].steps[anchor.step];
        let results = (entries.iter().take_while(|entry| !matches!(entry, Entry::Agent(_))))
            .filter_map(|entry| if let Entry::Result { id, text } = entry { Some((id, text)) } else { None });
        for (position, (id, text)) in results.enumerate() {
            let calls = &step.said.calls;
            let in_order = calls.get(position).filter(|call| call.id.is_empty() || call.id == *id).map(|_| position);
            if let Some(index) = in_order.or_else(|| calls.iter().position(|call| call.id == *id))
                && step.results[index].is_none()
            {
                self.size += step.results[index].insert((clip(text), time)).0.len();
            }
        }
    }

    /// The recent tool call, as yet without a subagent, whose brief is in `opening`.
    fn spawner(&self, opening: &str) -> Option<(usize, usize, usize)> {
        self.threads.iter().enumerate().find_map(|(index, thread)| {
            thread.steps.iter().enumerate().rev().take(MAX_ANCHOR_TRIES).find_map(|(number, step)| {
                step.said.calls.iter().enumerate().find_map(|(position, call)| {
                    let place = Some((index, number, position));
                    let mut briefs = BRIEFS.iter().map(|key| text(&call.arguments[key]).trim());
                    let name = call.name.to_ascii_lowercase();
                    let is_it = (name.contains("agent") || name.contains("task"))
                        && briefs.any(|brief| !brief.is_empty() && opening.contains(brief));
                    place.filter(|_| is_it && self.threads.iter().all(|thread| thread.parent != place))
                })
            })
        })
    }
}

impl Step {
    fn new(time: Timestamp, kind: Kind, text: &str) -> Self {
        Self {
            time,
            kind,
            said: ModelTurn { text: clip(text), ..ModelTurn::default() },
            results: Vec::new(),
            is_copied: false,
        }
    }

    fn turn(time: Timestamp, said: ModelTurn, facts: Option<CallFacts>) -> Self {
        Self { time, kind: Kind::Agent(facts), results: vec![None; said.calls.len()], said, is_copied: false }
    }

    /// Whether a request's `said` repeats this step. `is_near` says that their conversations opened in the same way.
    ///
    /// Gemini gives no ids and local servers the same one again and again, while agents touch up arguments and ids.
    fn is(&self, said: &ModelTurn, is_near: bool, is_exact: bool) -> bool {
        match (self.said.calls.first(), said.calls.first()) {
            _ if !matches!(self.kind, Kind::Agent(_)) => false,
            (Some(own), Some(theirs)) => {
                let is_unique = own.id == theirs.id && own.id.len() >= SHORTEST_UNIQUE_ID;
                let has_id = own.id.is_empty() || own.id == theirs.id;
                let has_call = own.name == theirs.name && own.arguments == theirs.arguments;
                if is_exact {
                    has_id && has_call
                } else {
                    is_unique || (is_near && has_id && own.name == theirs.name) || (is_near && has_call)
                }
            }
            (None, None) => !said.text.trim().is_empty() && self.said.text.trim() == said.text.trim(),
            _ => false,
        }
    }
}

fn names(tools: &[Value]) -> impl Iterator<Item = &Value> {
    tools.iter().map(|tool| &tool["function"]["name"])
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn clip(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    format!("{}\n[cut here; there were {} bytes]", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)], text.len())
}
