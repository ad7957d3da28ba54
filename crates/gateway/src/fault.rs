//! What caused a provider's error. Codes decide where a provider gives them, and its own words where it does not.

use std::time::Duration;

use serde_json::Value;
use ureq::http::HeaderMap;

use crate::json::{list, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// What the model brought into its conversation: it is too long, or holds something that the provider will not take.
    Conversation,
    /// The model wrote a tool call that the server could not parse.
    MalformedCall,
    Provider,
    /// The provider does not have this model or this route.
    Setup,
    /// The key is refused, or its budget is spent.
    Key,
}

/// The codes with which the providers, and the `litellm` proxy, say that an account cannot pay.
const UNPAID_CODES: &[&str] = &[
    "budget_exceeded",
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "billing_error",
    "billing_not_active",
    "billing_hard_limit_reached",
];
/// The same, for a limit on a key, a project, an organisation or a contract. These are how the codes end.
const UNPAID_CODE_ENDS: &[&str] = &["spend_limit_exceeded", "spend_limit_reached"];
/// How the messages start that say so with no such code.
const UNPAID_MESSAGES: &[&str] = &[
    "Your credit balance is too low",
    "You have reached your specified",
    "Budget has been exceeded",
    "ExceededBudget",
    "Your prepayment credits are depleted",
    "Your project has exceeded its monthly spending cap",
    "Your project has exceeded its spending cap",
];

/// How the codes start that are about the conversation.
const CONVERSATION_CODES: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "string_above_max_length",
    "request_too_large",
    "invalid_prompt",
    "content_filter",
    "content_policy",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy",
    "image_",
    "invalid_image",
    "invalid_base64_image",
    "unsupported_image",
    "empty_image",
];
/// The same in words, in lower case. A word such as "exceeded" or "context" alone would fit many other errors.
const CONVERSATION_PHRASES: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "context limit",
    "contextwindowexceeded",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input too long",
    "maximum prompt length",
    "maximum input length",
    "maximum model length",
    "exceeds the maximum number of tokens",
    "input tokens exceed",
    "`inputs` tokens + `max_new_tokens`",
    "reduce the length of the messages",
    "request payload size exceeds",
    "too much media",
    "too many images",
    "could not process image",
    "unable to process input image",
    "image.source",
    "image exceeds",
    "pdf specified",
    "pdf pages",
    "content filtering policy",
    "content management policy",
    "contentpolicyviolation",
    "usage policy",
];
/// Groq, llama.cpp and Ollama parse the model's tool calls themselves, and answer with an error if they cannot.
const MALFORMED_CALL_CODE: &str = "tool_use_failed";
const MALFORMED_CALL_MESSAGES: &[&str] = &["Failed to parse tool call", "error parsing tool call"];

/// The part of an error body that has the message.
pub(crate) fn error_in(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

pub(crate) fn message(error: &Value) -> Option<&str> {
    error.as_str().or_else(|| error["message"].as_str()).or_else(|| error["detail"].as_str())
}

/// The status that an error in a stream, or in a 200, would have had.
pub(crate) fn status_of(error: &Value) -> u16 {
    if let Some(status) = error["code"].as_u64().and_then(|code| u16::try_from(code).ok()) {
        status
    } else if codes(error).any(|code| code == "authentication_error") {
        401
    } else if codes(error).any(|code| code == "invalid_request_error" || starts_with_any(code, CONVERSATION_CODES)) {
        400
    } else {
        500
    }
}

/// `has_answered` says whether this model has answered in this format during the run.
pub(crate) fn cause(status: u16, error: &Value, has_answered: bool) -> Cause {
    // Gemini answers a bad key, and an account that may not use the API, with a 400.
    let is_refused = details(error).any(|detail| detail["reason"] == "API_KEY_INVALID")
        || (error["status"] == "FAILED_PRECONDITION" && !has_answered);
    let is_malformed = codes(error).any(|code| code == MALFORMED_CALL_CODE)
        || message(error).is_some_and(|message| starts_with_any(message, MALFORMED_CALL_MESSAGES));
    match status {
        _ if is_unpaid(error) || is_refused => Cause::Key,
        _ if is_malformed => Cause::MalformedCall,
        401 | 402 => Cause::Key,
        403 if !has_answered => Cause::Key,
        300..=399 | 404 | 405 if !has_answered => Cause::Setup,
        413 => Cause::Conversation,
        400 | 422 if is_about_the_conversation(error) => Cause::Conversation,
        _ => Cause::Provider,
    }
}

/// Whether the same request may be answered later.
pub(crate) fn may_pass(status: u16) -> bool {
    matches!(status, 408 | 409 | 429 | 500..)
}

fn is_unpaid(error: &Value) -> bool {
    let has_code =
        codes(error).any(|code| UNPAID_CODES.contains(&code) || UNPAID_CODE_ENDS.iter().any(|end| code.ends_with(end)));
    // Only the start of a message is trusted, since the rest may quote the request. LiteLLM puts its own words first.
    let message = message(error).unwrap_or_default();
    let is_wrapped = message.starts_with("litellm.") && UNPAID_MESSAGES.iter().any(|text| message.contains(text));
    // Gemini's 429 is the same for a minute's quota and for a day's, but for the quota's name.
    let mut violations = details(error).flat_map(|detail| list(&detail["violations"]));
    let is_daily = violations.any(|violation| text(&violation["quotaId"]).contains("PerDay"));
    has_code || starts_with_any(message, UNPAID_MESSAGES) || is_wrapped || is_daily
}

fn is_about_the_conversation(error: &Value) -> bool {
    // OpenRouter keeps the provider's own words apart from its message.
    let words = format!("{} {}", message(error).unwrap_or_default(), text(&error["metadata"]["raw"])).to_lowercase();
    codes(error).any(|code| starts_with_any(code, CONVERSATION_CODES))
        || CONVERSATION_PHRASES.iter().any(|phrase| words.contains(phrase))
}

/// Whether a model refuses to be asked for its encrypted reasoning, as those do that have none.
pub(crate) fn refuses_encrypted_reasoning(error: &Value) -> bool {
    text(&error["param"]).starts_with("include")
        || message(error).is_some_and(|message| message.to_lowercase().contains("encrypted"))
}

fn codes(error: &Value) -> impl Iterator<Item = &str> {
    [&error["code"], &error["type"], &error["details"]["error_code"]].into_iter().filter_map(Value::as_str)
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

fn details(error: &Value) -> impl Iterator<Item = &Value> {
    error["details"].as_array().into_iter().flatten()
}

/// How long the provider asks to be left alone: in seconds, milliseconds or as a date, or in Gemini's `RetryInfo`.
pub(crate) fn retry_after(headers: &HeaderMap, error: &Value) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    let date = |text| {
        let then = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(then.duration_since(jiff::Timestamp::now()).as_secs_f64())
    };
    let seconds = (header("retry-after-ms").and_then(number).map(|milliseconds| milliseconds / 1000.0))
        .or_else(|| header("retry-after").and_then(|text| number(text).or_else(|| date(text))))
        .or_else(|| details(error).find_map(|detail| number(detail["retryDelay"].as_str()?.strip_suffix('s')?)))?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, 86_400.0)))
}
