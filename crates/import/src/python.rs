//! What can be told about grader.py without running it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::scripts::pattern;

/// A comment or a string, with the letters that open it.
static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)#[^\n]*|([a-zA-Z]{0,2})(?:""".*?"""|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"#)
});
static GRADE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(?:async +)?def +grade *\(\s*(\w*)[^)]*\)(.*(?:\n(?:[ \t].*)?)*)"));
static WEIGHTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bweights\b *(?::[^=\n]*)?= *(?:\{([^{}]*)\}|(\w+))"));
static WEIGHT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^["']([^"'\\]+)["']\s*:\s*([0-9.]+)(?:\s*/\s*([0-9.]+))?$"#));

pub(crate) fn has_grade(code: &str) -> bool {
    pattern(r"(?m)^(?:(?:async +)?def +grade\b|grade *=|from .*import .*\bgrade\b)").is_match(code)
}

/// Whether `grade` does anything with its argument. If its body is elsewhere, it may.
pub(crate) fn reads_transcript(code: &str) -> bool {
    let bare = WORDS.replace_all(code, |found: &regex::Captures<'_>| {
        let is_template = found.get(1).is_some_and(|letters| letters.as_str().contains(['f', 'F']));
        let fields = found[0].split('{').skip(1).filter_map(|rest| rest.split('}').next());
        if is_template { fields.collect::<Vec<_>>().join(" ").replace('\n', " ") } else { String::new() }
    });
    let Some(found) = GRADE.captures(&bare) else { return true };
    let (name, body) = (&found[1], &found[2]);
    let is_idle = |line: &&str| [format!("del {name}"), format!("_ = {name}")].contains(&line.trim().to_owned());
    let mut words = body
        .lines()
        .filter(|line| !is_idle(line))
        .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
    !name.is_empty() && words.any(|word| word == name)
}

/// The weights, if they are written out in one way. A way out that has a single check of its own does not count.
pub(crate) fn weights(code: &str) -> Option<Map<String, Value>> {
    let code = WORDS.replace_all(code, |found: &regex::Captures<'_>| found.get(1).map_or("", |_| &found[0]).to_owned());
    let mut tables = Vec::new();
    for found in WEIGHTS.captures_iter(&code) {
        match found.get(1) {
            Some(items) => tables.push(table(items.as_str())?),
            None if found[2].eq_ignore_ascii_case("weights") => {}
            None => return None,
        }
    }
    let largest = tables.iter().max_by_key(|table| table.len())?;
    let is_changed = pattern(r"(?i)\bweights(\[[^\]]*\] *[-+*/]?=[^=]|\.update|\.pop)").is_match(&code);
    let agrees = tables.iter().all(|table| table == largest || (table.len() <= 1 && table.len() < largest.len()));
    (agrees && !is_changed && largest.values().any(|weight| weight.as_f64() > Some(0.0))).then(|| largest.clone())
}

fn table(items: &str) -> Option<Map<String, Value>> {
    let weight = |item: &str| {
        let found = WEIGHT.captures(item)?;
        let weight = found[2].parse::<f64>().ok()? / found.get(3).map_or(Ok(1.0), |it| it.as_str().parse()).ok()?;
        let name = if &found[1] == "reward" { "reward-subscore" } else { &found[1] };
        weight.is_finite().then(|| (name.to_owned(), json!(weight)))
    };
    items.split(',').map(str::trim).filter(|item| !item.is_empty()).map(weight).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transcript_counts_as_read_only_where_code_uses_it() {
        let cases = [
            ("def grade(said):\n    return len(said)\n", true),
            ("async def grade(said: str) -> Result:\n    return f'{said}'\n", true),
            ("from elsewhere import grade\n", true),
            ("def grade(said):\n    \"\"\"said is not needed\"\"\"\n    return 'said'  # said\n", false),
            ("def grade(said):\n    del said\n    return 1\n", false),
            ("def grade(said):\n    return unsaid\n\ndef other(said):\n    return said\n", false),
            ("def grade():\n    return 1\n", false),
        ];
        for (code, reads) in cases {
            assert!(has_grade(code), "{code}");
            assert_eq!(reads_transcript(code), reads, "{code}");
        }
        assert!(!has_grade("def grader():\n    def grade(said): pass\n"));
    }

    #[test]
    fn weights_are_taken_only_where_the_source_leaves_no_doubt() {
        let cases = [
            ("weights = {'a': 0.75, \"b\": 1 / 4,}", json!({"a": 0.75, "b": 0.25})),
            ("WEIGHTS: dict = {'reward': 1}\nResult(weights=WEIGHTS)", json!({"reward-subscore": 1.0})),
            ("Result(weights={'ran': 1})\nweights = {'a': 1, 'b': 2}", json!({"a": 1.0, "b": 2.0})),
            ("# weights = {'old': 1}\nweights = {'a': 1}", json!({"a": 1.0})),
            ("weights = {'a': 1, 'b': 1}\nweights = {'a': 1, 'b': 2}", Value::Null),
            ("weights = {'a': 1}\nweights['b'] = 2", Value::Null),
            ("weights = {'a': share}", Value::Null),
            ("weights = computed()", Value::Null),
            ("weights = {'a': 0}", Value::Null),
            ("weights = {'a': 1 / 0}", Value::Null),
        ];
        for (code, wanted) in cases {
            assert_eq!(json!(weights(code)), wanted, "{code}");
        }
    }
}
