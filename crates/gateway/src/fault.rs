//! Whose fault a provider's error is.

use std::time::Duration;

use serde_json::Value;
use ureq::http::HeaderMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The request was wrong, or too long.
    Agent,
    Provider,
    /// The provider does not have this model or this route.
    Setup,
    Key,
}

/// How the codes and types of errors start, with the status that each stands for. An error inside a 200 has no other.
const STATUSES: &[(&str, u16)] = &[
    ("invalid_request_error", 400),
    ("context_length_exceeded", 400),
    ("exceed_context_size_error", 400),
    ("invalid_prompt", 400),
    ("request_too_large", 413),
    ("invalid_image", 400),
    ("image_", 400),
    ("cyber_policy", 400),
    ("bio_policy", 400),
    ("misalignment_policy", 400),
    ("invalid_base64_image", 400),
    ("unsupported_image", 400),
    ("empty_image", 400),
    ("authentication_error", 401),
];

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
    let names = [&error["code"], &error["type"]].map(|name| name.as_str().unwrap_or_default());
    let named = STATUSES.iter().find(|(known, _)| names.iter().any(|name| name.starts_with(known)));
    let number = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    number.or(named.map(|&(_, status)| status)).unwrap_or(500)
}

/// `has_answered` says whether this model has answered in this format during the run.
pub(crate) fn blame(status: u16, error: &Value, has_answered: bool) -> Blame {
    // Only the start of a message is trusted, since the rest may quote the request.
    let says = |start: &str| message(error).is_some_and(|message| message.starts_with(start));
    let cannot_pay =
        [&error["code"], &error["type"]].iter().any(|name| *name == "insufficient_quota" || *name == "billing_error")
            || says("Your credit balance is too low")
            || says("You have reached your specified");
    // Gemini answers a bad key, and an account that may not use the API, with a 400.
    let is_refused = details(error).any(|detail| detail["reason"] == "API_KEY_INVALID")
        || (error["status"] == "FAILED_PRECONDITION" && !has_answered);
    match status {
        _ if cannot_pay || is_refused => Blame::Key,
        401 | 402 => Blame::Key,
        403 if !has_answered => Blame::Key,
        300..=399 | 404 | 405 if !has_answered => Blame::Setup,
        // A bare text is a proxy's page, or a local server's own trouble.
        400 if error.is_string() && !is_about_the_conversation(status, error) => Blame::Provider,
        400 | 413..=415 | 422 | 431 => Blame::Agent,
        _ => Blame::Provider,
    }
}

/// Whether an error is about what the model has brought into its conversation: its length, or its content.
pub(crate) fn is_about_the_conversation(status: u16, error: &Value) -> bool {
    const SIGNS: [&str; 10] = [
        "context",
        "too long",
        "too large",
        "too many",
        "exceed",
        "policy",
        "filter",
        "flagged",
        "image",
        "tool_use_failed",
    ];
    let text = error.to_string().to_lowercase();
    status == 413 || (matches!(status, 400 | 422) && SIGNS.iter().any(|sign| text.contains(sign)))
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
