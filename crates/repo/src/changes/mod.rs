//! Which tasks a change touches.
//!
//! A task that is wrongly left out passes unseen, so in doubt a task counts as changed.

mod inputs;
mod work_tree;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealrun_runner::Error;
use sealrun_task::DiscoverError;
use serde::Serialize;

use self::inputs::Inputs;
use self::work_tree::WorkTree;

/// The tasks that differ from a commit.
#[derive(Debug, Serialize)]
pub struct Changes {
    /// As the user wrote it.
    pub since: String,
    /// The commit that the files were compared with.
    pub base: String,
    /// Whether `base` is where `HEAD` left `since`. If that is not in the clone, it is `since` itself.
    pub is_merge_base: bool,
    pub changed: Vec<ChangedTask>,
    /// The folders of the tasks that are gone, from the top of the repository.
    pub removed: BTreeSet<String>,
    pub unchanged: usize,
}

#[derive(Debug, Serialize)]
pub struct ChangedTask {
    #[serde(serialize_with = "lossy")]
    pub dir: PathBuf,
    pub reason: String,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// Sorts the tasks under `paths`. All of them depend on the files and folders in `shared`.
pub fn changed_since(since: &str, paths: &[PathBuf], shared: &[PathBuf]) -> Result<Changes, Error> {
    let absolute = |path: &Path| std::path::absolute(path).map_err(Error::io("find", path));
    let first = absolute(paths.first().map_or(Path::new("."), PathBuf::as_path))?;
    let tree = WorkTree::around(&first, since)?;

    let (mut searched, mut removed) = (Vec::new(), BTreeSet::new());
    for path in paths {
        let gone = tree.removed_tasks(&Inputs::default().follow(&absolute(path)?));
        match sealrun_task::discover(std::slice::from_ref(path)) {
            Err(DiscoverError::Missing { .. } | DiscoverError::NoTasks { .. }) if !gone.is_empty() => {}
            _ => searched.push(path.clone()),
        }
        removed.extend(gone.into_iter().map(|dir| tree.shown(dir)));
    }
    let tasks = sealrun_task::discover(&searched).map_err(|error| Error::refused(error.to_string(), error.hint()))?;

    let mut common = Inputs::default();
    for path in shared {
        let real = common.add(&absolute(path)?);
        if !real.exists() && tree.change_under(&real).is_none() {
            let message = format!("the shared path `{}` does not exist", path.display());
            return Err(Error::refused(message, "check the spelling; it starts at the working directory"));
        }
    }
    let common = reason(&tree, &common);

    let (total, mut changed) = (tasks.len(), Vec::new());
    for dir in tasks {
        let (real, inputs) = Inputs::of_task(&absolute(&dir)?);
        let unknown = || (!tree.tracks(&real)).then(|| "git does not track it".into());
        let reason = reason(&tree, &inputs).or_else(unknown).or_else(|| common.clone());
        changed.extend(reason.map(|reason| ChangedTask { dir, reason }));
    }
    let (base, is_merge_base) = (tree.base, tree.is_merge_base);
    Ok(Changes { since: since.into(), base, is_merge_base, unchanged: total - changed.len(), changed, removed })
}

fn reason(tree: &WorkTree, inputs: &Inputs) -> Option<String> {
    let within = inputs.trees.iter().find_map(|path| tree.change_under(path));
    let on_the_way = || inputs.trees.iter().chain(&inputs.entries).find_map(|path| tree.change_at(path));
    within.or_else(on_the_way).map(|path| format!("{} changed", tree.shown(path)))
}
