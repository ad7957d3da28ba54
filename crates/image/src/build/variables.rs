//! `ARG` defaults, as far as they decide which image a Dockerfile names.

use std::collections::{BTreeMap, HashMap};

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

    /// Expands `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`, and drops quotes.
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
        let value = self.0.get(name).filter(|value| !(modifier.starts_with(':') && value.is_empty()));
        match (modifier.trim_start_matches(':').split_at_checked(1), value) {
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => self.expand(other),
            _ => value.cloned().unwrap_or_default(),
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })
}
