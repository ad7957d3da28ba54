//! The arguments that say which tasks `check` and `audit` take.

use std::path::PathBuf;

use sealrun_repo::Changes;
use serde::Serialize;

use crate::failure::Failure;
use crate::terminal::{self, count, safe_line};

#[derive(clap::Args)]
pub(crate) struct SelectionArgs {
    /// Tasks, or folders of tasks
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only the tasks that changed since HEAD left this git branch or commit, uncommitted work included
    #[arg(long, value_name = "REF")]
    changed_since: Option<String>,
    /// A file or folder whose change counts as a change to every task; may be repeated
    #[arg(long, value_name = "PATH", requires = "changed_since")]
    shared: Vec<PathBuf>,
}

pub(crate) struct Selection {
    /// Empty if nothing changed.
    pub(crate) paths: Vec<PathBuf>,
    changes: Option<Changes>,
}

impl SelectionArgs {
    pub(crate) fn select(&self) -> Result<Selection, Failure> {
        let Some(since) = &self.changed_since else {
            return Ok(Selection { paths: self.paths.clone(), changes: None });
        };
        let changes = sealrun_repo::changed_since(since, &self.paths, &self.shared)?;
        Ok(Selection { paths: changes.changed.iter().map(|task| task.dir.clone()).collect(), changes: Some(changes) })
    }
}

impl Selection {
    /// Says which tasks were taken, and why.
    pub(crate) fn announce(&self) {
        let Some(changes) = &self.changes else { return };
        let (since, taken) = (safe_line(&changes.since), changes.changed.len());
        if !changes.is_merge_base {
            terminal::warn(&format!(
                "this clone has no commit that HEAD and {since} share, so tasks that changed only in {since} count too"
            ));
        }
        terminal::note(&format!("{taken} of {} changed since {since}.", count(taken + changes.unchanged, "task")));
        for task in &changes.changed {
            terminal::note(&safe_line(&format!("  {}: {}", task.dir.display(), task.reason)));
        }
        for dir in &changes.removed {
            terminal::note(&safe_line(&format!("  {dir}: removed")));
        }
    }

    /// A command's document, with `changes` if they were asked for.
    pub(crate) fn beside<'a>(&'a self, document: &'a impl Serialize) -> impl Serialize {
        #[derive(Serialize)]
        struct Both<'a, T> {
            #[serde(flatten)]
            document: &'a T,
            #[serde(skip_serializing_if = "Option::is_none")]
            changes: Option<&'a Changes>,
        }
        Both { document, changes: self.changes.as_ref() }
    }
}
