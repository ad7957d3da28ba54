//! Finds the task folders under the paths that a user names.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum DiscoverError {
    #[error("`{}` does not exist", path.display())]
    Missing { path: PathBuf },
    #[error("`{}` is a file, not a task", path.display())]
    NotAFolder { path: PathBuf },
    #[error("there is no task in `{}`", path.display())]
    NoTasks { path: PathBuf },
    #[error("`{}` is more than {MAX_DEPTH} folders deep", path.display())]
    TooDeep { path: PathBuf },
    #[error("cannot read `{}`: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
}

impl DiscoverError {
    /// What the user can do next.
    pub fn hint(&self) -> String {
        match self {
            Self::Missing { .. } => "check the spelling, or make a new task with `sealrun init DIR`",
            Self::NotAFolder { .. } => "name a task's folder, its task.toml, or a folder of tasks",
            Self::NoTasks { .. } => {
                "a task is a folder that holds task.toml, and `sealrun init DIR` makes one; \
                 hidden folders, target, node_modules and run folders are not searched"
            }
            Self::TooDeep { .. } => "name a folder that is nearer to the tasks",
            Self::Unreadable { .. } => "check its permissions, or name the task folders themselves",
        }
        .to_owned()
    }
}

/// Lists the tasks at or under `paths`, sorted and without repeats, spelled as the user spelled the paths.
///
/// A folder that only looks like a task is listed too, so that [`load`](crate::load) can say what it lacks.
pub fn discover(paths: &[PathBuf]) -> Result<Vec<PathBuf>, DiscoverError> {
    let mut seen = HashSet::new();
    let mut tasks = Vec::new();
    for path in paths {
        let found = search(&starting_folder(path)?)?;
        if found.is_empty() {
            return Err(DiscoverError::NoTasks { path: path.clone() });
        }
        tasks.extend(found.into_iter().filter_map(|(dir, real)| seen.insert(real).then_some(dir)));
    }
    tasks.sort();
    Ok(tasks)
}

fn starting_folder(path: &Path) -> Result<PathBuf, DiscoverError> {
    let metadata = fs::metadata(path).map_err(|source| match source.kind() {
        io::ErrorKind::NotFound => DiscoverError::Missing { path: path.to_owned() },
        _ => DiscoverError::Unreadable { path: path.to_owned(), source },
    })?;
    if metadata.is_dir() {
        Ok(path.components().collect())
    } else if path.file_name().is_some_and(is_task_file) {
        Ok(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned())
    } else {
        Err(DiscoverError::NotAFolder { path: path.to_owned() })
    }
}

/// Each task under `start`, with its real path.
fn search(start: &Path) -> Result<Vec<(PathBuf, PathBuf)>, DiscoverError> {
    let mut found = Vec::new();
    let mut visited = HashSet::new();
    let mut queue = VecDeque::from([(start.to_owned(), 0)]);
    while let Some((dir, depth)) = queue.pop_front() {
        let unreadable = |source| DiscoverError::Unreadable { path: dir.clone(), source };
        let real = dir.canonicalize().map_err(unreadable)?;
        if !visited.insert(real.clone()) {
            continue;
        }
        if depth > MAX_DEPTH {
            return Err(DiscoverError::TooDeep { path: dir });
        }
        let names = sorted_names(&dir).map_err(unreadable)?;
        if looks_like_task(&names) {
            found.push((dir, real));
        } else if !names.iter().any(|name| name == "run.json") {
            for child in names.iter().filter(|name| is_searched(name)).map(|name| dir.join(name)) {
                // Links wait until last, so a task that can be reached both ways is listed by its own name.
                match (child.is_dir(), child.is_symlink()) {
                    (true, true) => queue.push_back((child, depth + 1)),
                    (true, false) => queue.push_front((child, depth + 1)),
                    (false, _) => {}
                }
            }
        }
    }
    Ok(found)
}

pub(crate) fn sorted_names(dir: &Path) -> io::Result<Vec<OsString>> {
    let mut names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn is_task_file(name: &std::ffi::OsStr) -> bool {
    name.eq_ignore_ascii_case("task.toml") || name == "task.yaml"
}

fn looks_like_task(names: &[OsString]) -> bool {
    let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
    names.iter().any(|name| is_task_file(name)) || (has("instruction.md") && (has("tests") || has("environment")))
}

fn is_searched(name: &OsString) -> bool {
    !name.as_encoded_bytes().starts_with(b".") && name != "target" && name != "node_modules"
}
