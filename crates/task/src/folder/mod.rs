//! The files of a task: which must be there, and what their absence means.

pub(crate) mod cluster;
pub(crate) mod contents;
pub(crate) mod image;
pub(crate) mod instruction;
pub(crate) mod repository;
pub(crate) mod solutions;
pub(crate) mod steps;

use std::path::{Path, PathBuf};

use crate::diagnostic::{Diagnostic, Location, Problems};
use crate::discover::sorted_names;
use crate::text::quote_path;

/// A task's folder. Paths given to its methods are relative to it.
pub(crate) struct Folder<'a> {
    /// Absolute, with links resolved.
    pub(crate) root: &'a Path,
    /// The folder of the version that is being loaded, likewise.
    pub(crate) version: Option<&'a Path>,
    pub(crate) problems: &'a Problems,
}

impl Folder<'_> {
    /// The folder that `file` is read from: the version's if that replaces it, else the task's.
    pub(crate) fn home(&self, file: impl AsRef<Path>) -> &Path {
        self.version.filter(|version| crate::version::replaces(version, file.as_ref())).unwrap_or(self.root)
    }

    pub(crate) fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.home(&file).join(file)
    }

    /// Whether anything has this name, even a link that leads nowhere.
    pub(crate) fn has(&self, file: impl AsRef<Path>) -> bool {
        self.path(file).symlink_metadata().is_ok()
    }

    pub(crate) fn has_file(&self, file: impl AsRef<Path>) -> bool {
        self.path(file).is_file()
    }

    /// Reports `file` unless it is a regular file.
    pub(crate) fn require(&self, file: impl AsRef<Path>, code: &'static str, hint: &str) -> bool {
        let found = self.has_file(&file);
        if !found {
            self.problems.add(self.missing(file.as_ref(), code, hint));
        }
        found
    }

    /// The error for a file that is not there. A file that was probably meant replaces the hint.
    pub(crate) fn missing(&self, file: &Path, code: &'static str, hint: &str) -> Diagnostic {
        let state = if self.has(file) { "is not a regular file" } else { "is missing" };
        let error = Location::file(file).error(code, format!("{} {state}", quote_path(file)));
        match self.misnamed(file) {
            Some(found) => error.hint(rename_hint(&found, file)),
            None => error.hint(hint),
        }
    }

    /// A path that differs from `file` only in letter case, or by the `.txt` that Notepad adds.
    pub(crate) fn misnamed(&self, file: &Path) -> Option<PathBuf> {
        let mut found = PathBuf::new();
        for part in file {
            if self.has(found.join(part)) {
                found.push(part);
            } else {
                let mut saved_as_text = part.to_owned();
                saved_as_text.push(".txt");
                let mut names = sorted_names(&self.path(&found)).ok()?.into_iter();
                found.push(
                    names.find(|name| name.eq_ignore_ascii_case(part) || name.eq_ignore_ascii_case(&saved_as_text))?,
                );
            }
        }
        (found != file).then_some(found)
    }

    /// Warns of an optional file that is there under a name that nothing reads.
    pub(crate) fn warn_ignored(&self, found: &Path, meant: &Path) {
        let warning = Location::file(found).warning("ignored-file", format!("{} is ignored", quote_path(found)));
        self.problems.add(warning.hint(rename_hint(found, meant)));
    }
}

fn rename_hint(found: &Path, meant: &Path) -> String {
    format!("rename {} to {}; the name must match exactly", quote_path(found), quote_path(meant))
}
