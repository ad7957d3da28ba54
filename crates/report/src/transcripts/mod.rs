//! What agents did: transcripts, the behaviours in them, and the playbook that passing trials share.
//!
//! Commands are read, never run, so an action is what a call asked for, whether or not it worked. Every string here
//! was written by an agent, and is untrusted.

mod actions;
mod behaviours;
mod moves;
mod patch;
mod paths;
mod playbook;
mod programs;
mod route;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use actions::Action;
pub use behaviours::{Behaviours, Sighting};
pub use playbook::{BehaviourTally, Parting, Playbook, PlaybookRow, PlaybookStep, Tally, playbooks};
use sealrun_record::{ChangeKind, Changes, TrialRecord, names};
use sealrun_transcript::Trajectory;
pub use sealrun_transcript::{Call, Speaker, Step};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::confined;

/// The largest transcript that is read.
pub const MAX_TRANSCRIPT_MIB: u64 = 64;
/// Where sealrun and Harbor keep a trial's transcript.
const PLACES: [&str; 2] = ["trajectory.json", "agent/trajectory.json"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the transcript {}: {cause}", file.display())]
    Transcript { file: PathBuf, cause: String },
    #[error("{}: {}", file.display(), problems.join("\n"))]
    Behaviours { file: PathBuf, problems: Vec<String> },
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Transcript { .. } => "a transcript is one ATIF document, with a list of `steps`".into(),
            Self::Behaviours { .. } => {
                "write each as [[behaviour]], with a `name` and a pattern in single quotes; see docs/playbook.md".into()
            }
        })
    }
}

/// A trial's steps, with what each of their tool calls did to files.
#[derive(Debug, Clone, Default)]
pub struct Transcript {
    /// In order of time, with those of subagents.
    pub steps: Vec<Step>,
    /// What is missing from it, such as a part that is kept in another file.
    pub gaps: Vec<String>,
    /// Those of each tool call, in order.
    actions: Vec<Vec<Action>>,
}

impl Transcript {
    /// The transcript in a trial's folder, sealrun's or Harbor's, if it has one. Links are never followed.
    /// Those of a multi-step trial follow one another.
    pub fn of_trial(dir: &Path) -> Result<Option<Self>, Error> {
        if !dir.join(names::STEPS).is_dir() {
            return Self::of_folder(dir);
        }
        let mut whole: Option<Self> = None;
        for folder in step_names(dir).iter().filter_map(|name| crate::sources::step_dir(dir, name)) {
            let Some(part) = Self::of_folder(&folder)? else { continue };
            let whole = whole.get_or_insert_default();
            let before = whole.steps.len();
            whole.steps.extend(part.steps.into_iter().map(|step| Step { number: before + step.number, ..step }));
            whole.gaps.extend(part.gaps);
            whole.actions.extend(part.actions);
        }
        Ok(whole)
    }

    fn of_folder(dir: &Path) -> Result<Option<Self>, Error> {
        // Most trials of a large run have none, and one look is cheaper than a careful opening.
        let is_absent =
            |place: &&str| dir.join(place).symlink_metadata().is_err_and(|error| confined::is_absent(&error));
        let Some(place) = PLACES.into_iter().find(|place| !is_absent(place)) else { return Ok(None) };
        let bytes = confined::read(dir, place, MAX_TRANSCRIPT_MIB).map_err(|error| error.to_string());
        match bytes.and_then(|bytes| Self::parse(&bytes, workdir(dir).as_deref())) {
            Ok(transcript) => Ok(Some(transcript.checked_against_changes(dir))),
            Err(cause) => Err(Error::Transcript { file: dir.join(place), cause }),
        }
    }

    /// Reads an ATIF document. Relative paths are taken from `workdir`, and stay relative without it.
    pub fn parse(bytes: &[u8], workdir: Option<&str>) -> Result<Self, String> {
        let trajectory = Trajectory::parse(bytes).map_err(|error| error.to_string())?;
        let mut session = actions::Session::new(workdir);
        let actions = trajectory.calls().map(|call| session.call(call)).collect();
        let Trajectory { steps, mut gaps } = trajectory;
        if session.is_full() {
            gaps.push("it does so much that only its start was studied".into());
        }
        Ok(Self { steps, gaps, actions })
    }

    /// The calls only suggest which files were there before. A sealrun trial's stored changes say so.
    fn checked_against_changes(mut self, dir: &Path) -> Self {
        let bytes = confined::read(dir, names::CHANGES_INDEX, MAX_TRANSCRIPT_MIB).unwrap_or_default();
        let index: Changes = serde_json::from_slice(&bytes).unwrap_or_default();
        let known = index.changed.iter().filter_map(|it| Some((it.path.0.to_str()?, it.change != ChangeKind::Added)));
        let known: HashMap<&str, bool> = known.collect();
        for action in self.actions.iter_mut().flatten() {
            if let Action::Write { path, existing, .. } | Action::Delete { path, existing } = action {
                *existing = known.get(path.as_str()).copied().unwrap_or(*existing);
            }
        }
        self
    }

    /// Each action in order, with the number of its step.
    pub fn actions(&self) -> impl Iterator<Item = (usize, &Action)> {
        let numbers = self.steps.iter().flat_map(|step| step.calls.iter().map(|_| step.number));
        numbers.zip(&self.actions).flat_map(|(number, actions)| actions.iter().map(move |action| (number, action)))
    }

    pub fn tool_calls(&self) -> usize {
        self.actions.len()
    }

    /// The number of tool calls up to and including the first that reads one of these files, or `None` if none does.
    ///
    /// A call reads a file when it names it to a read tool, `cat`, `sed`, `grep` and the like, or shows it through a
    /// wildcard. Searching many files at once does not count. A relative path in `files` fits any path that ends with
    /// it, so give absolute ones where they are known.
    pub fn calls_until_read(&self, files: &[impl AsRef<str>]) -> Option<usize> {
        let files: Vec<String> = files.iter().map(|file| paths::resolve("", file.as_ref())).collect();
        let reads = |action: &Action| match action {
            Action::Search(path) if path.contains('*') => false,
            Action::Read(path) | Action::Search(path) => files.iter().any(|file| paths::names(path, file)),
            _ => false,
        };
        self.actions.iter().position(|actions| actions.iter().any(reads)).map(|index| index + 1)
    }
}

/// The agent's working directory, which sealrun's results record.
fn workdir(dir: &Path) -> Option<String> {
    Some(result::<TrialRecord>(dir)?.left?.workdir)
}

/// The names of a trial's steps in order, whether it is sealrun's or Harbor's.
fn step_names(dir: &Path) -> Vec<String> {
    #[derive(Deserialize)]
    struct HarborTrial {
        step_results: Vec<HarborStep>,
    }
    #[derive(Deserialize)]
    struct HarborStep {
        step_name: String,
    }
    if let Some(record) = result::<TrialRecord>(dir) {
        return record.summary.steps.into_iter().map(|step| step.name).collect();
    }
    result::<HarborTrial>(dir).into_iter().flat_map(|trial| trial.step_results).map(|step| step.step_name).collect()
}

fn result<T: DeserializeOwned>(dir: &Path) -> Option<T> {
    serde_json::from_slice(&confined::read(dir, names::RESULT, 16).ok()?).ok()
}
