//! task.yaml. Keys take any letter case, as they do in k8s-ai-bench, and a key that nothing reads is reported.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::source::{Location, Source};

const MAX_SECONDS: f64 = 365.0 * 86_400.0;

pub(crate) struct Yaml<'a> {
    source: &'a Source,
    text: String,
    keys: Map<String, Value>,
    read: RefCell<BTreeSet<String>>,
}

/// The value of a key in any letter case, unless it is null.
pub(crate) fn field<'a>(keys: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    keys.iter().find(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null()).map(|(_, value)| value)
}

impl<'a> Yaml<'a> {
    pub(crate) fn read(source: &'a Source) -> Option<Self> {
        let name = source.yaml_name();
        if !source.has(name) {
            source.error("missing-file", name, "there is no task.yaml", "add it, with the task's prompt");
            return None;
        }
        let text = source.read(name)?;
        let (line, message) = match serde_saphyr::from_str(&text) {
            Ok(Value::Object(keys)) => return Some(Self { source, text, keys, read: RefCell::default() }),
            Ok(_) => (None, "it must hold keys with values".into()),
            Err(error) => {
                (error.location().and_then(|at| usize::try_from(at.line()).ok()), error.without_snippet().to_string())
            }
        };
        let hint =
            "indent with plain spaces, put one after each `:`, and put text that holds `: ` in quotes or under `|`";
        source.error("yaml-syntax", Location(name, line), format!("{name} is not valid: {message}"), hint);
        None
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        field(&self.keys, key).is_some()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.read.borrow_mut().insert(key.to_ascii_lowercase());
        if self.keys.keys().filter(|name| name.eq_ignore_ascii_case(key)).count() > 1 {
            self.source.error("bad-value", self.location(key), format!("`{key}` is given twice"), "keep one");
        }
        field(&self.keys, key)
    }

    pub(crate) fn location(&self, key: &str) -> Location<'a> {
        let holds =
            |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim_end().eq_ignore_ascii_case(key));
        Location(self.source.yaml_name(), self.text.lines().position(holds).map(|index| index + 1))
    }

    pub(crate) fn refuse<T>(&self, key: &str, wanted: &str) -> Option<T> {
        self.source.error("bad-value", self.location(key), format!("`{key}` must be {wanted}"), "see docs/import.md");
        None
    }

    pub(crate) fn string(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str().or_else(|| self.refuse(key, "text")).filter(|text| !text.trim().is_empty())
    }

    /// The file of the task that the key names.
    pub(crate) fn file(&self, key: &str) -> Option<String> {
        self.source.named(self.string(key)?, self.location(key))
    }

    pub(crate) fn flag(&self, key: &str) -> bool {
        let read = |value: &Value| match value.as_str().map_or(value.to_string(), str::to_lowercase).trim() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.refuse(key, "true or false"),
        };
        self.get(key).and_then(read).unwrap_or(false)
    }

    /// A number of seconds, or a duration as Go writes them.
    pub(crate) fn seconds(&self, key: &str) -> Option<f64> {
        let value = self.get(key)?;
        let seconds = value.as_f64().or_else(|| duration(value.as_str()?.trim()));
        seconds
            .filter(|seconds| (0.001..=MAX_SECONDS).contains(seconds))
            .or_else(|| self.refuse(key, "a time of up to 365 days, such as `90s`, `5m` or `1h30m`"))
    }

    /// The keys that nothing has asked for. Each is reported, unless it is one that only `describes` the task.
    pub(crate) fn rest(&self, describes: &[&str]) -> Map<String, Value> {
        let mut rest = self.keys.clone();
        rest.retain(|key, value| !self.read.borrow().contains(&key.to_ascii_lowercase()) && !value.is_null());
        for key in rest.keys().filter(|key| !describes.iter().any(|known| key.eq_ignore_ascii_case(known))) {
            let message = format!("`{key}` has no effect here; it is kept in [metadata]");
            self.source.warn("unknown-key", self.location(key), message, "if it matters, say the same in task.toml");
        }
        rest.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect()
    }
}

fn duration(mut text: &str) -> Option<f64> {
    if let Ok(seconds) = text.parse() {
        return Some(seconds);
    }
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0.0;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c| !is_digit(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_digit).unwrap_or(rest.len()));
        let units = [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("ns", 1e-9)];
        total += number.parse::<f64>().ok()? * units.iter().find(|(name, _)| unit.trim().eq_ignore_ascii_case(name))?.1;
        text = rest;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_writes_them() {
        let cases = [
            ("90", Some(90.0)),
            ("1m30s", Some(90.0)),
            ("1.5H", Some(5400.0)),
            ("500ms", Some(0.5)),
            ("1m30", None),
            ("2d", None),
            ("soon", None),
        ];
        for (text, seconds) in cases {
            assert_eq!(duration(text), seconds, "{text}");
        }
    }
}
