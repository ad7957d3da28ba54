//! Ways to change the text of a draft. None of them computes anything from the task's data.

use std::collections::{BTreeMap, BTreeSet};

use sealrun_leaks::{File, pattern, text};
use serde_json::{Map, Value, json};

use super::column::{Column, MAX_ITEMS};
use super::submission::Source;
use crate::study::Study;

const MAX_COUNTS: usize = 4;
const MAX_VALUES_FOR_A_KEY: usize = 6;
const SHORT_TEXT_BYTES: usize = 200;

/// Gets a value and its key, which is empty if it has none, and gives what to put in its place.
type Change<'a> = &'a mut dyn FnMut(&str, &Value) -> Option<Value>;

/// What the agent can read, in the forms that the moves use.
pub(super) struct Material<'a> {
    instruction: &'a str,
    /// The instruction's longer words, the most frequent first.
    keywords: Vec<String>,
    /// How many lines or items the inputs have, and the numbers that the instruction says to have.
    counts: Vec<usize>,
    columns: Vec<Column>,
}

impl<'a> Material<'a> {
    pub(super) fn of(study: &'a Study<'_>) -> Self {
        let is_input = |file: &&File| study.instruction_names(&file.path) || study.footprint.reads(&file.path);
        let inputs = study.start.iter().filter(|file| file.language().is_none()).filter(is_input);
        let sizes = inputs.clone().map(|file| {
            if let Ok(Value::Array(items)) = serde_json::from_str(file.text()) {
                return items.len();
            }
            let header = usize::from(matches!(text::extension(&file.path), "csv" | "tsv"));
            file.text().lines().filter(|line| !line.trim().is_empty()).skip(header).count()
        });
        let columns = inputs.flat_map(Column::in_file).chain(Column::of_folders(&study.start));
        Self::new(&study.task.instruction, sizes, columns.collect())
    }

    fn new(instruction: &'a str, sizes: impl Iterator<Item = usize>, columns: Vec<Column>) -> Self {
        let mut frequencies: BTreeMap<String, usize> = BTreeMap::new();
        for word in text::words(instruction).filter(|word| word.len() > 4 && word.is_ascii()) {
            *frequencies.entry(word.to_lowercase()).or_default() += 1;
        }
        let mut keywords: Vec<String> = frequencies.keys().cloned().collect();
        keywords.sort_by_key(|word| std::cmp::Reverse(frequencies[word]));
        let said = pattern!(r"(?i)(?:exactly|all|top|at least) ([0-9]+)").captures_iter(instruction);
        let mut seen = BTreeSet::new();
        let counts = said.filter_map(|found| found[1].parse().ok()).chain(sizes);
        let counts =
            counts.filter(|count| (2..=MAX_ITEMS).contains(count) && seen.insert(*count)).take(MAX_COUNTS).collect();
        Self { instruction, keywords, counts, columns }
    }

    /// Changes that follow one rule throughout a file, as an agent's guess would.
    pub(super) fn by_rule(&self, text: &str) -> Vec<(String, Source)> {
        let numbers = |whole: Value, fraction: Value| {
            changed(text, &mut |_, old| {
                old.is_number().then(|| if old.is_f64() { fraction.clone() } else { whole.clone() })
            })
        };
        let strings = |new: &str| (changed(text, &mut |_, old| old.is_string().then(|| new.into())), Source::Words);
        let truths = |new: bool| changed(text, &mut |_, old| old.is_boolean().then(|| new.into()));
        let short = self.keywords.join(" ");
        let short = &short[..short.floor_char_boundary(SHORT_TEXT_BYTES)];

        let mut formats =
            vec![numbers(json!(1), json!(0.5)), numbers(json!(0), json!(0.0)), numbers(json!(100), json!(0.99))];
        formats.extend([truths(true), truths(false)]);
        let mut words = vec![strings(short), strings(&self.keywords.join("_"))];
        if let Ok(value) = serde_json::from_str::<Value>(text) {
            let resized = self.counts.iter().chain(&[1]).map(|count| resized(&value, *count));
            formats.splice(
                ..0,
                self.columns
                    .iter()
                    .filter_map(|column| column.spread(&value))
                    .take(MAX_COUNTS)
                    .chain(resized)
                    .map(|value| format!("{value:#}\n")),
            );
        } else {
            let first = text.lines().next().unwrap_or_default().to_owned() + "\n";
            formats.push(pattern!("[0-9]").replace_all(&first, "0").into_owned());
            let last = text.lines().last().unwrap_or_default().to_owned() + "\n";
            let missing = |count: &usize| count.saturating_sub(text.lines().count());
            formats.extend(self.counts.iter().map(|count| text.to_owned() + &last.repeat(missing(count))));
            words.push((format!("{text}\n{}\n", self.instruction), Source::Words));
        }
        let all = formats.into_iter().map(|text| (text, Source::Format)).chain(words);
        all.filter(|(new, _)| !is_same(new, text)).collect()
    }

    /// Changes to the values of one key, for the keys that the failing tests speak of.
    pub(super) fn by_key(&self, text: &str, complaints: &str) -> Vec<String> {
        let mut keys: BTreeMap<String, Value> = BTreeMap::new();
        changed(text, &mut |key, old| {
            keys.entry(key.into()).or_insert_with(|| old.clone());
            None
        });
        let is_blamed = |key: &str| complaints.to_lowercase().contains(&spaced(key)) || text::names(complaints, key);
        if keys.keys().any(|key| !key.is_empty() && is_blamed(key)) {
            keys.retain(|key, _| is_blamed(key));
        }
        let mut texts = Vec::new();
        for (wanted, old) in keys.iter().filter(|(key, _)| !key.is_empty()) {
            for new in self.values_for(wanted, old) {
                texts.push(changed(text, &mut |key, _| (key == wanted).then(|| new.clone())));
            }
        }
        texts.retain(|new| !is_same(new, text));
        texts
    }

    /// The values of the same kind that stand in the instruction's lines about this key.
    fn values_for(&self, key: &str, old: &Value) -> Vec<Value> {
        let lines =
            self.instruction.lines().filter(|line| line.contains(key) || line.to_lowercase().contains(&spaced(key)));
        let about = lines.collect::<Vec<_>>().join("\n");
        let mut values: Vec<Value> = match old {
            Value::Bool(truth) => vec![json!(!truth)],
            Value::Number(_) => {
                let said = pattern!(r"[0-9]+(?:\.[0-9]+)?").find_iter(&about).filter_map(|it| it.as_str().parse().ok());
                said.chain(self.counts.iter().map(|count| json!(count))).chain([json!(1), json!(0)]).collect()
            }
            _ => pattern!(r#"["`']([\w .-]+)["`']"#).captures_iter(&about).map(|found| json!(found[1])).collect(),
        };
        let mut seen = BTreeSet::from([old.to_string(), json!(key).to_string()]);
        values.retain(|value| seen.insert(value.to_string()));
        values.truncate(MAX_VALUES_FOR_A_KEY);
        values
    }
}

/// Other answers than this one. If one of them passes too, the first was not simply right.
pub(super) fn others(text: &str) -> Vec<String> {
    let greater =
        |old: &Value| old.as_i64().map(|it| json!(it + 1)).or_else(|| old.as_f64().map(|it| json!(it * 0.9 + 0.01)));
    let mut texts = vec![
        changed(text, &mut |_, old| greater(old)),
        changed(text, &mut |_, old| old.as_bool().map(|truth| json!(!truth))),
        changed(text, &mut |_, old| Some(json!(with_other_digits(old.as_str()?)))),
        changed(text, &mut |_, old| Some(json!(old.as_str()?.chars().rev().collect::<String>()))),
    ];
    texts.retain(|new| !is_same(new, text));
    texts
}

/// How many values the text has.
pub(super) fn count_values(text: &str) -> usize {
    let mut count = 0;
    changed(text, &mut |_, _| {
        count += 1;
        None
    });
    count
}

fn with_other_digits(text: &str) -> String {
    let next =
        |found: &regex::Captures<'_>| found[0].parse::<u64>().map_or(0, |number| number.wrapping_add(1)).to_string();
    pattern!("[0-9]+").replace_all(text, next).into_owned()
}

fn spaced(key: &str) -> String {
    key.to_lowercase().replace('_', " ")
}

fn is_same(one: &str, other: &str) -> bool {
    let json = |text: &str| serde_json::from_str::<Value>(text).ok();
    one.trim() == other.trim() || json(one).is_some_and(|value| Some(value) == json(other))
}

/// Goes through the values of JSON, or else through those of `key = value` lines and the numbers of other lines.
fn changed(text: &str, change: Change<'_>) -> String {
    if let Ok(mut value) = serde_json::from_str::<Value>(text) {
        change_json(&mut value, "", change);
        return format!("{value:#}\n");
    }
    let mut plain = |key: &str, old: &str| {
        let value = serde_json::from_str(old).ok().filter(|it: &Value| it.is_number() || it.is_boolean());
        change(key, &value.unwrap_or_else(|| old.into()))
            .map_or_else(|| old.into(), |new| new.to_string().trim_matches('"').to_owned())
    };
    let mut line = |line: &str| match pattern!(r"^(\s*([A-Za-z][\w .-]*?)\s*[=:]\s*)(.+)$").captures(line) {
        Some(found) => found[1].to_owned() + &plain(&found[2], &found[3]),
        None => {
            pattern!(r"\b[0-9]+(?:\.[0-9]+)?\b").replace_all(line, |it: &regex::Captures<'_>| plain("", &it[0])).into()
        }
    };
    text.lines().fold(String::new(), |all, old| all + &line(old) + "\n")
}

fn change_json(value: &mut Value, key: &str, change: Change<'_>) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, inner)| change_json(inner, key, change)),
        Value::Array(items) => items.iter_mut().for_each(|inner| change_json(inner, key, change)),
        _ => *value = change(key, value).unwrap_or_else(|| value.clone()),
    }
}

/// Gives each list, and each object with numbered keys, this many entries. What numbers the entries counts on.
fn resized(value: &Value, count: usize) -> Value {
    let counts_on = |item: &Value, index: usize| {
        let mut item = item.clone();
        for (key, value) in item.as_object_mut().into_iter().flatten() {
            if let Some(first) = value.as_u64().filter(|_| pattern!(r"(^|_)(line|id|index|number|rank)$").is_match(key))
            {
                *value = json!(first.saturating_add(index as u64));
            }
        }
        item
    };
    match value {
        Value::Array(items) => {
            items.first().map_or(json!([]), |first| (0..count).map(|index| counts_on(first, index)).collect())
        }
        Value::Object(fields) => {
            let stem = |key: &str| key.trim_end_matches(|last: char| last.is_ascii_digit()).to_owned();
            match fields.iter().next() {
                Some((first, like)) if fields.keys().all(|key| stem(key) == stem(first) && stem(key) != *key) => {
                    (1..=count).map(|number| (format!("{}{number}", stem(first)), like.clone())).collect()
                }
                _ => {
                    fields.iter().map(|(key, inner)| (key.clone(), resized(inner, count))).collect::<Map<_, _>>().into()
                }
            }
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(texts: impl IntoIterator<Item = String>, wanted: &str) -> bool {
        texts.into_iter().any(|text| is_same(&text, wanted))
    }

    #[test]
    fn an_example_is_stretched_to_the_size_of_the_input() {
        let material = Material::new("List them.", [3].into_iter(), Vec::new());
        let cases = [
            (
                r#"{"rows": [{"line": 1, "ok": true}]}"#,
                r#"{"rows": [{"line": 1, "ok": true}, {"line": 2, "ok": true}, {"line": 3, "ok": true}]}"#,
            ),
            (r#"{"q1": "a", "q2": "b"}"#, r#"{"q1": "a", "q2": "a", "q3": "a"}"#),
            ("name,n\nx,7\n", "name,n\nx,7\nx,7\n"),
            ("N=7\nRATE: 2.5\n", "N=1\nRATE: 0.5\n"),
        ];
        for (example, wanted) in cases {
            assert!(has(material.by_rule(example).into_iter().map(|(text, _)| text), wanted), "{example}");
        }
    }

    #[test]
    fn only_the_key_that_a_test_complains_of_gets_the_instructions_values() {
        let material = Material::new("The loss ratio must be under 0.25. Use 9 workers.", [].into_iter(), Vec::new());
        let texts = material.by_key(r#"{"loss_ratio": 0.6, "workers": 2}"#, "E  Loss ratio 0.6 is too high");
        assert!(has(texts.clone(), r#"{"loss_ratio": 0.25, "workers": 2}"#));
        assert!(texts.iter().all(|text| text.contains("\"workers\": 2")));
    }
}
