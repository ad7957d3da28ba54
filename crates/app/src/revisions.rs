//! From the names in a task and its app to commits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use sealrun_task::{Diagnostic, Loaded, Repository, Severity, Task};

use crate::Error;
use crate::checkout::Checkout;

pub(crate) struct Revisions {
    pub(crate) start: String,
    /// The commit that holds the answer, if the task or its app names one.
    pub(crate) fixed: Option<String>,
    pub(crate) base: Option<String>,
}

/// A branch or a commit that a task names and its checkout lacks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Missing {
    checkout: PathBuf,
    name: String,
}

pub const MISSING_REVISION_HINT: &str = "create or fetch what is missing, or correct the name; no task is ever skipped";

impl Revisions {
    pub(crate) fn of(checkout: &Checkout, repository: &Repository) -> Result<Self, Error> {
        let resolve = |name: &String| {
            let missing = || refusal(&[Missing { checkout: checkout.dir.clone(), name: name.clone() }].into());
            checkout.resolve(name)?.ok_or_else(missing)
        };
        let (start, base) = (resolve(&repository.start)?, repository.app.base.as_ref().map(resolve).transpose()?);
        let fixed = match (&repository.fix, &base) {
            (Some(fix), _) => Some(resolve(fix)?),
            (None, Some(base)) => Some(before_the_bug(checkout, &start, base)?),
            (None, None) => None,
        };
        Ok(Self { start, fixed, base })
    }
}

/// Where a branch left the base. What the base has gained since then is no part of the answer.
pub fn before_the_bug(checkout: &Checkout, start: &str, base: &str) -> Result<String, Error> {
    Ok(checkout.common_ancestor(start, base)?.filter(|fork| fork != start).unwrap_or_else(|| base.to_owned()))
}

/// What a task names and its checkout lacks. It fails if there is no checkout to ask.
fn missing(task: &Task) -> Result<Vec<Missing>, Error> {
    let Some(repository) = task.repository() else { return Ok(Vec::new()) };
    let (checkout, mut missing) = (Checkout::of(&repository.app)?, Vec::new());
    for name in [Some(&repository.start), repository.fix.as_ref(), repository.app.base.as_ref()].into_iter().flatten() {
        if checkout.resolve(name)?.is_none() {
            missing.push(Missing { checkout: checkout.dir.clone(), name: name.clone() });
        }
    }
    Ok(missing)
}

/// Refuses tasks whose checkout or branches are missing, naming all of them, before anything is built.
pub fn admit(tasks: &[Task]) -> Result<(), Error> {
    let all: BTreeSet<Missing> =
        tasks.iter().map(missing).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    if all.is_empty() { Ok(()) } else { Err(refusal(&all)) }
}

/// Adds a missing branch to a task's errors. A missing checkout is a warning, since the files are checked without it.
pub fn check(loaded: &mut Loaded) {
    let (severity, code, error) = match loaded.task.as_ref().map(missing) {
        Some(Err(error)) => (Severity::Warning, "no-checkout", error),
        Some(Ok(all)) if !all.is_empty() => (Severity::Error, "missing-ref", refusal(&all.into_iter().collect())),
        _ => return,
    };
    let message = error.to_string();
    let hint = if let Error::Refused { hint, .. } = error { Some(hint) } else { None };
    let file = loaded.dir.join("task.toml");
    loaded.diagnostics.insert(0, Diagnostic { severity, code, message, file, line: None, column: None, hint });
    loaded.task.take_if(|_| severity == Severity::Error);
}

fn refusal(all: &BTreeSet<Missing>) -> Error {
    let all: Vec<&Missing> = all.iter().collect();
    let lines = all.chunk_by(|one, other| one.checkout == other.checkout).map(|same| {
        let names: Vec<&str> = same.iter().map(|missing| missing.name.as_str()).collect();
        format!("the checkout {} has no branch or commit {}", same[0].checkout.display(), names.join(", "))
    });
    Error::refused(lines.collect::<Vec<_>>().join("\n"), MISSING_REVISION_HINT)
}
