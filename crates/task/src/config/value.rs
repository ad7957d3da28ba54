//! One value of task.toml. Each reader returns `None` after reporting why the value will not do.
//!
//! Harbor reads its keys with pydantic's lax rules, so tasks in the wild hold `"2048"` for 2048. We accept the same.

use std::ops::RangeInclusive;
use std::time::Duration;

use toml::Spanned;
use toml::de::DeValue;

use super::tree::{Document, Table};
use crate::diagnostic::{Diagnostic, Location};
use crate::model::{Env, EnvValue, Feature};
use crate::spelling::nearest;
use crate::text::{excerpt, quote};

pub(super) const MAX_SECONDS: f64 = 365.0 * 24.0 * 3600.0;
const MAX_ITEMS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Value<'a> {
    document: &'a Document<'a>,
    path: String,
    node: &'a Spanned<DeValue<'a>>,
    /// Where the key starts, or the value itself in a list.
    offset: usize,
}

impl<'a> Value<'a> {
    pub(super) fn new(document: &'a Document<'a>, path: String, node: &'a Spanned<DeValue<'a>>, offset: usize) -> Self {
        Self { document, path, node, offset }
    }

    pub(super) fn raw(&self) -> &'a DeValue<'a> {
        self.node.get_ref()
    }

    pub(super) fn place(&self) -> Location {
        self.document.place(self.offset)
    }

    pub(super) fn report(&self, diagnostic: Diagnostic) {
        self.document.problems.add(diagnostic);
    }

    pub(super) fn needs(&self, feature: Feature) {
        self.document.problems.needs(feature, &self.place());
    }

    fn written(&self) -> String {
        match self.raw() {
            DeValue::Table(_) => "a table".to_owned(),
            _ => quote(self.document.text.get(self.node.span()).unwrap_or_default()),
        }
    }

    fn complain<T>(&self, code: &'static str, expected: &str, hint: Option<String>) -> Option<T> {
        // Placing a problem scans the file, which adds up when every value of a huge file is wrong.
        if self.document.problems.has_room_for_errors() {
            let message = format!("{} must be {expected}, not {}", quote(&self.path), self.written());
            self.report(Diagnostic { hint, ..self.document.place(self.node.span().start).error(code, message) });
        }
        None
    }

    pub(super) fn wrong_type<T>(&self, expected: &str, hint: Option<String>) -> Option<T> {
        self.complain("wrong-type", expected, hint)
    }

    pub(super) fn refuse<T>(&self, expected: &str) -> Option<T> {
        self.complain("bad-value", expected, None)
    }

    pub(super) fn refuse_with<T>(&self, expected: &str, hint: impl Into<String>) -> Option<T> {
        self.complain("bad-value", expected, Some(hint.into()))
    }

    /// Accepts a value of the wrong type whose meaning is plain.
    fn lax<T: std::fmt::Display>(&self, expected: &str, meant: Option<T>) -> Option<T> {
        match meant {
            Some(meant) if !self.document.is_ours(&self.path) => {
                let message = format!("{} should be {expected}, not {}", quote(&self.path), self.written());
                self.report(self.place().warning("lax-value", message).hint(format!("it is read as {meant}")));
                Some(meant)
            }
            meant => self.wrong_type(expected, meant.map(|meant| format!("write {meant}"))),
        }
    }

    pub(super) fn string(&self) -> Option<&'a str> {
        match self.raw() {
            DeValue::String(text) if text.contains('\0') => self.refuse("free of NUL characters"),
            DeValue::String(text) => Some(text),
            DeValue::Array(_) | DeValue::Table(_) => self.wrong_type("a string", None),
            _ => self.wrong_type("a string", Some("put the value in double quotes".to_owned())),
        }
    }

    /// A string with something in it.
    pub(super) fn text(&self) -> Option<String> {
        let text = self.string()?;
        if text.trim().is_empty() { self.refuse("a string that is not empty") } else { Some(text.to_owned()) }
    }

    pub(super) fn boolean(&self) -> Option<bool> {
        let word = match self.raw() {
            DeValue::Boolean(value) => return Some(*value),
            DeValue::String(text) => text.to_lowercase(),
            DeValue::Integer(number) => number.as_str().to_owned(),
            DeValue::Float(number) => number.as_str().trim_end_matches(".0").to_owned(),
            _ => String::new(),
        };
        let meant = match word.as_str() {
            "1" | "on" | "t" | "true" | "y" | "yes" => Some(true),
            "0" | "off" | "f" | "false" | "n" | "no" => Some(false),
            _ => None,
        };
        self.lax("true or false", meant)
    }

    #[expect(clippy::cast_precision_loss, reason = "every limit is far below 2^53")]
    pub(super) fn number(&self) -> Option<f64> {
        let number = match self.raw() {
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).map_or(f64::INFINITY, |number| number as f64)
            }
            DeValue::Float(number) => number.as_str().parse().unwrap_or(f64::NAN),
            DeValue::String(text) => self.lax("a number", text.trim().replace('_', "").parse().ok())?,
            DeValue::Boolean(value) => self.lax("a number", Some(f64::from(*value)))?,
            _ => return self.wrong_type("a number", None),
        };
        if number.is_finite() { Some(number) } else { self.refuse("a finite number") }
    }

    pub(super) fn number_in(&self, range: RangeInclusive<f64>) -> Option<f64> {
        let number = self.number()?;
        if range.contains(&number) {
            Some(number)
        } else {
            self.refuse(&format!("a number from {} to {}", range.start(), range.end()))
        }
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked first")]
    pub(super) fn whole(&self, least: u32, most: u32) -> Option<u32> {
        let number = self.number()?;
        if number.fract() == 0.0 && (f64::from(least)..=f64::from(most)).contains(&number) {
            Some(number as u32)
        } else {
            self.refuse(&format!("a whole number from {least} to {most}"))
        }
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.number_in(0.001..=MAX_SECONDS).map(Duration::from_secs_f64)
    }

    /// A wait, which unlike a timeout may be zero.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.number_in(0.0..=MAX_SECONDS).map(|seconds| Duration::from_secs_f64(seconds.abs()))
    }

    /// One of `words`, in any letter case.
    pub(super) fn choice(&self, words: &[&'static str]) -> Option<&'static str> {
        let text = self.string()?.trim();
        if let Some(word) = words.iter().find(|word| word.eq_ignore_ascii_case(text)) {
            return Some(word);
        }
        let listed: Vec<_> = words.iter().map(|word| format!("\"{word}\"")).collect();
        let hint = nearest(text, words.iter().copied()).map(|word| format!("did you mean \"{word}\"?"));
        self.complain("bad-value", &format!("one of {}", listed.join(", ")), hint)
    }

    pub(super) fn user(&self) -> Option<String> {
        match self.raw() {
            DeValue::String(_) => self.text().map(|user| user.trim().to_owned()),
            DeValue::Integer(_) | DeValue::Float(_) => self.whole(0, u32::MAX - 1).map(|uid| uid.to_string()),
            _ => self.wrong_type("a user's name or number", None),
        }
    }

    /// The items that `read` accepts.
    pub(super) fn list<T>(&self, read: impl FnMut(&Self) -> Option<T>) -> Option<Vec<T>> {
        let DeValue::Array(items) = self.raw() else {
            let hint = match self.raw() {
                DeValue::Table(_) => format!("a list of tables has two brackets: [[{}]]", self.path),
                _ => "put the value in square brackets".to_owned(),
            };
            return self.wrong_type("a list", Some(hint));
        };
        if items.len() > MAX_ITEMS {
            return self.refuse(&format!("a list of at most {MAX_ITEMS} items"));
        }
        let items: Vec<_> =
            items.iter().map(|item| Self::new(self.document, self.path.clone(), item, item.span().start)).collect();
        Some(items.iter().filter_map(read).collect())
    }

    pub(super) fn strings(&self) -> Option<Vec<String>> {
        self.list(|item| item.string().map(str::to_owned))
    }

    pub(super) fn table(&self) -> Option<Table<'a>> {
        match self.raw() {
            DeValue::Table(entries) => Some(Table::new(self.document, self.path.clone(), Some(entries), self.offset)),
            _ => self.wrong_type("a table", None),
        }
    }

    /// The entries of a table whose keys are the author's own.
    pub(super) fn map(&self) -> Option<Vec<(&'a str, Self)>> {
        let DeValue::Table(entries) = self.raw() else { return self.wrong_type("a table", None) };
        if entries.len() > MAX_ITEMS {
            return self.refuse(&format!("a table of at most {MAX_ITEMS} keys"));
        }
        let entries = entries.iter().map(|(key, node)| {
            let path = format!("{}.{}", self.path, excerpt(key.get_ref()));
            (key.get_ref().as_ref(), Self::new(self.document, path, node, key.span().start))
        });
        Some(entries.collect())
    }

    pub(super) fn env(&self) -> Option<Env> {
        let variables = self.map()?.into_iter().filter_map(|(name, value)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                value.report(value.place().error("bad-value", format!("{} cannot name a variable", quote(name))));
            }
            Some((name.to_owned(), EnvValue::parse(value.string()?)))
        });
        Some(Env(variables.collect()))
    }
}
