//! A sound task in a temporary folder, and the edits that tests make to it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sealrun_task::{Loaded, Severity, Task, load};

/// Five lines, ending inside `[environment]`.
pub(crate) const SOUND: &str = "artifacts = [\"/app\"]\n[verifier]\nenvironment_mode = \"separate\"\n\
                                [environment]\nnetwork_mode = \"no-network\"\n";
pub(crate) const SCRIPT: &str = "#!/bin/bash\ntrue\n";

#[derive(Debug, Clone, Copy)]
pub(crate) enum Edit<'a> {
    /// Adds to task.toml, from line 6.
    Append(&'a str),
    Replace(&'a str, &'a str),
    /// Writes a file with mode 0700.
    Write(&'a str, &'a str),
    /// Writes a file with mode 0600.
    Data(&'a str, &'a [u8]),
    Remove(&'a str),
    /// A link, and its target.
    Link(&'a str, &'a str),
    Pipe(&'a str),
}

pub(crate) struct Fixture {
    pub(crate) scratch: tempfile::TempDir,
    pub(crate) dir: PathBuf,
}

impl Fixture {
    pub(crate) fn empty() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().canonicalize().unwrap().join("demo");
        fs::create_dir(&dir).unwrap();
        Self { scratch, dir }
    }

    pub(crate) fn new(edits: &[Edit<'_>]) -> Self {
        let sound = [
            Edit::Write("task.toml", SOUND),
            Edit::Write("instruction.md", "Do it.\n"),
            Edit::Write("environment/Dockerfile", "FROM base\n"),
            Edit::Write("tests/test.sh", SCRIPT),
            Edit::Write("solution/solve.sh", SCRIPT),
        ];
        Self::empty().with(&sound).with(edits)
    }

    pub(crate) fn with(self, edits: &[Edit<'_>]) -> Self {
        let config = || fs::read_to_string(self.dir.join("task.toml")).unwrap();
        for edit in edits {
            match *edit {
                Edit::Append(text) => self.write("task.toml", (config() + text).as_bytes(), 0o600),
                Edit::Replace(old, new) => self.write("task.toml", config().replace(old, new).as_bytes(), 0o600),
                Edit::Write(file, text) => self.write(file, text.as_bytes(), 0o700),
                Edit::Data(file, bytes) => self.write(file, bytes, 0o600),
                Edit::Remove(file) => drop(self.clear(file)),
                Edit::Link(file, target) => symlink(target, self.clear(file)).unwrap(),
                Edit::Pipe(file) => {
                    assert!(std::process::Command::new("mkfifo").arg(self.clear(file)).status().unwrap().success());
                }
            }
        }
        self
    }

    fn clear(&self, file: &str) -> PathBuf {
        let path = self.dir.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        path
    }

    fn write(&self, file: &str, bytes: &[u8], mode: u32) {
        let path = self.clear(file);
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    pub(crate) fn load(&self) -> Loaded {
        let loaded = load(&self.dir);
        let has_error = loaded.diagnostics.iter().any(|found| found.severity == Severity::Error);
        assert_eq!(loaded.task.is_none(), has_error, "{loaded:#?}");
        loaded
    }

    #[track_caller]
    pub(crate) fn task(&self) -> Task {
        let loaded = self.load();
        loaded.task.unwrap_or_else(|| panic!("{:#?}", loaded.diagnostics))
    }
}

pub(crate) fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Each expectation is the start of `SEVERITY CODE FILE:LINE:COLUMN`, then perhaps ` ~ ` and a part of the text.
#[track_caller]
pub(crate) fn assert_reports(edits: &[Edit<'_>], expected: &[&str]) {
    let fixture = Fixture::new(edits);
    let found: Vec<_> = fixture.load().diagnostics.into_iter().map(|found| describe(found, &fixture.dir)).collect();
    let matches = |(found, expected): (&String, &&str)| {
        let (start, part) = expected.split_once(" ~ ").unwrap_or((expected, ""));
        found.starts_with(start) && found.contains(part)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(matches), "{edits:?}\ngave {found:#?}");
}

fn describe(found: sealrun_task::Diagnostic, dir: &Path) -> String {
    let documented = include_str!("../../../../docs/task-format.md").contains(&format!("`{}`", found.code));
    assert!(documented, "{} is not in docs/task-format.md", found.code);
    let file = found.file.strip_prefix(dir).unwrap().display();
    let (line, column, hint) = (found.line.unwrap_or(0), found.column.unwrap_or(0), found.hint.unwrap_or_default());
    format!("{:?} {} {file}:{line}:{column} {}; {hint}", found.severity, found.code, found.message)
}
