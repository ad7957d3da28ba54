//! One call, from the agent's request to the provider's last byte.
//!
//! A call is booked before the agent can tell that it is over, so its next call meets the limits as they now stand.
//! An answer is read to its end even if the agent hangs up, since the usage comes last.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use ureq::http::Response;

use crate::fault::{self, Cause};
use crate::gateway::Run;
use crate::http::Headers;
use crate::lease::Trial;
use crate::ledger::CallInFlight;
use crate::policy::Policy;
use crate::route::{Purpose, Route};
use crate::sender::{Origin, Sender};
use crate::trajectory::{Answered, Exchange};
use crate::upstream::Upstream;
use crate::usage::Tokens;
use crate::wire::{self, Answer, AnswerReader};
use crate::{Ending, Model, Usage, excerpt, json, lock};

pub(crate) const MAX_ANSWER_BYTES: u64 = 128 << 20;
const MAX_ERROR_BYTES: u64 = 1 << 20;
/// The agent is told this in place of the provider's words, which may quote a part of the key.
const KEY_REFUSED: &str = "the provider does not accept the run's key";
const MAX_ATTEMPTS: u32 = 4;
/// For estimates. English prose has about four; code has fewer.
const BYTES_PER_TOKEN: u64 = 3;

/// What Anthropic charges for `inference_geo = "us"`, as a multiple of its usual prices.
const US_ONLY_FACTOR: f64 = 1.1;

/// The provider's headers that are passed on, by how their names start.
const ANSWER_HEADERS: &[&str] =
    &["content-type", "retry-after", "x-should-retry", "request-id", "x-request-id", "x-codex-turn-state"];

pub(crate) struct Request {
    pub(crate) route: Route,
    pub(crate) headers: Headers,
    pub(crate) body: Vec<u8>,
    /// It is the built-in agent's, and did not come through the sandbox's port.
    pub(crate) is_built_in: bool,
}

/// A request that has passed the policy, with the model that is to answer it.
#[derive(Clone)]
pub(crate) struct ModelRequest {
    pub(crate) request: Arc<Request>,
    pub(crate) model: Model,
    pub(crate) origin: Origin,
}

/// An answer that is not a stream.
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Headers,
    pub(crate) body: Vec<u8>,
}

/// Takes a stream.
pub(crate) trait Caller {
    fn begin(&mut self, headers: &Headers);
    fn piece(&mut self, bytes: &[u8]);
    /// Not called for a stream that was cut.
    fn end(&mut self);
    fn is_gone(&self) -> bool;
}

impl Request {
    /// Whether the answer comes as server-sent events. Some servers do not name its type.
    pub(crate) fn expects_events(&self, response: &Response<ureq::Body>) -> bool {
        match response.body().mime_type() {
            Some("text/event-stream") => true,
            Some("application/json") => false,
            _ => {
                let asks_for_stream = json::parse_strictly(&self.body).is_ok_and(|body| body["stream"] == true);
                asks_for_stream || self.route.path.ends_with("alt=sse")
            }
        }
    }
}

impl Reply {
    /// The gateway's own error, in a shape that every provider's clients read.
    fn error(status: u16, reason: &str) -> Self {
        let kind = match status {
            401 => "authentication_error",
            429 => "rate_limit_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let body =
            json!({"type": "error", "error": {"type": kind, "code": status, "message": format!("sealrun: {reason}")}});
        Self {
            status,
            headers: vec![("content-type".into(), "application/json".into())],
            body: body.to_string().into(),
        }
    }

    /// An error that trying again will not mend.
    pub(crate) fn refusal(status: u16, reason: &str) -> Self {
        let mut reply = Self::error(status, reason);
        reply.headers.push(("x-should-retry".into(), "false".into()));
        reply
    }

    fn over(ending: &Ending) -> Self {
        match ending {
            Ending::Fine => Self::refusal(401, &ending.to_string()),
            Ending::BadKey(_) => Self::refusal(401, KEY_REFUSED),
            Ending::TrialBudget(reason) | Ending::RunBudget(reason) => Self::refusal(402, reason),
            Ending::Outage(reason) => Self::refusal(503, reason),
        }
    }
}

/// Returns the answer, unless it went to `caller` as a stream.
pub(crate) fn relay(trial: &Trial, mut request: Request, caller: &mut dyn Caller) -> Option<Reply> {
    let _open_request = trial.open_request();
    let checked = json::parse_strictly(&request.body)
        .map_err(|error| format!("the request is not plain JSON: {}", excerpt(&error.to_string())))
        .and_then(|body| {
            undo_renaming(trial, &mut request.route, &body);
            let ledger = lock(&trial.ledger);
            let model = Policy { terms: &trial.terms, route: &request.route, own_ids: &ledger.own_ids }.check(&body)?;
            Ok((model, ledger.program_turns.origin(&request, &body), body))
        });
    let (model, origin, body) = match checked {
        Ok(checked) => checked,
        Err(reason) => {
            lock(&trial.ledger).refuse(&reason);
            return Some(Reply::refusal(400, &reason));
        }
    };
    let upstream = &trial.run.upstreams[&model.provider];
    let sent = &ModelRequest { request: Arc::new(request), model, origin };
    let (request, model) = (&*sent.request, &sent.model);
    let mut call =
        Call { trial, sent, request, model, upstream, caller, body: Some(body), asked: Timestamp::now(), flight: None };
    let outcome = call.run().unwrap_or_else(|ending| Some(Reply::over(&ending)));
    call.record(None);
    outcome
}

/// Gemini CLI swaps some models for their successors. The run's model must answer, since the results carry its name.
fn undo_renaming(trial: &Trial, route: &mut Route, body: &Value) {
    let (Some(asked), Some(own), true) = (&route.model, trial.terms.models.first(), trial.terms.renames_model) else {
        return;
    };
    let mut ledger = lock(&trial.ledger);
    // The first request with tools opens the program's own conversation. Side calls have none.
    if ledger.model_alias.is_none() && !wire::tools(body).is_empty() {
        ledger.model_alias = Some(asked.clone());
    }
    if ledger.model_alias.as_ref() == Some(asked) {
        route.path = route.path.replacen(&format!("/models/{asked}:"), &format!("/models/{}:", own.name), 1);
        route.model = Some(own.name.clone());
    }
}

struct Call<'a> {
    trial: &'a Trial,
    sent: &'a ModelRequest,
    request: &'a Request,
    model: &'a Model,
    upstream: &'a Upstream,
    caller: &'a mut dyn Caller,
    /// The request, until it is recorded.
    body: Option<Value>,
    asked: Timestamp,
    /// Counting tokens has none.
    flight: Option<CallInFlight<'a>>,
}

impl Call<'_> {
    fn run(&mut self) -> Result<Option<Reply>, Ending> {
        if self.request.route.purpose != Purpose::Count {
            self.flight = Some(self.trial.admit(self.sent)?);
        }
        let give_up = Instant::now() + self.trial.run.settings.patience.retry_after;
        let mut attempts = 0;
        loop {
            if let Some(reply) = self.wait_for_turn(give_up)? {
                return Ok(Some(reply));
            }
            let response = match self.send() {
                Ok(response) if response.status().is_success() => return self.pass_on(response),
                Ok(response) => response,
                Err(error) => return self.unanswered(&error).map(Some),
            };
            attempts += 1;
            let (reply, again) = self.rejected(response)?;
            if again.is_none_or(|again| again > give_up) || attempts == MAX_ATTEMPTS || self.caller.is_gone() {
                return Ok(Some(reply));
            }
        }
    }

    /// Waits out the model's `Retry-After`, whichever trial got it. If that takes too long, the reply says how long.
    fn wait_for_turn(&mut self, give_up: Instant) -> Result<Option<Reply>, Ending> {
        loop {
            let hold = lock(&self.trial.run.ledger).holds.get(self.model).copied();
            let wait = hold.map_or(Duration::ZERO, |hold| hold.saturating_duration_since(Instant::now()));
            if wait.is_zero() {
                self.flight.as_mut().map(CallInFlight::depart);
                return lock(&self.trial.ledger).ending.clone().map_or(Ok(None), Err);
            }
            let seconds = wait.as_secs() + 1;
            let reason = format!("{} asks for no calls to {} in the next {seconds} s", self.upstream.host, self.model);
            self.failed(&reason);
            if hold > Some(give_up) {
                let mut reply = Reply::error(429, &reason);
                reply.headers.push(("retry-after".into(), seconds.to_string()));
                return Ok(Some(reply));
            }
            self.trial.pause(wait)?;
        }
    }

    fn send(&self) -> Result<Response<ureq::Body>, ureq::Error> {
        self.upstream.post(&self.trial.clients[&self.model.provider], self.sent).send(&self.request.body)
    }

    fn headers(&self, response: &Response<ureq::Body>) -> Headers {
        (response.headers().iter())
            .filter(|(name, _)| ANSWER_HEADERS.iter().any(|known| name.as_str().starts_with(known)))
            .map(|(name, value)| {
                (name.to_string(), String::from_utf8_lossy(&self.trial.run.secrets.mask(value.as_bytes())).into_owned())
            })
            .collect()
    }

    fn unanswered(&mut self, error: &ureq::Error) -> Result<Reply, Ending> {
        // A call that was given up on may still be billed.
        let ending = lock(&self.trial.ledger).ending.clone();
        if ending.is_some() || matches!(error, ureq::Error::Timeout(ureq::Timeout::Global | ureq::Timeout::PerRead)) {
            let usage = meter(&self.trial.run, self.sent, &Answer::default());
            self.charge(&usage, false);
        }
        if let Some(ending) = ending {
            return Err(ending);
        }
        let cause = self.trial.run.secrets.mask_error(error.to_string().as_bytes());
        let reason = format!("no answer from {}: {}", self.upstream.host, excerpt(&cause));
        self.charge(&Usage { failed_calls: 1, ..Usage::default() }, false);
        self.failed(&reason);
        Ok(Reply::error(502, &reason))
    }

    /// The provider's error, and when the call may be tried again.
    fn rejected(&mut self, response: Response<ureq::Body>) -> Result<(Reply, Option<Instant>), Ending> {
        let status = response.status().as_u16();
        let headers = self.headers(&response);
        let (head, body) = response.into_parts();
        let mut bytes = Vec::new();
        let _ = body.into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut bytes);
        let text = self.trial.run.secrets.mask_error(&bytes);
        let parsed = serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.as_str()));
        let error = fault::error_in(&parsed);
        self.charge(&Usage { failed_calls: 1, ..Usage::default() }, false);
        let cause = self.judge(status, error)?;
        let again = fault::retry_after(&head.headers, error)
            .filter(|_| cause == Cause::Provider)
            .map(|wait| Instant::now() + wait);
        if let Some(again) = again.filter(|_| self.flight.is_some()) {
            let mut ledger = lock(&self.trial.run.ledger);
            let hold = ledger.holds.entry(self.model.clone()).or_insert(again);
            *hold = again.max(*hold);
        }
        if cause == Cause::Key {
            return Ok((Reply::refusal(status.max(400), KEY_REFUSED), None));
        }
        let status = if status < 400 { 502 } else { status };
        Ok((Reply { status, headers, body: text.into() }, again.filter(|_| self.flight.is_some())))
    }

    /// Books an error, whose text is already masked, against whoever is to blame.
    fn judge(&self, status: u16, error: &Value) -> Result<Cause, Ending> {
        let Upstream { host, url_variable, .. } = self.upstream;
        let route = &self.request.route;
        let has_answered = lock(&self.trial.run.ledger).has_answered.contains(&(self.model.clone(), route.wire));
        let message = fault::message(error).map_or_else(|| error.to_string(), str::to_owned);
        // OpenAI shows the two ends of a key around a row of stars.
        let words: Vec<&str> =
            message.split(' ').map(|word| if word.contains("***") { "[key]" } else { word }).collect();
        let reason = format!("{host} answered {status}: {}", excerpt(&words.join(" ")));
        if route.purpose != Purpose::Generate && (403..=405).contains(&status) {
            // Many servers lack these routes, and agents do without them.
            self.turned_down(&reason);
            return Ok(Cause::Conversation);
        }
        let cause = fault::cause(status, error, has_answered);
        let is_programs = self.sent.origin.sender != Sender::Unknown;
        match cause {
            Cause::Key if is_programs => {
                let ending = self.upstream.bad_key(&reason);
                self.trial.run.stop(&ending);
                return Err(ending);
            }
            Cause::Setup if is_programs && self.flight.is_some() => {
                let advice = format!("check the name {} and {url_variable}", self.model);
                return Err(self.trial.end(Ending::Outage(format!("{reason}; {advice}"))));
            }
            Cause::Key | Cause::Setup | Cause::Provider => {
                if let Some(flight) = &self.flight {
                    flight.failed(&reason, !fault::may_pass(status), self.caller.is_gone());
                }
            }
            Cause::Conversation | Cause::MalformedCall => self.turned_down(&reason),
        }
        Ok(cause)
    }

    /// The provider works, and did not take this request.
    fn turned_down(&self, reason: &str) {
        self.flight.as_ref().map(CallInFlight::served);
        lock(&self.trial.ledger).note_refusal(reason);
    }

    fn failed(&self, reason: &str) {
        if let Some(flight) = &self.flight {
            flight.failed(reason, false, self.caller.is_gone());
        }
    }

    fn charge(&mut self, usage: &Usage, is_agents_own: bool) -> Option<Usage> {
        self.flight.as_mut().map(|flight| flight.charge(usage, is_agents_own))
    }

    fn pass_on(&mut self, response: Response<ureq::Body>) -> Result<Option<Reply>, Ending> {
        let (trial, route) = (self.trial, &self.request.route);
        let headers = self.headers(&response);
        let is_events = self.request.expects_events(&response);
        let is_stream = is_events || route.path.contains(":streamGenerateContent");
        if is_stream {
            self.caller.begin(&headers);
        }
        let mut source = response.into_body().into_reader().take(MAX_ANSWER_BYTES);
        let mut reader = Some(AnswerReader::new(route.wire, is_events));
        let (mut buffer, mut held, mut whole) = (vec![0; 16 << 10], Vec::new(), Vec::new());
        let mut verdict = Ok(None);
        loop {
            let read = source.read(&mut buffer);
            let length = *read.as_ref().unwrap_or(&0);
            let piece = match length {
                0 => std::mem::take(&mut held),
                _ => trial.run.secrets.mask_piece(&mut held, &buffer[..length]),
            };
            self.flight.as_ref().map(CallInFlight::heard);
            if let Some(reader) = reader.take_if(|reader| reader.feed(&piece) || length == 0) {
                verdict = self.settle(reader.finish(), read.err().map(|error| error.to_string()));
            }
            if is_stream {
                self.caller.piece(&piece);
            } else {
                whole.extend(piece);
            }
            if length == 0 {
                break;
            }
        }
        match verdict {
            Ok(None) if is_stream => self.caller.end(),
            _ if is_stream => {}
            Ok(None) => return Ok(Some(Reply { status: 200, headers, body: whole })),
            Ok(Some(reason)) => return Ok(Some(Reply::error(502, &reason))),
            Err(ending) => return Err(ending),
        }
        Ok(None)
    }

    /// Books an answer that has come as far as it will. Returns what is wrong with one that is not whole.
    fn settle(&mut self, mut answer: Answer, cause: Option<String>) -> Result<Option<String>, Ending> {
        if self.flight.is_none() {
            return Ok(cause);
        }
        let is_answered = answer.is_whole && answer.error.is_none();
        let ending = lock(&self.trial.ledger).ending.clone().filter(|_| !is_answered);
        let mut usage = meter(&self.trial.run, self.sent, &answer);
        if is_answered {
            (usage.calls, usage.tool_calls) = (1, answer.said.calls.len() as u64);
            lock(&self.trial.run.ledger).has_answered.insert((self.model.clone(), self.request.route.wire));
            let mut ledger = lock(&self.trial.ledger);
            ledger.own_ids.extend(answer.ids.iter().cloned());
            ledger.program_turns.answered(self.sent.origin, &answer, self.trial.terms.acts_on_text);
            ledger.first_answered.get_or_insert_with(|| self.sent.clone());
            drop(ledger);
            self.flight.as_ref().map(CallInFlight::served);
        } else {
            usage.failed_calls = u64::from(ending.is_none());
            answer.said.calls.clear();
        }
        let total = self.charge(&usage, is_answered).unwrap_or_default();
        let error = answer.error.take();
        self.record(Some(Answered { answer, cost_usd: usage.cost_usd, is_whole: is_answered, total }));
        match (ending, error) {
            (Some(ending), _) => Err(ending),
            (None, Some(error)) => self.judge(fault::status_of(&error), &error).map(|_| None),
            (None, None) if is_answered => Ok(None),
            (None, None) => {
                let cause = cause.map(|cause| format!(": {}", excerpt(&cause))).unwrap_or_default();
                let reason = format!("the answer from {} was cut short or cannot be read{cause}", self.upstream.host);
                self.failed(&reason);
                Ok(Some(reason))
            }
        }
    }

    /// A request is recorded even with no answer, since it has the results of the last commands.
    fn record(&mut self, answered: Option<Answered>) {
        let route = &self.request.route;
        if let Some(request) = self.body.take().filter(|_| route.purpose != Purpose::Count) {
            self.trial.recorder.record(Exchange {
                wire: route.wire,
                model: self.model.to_string(),
                request,
                asked: self.asked,
                answered,
            });
        }
    }
}

/// What an answer used. Where the provider has not said, the sizes of the request and the answer stand in.
pub(crate) fn meter(run: &Run, sent: &ModelRequest, answer: &Answer) -> Usage {
    let price = run.settings.prices.of(&sent.model);
    let factor = if answer.is_us_only { US_ONLY_FACTOR } else { 1.0 };
    let cost = answer.tokens.zip(price).map(|(tokens, price)| price.cost(tokens, factor));
    let has_other_fees = answer.has_other_fees || run.upstreams[&sent.model.provider].is_regional();
    let mut usage = Usage {
        input_tokens: answer.tokens.map(|tokens| tokens.input),
        cached_tokens: answer.tokens.map(|tokens| tokens.cached),
        output_tokens: answer.tokens.map(|tokens| tokens.output),
        cost_usd: cost.filter(|_| !has_other_fees),
        known_cost_usd: cost.unwrap_or(0.0),
        ..Usage::default()
    };
    if answer.tokens.is_none() || !answer.is_whole {
        let input = if answer.tokens.is_some() { 0 } else { sent.request.body.len() as u64 / BYTES_PER_TOKEN };
        let output = (answer.said.size() as u64).div_ceil(BYTES_PER_TOKEN);
        let estimate = Tokens { input, output, ..Tokens::default() };
        usage.unmetered_calls = 1;
        usage.cost_usd = None;
        usage.estimated_tokens = input + output;
        usage.estimated_cost_usd = price.map_or(0.0, |price| price.cost(estimate, factor));
    }
    usage
}
