//! Results on disk, written as data.

use std::fs;
use std::path::PathBuf;

use sealrun_report::analysis::{Settings, report};
use sealrun_report::sources::{Error, Options, Results, load};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Stored(TempDir);

impl Stored {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    /// A run of `task` that starts on the given day. Each trial is a graded one with these fields laid over it.
    pub(crate) fn run(&self, name: &str, day: u64, scores: &[f64], fields: &Value) -> &Self {
        let task = fields["task"].as_str().unwrap_or("task");
        let tasks = [json!({"task": task, "slug": task, "condition": fields["condition"]})];
        let manifest = json!({"format": 1, "agent": "a", "trials": scores.len(), "tasks": tasks,
            "model": fields["model"], "note": fields["note"]});
        self.write(&format!("{name}/run.json"), manifest.to_string());
        for (number, score) in (1..).zip(scores) {
            let mut record = json!({
                "format": 1, "task": task, "agent": "a", "outcome": "graded", "score": score, "passed": *score >= 1.0,
                "started": format!("2026-01-{day:02}T10:00:{number:02}Z"), "seconds": 2.0, "seed": day,
                "digests": {"instruction": "1", "image": "1", "environment": "1", "grader": "1", "agent": "1"},
            });
            overlay(&mut record, fields);
            self.write(&format!("{name}/trials/{task}-{number}/result.json"), record.to_string());
        }
        self
    }

    pub(crate) fn edit(&self, name: &str, fields: &Value) -> &Self {
        let mut value = serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap();
        overlay(&mut value, fields);
        self.write(name, value.to_string())
    }

    /// The names are separated by spaces.
    pub(crate) fn load(&self, names: &str) -> Result<Results, Error> {
        load(&names.split(' ').map(|name| self.path(name)).collect::<Vec<_>>(), &Options::default())
    }

    #[track_caller]
    pub(crate) fn report(&self, names: &str) -> Value {
        json!(report(&self.load(names).unwrap(), &Settings::default()).unwrap())
    }
}

pub(crate) fn table(text: &str) -> Results {
    Stored::new().write("table.csv", text).load("table.csv").unwrap()
}

pub(crate) fn errored() -> Value {
    json!({"outcome": "errored", "score": null, "passed": null, "fault": {"phase": "start", "kind": "sandbox", "message": "it broke"}})
}

fn overlay(value: &mut Value, fields: &Value) {
    match fields {
        Value::Object(fields) if value.is_object() => fields.iter().for_each(|(key, it)| overlay(&mut value[key], it)),
        _ => *value = fields.clone(),
    }
}

/// An object may have more keys than its pattern, numbers may be off by 0.001, and `"~text"` fits what holds the text.
#[track_caller]
pub(crate) fn assert_has(value: &Value, pattern: &Value) {
    match pattern {
        Value::Object(keys) => keys.iter().for_each(|(key, pattern)| assert_has(&value[key], pattern)),
        Value::Array(patterns) => {
            assert_eq!(value.as_array().map(Vec::len), Some(patterns.len()), "wanted {pattern}\nfound {value}");
            patterns.iter().enumerate().for_each(|(place, pattern)| assert_has(&value[place], pattern));
        }
        Value::String(text) if text.starts_with('~') => {
            assert!(value.to_string().contains(&text[1..]), "{text}: {value}");
        }
        Value::Number(number) => {
            let gap = value.as_f64().zip(number.as_f64()).map(|(found, wanted)| (found - wanted).abs());
            assert!(gap.is_some_and(|gap| gap < 0.001), "wanted {pattern}, found {value}");
        }
        _ => assert_eq!(value, pattern),
    }
}
