//! Converts tasks of other layouts. It starts no process: the source's scripts are only read.
//!
//! Each task is drafted in memory, written under a hidden name, loaded as `check` would load it, and only then renamed
//! into place. So a task is there whole or not at all, and one that is refused does not hold up the others.

mod bench;
mod credit;
mod draft;
mod find;
mod graded;
mod images;
mod python;
mod scripts;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

use std::io;
use std::path::{Path, PathBuf};

use sealrun_task::Diagnostic;
use serde::Serialize;

use crate::source::Source;
use crate::yaml::Yaml;

/// Why nothing was tried.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read `{}`: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("there is no task.yaml in or under `{}`", .0.display())]
    NoTasks(PathBuf),
    #[error("`{}` is more than {} folders deep", .0.display(), find::MAX_DEPTH)]
    TooDeep(PathBuf),
    #[error("`{}` lies within the task `{}`", out.display(), task.display())]
    OutInTask { out: PathBuf, task: PathBuf },
}

impl Error {
    pub fn hint(&self) -> String {
        match self {
            Self::Unreadable { .. } | Self::TooDeep(_) => "name a task's folder, or a folder of tasks",
            Self::NoTasks(_) => {
                "`import` converts the layouts in docs/import.md; a task with a task.toml runs as it is"
            }
            Self::OutInTask { .. } => "give --out a folder outside the tasks",
        }
        .into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Layout {
    #[serde(rename = "k8s-ai-bench")]
    Bench,
    #[serde(rename = "grader.py")]
    Graded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Imported,
    /// Its own task.yaml disables it.
    Skipped,
    Refused,
}

/// What became of one task.
#[derive(Debug, Serialize)]
pub struct Conversion {
    pub task: String,
    pub source: String,
    pub layout: Option<Layout>,
    pub outcome: Outcome,
    /// Where it was written.
    pub dir: Option<String>,
    /// What its pods run, or what its Dockerfile starts from.
    pub images: Vec<String>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

/// Converts the task in `dir` into `out`, or each task under `dir` into a folder of `out`.
pub fn import(dir: &Path, out: &Path) -> Result<Vec<Conversion>, Error> {
    Ok(find::plan(dir, out)?.iter().map(convert).collect())
}

fn convert(job: &find::Job) -> Conversion {
    let source = Source::open(&job.from);
    let yaml = Yaml::read(&source);
    let layout = yaml.as_ref().and_then(|yaml| layout(&source, yaml));
    let is_disabled = yaml.as_ref().is_some_and(|yaml| yaml.flag("disabled"));
    let mut images = Vec::new();
    let outcome = if is_disabled && !job.is_named {
        source.warn(
            "disabled",
            source.yaml_name(),
            "it is disabled, and was left out",
            "to import it, name its folder",
        );
        Outcome::Skipped
    } else {
        let draft = yaml.as_ref().zip(layout).map(|(yaml, layout)| match layout {
            Layout::Bench => bench::draft(&source, yaml),
            Layout::Graded => graded::draft(&source, yaml),
        });
        draft::require_free(&source, &job.to);
        if let Some(mut draft) = draft.filter(|_| !source.has_errors()) {
            credit::add(&source, &mut draft);
            draft.write(&source, &job.to);
            images = draft.images;
        }
        if source.has_errors() { Outcome::Refused } else { Outcome::Imported }
    };
    let (errors, warnings) = source.finish();
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let dir = (outcome == Outcome::Imported).then(|| text(&job.to));
    Conversion { task: job.name.clone(), source: text(&job.from), layout, outcome, dir, images, errors, warnings }
}

fn layout(source: &Source, yaml: &Yaml<'_>) -> Option<Layout> {
    if yaml.has("script") {
        return Some(Layout::Bench);
    }
    if yaml.has("prompt") || source.has(graded::GRADER) {
        return Some(Layout::Graded);
    }
    let (message, hint) = if yaml.has("instruction") || yaml.has("descriptions") {
        ("this is a Terminal-Bench 1 task", "convert it with `harbor task migrate`")
    } else {
        ("it has neither `script` nor `prompt`", "docs/import.md shows the layouts that can be imported")
    };
    source.error("unknown-layout", source.yaml_name(), message, hint);
    None
}
