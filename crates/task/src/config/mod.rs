//! Reads task.toml and app.toml. Nothing here looks at any other file.
//!
//! A bad value is reported and replaced by its default, so one pass finds every problem.

pub(crate) mod app;
mod artifacts;
mod cluster;
mod environment;
mod mcp;
mod network;
mod phases;
pub(crate) mod schema;
mod sealrun;
mod steps;
mod tree;
mod value;
mod waivers;

use std::collections::BTreeSet;
use std::path::Path;

use toml::de::{DeTable, DeValue};

pub(crate) use self::artifacts::DeclaredArtifact;
pub(crate) use self::environment::EnvironmentConfig;
use self::phases::{AgentConfig, VerifierConfig};
use self::sealrun::SealrunConfig;
pub(crate) use self::steps::StepConfig;
use self::tree::{Document, Table};
pub(crate) use self::tree::{FILE, FILE_OF_TASK};
use self::value::Value;
use crate::diagnostic::{Location, MAX_DIAGNOSTICS, Problems};
use crate::model::Env;
use crate::text::{excerpt, position};

pub(crate) struct Config {
    pub(crate) name: Option<String>,
    pub(crate) environment: EnvironmentConfig,
    pub(crate) agent: AgentConfig,
    pub(crate) verifier: VerifierConfig,
    pub(crate) sealrun: SealrunConfig,
    pub(crate) artifacts: Vec<DeclaredArtifact>,
    pub(crate) solution_env: Env,
    pub(crate) steps: Vec<StepConfig>,
    pub(crate) strategy: crate::Strategy,
    /// The file has syntax errors, so a key that seems absent may only have been lost.
    pub(crate) damaged: bool,
}

pub(crate) fn parse(text: &str, problems: &Problems) -> Config {
    let (tree, errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        return read(&Document::new(Path::new(FILE), text, problems), tree.get_ref());
    }
    let broken_lines = report_syntax(Path::new(FILE), text, &errors, problems);
    let tentative = Problems::default();
    let config = read(&Document::new(Path::new(FILE), text, &tentative), tree.get_ref());
    // A broken header or list spills its contents into the wrong table, so what follows it cannot be judged.
    let lines: Vec<_> = text.lines().collect();
    let spills = |line: usize| lines.get(line - 1).is_none_or(|line| !line.contains('=') || line.contains(['[', '{']));
    let horizon = broken_lines.iter().copied().find(|&line| spills(line)).unwrap_or(usize::MAX);
    for diagnostic in tentative.finish(Path::new("")) {
        let is_sound = diagnostic.line.is_some_and(|line| line < horizon && !broken_lines.contains(&line));
        if is_sound && ["unknown-key", "wrong-type", "bad-value"].contains(&diagnostic.code) {
            problems.add(diagnostic);
        }
    }
    Config { damaged: true, ..config }
}

/// Reads a version's settings, laid over those of its task.
pub(crate) fn parse_version(shared: &str, own: &str, problems: &Problems) -> Config {
    // The padding makes the offsets of both trees count in one text.
    let (text, padded) = (format!("{shared}\n{own}"), format!("{}\n{own}", " ".repeat(shared.len())));
    let (Ok(under), Ok(over)) = (DeTable::parse(shared), DeTable::parse(&padded)) else {
        for (file, text) in [(FILE_OF_TASK, shared), (FILE, own)] {
            report_syntax(Path::new(file), text, &DeTable::parse_recoverable(text).1, problems);
        }
        return Config { damaged: true, ..parse(shared, &Problems::default()) };
    };
    let mut tree = under.into_inner();
    lay_over(&mut tree, over.into_inner());
    let mut document = Document::new(Path::new(FILE), &text, problems);
    document.seam = shared.len() + 1;
    read(&document, &tree)
}

/// Tables are merged key by key. Any other value replaces what was there, and so does an empty table.
fn lay_over<'a>(under: &mut DeTable<'a>, over: DeTable<'a>) {
    for (key, value) in over {
        if let (Some(DeValue::Table(old)), DeValue::Table(new)) =
            (under.get_mut(&key).map(toml::Spanned::get_mut), value.get_ref())
            && !new.is_empty()
        {
            lay_over(old, new.clone());
        } else {
            // The old key holds the old position.
            under.remove(&key);
            under.insert(key, value);
        }
    }
}

/// Reports the first error of each line, since the rest follow from it, and returns those lines.
fn report_syntax(file: &Path, text: &str, errors: &[toml::de::Error], problems: &Problems) -> BTreeSet<usize> {
    let mut lines = BTreeSet::new();
    for error in errors.iter().take(4 * MAX_DIAGNOSTICS) {
        let (line, column) = position(text, error.span().map_or(0, |span| span.start));
        if !lines.insert(line) {
            continue;
        }
        let mut diagnostic = Location::at(file, line, column)
            .error("toml-syntax", format!("invalid TOML: {}", excerpt(error.message())));
        let source = text.lines().nth(line - 1).unwrap_or_default();
        if error.message().contains("recurs") {
            diagnostic = diagnostic.hint("lists, tables and dotted keys may nest less than 80 deep");
        } else if source.contains(['“', '”', '‘', '’']) {
            diagnostic = diagnostic.hint("replace the curly quotes with straight ones");
        } else if source.contains('\u{a0}') {
            diagnostic = diagnostic.hint("the line holds a no-break space; replace it with a plain one");
        }
        problems.add(diagnostic);
    }
    lines
}

fn read(document: &Document<'_>, tree: &DeTable<'_>) -> Config {
    let root = Table::new(document, String::new(), Some(tree), 0);
    // Harbor does not check the version's value, and the new key wins over the old.
    if let Some(version) = root.get("schema_version").or(root.get("version")) {
        version.string();
    }
    root.read("source", Value::string);
    root.read("metadata", Value::map);
    let verifier = phases::verifier(&root.table("verifier"));
    let mut config = Config {
        name: identity(&root.table("task")),
        environment: environment::read(&root.table("environment")),
        agent: phases::agent(&root.table("agent")),
        sealrun: sealrun::read(&root.table("sealrun"), verifier.separate),
        verifier,
        artifacts: artifacts::read(&root),
        solution_env: root.table("solution").read("env", Value::env).unwrap_or_default(),
        steps: steps::read(&root),
        strategy: steps::strategy(&root),
        damaged: false,
    };
    if config.sealrun.cluster.is_some() {
        cluster::confine(&mut config, &root);
    }
    steps::refuse_additions(&config, &root);
    document.report_unknown_keys();
    config
}

/// Checks `[task]` and returns its name.
fn identity(table: &Table<'_>) -> Option<String> {
    table.read("version", Value::text);
    table.read("description", Value::string);
    table.read("keywords", Value::strings);
    for author in table.tables("authors") {
        author.require("name", Value::string);
        author.read("email", Value::string);
    }
    table.require("name", |value| {
        let name = value.string()?;
        let is_half = |half: &str| {
            half.starts_with(|c: char| c.is_ascii_alphanumeric())
                && half.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if name.split_once('/').is_some_and(|(org, task)| is_half(org) && is_half(task)) && !name.contains("..") {
            return Some(name.to_owned());
        }
        value.refuse_with(
            "of the form \"org/name\"",
            "each half starts with a letter or digit, then takes letters, digits, `.`, `_` and `-`; \
             without [task] the folder's name is used",
        )
    })
}
