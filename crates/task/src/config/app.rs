//! The keys of app.toml.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use toml::de::DeTable;

use super::tree::{Document, Table};
use super::value::Value;
use crate::diagnostic::Problems;
use crate::model::EnvValue;
use crate::{App, Database, Patterns, Services};

const MAX_PATTERNS: usize = 1000;
const MAX_PATTERN_BYTES: usize = 1024;

/// What coding agents read without being asked.
const NEUTRALISE: &str = "CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md GEMINI.md .mcp.json .claude .codex \
    .gemini .agents .opencode opencode.json opencode.jsonc .cursor .cursorrules .windsurf .windsurfrules .clinerules \
    .aider* **/.github/copilot-instructions.md";
const LOCK_FILES: &str = "requirements*.txt constraints*.txt requirements/ pyproject.toml poetry.lock uv.lock Pipfile \
    Pipfile.lock package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml go.mod \
    go.sum Cargo.toml Cargo.lock Gemfile Gemfile.lock composer.json composer.lock pom.xml";
const DATABASE_FILES: &str = "*.sql migrations/ migrate/ alembic/ db/ schema.* seed* fixtures/";
const TEST_FILES: &str = "test tests spec __tests__ __snapshots__ testdata test_* *_test.* *.test.* *.spec.* *_spec.rb \
    test.* tests.* test-* run_tests* run-tests* runtests* conftest.py *.bats /t /e2e /checks";

pub(crate) fn parse(shown: &Path, text: &str, file: PathBuf, problems: &Problems) -> Option<App> {
    let (tree, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        super::report_syntax(shown, text, &errors, problems);
        return None;
    }
    read(&Document::new(shown, text, problems), tree.get_ref(), file)
}

pub(super) fn read(document: &Document<'_>, tree: &DeTable<'_>, file: PathBuf) -> Option<App> {
    let root = Table::new(document, String::new(), Some(tree), 0);
    let checkout = root.require("checkout", |value| Some(EnvValue::parse(value.text()?.trim())));
    let image = root.require("image", super::environment::image_name);
    let test = root.require("test", Value::text);
    let prefix = root.read("prefix", revision).map(|prefix| prefix.trim_end_matches('/').to_owned());
    let base = root.read("base", revision).or_else(|| Some(format!("{}/base", prefix.as_ref()?)));
    let env = root.read("env", variables).unwrap_or_default();
    let [system, install, build] =
        ["system", "install", "build"].map(|key| root.read(key, commands).unwrap_or_default());
    let lock_files = patterns(&root, "lock_files", LOCK_FILES);
    let test_files = patterns(&root, "test_files", TEST_FILES);
    let neutralise = patterns(&root, "neutralise", NEUTRALISE);
    let (database, services) = (database(&root.table("database")), services(&root.table("services")));
    document.report_unknown_keys();
    let (checkout, image, test) = (checkout?, image?, test?);
    Some(App {
        file,
        checkout,
        image,
        prefix,
        base,
        env,
        system,
        install,
        lock_files: lock_files?,
        database,
        services,
        build,
        test,
        test_files: test_files?,
        neutralise: neutralise?,
    })
}

/// It becomes an argument of git, where a leading dash would make it an option.
pub(super) fn revision(value: &Value<'_>) -> Option<String> {
    let name = value.text()?.trim().to_owned();
    if name.starts_with('-') || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == ':') {
        return value.refuse("the name of a branch, a tag or a commit");
    }
    Some(name)
}

/// One string stands for a list of one.
fn strings(value: &Value<'_>) -> Option<Vec<String>> {
    if value.raw().is_str() { Some(vec![value.text()?]) } else { value.list(Value::text) }
}

fn commands(value: &Value<'_>) -> Option<Vec<String>> {
    Some(strings(value)?.iter().map(|command| command.trim().to_owned()).collect())
}

/// The author's patterns come after the usual ones, so that `!` can take one of those back.
fn patterns(table: &Table<'_>, key: &'static str, usual: &str) -> Option<Patterns> {
    let usual = usual.split_whitespace().map(String::from);
    let Some(value) = table.get(key) else { return Patterns::new(usual).ok() };
    let own = strings(&value)?;
    if own.len() > MAX_PATTERNS || own.iter().any(|line| line.len() > MAX_PATTERN_BYTES) {
        return value.refuse(&format!("at most {MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes"));
    }
    Patterns::new(usual.chain(own)).map_or_else(|reason| value.refuse_with("patterns as in .gitignore", reason), Some)
}

fn variables(value: &Value<'_>) -> Option<BTreeMap<String, String>> {
    let variable = |(name, value): (&str, Value<'_>)| {
        let text = value.string()?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || text.contains('\n') {
            return value.refuse("one line, under a name of letters, digits and `_`");
        }
        Some((name.to_owned(), text.to_owned()))
    };
    Some(value.map()?.into_iter().filter_map(variable).collect())
}

fn database(table: &Table<'_>) -> Option<Database> {
    let data = table.require("data", |value| {
        let is_plain = |path: &String| {
            let mut parts = Path::new(path).components();
            parts.next() == Some(Component::RootDir)
                && parts.clone().all(|part| matches!(part, Component::Normal(_)))
                && parts.next().is_some()
                && Path::new(path) != Path::new(crate::APP_FOLDER)
        };
        let paths = strings(value)?;
        if paths.is_empty() || !paths.iter().all(is_plain) {
            return value.refuse("absolute paths that hold only data, such as \"/var/lib/postgresql\"");
        }
        Some(paths)
    });
    let (prepare, files) = (table.require("prepare", commands), patterns(table, "files", DATABASE_FILES));
    Some(Database { prepare: prepare?, data: data?, files: files? })
}

fn services(table: &Table<'_>) -> Option<Services> {
    let (start, ready) = (table.require("start", commands), table.require("ready", Value::text));
    Some(Services { start: start?, ready: ready? })
}
