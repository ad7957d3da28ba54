//! Finding runs and audits on disk, and telling cheaply whether one has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sealrun_record::names::{RESULT, TRIALS};

use crate::sources::{FOREIGN, MOST_DEPTH, RECORDS};

/// The path itself if it is a source, and otherwise the sources in it.
pub(super) fn sources(path: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    search(path, 0, &mut found);
    found
}

fn search(path: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if path.is_file() || holds(path, &RECORDS) {
        return found.push(path.into());
    }
    let inner = if depth < MOST_DEPTH && !holds(path, &FOREIGN) { folders(path) } else { Vec::new() };
    // An audit writes its record last. Until then it is a folder of tasks that have trials and no plan.
    if inner.iter().any(|task| task.join(TRIALS).is_dir() && !holds(task, &RECORDS)) {
        return found.push(path.into());
    }
    for folder in inner {
        search(&folder, depth + 1, found);
    }
}

/// A number that changes when a record in these sources is written or removed.
pub(super) fn fingerprint(sources: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for source in sources {
        note(source, &mut hasher);
        walk(source, 0, &mut hasher);
    }
    hasher.finish()
}

fn walk(folder: &Path, depth: usize, hasher: &mut DefaultHasher) {
    if note(&folder.join(RESULT), hasher) && depth > 0 {
        return;
    }
    for record in RECORDS {
        note(&folder.join(record), hasher);
    }
    if depth < MOST_DEPTH && !holds(folder, &FOREIGN) {
        for inner in folders(folder) {
            walk(&inner, depth + 1, hasher);
        }
    }
}

fn note(file: &Path, hasher: &mut DefaultHasher) -> bool {
    let found = file.metadata().ok().filter(std::fs::Metadata::is_file);
    found.map(|it| (file, it.ino(), it.len(), it.mtime(), it.mtime_nsec()).hash(hasher)).is_some()
}

fn holds(folder: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| folder.join(name).is_file())
}

/// Links and hidden folders are left out.
fn folders(path: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    let entries = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    let entries = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.sort_unstable();
    folders
}
