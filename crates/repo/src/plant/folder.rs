//! The files of a planted task, written beside their place and moved there once the task has proved itself.

use std::fmt::Write;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealrun_app::FileRoles;
use sealrun_app::checkout::{Checkout, Mode};
use sealrun_host::{Claim, Claims};
use sealrun_runner::Error;
use sealrun_task::{APP_FOLDER, App};

use super::fix::Edit;

const GRADER: [(&str, &str); 4] = [
    ("tests/test.sh", include_str!("../../assets/test.sh")),
    ("tests/results.awk", include_str!("../../assets/results.awk")),
    ("tests/verdict.awk", include_str!("../../assets/verdict.awk")),
    ("tests/sealrun_report.py", include_str!("../../assets/sealrun_report.py")),
];
/// What the grader needs beyond the tests' own time.
const GRADER_SECONDS: u64 = 120;
const LINE_WIDTH: usize = 116;

/// A task that has yet to prove itself, in a hidden folder that goes when this is dropped.
pub(super) struct Draft {
    folder: Claim,
    destination: PathBuf,
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.folder.path());
    }
}

fn drafts_in(folder: &Path) -> Claims {
    Claims::in_folder(folder).with_prefix(".planting-")
}

/// Removes the drafts that a killed `plant` left in `folder`, and spares those of one that is running.
pub(super) fn sweep_drafts(folder: &Path) {
    drafts_in(folder).remove_abandoned_folders();
}

/// What task.toml says beyond what follows from the app.
pub(super) struct Settings<'a> {
    /// The app's file, from the task's folder.
    pub(super) app: &'a Path,
    /// `None` where the app's branches say it.
    pub(super) start: Option<&'a str>,
    pub(super) fixed: Option<&'a str>,
    /// The files that the fix changes.
    pub(super) files: &'a [PathBuf],
    pub(super) origin: &'a str,
    pub(super) test_seconds: u64,
}

/// A TOML string.
pub(super) fn string(text: &str) -> String {
    serde_json::json!(text).to_string().replace('\u{7f}', "\\u007f")
}

/// One word for the shell. What is not plain text is made by `printf`, since a script's line ends may be rewritten.
fn quote(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains(|c: char| c.is_control() && c != '\n') => {
            shlex::try_quote(text).expect("NUL is a control code").into_owned()
        }
        _ => bytes.iter().fold("\"$(printf '".to_owned(), |all, byte| all + &format!("\\{byte:03o}")) + "')\"",
    }
}

impl Draft {
    /// `destination` is absolute, and its parent exists.
    pub(super) fn beside(destination: &Path) -> Result<Self, Error> {
        let parent = destination.parent().unwrap_or(destination);
        let folder =
            drafts_in(parent).add_unique_folder().map_err(|error| Error::io("write in", parent)(error.into()))?;
        Ok(Self { folder, destination: destination.into() })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.path().join(name);
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        let written = create(&path).and_then(|_| fs::write(&path, text));
        written
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .map_err(Error::io("write", &path))
    }

    pub(super) fn write_grader(&self) -> Result<(), Error> {
        GRADER.iter().try_for_each(|(name, text)| self.write(name, text))
    }

    /// Stores the new files in `folder/files`, with a script that puts them in place whatever is there by then.
    pub(super) fn write_edits(
        &self,
        checkout: &Checkout,
        edits: &[Edit],
        script: &str,
        about: &str,
    ) -> Result<(), Error> {
        let folder = Path::new(script).parent().unwrap_or(Path::new(""));
        let (mut blobs, mut text) = (checkout.blobs()?, format!("#!/bin/sh\n# {about}\n"));
        let word = |path: &Path| quote(path.as_os_str().as_bytes());
        let place = |edit: &Edit| Path::new(APP_FOLDER).join(&edit.change.path);
        for edit in edits {
            let _ = writeln!(text, "rm -rf {}", word(&place(edit)));
        }
        for (edit, entry) in edits.iter().filter_map(|edit| Some((edit, edit.change.new.as_ref()?))) {
            let (place, stored) = (place(edit), folder.join("files").join(&edit.change.path));
            let _ = write!(text, "mkdir -p {} && ", word(place.parent().unwrap_or(&place)));
            if entry.mode == Mode::Link {
                let _ = writeln!(text, "ln -s -- {} {}", quote(&blobs.read(entry)?), word(&place));
                continue;
            }
            let copy = self.path().join(&stored);
            if entry.mode == Mode::Submodule {
                let _ = writeln!(text, "mkdir {}", word(&place));
                continue;
            }
            let mut file = create(&copy).map_err(Error::io("write", &copy))?;
            blobs.with(entry, |contents| io::copy(contents, &mut file))?;
            let mode = if entry.mode == Mode::Program { 755 } else { 644 };
            let _ = writeln!(text, "cp {} {1} && chmod {mode} {1}", word(&Path::new("/").join(stored)), word(&place));
        }
        self.write(script, &text)
    }

    pub(super) fn write_settings(&self, app: &App, settings: &Settings<'_>) -> Result<(), Error> {
        let mut withheld = vec![String::new()];
        for pattern in FileRoles::of(app).withheld().iter().map(|pattern| format!(" {},", string(pattern))) {
            match withheld.last_mut() {
                Some(line) if line.len() + pattern.len() < LINE_WIDTH => *line += &pattern,
                _ => withheld.push(pattern),
            }
        }
        let commit =
            |key: &str, name: Option<&str>| name.map(|name| format!("{key} = {}\n", string(name))).unwrap_or_default();
        let files: Vec<String> = settings.files.iter().map(|path| string(&path.to_string_lossy())).collect();
        let text = format!(
            "[metadata]\nplanted_from = \"{origin}\"\n\n[sealrun]\napp = {app}\n{start}{fixed}defect_files = [{files}]\n\n\
             [environment]\nnetwork_mode = \"no-network\"\nbuild_timeout_sec = 3600\n\n\
             [agent]\ntimeout_sec = 1800\n\n\
             [verifier]\nenvironment_mode = \"separate\"\ntimeout_sec = {grader}\n\
             env = {{ SEALRUN_TEST_SECONDS = \"{tests}\" }}\n\n\
             # The grader takes the agent's code. For tests and their settings it keeps the repository's own.\n\
             [[artifacts]]\nsource = \"{APP_FOLDER}\"\nexclude = [\n   {withheld}\n]\n",
            app = string(&settings.app.to_string_lossy()),
            start = commit("ref", settings.start),
            fixed = commit("fix", settings.fixed),
            origin = settings.origin,
            files = files.join(", "),
            grader = settings.test_seconds + GRADER_SECONDS,
            tests = settings.test_seconds,
            withheld = withheld.join("\n   "),
        );
        self.write("task.toml", &text)
    }

    /// Moves the task to its place. Whatever the author has put there stays.
    pub(super) fn publish(self) -> Result<(), Error> {
        let to = &self.destination;
        let moved = if to.exists() {
            fs::read_dir(self.path()).and_then(|mut entries| {
                entries.try_for_each(|entry| {
                    let (from, place) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
                    if place.exists() { Ok(()) } else { fs::rename(from, place) }
                })
            })
        } else {
            fs::rename(self.path(), to)
        };
        moved.map_err(Error::io("write", to))
    }
}

/// The commits that the task in `dir` was planted from, if its task.toml says.
pub(super) fn planted_from(dir: &Path) -> Option<String> {
    let settings: toml::Table = sealrun_task::read_text(&dir.join("task.toml")).ok()?.parse().ok()?;
    settings.get("metadata")?.get("planted_from")?.as_str().map(String::from)
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path))
}

/// The way from a folder to a file. Both are absolute, with no link in them.
pub(super) fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(one, other)| one == other).count();
    let up = from.components().skip(shared).map(|_| std::path::Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_to_the_app_is_relative() {
        for (from, to, way) in
            [("/a/tasks/t", "/a/tasks/app.toml", "../app.toml"), ("/a/t", "/b/app.toml", "../../b/app.toml")]
        {
            assert_eq!(relative(Path::new(from), Path::new(to)), Path::new(way));
        }
    }

    #[test]
    fn the_grader_reads_the_usual_runners_outputs() {
        let cases = [
            (
                "=== RUN   TestA\nx--- PASS: TestA (0.1s)\n=== RUN   TestB\nFAIL\tm/p\t0.1s",
                "pass m/p.TestA\nfail m/p.TestB\n",
            ),
            (
                "test a::b ... ok\ntest l.rs - f (line 3) ... FAILED\ntest c ... ignored",
                "pass a::b\nfail l.rs - f\nfail c\n",
            ),
            ("ok 1 - adds\n    not ok 2 - inner\nok 3 - later # SKIP", "pass adds\nfail inner\nfail later # SKIP\n"),
            (
                "  \u{1b}[32m✔\u{1b}[0m adds (1.5ms)\r\n  ✖ fails (2 ms)\n✓ twice\n✕ twice",
                "pass adds\nfail fails\nfail twice\n",
            ),
        ];
        let junit =
            "testcase classname=\"A\" name=\"b\"/>\ntestcase name=\"c\" classname=\"A\">\nfailure/>\n/testcase>";
        let cases = cases.map(|(log, results)| ("output", log, results));
        for (source, log, results) in cases.into_iter().chain([("junit", junit, "pass A.b\nfail A.c\n")]) {
            for awk in ["awk", "busybox awk"] {
                let script =
                    format!("printf %s \"$0\" | LC_ALL=C {awk} -v status=1 -f assets/results.awk source={source} -");
                let read = std::process::Command::new("sh").args(["-c", &script, log]).output().unwrap();
                let wanted = format!("{results}fail the test command\n");
                assert_eq!(String::from_utf8_lossy(&read.stdout), wanted, "{}", String::from_utf8_lossy(&read.stderr));
            }
        }
    }
}
