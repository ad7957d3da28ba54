//! reward.txt and reward.json.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{MAX_CHECKS, VerdictError};
use crate::text::{decode, excerpt, quote};

pub(super) const TEXT_FILE: &str = "reward.txt";
pub(super) const JSON_FILE: &str = "reward.json";

const MAX_REWARD_BYTES: usize = 4 << 20;

/// A finite number, and its spelling for messages.
pub(super) struct Number {
    pub(super) value: f64,
    pub(super) written: String,
}

#[derive(Default)]
pub(super) struct Reward {
    pub(super) score: Option<Number>,
    pub(super) checks: BTreeMap<String, Number>,
}

/// As in Harbor, reward.txt is not read at all when reward.json exists.
pub(super) fn read(files: &[(String, Vec<u8>)], notes: &mut Vec<String>) -> Result<Option<Reward>, VerdictError> {
    let find = |name: &str| files.iter().find(|(path, _)| path == name).map(|(_, bytes)| bytes.as_slice());
    match (find(JSON_FILE), find(TEXT_FILE)) {
        (Some(bytes), text) => {
            let reward = json(&content(JSON_FILE, bytes)?)?;
            if text.is_some() && reward.score.is_none() {
                notes.push("reward.txt is ignored, because reward.json wins over it".to_owned());
            }
            Ok(Some(reward))
        }
        (None, Some(bytes)) => {
            let score = number(|| TEXT_FILE.to_owned(), content(TEXT_FILE, bytes)?.trim())?;
            Ok(Some(Reward { score: Some(score), checks: BTreeMap::new() }))
        }
        (None, None) => Ok(None),
    }
}

fn content(file: &str, bytes: &[u8]) -> Result<String, VerdictError> {
    if bytes.len() > MAX_REWARD_BYTES {
        return Err(VerdictError::TooLarge { what: format!("the size of {file}"), limit: "4 MiB".to_owned() });
    }
    let text = decode(bytes).into_owned();
    if text.trim().is_empty() { Err(VerdictError::Empty { file: file.to_owned() }) } else { Ok(text) }
}

fn json(text: &str) -> Result<Reward, VerdictError> {
    // Raw values keep their spelling, and are skipped without recursion however deep they nest.
    let entries: BTreeMap<String, &RawValue> =
        serde_json::from_str(text).map_err(|error| match non_finite_word(text) {
            Some(word) => VerdictError::NotFinite { what: format!("a value in {JSON_FILE}"), value: excerpt(word) },
            None => VerdictError::Malformed {
                file: JSON_FILE.to_owned(),
                format: "JSON object of numbers",
                reason: format!("{}; it starts {}", excerpt(&error.to_string()), quote(text.trim())),
            },
        })?;
    if entries.len() > MAX_CHECKS {
        return Err(VerdictError::TooLarge {
            what: format!("the number of keys in {JSON_FILE}"),
            limit: MAX_CHECKS.to_string(),
        });
    }
    let mut checks = BTreeMap::new();
    for (key, raw) in entries {
        let number = number(|| format!("{} in {JSON_FILE}", quote(&key)), raw.get())?;
        checks.insert(key, number);
    }
    Ok(Reward { score: checks.remove("reward"), checks })
}

/// Finds the bare `NaN` or `Infinity` that Python writes, which is not JSON.
fn non_finite_word(text: &str) -> Option<&str> {
    let (mut in_string, mut escaped) = (false, false);
    let is_separator = |c: char| {
        let was_in_string = in_string;
        in_string ^= c == '"' && !escaped;
        escaped = in_string && c == '\\' && !escaped;
        was_in_string || !(c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    text.split(is_separator).find(|word| word.parse::<f64>().is_ok_and(|value| !value.is_finite()))
}

fn number(what: impl Fn() -> String, text: &str) -> Result<Number, VerdictError> {
    let written = excerpt(text);
    let value = if text.eq_ignore_ascii_case("true") {
        Some(1.0)
    } else if text.eq_ignore_ascii_case("false") {
        Some(0.0)
    } else {
        python_float(text)
    };
    match value {
        // Adding zero turns -0 into 0.
        Some(value) if value.is_finite() => Ok(Number { value: value + 0.0, written }),
        Some(_) => Err(VerdictError::NotFinite { what: what(), value: written }),
        None => Err(VerdictError::NotANumber { what: what(), value: written }),
    }
}

/// Python's `float` differs from Rust's in allowing an underscore between digits.
fn python_float(text: &str) -> Option<f64> {
    let is_digit = |c: char| c.is_ascii_digit();
    let between_digits =
        |(at, _): (usize, &str)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    text.match_indices('_').all(between_digits).then(|| text.replace('_', "").parse().ok())?
}
