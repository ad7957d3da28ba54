//! Walks each schema, writes small files from it, and has the readers judge them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toml::de::DeTable;

use super::super::tree::Document;
use super::super::{FILE, app, read};
use crate::APP_FILE;
use crate::diagnostic::{Diagnostic, Problems};

/// Puts a value in its place in a whole file.
type Wrap<'a> = &'a dyn Fn(Value) -> Value;

#[test]
fn the_schema_of_a_task_agrees_with_its_reader() {
    let visited = walk(FILE, "", &super::task(), &|file| file);
    assert!(visited > 200, "only {visited} values were tried");
}

#[test]
fn the_schema_of_an_app_agrees_with_its_reader() {
    let visited = walk(APP_FILE, "", &super::app(), &|file| file);
    assert!(visited > 20, "only {visited} values were tried");
}

/// Returns how many schemas it tried.
fn walk(file: &str, path: &str, schema: &Value, wrap: Wrap<'_>) -> usize {
    let complaints = |value: &Value| judge(file, path, &wrap(value.clone())).1;
    for value in accepted(schema) {
        assert_eq!(complaints(&value), [], "the reader refuses {value} for `{path}`");
    }
    for value in refused(schema).iter().filter(|value| !path.is_empty() || value.is_object()) {
        assert_ne!(complaints(value), [], "the reader accepts {value} for `{path}`");
    }
    let listed =
        complaints(&json!("?")).into_iter().find_map(|it| Some(it.message.split_once("one of ")?.1.to_owned()));
    let words = items(&schema["enum"]).iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
    if let Some(listed) = listed {
        assert_eq!(listed, format!("{words}, not `\"?\"`"), "the choices for `{path}`");
    }

    let mut visited = 1;
    if let Some(keys) = schema["properties"].as_object() {
        let known = judge(file, path, &wrap(sample(schema, "object"))).0;
        assert_eq!(keys.keys().map(String::as_str).collect::<BTreeSet<_>>(), known, "the keys of `{path}`");
        let missing = judge(file, path, &wrap(sample(schema, "object"))).2;
        assert_eq!(missing, [], "`{path}` needs more than the schema says");
        for (key, inner) in keys {
            visited += walk(file, format!("{path}.{key}").trim_start_matches('.'), inner, &|value| {
                let mut table = sample(schema, "object");
                table[key] = value;
                wrap(table)
            });
        }
        for key in items(&schema["required"]) {
            let mut table = sample(schema, "object");
            table.as_object_mut().unwrap().remove(key.as_str().unwrap());
            assert_ne!(judge(file, path, &wrap(table)).2, [], "`{path}` does not need {key}");
        }
    }
    if schema["items"].is_object() {
        visited += walk(file, path, &schema["items"], &|value| {
            let mut list = sample(schema, "array");
            list[0] = value;
            wrap(list)
        });
    }
    if schema["additionalProperties"].is_object() {
        visited += walk(file, &format!("{path}.a"), &schema["additionalProperties"], &|it| wrap(json!({"a": it})));
    }
    visited
}

/// The keys that the reader knows at `path`, what it says of the value there, and the keys that it misses.
fn judge(file: &str, path: &str, content: &Value) -> (BTreeSet<&'static str>, Vec<Diagnostic>, Vec<Diagnostic>) {
    let keys = content.as_object().into_iter().flatten();
    let text = keys.map(|(key, value)| format!("{key} = {}", toml(value))).collect::<Vec<_>>().join("\n");
    let (tree, problems) = (DeTable::parse(&text).unwrap(), Problems::default());
    let document = Document::new(Path::new(file), &text, &problems);
    if file == FILE {
        read(&document, tree.get_ref());
    } else {
        app::read(&document, tree.get_ref(), PathBuf::new());
    }
    let known = document.known_keys(path);
    let (missing, mut rest): (Vec<_>, Vec<_>) =
        problems.finish(Path::new("")).into_iter().partition(|it| it.code == "missing-key");
    // A rule that joins two values is past a schema.
    let joins_two = |it: &Diagnostic| {
        ["outside the", "every weight", "the lower first"].iter().any(|words| it.message.contains(words))
    };
    let is_pair = content["sealrun"]["score_range"].as_array().is_none_or(|ends| ends.len() == 2);
    rest.retain(|it| {
        ["wrong-type", "bad-value", "lax-value", "ignored-key"].contains(&it.code) && !(is_pair && joins_two(it))
    });
    (known, rest, missing)
}

fn toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(toml).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) => {
            let keys: Vec<_> = keys.iter().map(|(key, value)| format!("{key} = {}", toml(value))).collect();
            format!("{{{}}}", keys.join(", "))
        }
        other => other.to_string(),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn kinds(schema: &Value) -> Vec<&str> {
    items(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str).collect()
}

/// A plain value of one of the schema's types.
fn sample(schema: &Value, kind: &str) -> Value {
    let any = |schema: &Value| sample(schema, kinds(schema)[0]);
    let first = |choices: [&Value; 3]| choices.into_iter().find(|it| !it.is_null()).unwrap().clone();
    match kind {
        "string" => first([&schema["examples"][0], &schema["enum"][0], &json!("x")]),
        "boolean" => json!(false),
        "array" if schema["default"].is_array() => schema["default"].clone(),
        "array" => json!([any(&schema["items"])]),
        "object" => {
            let needed = items(&schema["required"]).iter().chain(items(&schema["else"]["required"]));
            let needed = needed.filter_map(Value::as_str).map(|key| (key.to_owned(), any(&schema["properties"][key])));
            Value::Object(needed.collect())
        }
        _ => json!(1),
    }
}

fn accepted(schema: &Value) -> Vec<Value> {
    let stated = [&schema["default"], &schema["minimum"], &schema["maximum"]].into_iter().chain(items(&schema["enum"]));
    let mut values: Vec<_> = stated.filter(|value| !value.is_null()).cloned().collect();
    values.extend(kinds(schema).into_iter().map(|kind| sample(schema, kind)));
    if kinds(schema).contains(&"array") && schema["minItems"].is_null() {
        values.push(json!([]));
    }
    if schema["type"] == "number" && schema["minimum"].is_null() {
        values.push(json!(-0.5));
    }
    if schema["type"] == "number" {
        values.push(json!(0.5));
    }
    values
}

fn refused(schema: &Value) -> Vec<Value> {
    let takes = |kind: &str| kinds(schema).contains(&kind);
    let by_kind = [
        ("string", json!("x")),
        ("boolean", json!(true)),
        ("number", json!(1.5)),
        ("array", json!(["x"])),
        ("object", json!({})),
    ];
    let mut values: Vec<_> = by_kind.into_iter().filter(|(kind, _)| !takes(kind)).map(|(_, value)| value).collect();
    values.extend(
        schema["minimum"]
            .as_f64()
            .map(|least| json!(least - if takes("integer") || least < 0.0 { 1.0 } else { 0.0005 })),
    );
    values.extend(schema["maximum"].as_f64().map(|most| json!(most + 1.0)));
    if schema["enum"].is_array() {
        values.push(json!("x"));
    }
    if schema["minItems"].is_number() {
        values.push(json!([]));
    }
    values
}
