//! JSON Schemas of the files that users write, for their editors.
//!
//! They are in draft 7, which the TOML and YAML language servers read best. A schema judges each value alone, and takes
//! only the plain spelling of what a loader would also accept with a warning.

use serde_json::{Map, Value, json};

pub use crate::config::schema::{app, task};

/// The schema of one value.
#[derive(Debug, Clone)]
#[must_use]
pub struct Schema(Value);

/// A key, the sentence that an editor shows for it, and its value.
pub type Key = (&'static str, &'static str, Schema);

impl Schema {
    pub fn of(kind: &str) -> Self {
        Self(json!({"type": kind}))
    }

    /// A string with something in it.
    pub fn text() -> Self {
        Self::of("string").with("pattern", r"\S")
    }

    pub fn matching(pattern: &str, example: &str) -> Self {
        Self::of("string").with("pattern", pattern).example(example)
    }

    pub fn choice(words: &[&str]) -> Self {
        Self::of("string").with("enum", words)
    }

    pub fn number(least: f64, most: f64) -> Self {
        Self::of("number").with("minimum", least).with("maximum", most)
    }

    pub fn whole(least: u32, most: u32) -> Self {
        Self::of("integer").with("minimum", least).with("maximum", most)
    }

    /// A table that takes these keys, and no others.
    pub fn table(keys: impl IntoIterator<Item = Key>) -> Self {
        let keys = keys.into_iter().map(|(name, about, value)| (name.into(), value.with("description", about).0));
        Self::of("object").with("properties", keys.collect::<Map<_, _>>()).with("additionalProperties", false)
    }

    /// A list of such values.
    pub fn list(self) -> Self {
        Self::of("array").with("items", self.0)
    }

    /// A table of such values, under names of the user's own.
    pub fn by_name(self) -> Self {
        Self::of("object").with("additionalProperties", self.0)
    }

    /// Also takes a value of another type. Unlike `anyOf`, this lets a validator name the key at fault.
    pub fn or(mut self, other: Self) -> Self {
        let kinds = json!([self.0["type"], other.0["type"]]);
        if let (Some(own), Value::Object(others)) = (self.0.as_object_mut(), other.0) {
            own.extend(others);
        }
        self.with("type", kinds)
    }

    pub fn requiring(self, keys: &[&str]) -> Self {
        self.with("required", keys)
    }

    pub fn by_default(self, value: impl Into<Value>) -> Self {
        self.with("default", value)
    }

    pub fn example(self, value: impl Into<Value>) -> Self {
        self.with("examples", vec![value.into()])
    }

    pub fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.0[keyword] = value.into();
        self
    }

    pub fn document(self, title: &str) -> Value {
        self.with("$schema", "http://json-schema.org/draft-07/schema#").with("title", title).0
    }
}
