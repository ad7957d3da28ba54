//! Reading commits, trees and files from the author's repository. Its work tree and its index are never looked at.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Stdio};

use sealrun_host::Process;
use sealrun_task::{App, EnvValue};

use crate::{Error, git};

/// Past this, a file is known by its start.
const MAX_READ_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone)]
pub struct Checkout {
    pub dir: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    File,
    Program,
    Link,
    Submodule,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub mode: Mode,
    pub id: String,
    pub size: u64,
}

/// The files of a commit, by path.
pub type Tree = BTreeMap<PathBuf, Entry>;

/// A file that differs between two trees.
#[derive(Debug, Clone)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

#[derive(Debug, Clone)]
pub struct Commit {
    pub id: String,
    pub parent: Option<String>,
    pub date: String,
    pub message: String,
}

impl Checkout {
    pub fn of(app: &App) -> Result<Self, Error> {
        let file = app.file.display();
        let path = match &app.checkout {
            EnvValue::Literal(path) => path.into(),
            EnvValue::Host { name, default } => {
                let set = std::env::var_os(name).filter(|value| !value.is_empty());
                // The user types a variable's path from where they are, not from where the app is.
                let set = set.and_then(|path| std::path::absolute(path).ok());
                set.or_else(|| default.clone().map(PathBuf::from)).ok_or_else(|| {
                    let message =
                        format!("{file}: the checkout's path comes from the variable {name}, which is not set");
                    Error::refused(message, format!("run `export {name}=PATH`, with the path of your clone"))
                })?
            }
        };
        let home = std::env::var_os("HOME").map(PathBuf::from);
        let path = path.strip_prefix("~").ok().zip(home).map_or(path.clone(), |(rest, home)| home.join(rest));
        Self::open(&app.file.with_file_name("").join(path)).map_err(|error| match error {
            Error::Refused { message, hint } => Error::refused(format!("{file}: {message}"), hint),
            other => other,
        })
    }

    pub fn open(path: &Path) -> Result<Self, Error> {
        let refuse = |problem: &str| {
            let hint = "name the top folder of a clone, or a bare repository";
            Error::refused(format!("the checkout {} {problem}", path.display()), hint)
        };
        let dir = path.canonicalize().ok().filter(|dir| dir.is_dir()).ok_or_else(|| refuse("is not a folder"))?;
        let found = git::attempt(&mut git::command(&dir, ["rev-parse", "--show-prefix"]))?;
        if !found.status.success() {
            return Err(refuse(&format!("cannot be read: {}", found.stderr.trim())));
        }
        // git would go on to the repository around it, and that one's files would travel.
        if !found.stdout.trim_ascii().is_empty() {
            return Err(refuse("is not a git repository, but a folder within one"));
        }
        Ok(Self { dir })
    }

    /// The id of the commit that a name stands for. A branch that only `origin` has counts too, as in a fresh clone.
    pub fn resolve(&self, name: &str) -> Result<Option<String>, Error> {
        for name in [name.to_owned(), format!("refs/remotes/origin/{name}")] {
            let arguments = ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")];
            if let Some(id) = self.line(&arguments)? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    pub fn common_ancestor(&self, one: &str, other: &str) -> Result<Option<String>, Error> {
        self.line(&["merge-base", one, other])
    }

    fn line(&self, arguments: &[&str]) -> Result<Option<String>, Error> {
        let output = git::attempt(&mut git::command(&self.dir, arguments))?;
        Ok(output.status.success().then(|| output.stdout_text().trim().to_owned()))
    }

    /// The names under `prefix/`, of local branches and of `origin`'s, sorted.
    pub fn branches(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let roots = [format!("refs/heads/{prefix}/"), format!("refs/remotes/origin/{prefix}/")];
        let listed = git::run(&self.dir, ["for-each-ref", "--format=%(refname)", &roots[0], &roots[1]])?;
        let listed = String::from_utf8_lossy(&listed);
        let name = |line: &str| roots.iter().find_map(|root| line.strip_prefix(root)).map(String::from);
        Ok(listed.lines().filter_map(name).collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    /// Up to `count` commits from `head` back, newest first.
    pub fn commits(&self, head: &str, count: usize, merges: bool) -> Result<Vec<Commit>, Error> {
        let (count, format) = (format!("--max-count={count}"), "--format=%x00%H%x00%P%x00%cs%x00%B%x00");
        let which = if merges { "--min-parents=0" } else { "--no-merges" };
        let listed = git::run(&self.dir, ["rev-list", &count, format, which, head, "--"])?;
        let listed = String::from_utf8_lossy(&listed);
        let fields: Vec<&str> = listed.split('\0').collect();
        let commit = |fields: &[&str]| Commit {
            id: fields[1].into(),
            parent: fields[2].split_whitespace().next().map(String::from),
            date: fields[3].into(),
            message: fields[4].trim().into(),
        };
        Ok(fields.chunks_exact(5).map(commit).collect())
    }

    pub(crate) fn tree(&self, commit: &str) -> Result<Tree, Error> {
        self.part_of_tree(commit, &[])
    }

    /// The files that differ between two commits. `None` if there are more than `most`.
    pub fn changes(&self, old: &str, new: &str, most: usize) -> Result<Option<Vec<Change>>, Error> {
        let listed = git::run(&self.dir, ["diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new])?;
        let paths: Vec<_> =
            listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(OsStr::from_bytes).collect();
        if paths.is_empty() || paths.len() > most {
            return Ok(paths.is_empty().then(Vec::new));
        }
        Ok(Some(changes(&self.part_of_tree(old, &paths)?, &self.part_of_tree(new, &paths)?)))
    }

    /// With no paths, all of it.
    fn part_of_tree(&self, commit: &str, paths: &[&OsStr]) -> Result<Tree, Error> {
        let arguments = ["ls-tree", "-r", "-z", "-l", "--full-tree", commit, "--"].map(OsStr::new);
        let listed = git::run(&self.dir, arguments.iter().chain(paths))?;
        let entry = |line: &[u8]| {
            let (facts, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let [mode, _, id, size] = std::str::from_utf8(facts).ok()?.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let mode = match mode {
                "100755" => Mode::Program,
                "120000" => Mode::Link,
                "160000" => Mode::Submodule,
                _ => Mode::File,
            };
            Some((OsStr::from_bytes(&path[1..]).into(), Entry { mode, id: id.into(), size: size.parse().unwrap_or(0) }))
        };
        Ok(listed.split(|byte| *byte == 0).filter_map(entry).collect())
    }

    /// The files of a commit that hold `word` by itself.
    pub fn files_with(&self, commit: &str, word: &str) -> Result<Vec<PathBuf>, Error> {
        let arguments = ["grep", "--no-color", "--no-textconv", "-I", "-l", "-z", "-w", "-F", "-e", word, commit, "--"];
        let listed = git::attempt(&mut git::command(&self.dir, arguments))?.stdout;
        let paths = listed.split(|byte| *byte == 0).filter_map(|line| line.get(commit.len() + 1..));
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    #[expect(clippy::missing_panics_doc, reason = "both pipes were asked for")]
    pub fn blobs(&self) -> Result<Blobs, Error> {
        let mut git = git::start(&mut git::command(&self.dir, ["cat-file", "--batch"]), Stdio::null())?;
        let input = git.take_stdin().expect("it was piped");
        let output = BufReader::new(git.take_stdout().expect("it was piped"));
        Ok(Blobs { _git: git, input, output, dir: self.dir.clone() })
    }
}

pub(crate) fn changes(old: &Tree, new: &Tree) -> Vec<Change> {
    let paths: std::collections::BTreeSet<&PathBuf> = old.keys().chain(new.keys()).collect();
    let change =
        |path: &PathBuf| Change { path: path.clone(), old: old.get(path).cloned(), new: new.get(path).cloned() };
    paths.into_iter().filter(|path| old.get(*path) != new.get(*path)).map(change).collect()
}

/// The contents of files exactly as committed: no filter or line-end rule applies.
pub struct Blobs {
    _git: Process,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    dir: PathBuf,
}

impl Blobs {
    /// Hands `use_it` the contents, of which it may read any part.
    pub fn with<T>(&mut self, entry: &Entry, use_it: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> Result<T, Error> {
        let mut header = String::new();
        let asked = writeln!(self.input, "{}", entry.id);
        asked.and_then(|()| self.output.read_line(&mut header)).map_err(Error::io("read from", &self.dir))?;
        if header.trim_end() != format!("{} blob {}", entry.id, entry.size) {
            let message = format!("the checkout {} lacks the object {}", self.dir.display(), entry.id);
            return Err(Error::refused(message, "use a whole clone, made with no `--filter`"));
        }
        let mut contents = self.output.by_ref().take(entry.size);
        let result = use_it(&mut contents).and_then(|result| {
            io::copy(&mut contents, &mut io::sink())?;
            contents.into_inner().read_exact(&mut [0]).map(|()| result)
        });
        result.map_err(Error::io("copy a file from", &self.dir))
    }

    pub fn read(&mut self, entry: &Entry) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        if entry.mode != Mode::Submodule {
            self.with(entry, |contents| contents.take(MAX_READ_BYTES).read_to_end(&mut bytes))?;
        }
        Ok(bytes)
    }

    /// Empty for no file, and for a binary one.
    pub fn text(&mut self, entry: Option<&Entry>) -> Result<String, Error> {
        let bytes = entry.map(|entry| self.read(entry)).transpose()?.filter(|bytes| !bytes.contains(&0));
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }
}
