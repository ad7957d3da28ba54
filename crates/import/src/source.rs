//! The folder of a task to convert: its files, and the problems found so far.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use sealrun_task::{Diagnostic, Severity, decode, read_text};

const MAX_FILES: usize = 20_000;
const MAX_DEPTH: usize = 32;
const MAX_PROBLEMS: usize = 200;
/// Only so much of a file is searched for images, tools and paths.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
const LEFT_OUT: [&str; 3] = [".git", "__pycache__", ".DS_Store"];

pub(crate) struct Source {
    pub(crate) dir: PathBuf,
    pub(crate) real: PathBuf,
    /// Relative to the task. An empty folder ends in `/`.
    pub(crate) files: BTreeSet<String>,
    problems: RefCell<Vec<Diagnostic>>,
}

/// A file of the task, and perhaps a line of it.
pub(crate) struct Location<'a>(pub(crate) &'a str, pub(crate) Option<usize>);

impl<'a> From<&'a str> for Location<'a> {
    fn from(file: &'a str) -> Self {
        Self(file, None)
    }
}

impl Source {
    pub(crate) fn open(dir: &Path) -> Self {
        let real = dir.canonicalize().unwrap_or_else(|_| dir.into());
        let mut source = Self { dir: dir.into(), real, files: BTreeSet::new(), problems: RefCell::default() };
        if let Err(error) = source.list("", 0) {
            source.error("unreadable", "", format!("cannot read the task: {error}"), "mend that, and import it again");
        }
        source
    }

    fn list(&mut self, folder: &str, depth: usize) -> io::Result<()> {
        let before = self.files.len();
        for entry in fs::read_dir(self.dir.join(folder))? {
            let entry = entry?;
            if depth > MAX_DEPTH || self.files.len() >= MAX_FILES {
                return Err(io::Error::other(format!("it has over {MAX_FILES} files, or is over {MAX_DEPTH} deep")));
            }
            let name = entry.file_name().into_string().map_err(|_| io::Error::other("a file's name is not UTF-8"))?;
            let (path, file) = (entry.path(), format!("{folder}{name}"));
            let is_loop =
                |target: &PathBuf| self.dir.join(folder).canonicalize().is_ok_and(|it| it.starts_with(target));
            if LEFT_OUT.contains(&name.as_str()) {
            } else if !path.canonicalize().is_ok_and(|target| target.starts_with(&self.real) && !is_loop(&target)) {
                let message = format!("`{file}` is a link that leads out of the task, nowhere, or round in a loop");
                self.error("bad-link", &*file, message, "put a copy of its target in its place");
            } else if path.is_dir() {
                self.list(&format!("{file}/"), depth + 1)?;
            } else if path.is_file() {
                self.files.insert(file);
            } else {
                self.error("special-file", &*file, format!("`{file}` is neither a file nor a folder"), "remove it");
            }
        }
        if self.files.len() == before && !folder.is_empty() {
            self.files.insert(folder.into());
        }
        Ok(())
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    pub(crate) fn yaml_name(&self) -> &str {
        let find = |name| self.files.iter().find(|file| file.eq_ignore_ascii_case(name));
        find("task.yaml").or_else(|| find("task.yml")).map_or("task.yaml", String::as_str)
    }

    /// The file of the task that a setting names.
    pub(crate) fn named(&self, written: &str, location: Location<'_>) -> Option<String> {
        let written = written.trim().replace('\\', "/");
        let parts = Path::new(&written).components().filter(|part| *part != Component::CurDir);
        let file = parts.collect::<PathBuf>().to_string_lossy().into_owned();
        if self.has(&file) {
            return Some(file);
        }
        let message = format!("`{written}` is not a file in the task's folder");
        self.error("missing-file", location, message, "put it there, and name it by its path from that folder");
        None
    }

    /// The whole of a prompt or a file of settings.
    pub(crate) fn read(&self, file: &str) -> Option<String> {
        read_text(&self.dir.join(file)).map_err(|problem| self.problems.borrow_mut().push(problem)).ok()
    }

    /// The start of a file, to be searched. Empty if it is not there, or is not text.
    pub(crate) fn text(&self, file: &str) -> String {
        let mut bytes = Vec::new();
        if self.has(file) {
            // A file that cannot be read is reported when it is copied.
            let _ =
                fs::File::open(self.dir.join(file)).and_then(|it| it.take(MAX_SEARCHED_BYTES).read_to_end(&mut bytes));
        }
        let text = decode(&bytes);
        if text.contains('\0') { String::new() } else { text.replace("\r\n", "\n") }
    }

    /// The script, and the files beside it that it or they name. One that looks round its own folder gets them all.
    pub(crate) fn used_by(&self, script: &str, never: &[&str]) -> BTreeSet<String> {
        let mut used = BTreeSet::from([script.to_owned()]);
        let mut unread = vec![script.to_owned()];
        while let Some(file) = unread.pop() {
            let text = crate::scripts::code(&self.text(&file));
            let looks_round =
                ["dirname", "BASH_SOURCE", "${0%", "__file__", "*.y", "*.json"].iter().any(|it| text.contains(it));
            let named = |other: &&String| {
                let top = other.split('/').next().unwrap_or(other);
                let is_imported =
                    |module| text.contains(&format!("import {module}")) || text.contains(&format!("{module} import"));
                looks_round || text.contains(top) || top.strip_suffix(".py").is_some_and(is_imported)
            };
            let others = self.files.iter().filter(|other| !used.contains(*other) && !never.contains(&other.as_str()));
            let new: Vec<String> = others.filter(named).cloned().collect();
            unread.extend(new.iter().filter(|file| crate::scripts::is_script(file)).cloned());
            used.extend(new);
        }
        used
    }

    pub(crate) fn error<'a>(
        &self,
        code: &'static str,
        location: impl Into<Location<'a>>,
        message: impl Into<String>,
        hint: &str,
    ) {
        self.add(Severity::Error, code, &location.into(), message.into(), hint);
    }

    pub(crate) fn warn<'a>(
        &self,
        code: &'static str,
        location: impl Into<Location<'a>>,
        message: impl Into<String>,
        hint: &str,
    ) {
        self.add(Severity::Warning, code, &location.into(), message.into(), hint);
    }

    fn add(&self, severity: Severity, code: &'static str, location: &Location<'_>, message: String, hint: &str) {
        let file = if location.0.is_empty() { self.dir.clone() } else { self.dir.join(location.0) };
        let problem =
            Diagnostic { severity, code, message, file, line: location.1, column: None, hint: Some(hint.into()) };
        let mut problems = self.problems.borrow_mut();
        if problems.iter().filter(|known| known.severity == severity).count() < MAX_PROBLEMS
            && !problems.contains(&problem)
        {
            problems.push(problem);
        }
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.problems.borrow().iter().any(|problem| problem.severity == Severity::Error)
    }

    /// The warnings so far, each on one line.
    pub(crate) fn remarks(&self) -> Vec<String> {
        self.problems.borrow().iter().map(|problem| format!("{}: {}", problem.code, problem.message)).collect()
    }

    /// The errors and the warnings.
    pub(crate) fn finish(&self) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
        self.problems.take().into_iter().partition(|problem| problem.severity == Severity::Error)
    }
}
