//! Who sent a request: the agent's program, or a command that its model ran.
//!
//! Both have the token and the port. A command could therefore send a request that is bound to fail, to have its trial
//! errored in place of failed. So a failure is put down to the provider without further proof only if the request is
//! the program's. Any other is [put to the test](crate::control).

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use memchr::memmem;
use serde_json::Value;

use crate::relay::Request;
use crate::wire::Answer;

/// A program may have a few branches of its conversation under way at once.
const KEPT_TURNS: usize = 4;
/// The fields that change from one request of a conversation to the next.
const CONVERSATION: [&str; 4] = ["messages", "input", "contents", "previous_response_id"];
/// The headers that change what a provider accepts.
const FEATURE_HEADERS: [&str; 3] = ["anthropic-version", "anthropic-beta", "openai-beta"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    /// No command can have sent it: the request is the built-in agent's, or the model has not acted yet.
    Program,
    /// It carries on the program's conversation, with the program's settings.
    LikelyProgram,
    /// A subagent, a side call, a compacted context, or a command. So is any request that follows a malformed tool
    /// call, since the model can make that one fail too.
    Unknown,
}

/// Follows the conversation that the program began before its model could act.
#[derive(Default)]
pub(crate) struct ProgramTurns {
    model_has_acted: bool,
    last_call_is_malformed: bool,
    /// The model's last turn in that conversation called no tool, so no further request is due.
    is_finished: bool,
    /// The model's latest turns with tool calls in that conversation.
    turns: VecDeque<Turn>,
}

struct Turn {
    /// Those of the request that this turn answered.
    settings: u64,
    /// The ids and signatures in the answer, of which the next request repeats at least one.
    marks: Vec<String>,
}

/// What was known of a request when it came in.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) sender: Sender,
    /// Whether its answer belongs to the program's conversation.
    is_in_conversation: bool,
    settings: u64,
}

impl ProgramTurns {
    pub(crate) fn model_has_acted(&self) -> bool {
        self.model_has_acted
    }

    pub(crate) fn last_call_is_malformed(&self) -> bool {
        self.last_call_is_malformed
    }

    pub(crate) fn origin(&self, request: &Request, body: &Value) -> Origin {
        let settings = settings(request, body);
        if !self.model_has_acted || (request.is_built_in && !self.last_call_is_malformed) {
            return Origin { sender: Sender::Program, is_in_conversation: true, settings };
        }
        let is_repeated = |mark: &String| memmem::rfind(&request.body, mark.as_bytes()).is_some();
        let repeated = self.turns.iter().rev().find(|turn| turn.marks.iter().any(is_repeated));
        let is_unchanged = repeated.is_some_and(|turn| turn.settings == settings);
        let sender = if is_unchanged && !self.last_call_is_malformed && !self.is_finished {
            Sender::LikelyProgram
        } else {
            Sender::Unknown
        };
        Origin { sender, is_in_conversation: repeated.is_some() || request.is_built_in, settings }
    }

    /// Takes in an answer, before the agent can act on it. `acts_on_text` is for a program that needs no tool call.
    pub(crate) fn answered(&mut self, origin: Origin, answer: &Answer, acts_on_text: bool) {
        let calls = &answer.said.calls;
        self.model_has_acted |= acts_on_text || !calls.is_empty();
        if origin.sender == Sender::LikelyProgram && calls.is_empty() {
            self.is_finished = true;
        }
        if calls.is_empty() || !origin.is_in_conversation {
            return;
        }
        self.is_finished = false;
        self.last_call_is_malformed = calls.iter().any(|call| call.is_malformed);
        let ids = calls.iter().map(|call| &call.id).chain(&answer.ids);
        let marks = ids.filter(|id| !id.is_empty()).cloned().collect();
        if self.turns.len() == KEPT_TURNS {
            self.turns.pop_front();
        }
        self.turns.push_back(Turn { settings: origin.settings, marks });
    }
}

/// A hash of all that a request says beside its conversation, such as its tools and its system prompt.
fn settings(request: &Request, body: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    request.route.path.hash(&mut hasher);
    for header in request.headers.iter().filter(|(name, _)| FEATURE_HEADERS.contains(&name.as_str())) {
        header.hash(&mut hasher);
    }
    for field in body.as_object().into_iter().flatten().filter(|(key, _)| !CONVERSATION.contains(&key.as_str())) {
        field.hash(&mut hasher);
    }
    hasher.finish()
}
