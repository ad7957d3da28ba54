//! A change to a task's files, which keeps each file's byte-order mark, line ends and mode.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const BYTE_ORDER_MARK: char = '\u{FEFF}';

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FileEdit {
    /// From the task's folder.
    path: &'static str,
    /// `None` for a new file.
    old: Option<String>,
    new: String,
}

impl FileEdit {
    /// `change` gets and gives text with LF line ends. `None` if it gives none, or if this is no plain UTF-8 file: a
    /// link may lead to a file that other tasks share.
    pub(super) fn changing(
        task: &Path,
        path: &'static str,
        change: impl FnOnce(&str) -> Option<String>,
    ) -> Option<Self> {
        let file = task.join(path);
        let is_linked = file.ancestors().take_while(|above| *above != task).any(Path::is_symlink);
        let old = std::fs::read_to_string(file).ok().filter(|_| !is_linked)?;
        let text = old.trim_start_matches(BYTE_ORDER_MARK);
        let is_crlf = text.contains('\n') && text.matches('\n').count() == text.matches("\r\n").count();
        let mut new = change(&if is_crlf { text.replace("\r\n", "\n") } else { text.into() })?;
        if is_crlf {
            new = new.replace('\n', "\r\n");
        }
        if old.starts_with(BYTE_ORDER_MARK) {
            new.insert(0, BYTE_ORDER_MARK);
        }
        Some(Self { path, old: Some(old), new })
    }

    pub(super) fn adding(path: &'static str, text: &str) -> Self {
        Self { path, old: None, new: text.into() }
    }

    pub(super) fn is_new_file(&self) -> bool {
        self.old.is_none()
    }

    /// A new file is only named, since it is one of sealrun's own.
    pub(super) fn diff(&self) -> String {
        let Some(old) = &self.old else { return format!("Adds {}\n", self.path) };
        let diff = similar::TextDiff::from_lines(
            old.trim_start_matches(BYTE_ORDER_MARK),
            self.new.trim_start_matches(BYTE_ORDER_MARK),
        );
        diff.unified_diff()
            .context_radius(2)
            .header(&format!("a/{}", self.path), &format!("b/{}", self.path))
            .to_string()
    }

    /// Whether the file is still as it was when the edit was made.
    pub(super) fn fits(&self, task: &Path) -> bool {
        std::fs::read_to_string(task.join(self.path)).ok() == self.old
    }

    /// The file is replaced in one step, so that a kill cannot leave half of it.
    pub(super) fn apply(&self, task: &Path) -> io::Result<()> {
        let (file, spare) = (task.join(self.path), task.join(format!("{}.sealrun-new", self.path)));
        let mode = file.metadata().map_or(PermissionsExt::from_mode(0o755), |found| found.permissions());
        std::fs::write(&spare, &self.new)?;
        std::fs::set_permissions(&spare, mode)?;
        std::fs::rename(spare, file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_keeps_its_mark_line_ends_and_mode() {
        let task = tempfile::tempdir().unwrap();
        let file = task.path().join("a.sh");
        std::fs::write(&file, "\u{FEFF}one\r\ntwo\r\n").unwrap();
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
        let edit = FileEdit::changing(task.path(), "a.sh", |text| Some(text.replace("one\n", "one\nmore\n"))).unwrap();
        edit.apply(task.path()).unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "\u{FEFF}one\r\nmore\r\ntwo\r\n");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert!(!edit.fits(task.path()));
    }

    #[test]
    fn a_link_is_not_edited() {
        let task = tempfile::tempdir().unwrap();
        std::fs::write(task.path().join("shared.sh"), "one\n").unwrap();
        std::os::unix::fs::symlink("shared.sh", task.path().join("a.sh")).unwrap();
        assert_eq!(FileEdit::changing(task.path(), "a.sh", |text| Some(text.into())), None);
    }
}
