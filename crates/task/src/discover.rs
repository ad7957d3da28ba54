//! Finds the task folders under the paths that a user names.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{APP_FILE, Task, text};

const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum DiscoverError {
    #[error("`{}` does not exist", path.display())]
    Missing { path: PathBuf },
    #[error("`{}` is a file, not a task", path.display())]
    NotAFolder { path: PathBuf },
    #[error("there is no task in `{}`", path.display())]
    NoTasks { path: PathBuf },
    #[error("the app `{}` has no tasks", path.display())]
    IdleApp { path: PathBuf },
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
            Self::IdleApp { .. } => {
                "make some with `sealrun plant --app`, or, if its tasks are elsewhere, name their folder too"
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
        let Found { tasks: found, mut apps } = search(&starting_folder(path)?)?;
        if found.is_empty() {
            return Err(match apps.pop() {
                None => DiscoverError::NoTasks { path: path.clone() },
                Some(path) if paths.len() == 1 => DiscoverError::IdleApp { path },
                // Its tasks may be under another of the paths.
                Some(_) => continue,
            });
        }
        tasks.extend(found.into_iter().filter_map(|(dir, real)| seen.insert(real).then_some(dir)));
    }
    tasks.sort();
    Ok(tasks)
}

/// Refuses an app under `paths` that none of `tasks` names, since a run would leave it out without a word.
pub fn require_tasks_of_apps<'a>(
    paths: &[PathBuf],
    tasks: impl IntoIterator<Item = &'a Task>,
) -> Result<(), DiscoverError> {
    let named: HashSet<_> = tasks.into_iter().filter_map(Task::repository).map(|it| &it.app.file).collect();
    for path in paths {
        let mut apps = search(&starting_folder(path)?)?.apps.into_iter();
        if let Some(path) = apps.find(|app| !app.canonicalize().is_ok_and(|real| named.contains(&real))) {
            return Err(DiscoverError::IdleApp { path });
        }
    }
    Ok(())
}

fn starting_folder(path: &Path) -> Result<PathBuf, DiscoverError> {
    let metadata = fs::metadata(path).map_err(|source| match source.kind() {
        io::ErrorKind::NotFound => DiscoverError::Missing { path: path.to_owned() },
        _ => DiscoverError::Unreadable { path: path.to_owned(), source },
    })?;
    if metadata.is_dir() {
        Ok(path.components().collect())
    } else if path.file_name().is_some_and(|name| is_task_file(name) || name == APP_FILE) {
        Ok(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned())
    } else {
        Err(DiscoverError::NotAFolder { path: path.to_owned() })
    }
}

#[derive(Default)]
struct Found {
    /// Each with its real path.
    tasks: Vec<(PathBuf, PathBuf)>,
    apps: Vec<PathBuf>,
}

fn search(start: &Path) -> Result<Found, DiscoverError> {
    let mut found = Found::default();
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
        if looks_like_task(&names) || crate::task_of_version(&real).is_some() {
            found.tasks.push((dir, real));
        } else if !names.iter().any(|name| name == "run.json") {
            let app = dir.join(APP_FILE);
            if names.iter().any(|name| name == APP_FILE) && is_app(&app) {
                found.apps.push(app);
            }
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

/// Other programs have files of the same name.
#[expect(clippy::ptr_arg, reason = "it is a filter on owned paths")]
fn is_app(file: &PathBuf) -> bool {
    let head = text::read_head(file, text::MAX_TEXT_BYTES).unwrap_or_default();
    text::decode(&head).lines().any(|line| line.trim_start().starts_with("checkout"))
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
