//! Turning what an instruction shows of a file into a file: its placeholders get made-up values.

use sealrun_leaks::pattern;
use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 32;

/// A value of the kind that a placeholder or a description speaks of.
fn value_like(hint: &str) -> Value {
    let kinds = pattern!(
        r"(?i)(bool|true)|(\barray|\blist)|(string|text|name|descri|\bstr\b)|(float|ratio|decimal|average|\brate)|(int|num|count|index|total|second|size|weight|id\b|\bn\b)"
    );
    let kind = kinds.captures(hint).and_then(|found| found.iter().skip(1).position(|group| group.is_some()));
    match kind {
        Some(0) => json!(true),
        Some(1) => json!([]),
        Some(3) => json!(0.5),
        Some(4) => json!(1),
        _ => json!("example"),
    }
}

/// Reads JSON as people sketch it: with `<placeholders>`, bare type names, alternatives, comments and `...`.
pub(super) fn sketched_json(text: &str) -> Option<Value> {
    let mut rest = text.trim();
    let value = rest.starts_with(['{', '[']).then(|| value(&mut rest, 0))??;
    rest.trim().is_empty().then_some(value)
}

fn skip_filler(rest: &mut &str) {
    let filler = pattern!(r"^(?:\s|,|\.\.\.|…|(?://|#)[^\n]*)*");
    *rest = &rest[filler.find(rest).map_or(0, |found| found.end())..];
}

fn take<'a>(rest: &mut &'a str, pattern: &regex::Regex) -> Option<&'a str> {
    let (taken, after) = rest.split_at(pattern.find(rest)?.end());
    *rest = after;
    Some(taken)
}

fn value(rest: &mut &str, depth: usize) -> Option<Value> {
    let string = pattern!(r#"^"(?:[^"\\\n]|\\.)*""#);
    let opening = rest.chars().next().filter(|_| depth < MAX_DEPTH)?;
    if !matches!(opening, '{' | '[') {
        let token = take(rest, string).or_else(|| take(rest, pattern!(r"^(?:<[^<>\n]*>|[^,\]}\n|/#]+)")))?.trim();
        // Only the first of several alternatives is kept.
        take(rest, pattern!(r"^ *(?:\||/[^/]|or )[^,\]}\n]*"));
        return Some(serde_json::from_str(token).unwrap_or_else(|_| value_like(token)));
    }
    *rest = &rest[1..];
    let (mut fields, mut items) = (Map::new(), Vec::new());
    loop {
        skip_filler(rest);
        if let Some(after) = rest.strip_prefix(if opening == '{' { '}' } else { ']' }) {
            *rest = after;
            return Some(if opening == '{' { fields.into() } else { items.into() });
        }
        if opening == '[' {
            items.push(value(rest, depth + 1)?);
            continue;
        }
        let key = take(rest, string).or_else(|| take(rest, pattern!(r"^<?[\w -]+>?")))?;
        take(rest, pattern!(r"^\s*:\s*"))?;
        fields.insert(key.trim_matches(['"', '<', '>']).into(), value(rest, depth + 1)?);
    }
}

/// An object with the fields that the instruction lists, each of the kind that it says.
pub(super) fn listed_fields(instruction: &str) -> Option<Value> {
    let fields = pattern!(r#"[`"*]([A-Za-z_][A-Za-z0-9_]*)[`"*]+ *[(:-]([^`"\n]*)"#).captures_iter(instruction);
    let fields: Map<String, Value> = fields.map(|found| (found[1].to_owned(), value_like(&found[2]))).collect();
    (!fields.is_empty()).then(|| fields.into())
}

/// Plain text with its `<placeholders>`, `{PLACEHOLDERS}` and runs of `X` filled in.
pub(super) fn filled_text(text: &str) -> String {
    let is_markup = text.contains("</") || text.contains("/>");
    let placeholder = pattern!(r"<([^<>\n]+)>|\{([A-Za-z_][\w ]*)\}|\bX{3,}\b|(?m)^\s*\.\.\..*\n");
    let filled = placeholder.replace_all(text, |found: &regex::Captures<'_>| {
        match found.get(1).or(found.get(2)).map(|hint| hint.as_str()) {
            Some(_) if is_markup => found[0].to_owned(),
            Some(hint) if hint.contains('|') => hint.split('|').next().unwrap_or_default().trim().to_owned(),
            Some(hint) => value_like(hint).to_string().trim_matches('"').to_owned(),
            None if found[0].starts_with('X') => "0".repeat(found[0].len()),
            None => String::new(),
        }
    });
    filled.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_of_json_becomes_json() {
        let cases = [
            (r#"{"a": 2, "b": ["x"]}"#, Some(json!({"a": 2, "b": ["x"]}))),
            (r#"{"n": <number of rows>, "r": <ratio as float>}"#, Some(json!({"n": 1, "r": 0.5}))),
            (
                "{\"ok\": true/false, // Why.\n \"all\": [<id1>, <id2>, ...],\n}",
                Some(json!({"ok": true, "all": ["example", "example"]})),
            ),
            (r#"{level: "low" | "high", "size": integer}"#, Some(json!({"level": "low", "size": 1}))),
            ("[section]\nkey = 1", None),
            ("{", None),
        ];
        for (sketch, wanted) in cases {
            assert_eq!(sketched_json(sketch), wanted, "{sketch}");
        }
        assert_eq!(sketched_json(&"[".repeat(100_000)), None);
    }

    #[test]
    fn listed_fields_get_values_of_their_kind() {
        let listed = listed_fields("with `town` (a string) and `mm` (a whole number).\n- `wet`: boolean");
        assert_eq!(listed, Some(json!({"town": "example", "mm": 1, "wet": true})));
    }

    #[test]
    fn placeholders_in_text_are_filled_but_markup_is_kept() {
        assert_eq!(filled_text("N=<number>\nOK=<yes|no>\nKEY=XXXX-XXX\n... more\n"), "N=1\nOK=yes\nKEY=0000-000\n");
        assert_eq!(filled_text("<sum>7</sum>"), "<sum>7</sum>");
    }
}
