//! Which commits or branches to make tasks from.

use sealrun_app::checkout::{Checkout, Commit};
use sealrun_app::{MISSING_REVISION_HINT, before_the_bug};
use sealrun_record::slugs;
use sealrun_runner::Error;
use sealrun_task::App;

use super::fix::CommitPair;
use super::{PlantOutcome, Planted};

/// A branch's own commits are few; more than these are not read for their messages.
const BRANCH_COMMITS: usize = 20;

#[derive(Debug, Clone)]
pub enum Selection {
    Fix(String),
    /// The latest `commits` from `head` back, merges aside, until `most` are tasks.
    Scan {
        head: String,
        commits: usize,
        most: Option<usize>,
    },
    /// Every branch under the app's prefix.
    Branches,
}

pub(super) struct Candidate {
    commit: Commit,
    /// `None` for a first commit.
    pub(super) pair: Option<CommitPair>,
    /// Of the task's folder.
    pub(super) name: String,
    pub(super) branch: Option<String>,
}

impl Selection {
    pub(super) fn most(&self) -> usize {
        if let Self::Scan { most: Some(most), .. } = self { *most } else { usize::MAX }
    }

    pub(super) fn candidates(&self, checkout: &Checkout, app: &App) -> Result<Vec<Candidate>, Error> {
        let commits = match self {
            Self::Fix(name) => checkout.commits(&resolve(checkout, name)?, 1, true)?,
            Self::Scan { head, commits, .. } => checkout.commits(&resolve(checkout, head)?, *commits, false)?,
            Self::Branches => return branches(checkout, app),
        };
        let candidate = |commit: Commit| Candidate {
            pair: commit.parent.clone().map(|start| CommitPair {
                start,
                fixed: commit.id.clone(),
                messages: commit.message.clone(),
            }),
            name: format!("fix-{}", &commit.id[..10]),
            branch: None,
            commit,
        };
        Ok(commits.into_iter().map(candidate).collect())
    }
}

fn resolve(checkout: &Checkout, name: &str) -> Result<String, Error> {
    let missing = || format!("the checkout {} has no branch or commit {name}", checkout.dir.display());
    checkout.resolve(name)?.ok_or_else(|| Error::refused(missing(), MISSING_REVISION_HINT))
}

fn branches(checkout: &Checkout, app: &App) -> Result<Vec<Candidate>, Error> {
    let (Some(prefix), Some(base)) = (&app.prefix, &app.base) else {
        let hint = "set `prefix`, and keep the branches PREFIX/base and PREFIX/TASK-ID";
        return Err(Error::refused(format!("{} has no `prefix`", app.file.display()), hint));
    };
    let base_id = resolve(checkout, base)?;
    let mut ids = checkout.branches(prefix)?;
    ids.retain(|id| id != "base" && format!("{prefix}/{id}") != *base);
    if ids.is_empty() {
        let message =
            format!("the app {} has no tasks: its checkout has no branch {prefix}/TASK-ID", app.file.display());
        return Err(Error::refused(message, format!("branch off {base}, and commit a bug there")));
    }
    let candidate = |(id, slug): (&String, String)| {
        let branch = format!("{prefix}/{id}");
        let start = resolve(checkout, &branch)?;
        let fixed = before_the_bug(checkout, &start, &base_id)?;
        let own = checkout.commits(&format!("{fixed}..{start}"), BRANCH_COMMITS, true)?;
        let messages = own.iter().map(|commit| commit.message.as_str()).collect::<Vec<_>>().join("\n");
        let date = own.first().map(|commit| commit.date.clone()).unwrap_or_default();
        let commit = Commit { id: start.clone(), parent: None, date, message: branch.clone() };
        let name = if id.contains('/') { slug } else { id.clone() };
        Ok(Candidate { commit, pair: Some(CommitPair { start, fixed, messages }), name, branch: Some(branch) })
    };
    ids.iter().zip(slugs(ids.iter().map(String::as_str))).map(candidate).collect()
}

impl Candidate {
    pub(super) fn record(&self) -> Planted {
        Planted {
            commit: self.commit.id.clone(),
            date: self.commit.date.clone(),
            subject: self.commit.message.lines().next().unwrap_or_default().into(),
            outcome: PlantOutcome::Candidate,
            reason: None,
            dir: None,
            files: Vec::new(),
            lines: 0,
            failing: Vec::new(),
            passing: 0,
            notes: Vec::new(),
        }
    }
}
