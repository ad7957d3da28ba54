//! The tables of task.toml or app.toml, with their positions.
//!
//! There is no list of known keys. A key is known because a reader asked for it, so adding one is a single call to
//! [`Table::get`]. A reader must therefore ask for all its keys every time, even when its table is absent.
//! A new key also goes into `schema`, or a test fails.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use toml::de::DeTable;

use super::value::Value;
use crate::diagnostic::{Location, MAX_DIAGNOSTICS, Problems};
use crate::spelling::{fold, nearest};
use crate::text::{self, quote};

pub(crate) const FILE: &str = "task.toml";
/// The task's file, as seen from one of its versions.
pub(crate) const FILE_OF_TASK: &str = "../../task.toml";

pub(super) struct Document<'a> {
    file: &'a Path,
    pub(super) text: &'a str,
    /// Where a version's text starts, when it follows its task's.
    pub(super) seam: usize,
    pub(super) problems: &'a Problems,
    /// The keys asked for, by the dotted path of their table.
    known: RefCell<BTreeMap<String, BTreeSet<&'static str>>>,
    /// The keys present: the path of the table, the key, and its offset.
    present: RefCell<Vec<(String, String, usize)>>,
}

impl<'a> Document<'a> {
    pub(super) fn new(file: &'a Path, text: &'a str, problems: &'a Problems) -> Self {
        Self { file, text, seam: 0, problems, known: RefCell::default(), present: RefCell::default() }
    }

    pub(super) fn place(&self, offset: usize) -> Location {
        let (file, start) = if offset < self.seam { (Path::new(FILE_OF_TASK), 0) } else { (self.file, self.seam) };
        let (line, column) = text::position(&self.text[start..], offset - start);
        Location::at(file, line, column)
    }

    /// Whether a dotted path lies outside Harbor's format, whose leniency then need not be copied.
    pub(super) fn is_ours(&self, path: &str) -> bool {
        self.file != Path::new(FILE) || path.split('.').next() == Some("sealrun")
    }

    #[cfg(test)]
    pub(super) fn known_keys(&self, path: &str) -> BTreeSet<&'static str> {
        self.known.borrow().get(path).cloned().unwrap_or_default()
    }

    /// Reports the keys that no reader asked for. It runs last, when the keys of every table are known.
    pub(super) fn report_unknown_keys(&self) {
        let known = self.known.borrow();
        let present = self.present.borrow();
        let is_known = |path: &str, key: &str| known.get(path).is_some_and(|keys| keys.contains(key));
        let unknown = present.iter().filter(|(path, key, _)| !is_known(path, key));
        let (ours, others): (Vec<_>, Vec<_>) = unknown.partition(|(path, ..)| self.is_ours(path));
        for (path, key, offset) in [ours, others].iter().flat_map(|keys| keys.iter().take(MAX_DIAGNOSTICS + 1)) {
            let place = self.place(*offset);
            let message = format!("unknown key {} {}", quote(key), location(path));
            let diagnostic = if self.is_ours(path) {
                place.error("unknown-key", message)
            } else {
                place.warning("unknown-key", format!("{message} is ignored"))
            };
            self.problems.add(diagnostic.hint(suggest(&known, path, key, self.is_ours(path))));
        }
    }
}

fn location(path: &str) -> String {
    if path.is_empty() { "at the top level".to_owned() } else { format!("in [{path}]") }
}

fn suggest(known: &BTreeMap<String, BTreeSet<&'static str>>, path: &str, key: &str, is_ours: bool) -> String {
    let keys_of = |path: &str| known.get(path).into_iter().flatten().copied();
    let moved = |home: &str, key: &str| {
        let detail = if home.is_empty() { ", above the first table" } else { "" };
        format!("did you mean `{key}` {}{detail}?", location(home))
    };
    let folded = fold(key);
    let spelled_in = |path: &str| keys_of(path).find(|known| fold(known) == folded);
    if let Some(meant) = spelled_in(path) {
        return format!("did you mean `{meant}`?");
    }
    let homes = ["sealrun", "", "environment", "verifier", "agent", "task"];
    if let Some((home, meant)) = homes.iter().find_map(|home| Some((home, spelled_in(home)?))) {
        return moved(home, meant);
    }
    if let Some(meant) = nearest(key, keys_of(path)) {
        return format!("did you mean `{meant}`?");
    }
    match nearest(key, keys_of("sealrun")) {
        Some(meant) => moved("sealrun", meant),
        None if is_ours => format!("the keys are {}", keys_of(path).collect::<Vec<_>>().join(", ")),
        None => "remove it, or move it to [metadata], which takes any key".to_owned(),
    }
}

/// A table with a fixed set of keys. An absent one reads as empty.
pub(super) struct Table<'a> {
    document: &'a Document<'a>,
    path: String,
    entries: Option<&'a DeTable<'a>>,
    offset: usize,
}

impl<'a> Table<'a> {
    pub(super) fn new(
        document: &'a Document<'a>,
        path: String,
        entries: Option<&'a DeTable<'a>>,
        offset: usize,
    ) -> Self {
        let keys = entries.into_iter().flat_map(DeTable::keys);
        document
            .present
            .borrow_mut()
            .extend(keys.map(|key| (path.clone(), key.get_ref().to_string(), key.span().start)));
        Self { document, path, entries, offset }
    }

    pub(super) fn is_present(&self) -> bool {
        self.entries.is_some()
    }

    pub(super) fn problems(&self) -> &'a Problems {
        self.document.problems
    }

    /// The table's header, or the start of the file if it has none.
    pub(super) fn place(&self) -> Location {
        self.document.place(self.offset)
    }

    pub(super) fn get(&self, key: &'static str) -> Option<Value<'a>> {
        self.document.known.borrow_mut().entry(self.path.clone()).or_default().insert(key);
        let (name, value) = self.entries?.get_key_value(key)?;
        Some(Value::new(self.document, self.child_path(key), value, name.span().start))
    }

    /// Reads an optional key. A bad value is reported and reads as absent.
    pub(super) fn read<T>(&self, key: &'static str, read: impl FnOnce(&Value<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Reads a key that the table must have if the table is there at all.
    pub(super) fn require<T>(&self, key: &'static str, read: impl FnOnce(&Value<'a>) -> Option<T>) -> Option<T> {
        let value = self.get(key);
        if value.is_none() && self.is_present() {
            let table = if self.path.is_empty() { "the file".into() } else { format!("[{}]", self.path) };
            self.problems().add(self.place().error("missing-key", format!("{table} needs the key `{key}`")));
        }
        read(&value?)
    }

    pub(super) fn table(&self, key: &'static str) -> Self {
        self.read(key, Value::table).unwrap_or_else(|| Self::new(self.document, self.child_path(key), None, 0))
    }

    /// The tables of a list such as `[[steps]]`.
    pub(super) fn tables(&self, key: &'static str) -> Vec<Self> {
        self.read(key, |list| list.list(Value::table)).unwrap_or_default()
    }

    fn child_path(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }
}
