//! Problems found in a task, and the collector that lets loading go on after each one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::model::Feature;

/// Counted for each severity, so that a flood of warnings cannot hide an error.
pub(crate) const MAX_DIAGNOSTICS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The task does not load.
    Error,
    Warning,
}

/// One problem: what is wrong, where, and what to do next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// A stable kebab-case name, listed in `docs/task-format.md`.
    pub code: &'static str,
    pub message: String,
    /// The task folder as the user gave it, joined with the file.
    #[serde(serialize_with = "lossy_path")]
    pub file: PathBuf,
    /// Counted from 1.
    pub line: Option<usize>,
    /// Counted from 1, in characters.
    pub column: Option<usize>,
    pub hint: Option<String>,
}

/// Serde refuses a path that is not UTF-8, which would cost the user the whole report.
fn lossy_path<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

impl Diagnostic {
    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// A file, relative to the task folder, and perhaps a position in it.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    file: PathBuf,
    line: Option<usize>,
    column: Option<usize>,
}

impl Location {
    pub(crate) fn file(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), line: None, column: None }
    }

    pub(crate) fn at(file: impl Into<PathBuf>, line: usize, column: usize) -> Self {
        Self { file: file.into(), line: Some(line), column: Some(column) }
    }

    pub(crate) fn error(&self, code: &'static str, message: impl Into<String>) -> Diagnostic {
        let Self { file, line, column } = self.clone();
        Diagnostic { severity: Severity::Error, code, message: message.into(), file, line, column, hint: None }
    }

    pub(crate) fn warning(&self, code: &'static str, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..self.error(code, message) }
    }
}

/// What loading has found so far. Many readers hold it at once, so it is shared and not borrowed mutably.
#[derive(Default)]
pub(crate) struct Problems {
    kept: RefCell<Vec<Diagnostic>>,
    errors: Cell<usize>,
    warnings: Cell<usize>,
    features: RefCell<BTreeSet<Feature>>,
}

impl Problems {
    pub(crate) fn add(&self, diagnostic: Diagnostic) {
        let count = if diagnostic.severity == Severity::Error { &self.errors } else { &self.warnings };
        count.set(count.get() + 1);
        if count.get() <= MAX_DIAGNOSTICS {
            self.kept.borrow_mut().push(diagnostic);
        }
    }

    /// Records that the task uses `feature`, with a warning at its first use.
    pub(crate) fn needs(&self, feature: Feature, place: &Location) {
        if self.features.borrow_mut().insert(feature) {
            let message = format!("this task uses {feature}, which `sealrun run` cannot run yet");
            self.add(place.warning("unsupported-feature", message));
        }
    }

    pub(crate) fn features(&self) -> Vec<Feature> {
        self.features.borrow().iter().copied().collect()
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.errors.get() > 0
    }

    pub(crate) fn has_room_for_errors(&self) -> bool {
        self.errors.get() <= MAX_DIAGNOSTICS
    }

    /// Errors first, then by place, with each file joined to `dir`.
    pub(crate) fn finish(self, dir: &Path) -> Vec<Diagnostic> {
        self.finish_with(&|file| dir.join(file), dir)
    }

    /// As [`Self::finish`], where `locate` says which file a name stands for.
    pub(crate) fn finish_with(self, locate: &dyn Fn(&Path) -> PathBuf, dir: &Path) -> Vec<Diagnostic> {
        let mut all = self.kept.into_inner();
        all.sort_by(|a, b| (a.severity, &a.file, a.line, a.column).cmp(&(b.severity, &b.file, b.line, b.column)));
        all.dedup();
        if self.errors.get().max(self.warnings.get()) > MAX_DIAGNOSTICS {
            let message = format!("only the first {MAX_DIAGNOSTICS} errors and {MAX_DIAGNOSTICS} warnings are shown");
            all.push(Location::file("").warning("too-many-problems", message));
        }
        for diagnostic in &mut all {
            let is_folder = diagnostic.file.as_os_str().is_empty();
            diagnostic.file = if is_folder { dir.to_owned() } else { locate(&diagnostic.file) };
        }
        all
    }
}
