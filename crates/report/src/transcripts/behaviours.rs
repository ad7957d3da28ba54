//! Behaviours: names for patterns over what an agent ran, read and wrote.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use serde::Serialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Action, Error, Transcript};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_RULES: usize = 500;
const KEYS: &str = "name, command, in_loop, read, write, text, delete, existing and unless";

/// The shipped behaviours, and an author's own.
#[derive(Debug, Clone)]
pub struct Behaviours {
    shipped: bool,
    own: Vec<Rule>,
}

/// A behaviour in one transcript.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Sighting {
    pub behaviour: String,
    /// The numbers of the steps that show it, in order. There is at least one.
    pub steps: Vec<usize>,
}

#[derive(Debug, Clone, Default)]
struct Rule {
    name: String,
    command: Option<Regex>,
    in_loop: Option<bool>,
    read: Option<Regex>,
    write: Option<Regex>,
    text: Option<Regex>,
    delete: Option<Regex>,
    existing: Option<bool>,
    unless: Option<Regex>,
}

/// Compiled when the first transcript is met, so that a report without any does not pay for it.
static SHIPPED: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    parse(include_str!("../../assets/behaviours.toml")).expect("the shipped behaviours are valid").own
});

impl Default for Behaviours {
    fn default() -> Self {
        Self { shipped: true, own: Vec::new() }
    }
}

impl Behaviours {
    /// The shipped behaviours, with those in `file` if there is one.
    pub fn load(file: Option<&Path>) -> Result<Self, Error> {
        let Some(file) = file else { return Ok(Self::default()) };
        let text = read(file).map_err(|problem| vec![problem]);
        text.and_then(|text| parse(&text)).map_err(|problems| Error::Behaviours { file: file.into(), problems })
    }

    /// Those that a transcript shows, in the order in which they first appear.
    pub fn find(&self, transcript: &Transcript) -> Vec<Sighting> {
        let replaced = |rule: &Rule| self.own.iter().any(|own| own.name.eq_ignore_ascii_case(&rule.name));
        let shipped = SHIPPED.iter().filter(|rule| self.shipped && !replaced(rule));
        let rules: Vec<&Rule> = self.own.iter().chain(shipped).collect();
        let mut found: Vec<Sighting> = Vec::new();
        for (step, action) in transcript.actions() {
            let line = if let Action::Run { words, .. } = action { words.join(" ") } else { String::new() };
            for rule in rules.iter().filter(|rule| rule.fits(action, &line)) {
                match found.iter_mut().find(|sighting| sighting.behaviour == rule.name) {
                    Some(sighting) if sighting.steps.last() == Some(&step) => {}
                    Some(sighting) => sighting.steps.push(step),
                    None => found.push(Sighting { behaviour: rule.name.clone(), steps: vec![step] }),
                }
            }
        }
        found
    }
}

impl Rule {
    fn fits(&self, action: &Action, line: &str) -> bool {
        let is = |pattern: &Option<Regex>, text: &str| pattern.as_ref().is_some_and(|pattern| pattern.is_match(text));
        let allows = |pattern: &Option<Regex>, text: &str| pattern.is_none() || is(pattern, text);
        let agrees = |wanted: Option<bool>, actual: &bool| wanted.is_none_or(|wanted| wanted == *actual);
        let (fits, subject) = match action {
            Action::Run { in_loop, .. } => (agrees(self.in_loop, in_loop) && is(&self.command, line), line),
            Action::Read(path) | Action::Search(path) | Action::List(path) => (is(&self.read, path), path.as_str()),
            Action::Delete { path, existing } => (agrees(self.existing, existing) && is(&self.delete, path), &**path),
            Action::Write { path, text, existing } => {
                let about = self.about_writing() && agrees(self.existing, existing);
                (about && allows(&self.write, path) && allows(&self.text, text), path.as_str())
            }
        };
        fits && !is(&self.unless, subject)
    }

    fn about_writing(&self) -> bool {
        self.write.is_some() || self.text.is_some()
    }

    fn set(&mut self, key: &str, value: &DeValue<'_>) -> Result<(), String> {
        let text = || value.as_str().ok_or(format!("`{key}` must be text in quotes"));
        let flag = || value.as_bool().map(Some).ok_or(format!("`{key}` must be true or false"));
        let pattern = || match text()? {
            "" => Err(format!("`{key}` is empty, and would match everything")),
            // In double quotes, TOML reads `\b` as a backspace.
            text if text.contains('\u{8}') => {
                Err(format!("`{key}` needs single quotes, for `\\b` to mean a word's edge"))
            }
            text => RegexBuilder::new(text).build().map(Some).map_err(|error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("`{key}` is not a regular expression: {cause}")
            }),
        };
        match fold(key).as_str() {
            "name" => text()?.trim().clone_into(&mut self.name),
            "command" => self.command = pattern()?,
            "in_loop" => self.in_loop = flag()?,
            "read" => self.read = pattern()?,
            "write" => self.write = pattern()?,
            "text" => self.text = pattern()?,
            "delete" => self.delete = pattern()?,
            "existing" => self.existing = flag()?,
            "unless" => self.unless = pattern()?,
            _ => return Err(format!("unknown key `{key}`; the keys are {KEYS}")),
        }
        Ok(())
    }

    /// What keeps its keys from making sense together.
    fn problem(&self) -> Option<&'static str> {
        let kinds = [self.command.is_some(), self.read.is_some(), self.about_writing(), self.delete.is_some()];
        match kinds.iter().filter(|given| **given).count() {
            _ if self.name.is_empty() => Some("this behaviour has no `name`"),
            0 => Some("this behaviour needs one of `command`, `read`, `write`, `text` and `delete`"),
            2.. => Some("`command`, `read`, `write` and `delete` each need an entry of their own, under the same name"),
            _ if self.in_loop.is_some() && self.command.is_none() => Some("`in_loop` goes only with `command`"),
            _ if self.existing.is_some() && !self.about_writing() && self.delete.is_none() => {
                Some("`existing` goes only with `write`, `text` or `delete`")
            }
            _ => None,
        }
    }
}

fn fold(key: &str) -> String {
    key.to_lowercase().replace('-', "_").replace("behavior", "behaviour")
}

fn read(file: &Path) -> Result<String, String> {
    let metadata = file.metadata().map_err(|error| error.to_string())?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err("it must be a file of at most 1 MiB".into());
    }
    let bytes = std::fs::read(file).map_err(|error| error.to_string())?;
    let text = sealrun_task::decode(&bytes);
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it is not UTF-8 text; save it as UTF-8".into());
    }
    // Text copied from a web page has no-break spaces, which no command would match.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{A0}', " "))
}

fn parse(text: &str) -> Result<Behaviours, Vec<String>> {
    let at = |offset: usize, problem: &str| {
        let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        format!("line {line}: {problem}")
    };
    let table =
        DeTable::parse(text).map_err(|error| vec![at(error.span().map_or(0, |span| span.start), error.message())])?;
    let (mut behaviours, mut problems) = (Behaviours::default(), Vec::new());
    for (key, value) in table.get_ref() {
        match (fold(key.get_ref()).as_str(), value.get_ref()) {
            ("shipped", DeValue::Boolean(shipped)) => behaviours.shipped = *shipped,
            ("behaviour" | "behaviours", DeValue::Array(entries)) if entries.len() <= MAX_RULES => {
                behaviours.own.extend(entries.iter().map(|entry| rule(entry, &mut problems)));
            }
            ("behaviour" | "behaviours", _) => {
                problems.push((key.span().start, format!("write up to {MAX_RULES} entries, each under [[behaviour]]")));
            }
            _ => {
                let problem = format!("`{}` is neither [[behaviour]] nor `shipped = false`", key.get_ref());
                problems.push((key.span().start, problem));
            }
        }
    }
    problems.extend(table.get_ref().is_empty().then(|| (0, "it names no behaviour".into())));
    problems.sort();
    let problems: Vec<String> = problems.iter().take(50).map(|(offset, problem)| at(*offset, problem)).collect();
    if problems.is_empty() { Ok(behaviours) } else { Err(problems) }
}

fn rule(entry: &Spanned<DeValue<'_>>, problems: &mut Vec<(usize, String)>) -> Rule {
    let (mut rule, before) = (Rule::default(), problems.len());
    for (key, value) in entry.get_ref().as_table().into_iter().flatten() {
        problems.extend(rule.set(key.get_ref(), value.get_ref()).err().map(|problem| (key.span().start, problem)));
    }
    if problems.len() == before {
        problems.extend(rule.problem().map(|problem| (entry.span().start, problem.into())));
    }
    rule
}
