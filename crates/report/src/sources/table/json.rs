//! JSONL, or a JSON list of the same objects. Checks may also be an object under `checks`.

use std::borrow::Cow;

use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

use super::text::{Lines, is_remark};
use super::{COLUMNS_HINT, Column, Table};
use crate::sources::error::quoted;
use crate::sources::{Error, files};

const HINT: &str = "write one object on each line, such as {\"task\": \"fix-login\", \"score\": 1}";

/// A title such as `[draft]` does not make a CSV file JSON.
pub(super) fn is_json(text: &str) -> bool {
    let remarks = text.split_inclusive('\n').take_while(|line| is_remark(line) || line.trim().is_empty());
    let text = text[remarks.map(str::len).sum::<usize>()..].trim_start();
    text.starts_with('{') || text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '[', ']']))
}

/// Without remarks, and with null for the `NaN` that Python writes. Lines keep their numbers.
pub(super) fn tidied(text: &str) -> String {
    let kept: String = text.split_inclusive('\n').map(|line| if is_remark(line) { "\n" } else { line }).collect();
    kept.replace("\": NaN", "\": null").replace("\":NaN", "\":null")
}

pub(super) fn read(text: &str, table: &mut Table<'_>) -> Result<(), Error> {
    let path = table.path;
    let objects: Result<Vec<&RawValue>, _> = if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        Deserializer::from_str(text).into_iter().collect()
    };
    let objects = objects.map_err(|error| {
        // A file that is cut short ends after its last line break.
        Error::at(path, error.line().min(text.trim_end().lines().count()), files::json_cause(&error), HINT)
    })?;
    let (mut lines, mut has_scores) = (Lines::new(text), objects.is_empty());
    for raw in objects {
        let line = lines.at(raw.get().as_ptr().addr() - text.as_ptr().addr());
        let object: Map<String, Value> =
            serde_json::from_str(raw.get()).map_err(|error| Error::at(path, line, files::json_cause(&error), HINT))?;
        if object.contains_key("format") && !object.contains_key("task") {
            return Err(Error::invalid(path, "it is a command's output, not a table", "name the run's folder"));
        }
        let mut cells: Vec<(Cow<'_, str>, &Value)> = Vec::new();
        for (key, value) in &object {
            match value {
                Value::Object(checks) if ["check", "checks"].contains(&key.to_lowercase().as_str()) => {
                    cells.extend(checks.iter().map(|(name, value)| (format!("check.{name}").into(), value)));
                }
                _ => cells.push((key.into(), value)),
            }
        }
        let columns = table.columns(line, cells.iter().map(|(key, _)| &**key))?;
        has_scores |= columns.contains(&Some(Column::Score));
        let mut row = Vec::new();
        for (column, (key, value)) in columns.iter().zip(&cells).filter_map(|(it, cell)| Some((it.as_ref()?, cell))) {
            row.push((
                column,
                match value {
                    Value::Null => String::new(),
                    Value::String(text) => text.clone(),
                    Value::Bool(_) | Value::Number(_) => value.to_string(),
                    _ => return Err(Error::at(path, line, format!("{} is not text or a number", quoted(key)), HINT)),
                },
            ));
        }
        table.row(line, row.iter().map(|(column, cell)| (*column, cell.as_str())))?;
    }
    if has_scores { Ok(()) } else { Err(Error::invalid(path, "no row has a `score`", COLUMNS_HINT)) }
}
