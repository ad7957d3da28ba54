//! Lists a folder of a task as a sandbox should see it.
//!
//! Loading and staging share this one walk, so a task that loads cleanly can also be staged.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::diagnostic::{Diagnostic, Location};
use crate::discover::sorted_names;
use crate::script::ENTRY_SCRIPTS;
use crate::text::{self, excerpt, quote_path};

const IGNORE_FILE: &str = ".harborignore";
const MAX_PATTERNS: usize = 1000;
const MAX_DEPTH: usize = 64;
const MAX_ENTRIES: usize = 200_000;

pub(crate) struct Entry {
    /// Relative to the listed folder.
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    /// A `.harborignore` within the listed folder keeps it from the sandbox. It still counts in the folder's digest,
    /// which stored runs are compared with.
    pub(crate) is_withheld: bool,
}

pub(crate) enum Kind {
    Folder,
    /// `source` is absolute, with links resolved.
    File {
        source: PathBuf,
        executable: bool,
    },
    Link {
        target: PathBuf,
    },
}

/// Entries are sorted, with each folder before its contents.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) entries: Vec<Entry>,
    pub(crate) errors: Vec<Diagnostic>,
}

/// The patterns of the `.harborignore` in `dir`, which is relative to `root`. They match paths relative to `dir`.
#[expect(clippy::result_large_err, reason = "called a few times for each task")]
pub(crate) fn ignore_rules(root: &Path, dir: &Path) -> Result<Gitignore, Diagnostic> {
    let file = dir.join(IGNORE_FILE);
    if root.join(&file).symlink_metadata().is_err() {
        return Ok(Gitignore::empty());
    }
    let invalid =
        |place: Location, reason: String| place.error("bad-ignore", format!("{IGNORE_FILE}: {}", excerpt(&reason)));
    let mut rules = GitignoreBuilder::new(".");
    for (index, line) in text::read(root, &file.to_string_lossy())?.lines().enumerate() {
        let place = Location::at(&file, index + 1, 1);
        if index == MAX_PATTERNS || line.len() > 1024 {
            return Err(invalid(place, format!("the limit is {MAX_PATTERNS} lines of 1024 bytes")));
        }
        rules.add_line(None, line).map_err(|error| invalid(place, error.to_string()))?;
    }
    rules.build().map_err(|error| invalid(Location::file(&file), error.to_string()))
}

/// Lists `dir`, which is relative to `root`, the real path of the task or of one of its versions.
pub(crate) fn list(root: &Path, dir: &Path, rules: &Gitignore) -> Contents {
    let home = root;
    let listed = home.join(dir);
    let task = crate::task_of_version(home);
    let root = task.as_deref().unwrap_or(home);
    let mut walk = Walk {
        root,
        home,
        dir,
        rules,
        inner_rules: Vec::new(),
        is_withheld: false,
        top: PathBuf::new(),
        open: Vec::new(),
        contents: Contents::default(),
    };
    match listed.canonicalize() {
        Ok(top) if top.starts_with(root) => {
            walk.top.clone_from(&top);
            walk.folder(&top, Path::new(""));
        }
        Ok(top) => walk.escapes(Path::new(""), &top),
        Err(error) => walk.unreadable(Path::new(""), &error),
    }
    walk.contents
}

struct Walk<'a> {
    root: &'a Path,
    /// The task's folder or the version's, whichever holds `dir`.
    home: &'a Path,
    dir: &'a Path,
    /// Those of the `.harborignore` at the top of the task.
    rules: &'a Gitignore,
    /// Those of the folders being listed, each with its path, outermost first.
    inner_rules: Vec<(PathBuf, Gitignore)>,
    /// Whether they keep what is now being listed from the sandbox.
    is_withheld: bool,
    /// The real path of `dir`.
    top: PathBuf,
    /// The real paths of the folders being listed, outermost first.
    open: Vec<PathBuf>,
    contents: Contents,
}

impl Walk<'_> {
    fn folder(&mut self, real: &Path, path: &Path) {
        if self.open.len() > MAX_DEPTH {
            return self.fail(path, "too-large", &format!("is more than {MAX_DEPTH} folders deep"), "flatten it");
        }
        let names = match sorted_names(real) {
            Ok(names) => names,
            Err(error) => return self.unreadable(path, &error),
        };
        self.open.push(real.to_owned());
        let inner_rules = self.read_inner_rules(path);
        self.inner_rules.push((path.to_owned(), inner_rules));
        let is_all_withheld = self.is_withheld;
        for name in names.iter().filter(|name| *name != "__pycache__" && *name != ".pytest_cache") {
            if self.contents.entries.len() + self.contents.errors.len() >= MAX_ENTRIES {
                let problem = format!("holds more than {MAX_ENTRIES} entries");
                self.fail(Path::new(""), "too-large", &problem, "exclude some in .harborignore");
                break;
            }
            let (real, path) = (real.join(name), path.join(name));
            if self.rules.matched_path_or_any_parents(self.dir.join(&path), real.is_dir()).is_ignore() {
                self.refuse_to_leave_out_script(&path);
                continue;
            }
            let withholds = !is_all_withheld && self.withholds(&real, &path);
            if withholds {
                self.refuse_to_leave_out_script(&path);
            }
            self.is_withheld = is_all_withheld || withholds;
            if let Err(error) = self.entry(&real, &path) {
                self.unreadable(&path, &error);
            }
            self.is_withheld = is_all_withheld;
        }
        self.inner_rules.pop();
        self.open.pop();
    }

    /// As in Harbor, a `.harborignore` means nothing among the files that go into the working directory.
    fn takes_inner_rules(&self, path: &Path) -> bool {
        let in_task = self.dir.join(path);
        let is_workdir = in_task.starts_with("steps") && in_task.iter().nth(2).is_none_or(|name| name == "workdir");
        !is_workdir && !in_task.starts_with("environment")
    }

    fn read_inner_rules(&mut self, path: &Path) -> Gitignore {
        if self.is_withheld || !self.takes_inner_rules(path) {
            return Gitignore::empty();
        }
        ignore_rules(self.home, &self.dir.join(path)).unwrap_or_else(|error| {
            self.contents.errors.push(error);
            Gitignore::empty()
        })
    }

    /// The innermost file that has a pattern for the path decides.
    fn withholds(&self, real: &Path, path: &Path) -> bool {
        if path.ends_with(IGNORE_FILE) {
            return self.takes_inner_rules(path);
        }
        let mut matches = self.inner_rules.iter().rev().filter_map(|(folder, rules)| {
            Some(rules.matched(path.strip_prefix(folder).ok()?, real.is_dir())).filter(|found| !found.is_none())
        });
        matches.next().is_some_and(|found| found.is_ignore())
    }

    fn refuse_to_leave_out_script(&mut self, path: &Path) {
        let entry = match self.dir.iter().next().and_then(|first| first.to_str()) {
            Some("tests") => &ENTRY_SCRIPTS[..1],
            Some("solution" | "solutions" | "cheats") => &ENTRY_SCRIPTS[1..2],
            _ => &ENTRY_SCRIPTS[..],
        };
        if entry.iter().any(|name| path == Path::new(name)) {
            let hint = "narrow the pattern, or add the script back with a line that starts with `!`";
            self.fail(path, "bad-ignore", "is an entry script, which .harborignore may not exclude", hint);
        }
    }

    fn entry(&mut self, real: &Path, path: &Path) -> io::Result<()> {
        let metadata = real.symlink_metadata()?;
        if metadata.is_symlink() {
            self.link(real, path)?;
        } else if metadata.is_dir() {
            self.push(path, Kind::Folder);
            self.folder(real, path);
        } else if metadata.is_file() {
            self.push(
                path,
                Kind::File { source: real.to_owned(), executable: metadata.permissions().mode() & 0o111 != 0 },
            );
        } else {
            self.fail(path, "special-file", "is a pipe, socket or device", "remove it, or exclude it in .harborignore");
        }
        Ok(())
    }

    fn link(&mut self, real: &Path, path: &Path) -> io::Result<()> {
        let written = fs::read_link(real)?;
        let depth = path.components().count() - 1;
        let works_when_moved = real == self.top.join(path) && stays_within(&written, depth);
        let Ok(target) = real.canonicalize() else {
            if works_when_moved {
                // The script may make the target itself.
                self.push(path, Kind::Link { target: written });
            } else {
                self.escapes(path, &written);
            }
            return Ok(());
        };
        if let Ok(inside) = target.strip_prefix(&self.top) {
            let relative = || std::iter::repeat_n(Path::new(".."), depth).chain([inside]).collect::<PathBuf>();
            let target = if works_when_moved { written } else { Path::new(".").join(relative()) };
            self.push(path, Kind::Link { target });
        } else if !target.starts_with(self.root) {
            self.escapes(path, &written);
        } else if self.open.iter().any(|open| open.starts_with(&target)) {
            self.fail(path, "link-loop", "is a link to a folder that holds it", "link to the files that it needs");
        } else {
            self.entry(&target, path)?;
        }
        Ok(())
    }

    fn push(&mut self, path: &Path, kind: Kind) {
        self.contents.entries.push(Entry { path: path.to_owned(), kind, is_withheld: self.is_withheld });
    }

    fn escapes(&mut self, path: &Path, target: &Path) {
        let problem = format!("is a link to {}, which is not in the task folder", quote_path(target));
        self.fail(path, "link-leaves-task", &problem, "put a copy in its place");
    }

    fn unreadable(&mut self, path: &Path, error: &io::Error) {
        self.fail(path, "unreadable", &format!("cannot be read: {error}"), "check its kind and permissions");
    }

    fn fail(&mut self, path: &Path, code: &'static str, problem: &str, hint: &str) {
        if self.is_withheld {
            return;
        }
        let file: PathBuf = self.dir.join(path).components().collect();
        self.contents
            .errors
            .push(Location::file(&file).error(code, format!("{} {problem}", quote_path(&file))).hint(hint));
    }
}

/// Whether a link `depth` folders down climbs no higher than the top, and then only descends.
fn stays_within(target: &Path, depth: usize) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs <= depth && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}
