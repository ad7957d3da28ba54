//! What a tool call does, and the state that lasts from one call to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sealrun_task::shell::{self, Piece, SimpleCommand};
use sealrun_transcript::{Call, Operation};

use super::{patch, paths, programs};

/// The most that one transcript's actions may hold. A short script can stand for far more than its own size.
const MAX_BYTES: usize = 64 << 20;
const MAX_WORDS: usize = 2000;
/// How deep `bash -c` is followed.
const MAX_NESTING: usize = 4;
/// The most words that one word with a loop's variable stands for.
const MAX_VALUES: usize = 32;

/// Paths are absolute wherever the working directory is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// One simple command, without its quotes, its redirections, or wrappers such as `sudo` and `timeout`.
    Run {
        words: Vec<String>,
        in_loop: bool,
    },
    Read(String),
    /// A search of the text in a file or a folder.
    Search(String),
    /// A listing of the names in a folder.
    List(String),
    /// `text` is what was added, as far as the call shows it. `existing` is a file that the agent did not make.
    Write {
        path: String,
        text: Arc<str>,
        existing: bool,
    },
    Delete {
        path: String,
        existing: bool,
    },
}

pub(super) struct Session {
    workdir: String,
    /// Where a shell that lasts between calls now is.
    shell_dir: String,
    /// Where the present command runs.
    dir: String,
    variables: HashMap<String, Vec<String>>,
    loops: usize,
    nesting: usize,
    seen: HashSet<String>,
    made: HashSet<String>,
    actions: Vec<Action>,
    bytes: usize,
}

impl Session {
    pub(super) fn new(workdir: Option<&str>) -> Self {
        let workdir = paths::resolve("", workdir.unwrap_or_default());
        let (variables, seen, made, actions) = Default::default();
        let (shell_dir, dir) = (workdir.clone(), workdir.clone());
        Self { workdir, shell_dir, dir, variables, loops: 0, nesting: 0, seen, made, actions, bytes: 0 }
    }

    pub(super) fn call(&mut self, call: &Call) -> Vec<Action> {
        self.dir.clone_from(&self.workdir);
        for operation in call.operations() {
            match operation {
                Operation::Shell(shell) => self.shell(&shell.script, shell.workdir.as_deref(), shell.keeps_directory),
                Operation::Read(path) => self.read(&path),
                Operation::Search(path) => self.search(&path),
                Operation::List(path) => self.list(&path),
                Operation::Write { path, text } => self.write(&path, text),
                Operation::Edit { path, added } => self.edit(&path, added),
                Operation::Patch(text) => patch::apply(self, &text),
                Operation::Unknown => {}
            }
        }
        std::mem::take(&mut self.actions)
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    fn push(&mut self, action: Action) {
        if !self.is_full() {
            self.bytes += size_of::<Action>()
                + match &action {
                    Action::Run { words, .. } => words.iter().map(|word| size_of::<String>() + word.len()).sum(),
                    Action::Write { path, text, .. } => path.len() + text.len(),
                    Action::Read(path) | Action::Search(path) | Action::List(path) | Action::Delete { path, .. } => {
                        path.len()
                    }
                };
            self.actions.push(action);
        }
    }

    /// The path of a file, unless it is a device or depends on something that only running would tell.
    fn file(&self, path: &str) -> Option<String> {
        let unknown = self.is_full() || path.is_empty() || path == "-" || path.contains(['$', '\n']);
        (!unknown && !path.starts_with("/dev/")).then(|| paths::resolve(&self.dir, path))
    }

    pub(super) fn read(&mut self, path: &str) {
        if let Some(path) = self.file(path) {
            self.seen.insert(path.clone());
            self.push(Action::Read(path));
        }
    }

    pub(super) fn search(&mut self, path: &str) {
        if let Some(path) = self.file(path) {
            self.push(Action::Search(path));
        }
    }

    pub(super) fn list(&mut self, path: &str) {
        if let Some(path) = self.file(path) {
            self.push(Action::List(path));
        }
    }

    /// Writes a whole file. It counts as new unless the agent has read it.
    pub(super) fn write(&mut self, path: &str, text: impl Into<Arc<str>>) {
        if let Some(resolved) = self.file(path).filter(|path| !self.seen.contains(path)) {
            self.made.insert(resolved);
        }
        self.edit(path, text);
    }

    pub(super) fn edit(&mut self, path: &str, text: impl Into<Arc<str>>) {
        if let Some(path) = self.file(path) {
            self.seen.insert(path.clone());
            self.push(Action::Write { existing: !self.made.contains(&path), path, text: text.into() });
        }
    }

    pub(super) fn delete(&mut self, path: &str) {
        if let Some(path) = self.file(path) {
            self.push(Action::Delete { existing: !self.made.contains(&path), path });
        }
    }

    pub(super) fn run(&mut self, words: &[String]) {
        self.push(Action::Run { words: words.to_vec(), in_loop: self.loops > 0 });
    }

    pub(super) fn change_dir(&mut self, to: &str) {
        self.dir = self.file(to).unwrap_or_default();
    }

    /// Runs a tool's script. In a shell that `lasts`, the next one starts where this one ends.
    fn shell(&mut self, script: &str, dir: Option<&str>, lasts: bool) {
        self.dir = paths::resolve(if lasts { &self.shell_dir } else { &self.workdir }, dir.unwrap_or_default());
        self.variables.clear();
        self.loops = 0;
        self.follow(script);
        if lasts {
            self.shell_dir.clone_from(&self.dir);
        }
        self.dir.clone_from(&self.workdir);
    }

    /// Runs a script in a shell of its own, as `bash -c` does, or as `watch` does when it `repeats`.
    pub(super) fn subshell(&mut self, script: &str, repeats: bool) {
        if self.nesting < MAX_NESTING {
            let outer = (self.dir.clone(), self.loops, self.nesting);
            self.loops += usize::from(repeats);
            self.nesting += 1;
            self.follow(script);
            (self.dir, self.loops, self.nesting) = outer;
        }
    }

    fn follow(&mut self, script: &str) {
        let (mut outer_dirs, mut printed) = (Vec::new(), None);
        for piece in shell::split(script) {
            match piece {
                _ if self.is_full() => break,
                Piece::Open => outer_dirs.push(self.dir.clone()),
                Piece::Close => self.dir = outer_dirs.pop().unwrap_or_default(),
                Piece::Command(command) => printed = self.command(command, printed),
            }
        }
    }

    /// Follows one command, and returns what it prints if that is known.
    fn command(&mut self, command: SimpleCommand, before: Option<Arc<str>>) -> Option<Arc<str>> {
        let words = self.past_keywords(&command.words);
        let words: Vec<String> = words.iter().flat_map(|word| self.expand(word)).take(MAX_WORDS).collect();
        for input in command.inputs.iter().flat_map(|word| self.expand(word)).take(MAX_WORDS).collect::<Vec<_>>() {
            self.read(&input);
        }
        let stdin = command.stdin.map(Arc::from).or(before.filter(|_| command.piped));
        let printed = programs::apply(self, &words, stdin.as_ref(), command.piped);
        for (target, appends) in &command.outputs {
            for path in self.expand(target) {
                let text = printed.clone().unwrap_or_default();
                if *appends { self.edit(&path, text) } else { self.write(&path, text) }
            }
        }
        printed
    }

    /// Takes in keywords and assignments, and returns the words of the command that follows them.
    fn past_keywords<'a>(&mut self, mut words: &'a [String]) -> &'a [String] {
        while let [first, rest @ ..] = words {
            match first.as_str() {
                "while" | "until" => self.loops += 1,
                "done" => self.loops = self.loops.saturating_sub(1),
                "for" => {
                    self.loops += 1;
                    if let [name, _, values @ ..] = rest {
                        self.assign(name, values.iter().map(String::as_str));
                    }
                    return &[];
                }
                "case" | "function" => return &[],
                "do" | "if" | "then" | "elif" | "else" | "fi" | "esac" | "!" | "{" | "}" | "export" | "local" => {}
                word => match word.split_once('=').filter(|(name, _)| is_name(name)) {
                    Some((name, value)) => self.assign(name, [value].into_iter()),
                    None => break,
                },
            }
            words = rest;
        }
        words
    }

    fn assign<'a>(&mut self, name: &str, values: impl Iterator<Item = &'a str>) {
        let values = values.take(MAX_VALUES).flat_map(|value| self.expand(value));
        // Only values that could be paths matter, and short ones keep a script from growing without bound.
        let values: Vec<String> = values.filter(|value| value.len() <= 256).take(MAX_VALUES).collect();
        self.variables.insert(name.into(), values);
    }

    /// The words that this one stands for, with the values of its first variable if the script gave it any.
    fn expand(&self, word: &str) -> Vec<String> {
        let known = word.split_once('$').filter(|_| word.len() <= 256).and_then(|(before, rest)| {
            let length = rest.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(rest.len());
            let braced = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (name, after) = braced.unwrap_or(rest.split_at(length));
            let values = self.variables.get(name).filter(|values| !values.is_empty())?;
            Some(values.iter().map(|value| format!("{before}{value}{after}")).collect())
        });
        known.unwrap_or_else(|| vec![word.into()])
    }
}

pub(super) fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
}
