//! `ARG` defaults, as far as they decide which image a Dockerfile names.

use std::collections::{BTreeMap, HashMap};

use super::ignore::matches;
use crate::manifest::architecture;

#[derive(Clone)]
pub(super) struct Variables(HashMap<String, String>);

impl Variables {
    /// Those that every Dockerfile has without declaring them.
    pub(super) fn built_in() -> Self {
        let platform = format!("linux/{}", architecture());
        let facts = [("PLATFORM", platform.as_str()), ("OS", "linux"), ("ARCH", architecture())];
        let side = |side| facts.map(|(name, value)| (format!("{side}{name}"), value.to_owned()));
        Self(side("BUILD").into_iter().chain(side("TARGET")).collect())
    }

    /// Takes one word of an `ARG` instruction. A value among the build's `arguments` wins over its default.
    pub(super) fn declare(&mut self, word: &str, arguments: &BTreeMap<String, String>) {
        if let Some((name, value)) = word.split('=').next().and_then(|name| arguments.get_key_value(name)) {
            self.0.insert(name.clone(), value.clone());
        } else if let Some((name, value)) = word.split_once('=') {
            self.0.insert(name.to_owned(), self.expand(value));
        }
    }

    /// Expands `$NAME`, `${NAME}`, `${NAME:-default}`, `${NAME:+other}` and the forms with a pattern, and drops quotes.
    pub(super) fn expand(&self, word: &str) -> String {
        let mut result = String::new();
        let mut rest = word;
        while let Some((before, after)) = rest.split_once('$') {
            result.push_str(before);
            let braced = after.strip_prefix('{').and_then(|inner| Some((inner, closing_brace(inner)?)));
            let (expression, tail) = match braced {
                Some((inner, end)) => (&inner[..end], &inner[end + 1..]),
                None => split_name(after),
            };
            result.push_str(&self.evaluate(expression));
            rest = tail;
        }
        (result + rest).replace(['"', '\''], "")
    }

    fn evaluate(&self, expression: &str) -> String {
        let (name, modifier) = split_name(expression);
        if let Some(changed) = self.apply_pattern(name, modifier) {
            return changed;
        }
        let value = self.0.get(name).filter(|value| !(modifier.starts_with(':') && value.is_empty()));
        match (modifier.trim_start_matches(':').split_at_checked(1), value) {
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => self.expand(other),
            _ => value.cloned().unwrap_or_default(),
        }
    }

    /// `None` unless the modifier is one such as `%.*` or `/old/new`.
    fn apply_pattern(&self, name: &str, modifier: &str) -> Option<String> {
        let operator = ["##", "#", "%%", "%", "//", "/"].into_iter().find(|operator| modifier.starts_with(operator))?;
        let operand = &modifier[operator.len()..];
        let value: Vec<char> = self.0.get(name)?.chars().collect();
        let pattern = |text| self.expand(text).chars().collect::<Vec<_>>();
        if !operator.starts_with('/') {
            return Some(trim(&value, operator, &pattern(operand)));
        }
        let (old, new) = operand.split_once('/').unwrap_or((operand, ""));
        Some(replace(&value, &pattern(old), &self.expand(new), operator == "//"))
    }
}

/// Removes the shortest or the longest start (`#`, `##`) or end (`%`, `%%`) of a value that fits a pattern.
fn trim(value: &[char], operator: &str, pattern: &[char]) -> String {
    let mut lengths: Vec<usize> = (0..=value.len()).collect();
    if operator.len() == 2 {
        lengths.reverse();
    }
    let rest = lengths.into_iter().find_map(|length| {
        let (removed, rest) = if operator.starts_with('#') {
            value.split_at(length)
        } else {
            (&value[value.len() - length..], &value[..value.len() - length])
        };
        matches(pattern, removed).then_some(rest)
    });
    rest.unwrap_or(value).iter().collect()
}

/// Replaces the first part of a value that fits a pattern, or with `all` each such part.
fn replace(value: &[char], pattern: &[char], replacement: &str, all: bool) -> String {
    let mut parts = (0..value.len()).flat_map(|start| (start + 1..=value.len()).rev().map(move |end| start..end));
    let Some(part) = parts.find(|part| matches(pattern, &value[part.clone()])) else { return value.iter().collect() };
    let after = &value[part.end..];
    let after = if all { replace(after, pattern, replacement, all) } else { after.iter().collect() };
    value[..part.start].iter().collect::<String>() + replacement + &after
}

/// Splits a variable's name from what follows it.
pub(super) fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_change_a_value_as_they_do_in_a_shell() {
        let mut variables = Variables::built_in();
        variables.declare("V=3.11.7", &BTreeMap::new());
        for (word, expanded) in [
            ("python:${V%.*}-slim", "python:3.11-slim"),
            ("${V%%.*}", "3"),
            ("${V#*.}", "11.7"),
            ("${V##*.}", "7"),
            ("${V%x}", "3.11.7"),
            ("${V/./-}", "3-11.7"),
            ("${V//./}", "3117"),
            ("${V/1*/x}", "3.x"),
            ("${UNSET%.*}", ""),
        ] {
            assert_eq!(variables.expand(word), expanded, "{word}");
        }
    }
}
