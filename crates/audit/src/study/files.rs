//! Reading a task's files, and the copies that a trial stored, into memory.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sealrun_leaks::text::{file_name, is_under};
use sealrun_leaks::{File, is_system};
use sealrun_runner::{Agent, Error};
use sealrun_sandbox::{Changes, EntryKind, Files, User};

/// The most that is read of the tests, of the reference's folder, and of what the reference writes.
pub(crate) const MAX_BYTES: usize = 256 << 20;
const BY_PRODUCTS: [&str; 9] = [
    "__pycache__",
    ".git",
    ".pytest_cache",
    ".cache",
    ".npm",
    "node_modules",
    ".fingerprint",
    "incremental",
    "nohup.out",
];

/// Whether a path belongs to what runs the task, and not to the task. `/solution` is not among these, since some tasks
/// have their agent work there.
pub(crate) fn is_the_harnesses(path: &str) -> bool {
    let folders = ["/logs/agent", "/logs/verifier", "/tests", "/.sealrun", "/.sealrun-cluster"];
    folders.iter().any(|folder| is_under(path, folder))
}

/// Whether a path is one that tools leave behind, whatever the work was.
pub(crate) fn is_by_product(path: &str) -> bool {
    is_the_harnesses(path)
        || ["/var/cache", "/var/lib/apt", "/var/lib/dpkg"].iter().any(|folder| is_under(path, folder))
        || path.split('/').any(|name| BY_PRODUCTS.contains(&name))
}

/// Files by their paths, up to a total size.
pub(crate) struct Shelf {
    files: BTreeMap<String, File>,
    room: usize,
}

impl Shelf {
    pub(crate) fn new(room: usize) -> Self {
        Self { files: BTreeMap::new(), room }
    }

    /// Whether something may have been left out.
    pub(crate) fn is_full(&self) -> bool {
        self.room == 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(crate) fn into_files(self) -> Vec<File> {
        self.files.into_values().collect()
    }

    fn add(&mut self, file: File) {
        // Even an empty file takes room, so that their number is bounded too.
        self.room = self.room.saturating_sub(file.bytes.len().max(2 << 10));
        self.files.insert(file.path.clone(), file);
    }

    /// Reads what this user can read of a tree. Each path is given with `prefix` in front.
    pub(crate) fn read_tree(&mut self, files: &Files, from: &str, prefix: &str, user: &User) -> Result<(), Error> {
        Ok(files.survey(Path::new(from), user, &mut |seen| {
            let Some(path) = seen.path().to_str().filter(|_| !self.is_full()) else { return false };
            let path = format!("{prefix}{path}");
            if let Some(opened) = seen.open() {
                let executable = opened.metadata().is_ok_and(|found| found.mode() & 0o111 != 0);
                if let Some(file) = File::read(&path, opened, executable, seen.modified()) {
                    self.add(file);
                }
            }
            !BY_PRODUCTS.contains(&file_name(&path))
                && (!is_system(&path) || is_system(from))
                && !["/etc", "/var"].contains(&path.as_str())
        })?)
    }

    /// The files that changed, from a trial's stored copies, of those that `wanted` picks.
    pub(crate) fn of_changes(changes: &Changes, copies: &Path, wanted: impl Fn(&str) -> bool) -> Self {
        let changed: HashSet<&Path> = changes.changed.iter().map(|change| change.path.0.as_path()).collect();
        let mut shelf = Self::new(MAX_BYTES);
        for entry in &changes.entries {
            if !shelf.is_full()
                && matches!(entry.kind, EntryKind::File { .. })
                && changed.contains(&*entry.path.0)
                && let Some(path) = entry.path.0.to_str().filter(|path| wanted(path))
                && let Ok(copy) = std::fs::File::open(copies.join(&path[1..]))
                && let Some(file) = File::read(path, copy, entry.mode & 0o111 != 0, entry.mtime.0)
            {
                shelf.add(file);
            }
        }
        shelf
    }
}

pub(crate) fn stored_files(changes: &Changes, copies: &Path, wanted: impl Fn(&str) -> bool) -> Vec<File> {
    Shelf::of_changes(changes, copies, wanted).into_files()
}

/// What an agent finds in `/solution`.
pub(crate) fn solution_files(agent: Option<&Agent>) -> Result<Shelf, Error> {
    let mut shelf = Shelf::new(MAX_BYTES);
    if let Some(folder) = agent.and_then(Agent::folder) {
        shelf.read_tree(&Files::at(folder)?, "/", "/solution", &User::root())?;
    }
    Ok(shelf)
}
