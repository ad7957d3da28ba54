//! The model's side of the built-in agent: a conversation with one shell tool. Its calls go through the lease like any
//! other agent's, without the socket.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fault::Cause;
use crate::http::Headers;
use crate::json::{items, list, slot};
use crate::lease::Trial;
use crate::relay::{Caller, Reply, Request, relay};
use crate::route::Route;
use crate::wire::{ModelTurn, Stop, Wire};
use crate::{Lease, Model, excerpt, fault, lock};

const TOOL: &str = "shell";
const ABOUT_TOOL: &str = "Runs a command in a shell, and returns its output and exit code.";
const MISUSE: &str = "Nothing ran. The only tool is `shell`, and it takes a JSON object with the string `command`.";
const MAX_MISUSES_IN_A_ROW: usize = 5;
const RETRIES: u32 = 7;
/// Anthropic requires a limit, and every current model allows this one.
const MAX_OUTPUT_TOKENS: u32 = 16_000;
const POLL: Duration = Duration::from_millis(20);

pub struct Chat {
    trial: Arc<Trial>,
    model: Model,
    wire: Wire,
    request: Value,
    /// The last turn's calls. Their results go back in this order, since Gemini's have no ids.
    open: Vec<OpenCall>,
}

struct OpenCall {
    id: String,
    given_id: String,
    name: String,
    output: String,
}

#[derive(Debug, Clone)]
pub struct Turn {
    pub text: String,
    /// With none, the model is done.
    pub calls: Vec<ShellCall>,
}

#[derive(Debug, Clone)]
pub struct ShellCall {
    pub id: String,
    pub command: String,
}

/// But for a `Fault`, whether the trial is graded is for the lease's account to say.
#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("the agent was stopped")]
    Stopped,
    /// The model may have brought it about, or the lease is over.
    #[error("{0}")]
    Failed(String),
    /// This agent writes its own requests, so one that fails for any other reason says nothing about the model.
    #[error("{0}")]
    Fault(String),
}

impl Chat {
    pub fn new(lease: &Lease, model: &Model, system: &str, instruction: &str) -> Self {
        let trial = Arc::clone(&lease.trial);
        // A model that is not the run's is refused at the first call, in whichever format.
        let wire = trial.run.upstreams.get(&model.provider).map_or(Wire::Chat, |upstream| upstream.wire);
        let schema = json!({"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]});
        let function = json!({"name": TOOL, "description": ABOUT_TOOL, "parameters": schema});
        let user = json!({"role": "user", "content": instruction});
        let mut request = match wire {
            Wire::Messages => json!({"model": model.name, "max_tokens": MAX_OUTPUT_TOKENS, "system": system,
                "cache_control": {"type": "ephemeral"}, "messages": [user],
                "tools": [{"name": TOOL, "description": ABOUT_TOOL, "input_schema": schema}]}),
            Wire::Chat => json!({"model": model.name, "messages": [{"role": "system", "content": system}, user],
                "tools": [{"type": "function", "function": function}]}),
            Wire::Responses => json!({"model": model.name, "instructions": system, "input": [user], "store": false,
                "tools": [{"type": "function", "name": TOOL, "description": ABOUT_TOOL, "parameters": schema}]}),
            Wire::Gemini => json!({"systemInstruction": {"parts": [{"text": system}]},
                "contents": [{"role": "user", "parts": [{"text": instruction}]}],
                "tools": [{"functionDeclarations": [function]}]}),
        };
        if wire == Wire::Responses && !lock(&trial.run.ledger).without_reasoning.contains(model) {
            request["include"] = json!(["reasoning.encrypted_content"]);
        }
        Self { trial, model: model.clone(), wire, request, open: Vec::new() }
    }

    /// The model's next turn. `stop` is asked every 20 ms. A provider's faults are retried, an unusable answer is
    /// asked for again, and a call that is not a shell command is answered with an error.
    pub fn ask(&mut self, stop: &dyn Fn() -> bool) -> Result<Turn, ChatError> {
        for _ in 0..MAX_MISUSES_IN_A_ROW {
            self.add_results();
            let Some(body) = self.fetch(stop)? else { continue };
            let answer = self.wire.answer(&body);
            if answer.said.calls.is_empty() {
                match answer.stop() {
                    Stop::Finished => {}
                    Stop::Unusable => continue,
                    Stop::OutputLimit => {
                        return Err(ChatError::Failed("the model's last answer was cut at its limit on output".into()));
                    }
                    Stop::Declined => {
                        let reason = excerpt(&answer.stop_reason.unwrap_or_default());
                        return Err(ChatError::Failed(format!("the model's last answer was withheld: {reason}")));
                    }
                }
            }
            let ModelTurn { text, calls, .. } = answer.said;
            self.add_turn(&body);
            let mut turn = Turn { text, calls: Vec::new() };
            for (index, call) in calls.into_iter().enumerate() {
                let id = format!("{index}:{}", call.id);
                if let Some(command) = call.arguments["command"].as_str().filter(|_| call.name == TOOL) {
                    turn.calls.push(ShellCall { id: id.clone(), command: command.to_owned() });
                }
                self.open.push(OpenCall { id, given_id: call.id, name: call.name, output: MISUSE.to_owned() });
            }
            if self.open.is_empty() || !turn.calls.is_empty() {
                return Ok(turn);
            }
        }
        Err(ChatError::Failed(format!(
            "the model misused its tool, or said nothing, {MAX_MISUSES_IN_A_ROW} times in a row"
        )))
    }

    /// Gives the output of one of the last turn's calls.
    pub fn answer(&mut self, call: &ShellCall, output: &str) {
        if let Some(open) = self.open.iter_mut().find(|open| open.id == call.id) {
            output.clone_into(&mut open.output);
        }
    }

    fn conversation(&mut self) -> &mut Vec<Value> {
        let key = match self.wire {
            Wire::Messages | Wire::Chat => "messages",
            Wire::Responses => "input",
            Wire::Gemini => "contents",
        };
        items(slot(&mut self.request, key))
    }

    /// The turn goes back as it came, since providers check the signatures on their reasoning.
    fn add_turn(&mut self, body: &Value) {
        let turn = match self.wire {
            Wire::Messages => json!({"role": "assistant", "content": body["content"]}),
            Wire::Chat => {
                // Citations are for the reader, and their addresses would be refused as input.
                let mut message = body["choices"][0]["message"].clone();
                message.as_object_mut().map(|fields| fields.remove("annotations"));
                message
            }
            Wire::Responses => body["output"].clone(),
            Wire::Gemini => body["candidates"][0]["content"].clone(),
        };
        self.conversation().extend_from_slice(list(&turn));
    }

    fn add_results(&mut self) {
        let wire = self.wire;
        let result = |OpenCall { given_id: id, name, output, .. }| match wire {
            Wire::Messages => json!({"type": "tool_result", "tool_use_id": id, "content": output}),
            Wire::Chat => json!({"role": "tool", "tool_call_id": id, "content": output}),
            Wire::Responses => json!({"type": "function_call_output", "call_id": id, "output": output}),
            Wire::Gemini if id.is_empty() => {
                json!({"functionResponse": {"name": name, "response": {"output": output}}})
            }
            Wire::Gemini => json!({"functionResponse": {"id": id, "name": name, "response": {"output": output}}}),
        };
        let results: Vec<Value> = self.open.drain(..).map(result).collect();
        match wire {
            _ if results.is_empty() => {}
            Wire::Messages => self.conversation().push(json!({"role": "user", "content": results})),
            Wire::Gemini => self.conversation().push(json!({"role": "user", "parts": results})),
            Wire::Chat | Wire::Responses => self.conversation().extend(results),
        }
    }

    /// The body of the next answer, or `None` if the server could not parse the model's tool call.
    fn fetch(&mut self, stop: &dyn Fn() -> bool) -> Result<Option<Value>, ChatError> {
        let mut retries = 0;
        loop {
            let reply = self.call(stop)?;
            let body: Value =
                serde_json::from_slice(&reply.body).unwrap_or_else(|_| String::from_utf8_lossy(&reply.body).into());
            let status = match reply.status {
                200 if body.is_object() && body["error"].is_null() => return Ok(Some(body)),
                200 => fault::status_of(&body["error"]),
                status => status,
            };
            let error = fault::error_in(&body);
            let cause = fault::cause(status, error, true);
            if cause == Cause::MalformedCall {
                return Ok(None);
            }
            if status == 400 && fault::refuses_encrypted_reasoning(error) && self.stop_asking_for_reasoning() {
                continue;
            }
            let header = |name| reply.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
            if retries == RETRIES || header("x-should-retry") == Some("false") || !fault::may_pass(status) {
                let message = fault::message(error).unwrap_or("no reason given");
                let why = format!("the model call failed with {status}: {}", excerpt(message));
                let ledger = lock(&self.trial.ledger);
                let is_for_the_lease = ledger.ending.is_some() || ledger.program_turns.last_call_is_malformed();
                let is_settled = is_for_the_lease || cause == Cause::Conversation;
                return Err(if is_settled { ChatError::Failed(why) } else { ChatError::Fault(why) });
            }
            let asked = header("retry-after").and_then(|seconds| seconds.parse::<u16>().ok());
            let backoff = self.trial.run.settings.patience.backoff * (1 << retries);
            let until = Instant::now() + asked.map_or(backoff, |seconds| Duration::from_secs(seconds.into()));
            while Instant::now() < until && self.trial.pause(POLL.min(backoff)).is_ok() {
                if stop() {
                    return Err(ChatError::Stopped);
                }
            }
            retries += 1;
        }
    }

    /// Says whether the request did ask for it.
    fn stop_asking_for_reasoning(&mut self) -> bool {
        // Once the model has answered, the error is about the reasoning that it sent, and not about being asked.
        let is_first_turn = self.conversation().len() == 1;
        let did_ask =
            is_first_turn && self.request.as_object_mut().and_then(|fields| fields.remove("include")).is_some();
        if did_ask {
            lock(&self.trial.run.ledger).without_reasoning.insert(self.model.clone());
        }
        did_ask
    }

    fn call(&self, stop: &dyn Fn() -> bool) -> Result<Reply, ChatError> {
        let target = match self.wire {
            Wire::Messages => "/v1/messages".to_owned(),
            Wire::Chat => "/v1/chat/completions".to_owned(),
            Wire::Responses => "/v1/responses".to_owned(),
            Wire::Gemini => format!("/v1beta/models/{}:generateContent", self.model.name),
        };
        let route = Route::parse(&target).ok_or_else(|| ChatError::Fault(format!("there is no route for {target}")))?;
        let version = (self.wire == Wire::Messages).then(|| ("anthropic-version".to_owned(), "2023-06-01".to_owned()));
        let request = Request {
            route,
            headers: version.into_iter().collect(),
            body: self.request.to_string().into(),
            is_built_in: true,
        };
        let (trial, (sender, receiver)) = (Arc::clone(&self.trial), mpsc::channel());
        thread::Builder::new()
            .spawn(move || _ = sender.send(relay(&trial, request, &mut Unstreamed)))
            .map_err(|error| ChatError::Fault(format!("cannot start a thread: {error}")))?;
        while !stop() {
            match receiver.recv_timeout(POLL) {
                Ok(Some(reply)) => return Ok(reply),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                _ => return Err(ChatError::Fault("the server sent a stream, which was not asked for".to_owned())),
            }
        }
        Err(ChatError::Stopped)
    }
}

/// The built-in agent asks for no streams.
struct Unstreamed;

impl Caller for Unstreamed {
    fn begin(&mut self, _: &Headers) {}

    fn piece(&mut self, _: &[u8]) {}

    fn end(&mut self) {}

    fn is_gone(&self) -> bool {
        false
    }
}
