//! An app: a repository and the way to run it, declared once for all of its tasks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::diagnostic::{Diagnostic, Location, Problems};
use crate::model::EnvValue;
use crate::{config, text};

pub const APP_FILE: &str = "app.toml";

/// Where the repository is in a sandbox.
pub const APP_FOLDER: &str = "/app";

/// The commit of an app that a task starts from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    pub app: App,
    /// `[sealrun] ref`, else the branch `PREFIX/TASK-ID`.
    pub start: String,
    /// `[sealrun] fix`: the commit that holds the answer. Without it, that is the app's base.
    pub fix: Option<String>,
}

/// A checked app.toml. Each command is for `sh -e`, and runs as root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct App {
    /// Absolute, with links resolved.
    pub file: PathBuf,
    /// A relative path starts at the file's folder.
    pub checkout: EnvValue,
    pub image: String,
    pub prefix: Option<String>,
    /// `base`, else the branch `PREFIX/base`: the code with no bug planted.
    pub base: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Commands that see no file of the repository.
    pub system: Vec<String>,
    /// Commands that see only the lock files.
    pub install: Vec<String>,
    pub lock_files: Patterns,
    pub database: Option<Database>,
    pub services: Option<Services>,
    /// Commands that run once for each task, on its own files.
    pub build: Vec<String>,
    pub test: String,
    pub test_files: Patterns,
    /// Files that the agent does not get.
    pub neutralise: Patterns,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Database {
    /// Commands that see a whole tree.
    pub prepare: Vec<String>,
    /// The absolute paths that are kept of what they did.
    pub data: Vec<String>,
    /// The files that decide what is in the database.
    pub files: Patterns,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Services {
    pub start: Vec<String>,
    /// Exits with 0 once they are up.
    pub ready: String,
}

/// Patterns as in `.gitignore`, over the paths of a repository.
#[derive(Debug, Clone)]
pub struct Patterns {
    lines: Vec<String>,
    rules: Gitignore,
}

impl Patterns {
    /// Fails with the reason why a line is no pattern.
    pub fn new(lines: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, String> {
        let lines: Vec<String> = lines.into_iter().map(Into::into).collect();
        let mut rules = GitignoreBuilder::new("");
        for line in &lines {
            rules.add_line(None, line).map_err(|error| error.to_string())?;
        }
        Ok(Self { lines, rules: rules.build().map_err(|error| error.to_string())? })
    }

    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    /// Whether a file, or a folder that it is in, matches. The path is relative to the top of the repository.
    pub fn matches(&self, file: &Path) -> bool {
        !file.has_root() && self.rules.matched_path_or_any_parents(file, false).is_ignore()
    }
}

impl PartialEq for Patterns {
    fn eq(&self, other: &Self) -> bool {
        self.lines == other.lines
    }
}

impl Eq for Patterns {}

/// Reads and checks an app.toml, or the one in a folder. It reads no variable of the host.
pub fn load_app(path: &Path) -> Result<App, Vec<Diagnostic>> {
    let problems = Problems::default();
    read(Path::new(""), path, &Location::file(path), &problems).ok_or_else(|| problems.finish(Path::new("")))
}

/// `[sealrun] app` of the task in `dir`, even if that app is broken or gone.
pub fn app_named_by(dir: &Path) -> Option<PathBuf> {
    let text = text::read(dir, config::FILE).ok()?;
    config::parse(&text, &Problems::default()).sealrun.app.map(|(path, _)| path.into())
}

/// `path` is relative to `root`, and is written at `named`.
pub(crate) fn read(root: &Path, path: &Path, named: &Location, problems: &Problems) -> Option<App> {
    let path = if root.join(path).is_dir() { path.join(APP_FILE) } else { path.to_owned() };
    let Ok(file) = root.join(&path).canonicalize() else {
        let error = named.error("missing-app", format!("there is no app at {}", text::quote_path(&path)));
        problems.add(error.hint("give the path of an app.toml, or of its folder; in a task, it starts at the task"));
        return None;
    };
    let text = text::read(root, &path.to_string_lossy()).map_err(|error| problems.add(error)).ok()?;
    let own = Problems::default();
    let app = config::app::parse(&path, &text, file, &own).filter(|_| !own.has_errors());
    own.finish(Path::new("")).into_iter().for_each(|problem| problems.add(problem));
    app
}
