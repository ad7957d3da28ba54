//! A fix as a change to a repository, and the reasons to pass it over that need no test run.

use std::collections::HashMap;
use std::path::PathBuf;

use sealrun_app::checkout::{Change, Checkout};
use sealrun_app::{FileRole, FileRoles};
use sealrun_runner::Error;
use sealrun_task::App;

use super::NotPlanted;

const MAX_FILES: usize = 500;
/// A scan looks for small fixes. Larger changes are mostly features, which a symptom does not describe.
const SMALL_FILES: usize = 5;
const SMALL_LINES: usize = 80;

/// The two commits of a task.
#[derive(Debug, Clone)]
pub(super) struct CommitPair {
    pub(super) start: String,
    pub(super) fixed: String,
    /// What the commits say about the change, which the agent must not read.
    pub(super) messages: String,
}

impl CommitPair {
    /// What task.toml says of them, so that a later `plant` sees when a branch has moved.
    pub(super) fn origin(&self) -> String {
        format!("{}..{}", self.start, self.fixed)
    }
}

pub(super) struct Fix {
    pub(super) pair: CommitPair,
    /// What the reference does.
    pub(super) code: Vec<Edit>,
    /// What the grader does before it runs the tests.
    pub(super) tests: Vec<Edit>,
}

pub(super) struct Edit {
    pub(super) change: Change,
    /// Empty for a binary file, and for none.
    pub(super) old: String,
    pub(super) new: String,
}

impl Edit {
    pub(super) fn added(&self) -> impl Iterator<Item = &str> {
        only_in(&self.new, &self.old)
    }
}

/// The lines of `text` beyond those that `other` has, each counted as often as it stands there.
fn only_in<'a>(text: &'a str, other: &'a str) -> impl Iterator<Item = &'a str> {
    let mut known: HashMap<&str, usize> = HashMap::new();
    other.lines().for_each(|line| *known.entry(line).or_default() += 1);
    text.lines().filter(move |line| known.get_mut(line).filter(|left| **left > 0).map(|left| *left -= 1).is_none())
}

impl Fix {
    pub(super) fn read(checkout: &Checkout, app: &App, pair: CommitPair) -> Result<Self, NotPlanted> {
        let changes = checkout.changes(&pair.start, &pair.fixed, MAX_FILES)?;
        let changes = changes.ok_or_else(|| NotPlanted::Rejected(format!("it changes more than {MAX_FILES} files")))?;
        let (roles, mut blobs) = (FileRoles::of(app), checkout.blobs()?);
        let mut fix = Self { pair, code: Vec::new(), tests: Vec::new() };
        for change in changes.into_iter().filter(|change| !app.neutralise.matches(&change.path)) {
            let side = match roles.role(&change.path) {
                FileRole::Code => &mut fix.code,
                FileRole::Test | FileRole::Harness => &mut fix.tests,
                FileRole::Prose => continue,
            };
            side.push(Edit { old: blobs.text(change.old.as_ref())?, new: blobs.text(change.new.as_ref())?, change });
        }
        if fix.code.is_empty() {
            return Err(NotPlanted::Rejected("it changes no code, only tests, settings or documents".into()));
        }
        Ok(fix)
    }

    /// Whether a scan should try it.
    pub(super) fn screen(&self, app: &App) -> Result<(), NotPlanted> {
        let (roles, lines) = (FileRoles::of(app), self.lines());
        let reason = if self.tests.iter().all(|edit| roles.role(&edit.change.path) != FileRole::Test) {
            "it changes no test".into()
        } else if self.code.iter().all(|edit| edit.change.old.is_none()) {
            "it only adds files".into()
        } else if self.code.len() > SMALL_FILES || lines > SMALL_LINES {
            format!("it is larger than {SMALL_FILES} files or {SMALL_LINES} lines of code")
        } else {
            return Ok(());
        };
        Err(NotPlanted::Rejected(reason))
    }

    /// How many lines of code it adds and removes.
    pub(super) fn lines(&self) -> usize {
        self.code.iter().map(|edit| edit.added().count() + only_in(&edit.old, &edit.new).count()).sum()
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        self.code.iter().map(|edit| edit.change.path.clone()).collect()
    }
}

impl From<sealrun_app::Error> for NotPlanted {
    fn from(error: sealrun_app::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Error> for NotPlanted {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[cfg(test)]
impl Fix {
    /// A fix of `shop/cart.py` that adds these lines to its tests.
    pub(super) fn sample(old: &str, new: &str, tests: &str) -> Self {
        let edit = |path: &str, old: &str, new: &str| Edit {
            change: Change { path: path.into(), old: None, new: None },
            old: old.into(),
            new: new.into(),
        };
        let pair = CommitPair { start: "a".into(), fixed: "b".into(), messages: "Subtract the discount.".into() };
        Self { pair, code: vec![edit("shop/cart.py", old, new)], tests: vec![edit("test_cart.py", "", tests)] }
    }
}
