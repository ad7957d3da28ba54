//! The files that an agent added, modified and deleted.

use std::collections::HashMap;
use std::path::Path;

use sealrun_record::names::{CHANGES, CHANGES_INDEX};
use sealrun_record::{Change, ChangeKind, Changes as Index, EntryKind};

use super::logs;
use super::parts::{self, Label, capped};
use super::trial::Limits;
use crate::confined;

/// The runner stores up to 100,000 names.
const MOST_INDEX_MIB: u64 = 64;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) files: Vec<ChangedFile>,
    pub(super) notes: Vec<String>,
}

pub(super) struct ChangedFile {
    pub(super) change: Label,
    pub(super) path: String,
    pub(super) detail: String,
    /// The file as the agent left it.
    pub(super) text: Option<String>,
}

impl Changes {
    /// `None` if the trial's folder records none, as Harbor's never do.
    pub(super) fn read(dir: &Path, limits: Limits) -> Option<Self> {
        let index = match confined::read(dir, CHANGES_INDEX, MOST_INDEX_MIB) {
            Err(error) if confined::is_absent(&error) => return None,
            read => read.and_then(|bytes| Ok(serde_json::from_slice::<Index>(&bytes)?)),
        };
        Some(index.map_or_else(
            |error| Self { files: Vec::new(), notes: vec![format!("{CHANGES_INDEX} cannot be read: {error}")] },
            |index| Self::new(dir, &index, limits),
        ))
    }

    fn new(dir: &Path, index: &Index, limits: Limits) -> Self {
        let entries: HashMap<&Path, &EntryKind> =
            index.entries.iter().map(|entry| (entry.path.0.as_path(), &entry.kind)).collect();
        let mut changed: Vec<&Change> = index.changed.iter().collect();
        changed.sort_by_key(|change| is_by_product(&change.path.0));
        let mut left = limits.section_bytes;
        let file = |change: &&Change| {
            let path = change.path.0.as_path();
            let mut text = None;
            let detail = match entries.get(path) {
                Some(EntryKind::File { size }) if left == 0 => format!("{}, past the limit", parts::size(*size)),
                Some(EntryKind::File { size }) => {
                    let copy = path.strip_prefix("/").map(|inner| Path::new(CHANGES).join(inner));
                    text = copy.ok().and_then(|copy| logs::text(dir, copy, limits.text_bytes));
                    let is_binary = text.take_if(|text| text.contains('\0')).is_some();
                    left = left.saturating_sub(text.as_ref().map_or(0, String::len));
                    parts::size(*size) + if is_binary { ", binary" } else { "" }
                }
                Some(EntryKind::Link { target } | EntryKind::HardLink { target }) => {
                    format!("a link to {}", target.0.display())
                }
                Some(EntryKind::Directory { .. }) => "directory".into(),
                Some(EntryKind::Fifo) => "fifo".into(),
                Some(EntryKind::Socket) => "socket".into(),
                Some(EntryKind::Deleted) | None => String::new(),
            };
            let change = match change.change {
                ChangeKind::Added => Label::new("added", "pill good", None),
                ChangeKind::Modified => Label::new("modified", "pill warn", None),
                ChangeKind::Deleted => Label::new("deleted", "pill bad", None),
            };
            ChangedFile { change, path: path.display().to_string(), detail, text }
        };
        let files: Vec<_> = changed.iter().take(limits.files).map(file).collect();
        let cut = (!index.complete).then(|| "The changes were too large to store in full.".to_owned());
        Self { notes: capped(files.len(), changed.len(), "changes").into_iter().chain(cut).collect(), files }
    }
}

/// Caches and installed packages, which come after the agent's own work.
fn is_by_product(path: &Path) -> bool {
    const FOLDERS: &str =
        "__pycache__ .pytest_cache .git .cache .npm node_modules site-packages dist-packages target .venv";
    ["/usr", "/var", "/tmp", "/root", "/logs"].iter().any(|top| path.starts_with(top))
        || path.iter().any(|part| FOLDERS.split(' ').any(|folder| part == folder))
}
