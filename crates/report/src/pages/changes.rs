//! The files that an agent added, modified and deleted.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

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

#[derive(Deserialize)]
struct Index {
    changed: Vec<Change>,
    entries: Vec<Entry>,
    complete: bool,
}

#[derive(Deserialize)]
struct Change {
    path: Name,
    change: String,
}

#[derive(Deserialize)]
struct Entry {
    path: Name,
    #[serde(rename = "type")]
    kind: String,
    size: Option<u64>,
    target: Option<Name>,
}

/// A path that need not be UTF-8.
#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl Name {
    fn path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

impl Changes {
    /// `None` if the trial's folder records none, as Harbor's never do.
    pub(super) fn read(dir: &Path, limits: Limits) -> Option<Self> {
        let index = match confined::read(dir, "changes.json", MOST_INDEX_MIB) {
            Err(error) if confined::is_absent(&error) => return None,
            read => read.and_then(|bytes| Ok(serde_json::from_slice::<Index>(&bytes)?)),
        };
        Some(index.map_or_else(
            |error| Self { files: Vec::new(), notes: vec![format!("changes.json cannot be read: {error}")] },
            |index| Self::new(dir, &index, limits),
        ))
    }

    fn new(dir: &Path, index: &Index, limits: Limits) -> Self {
        let entries: HashMap<&Name, &Entry> = index.entries.iter().map(|entry| (&entry.path, entry)).collect();
        let mut changed: Vec<_> = index.changed.iter().map(|change| (change.path.path(), change)).collect();
        changed.sort_by_key(|(path, _)| is_by_product(path));
        let mut left = limits.section_bytes;
        let file = |(path, change): &(PathBuf, &Change)| {
            let (mut detail, mut text) = (String::new(), None);
            match entries.get(&change.path) {
                Some(Entry { size: Some(size), .. }) => {
                    detail = parts::size(*size);
                    let read = (left > 0).then(|| {
                        logs::text(dir, Path::new("changes").join(path.strip_prefix("/").ok()?), limits.text_bytes)
                    });
                    match read {
                        None => detail.push_str(", past the limit"),
                        Some(Some(binary)) if binary.contains('\0') => detail.push_str(", binary"),
                        Some(read) => text = read,
                    }
                    left = left.saturating_sub(text.as_ref().map_or(0, String::len));
                }
                Some(Entry { target: Some(target), .. }) => detail = format!("a link to {}", target.path().display()),
                Some(Entry { kind, .. }) if kind != "deleted" => detail.clone_from(kind),
                _ => {}
            }
            let tone = match change.change.as_str() {
                "added" => "pill good",
                "deleted" => "pill bad",
                _ => "pill warn",
            };
            ChangedFile {
                change: Label::new(&change.change, tone, None),
                path: path.display().to_string(),
                detail,
                text,
            }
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
