//! The paths that a grader was seen to use, in one or more trials.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use sealrun_leaks::Language;
use sealrun_leaks::text::{file_name, folder};
use sealrun_record::{Access, Action, BlindSpot, Trace, TrialSummary};

/// It leaves out what the grader does with a file after it has written that itself.
#[derive(Debug, Default)]
pub(crate) struct Footprint {
    /// In the order in which they were first seen.
    accesses: Vec<Access>,
    known: HashSet<Access>,
    /// Indexes into `accesses`.
    by_path: BTreeMap<String, Vec<usize>>,
    /// The files that are named in the arguments of a program, with that program's index.
    operands: BTreeMap<String, Vec<usize>>,
    /// The programs that have read a file of the tests.
    test_readers: HashSet<String>,
    pub(crate) blind_spots: Vec<BlindSpot>,
}

pub(crate) fn is_shell(program: &str) -> bool {
    ["sh", "bash", "dash", "ash", "zsh", "busybox"].contains(&program)
}

/// Whether this program runs or compiles the files in this language that it reads.
fn interprets(program: &str, language: Language) -> bool {
    let is_one_of = |names: &[&str]| names.iter().any(|name| program.starts_with(name));
    match language {
        Language::Python => is_one_of(&["python", "pypy", "pytest", "py.test"]),
        Language::Shell => is_shell(program),
        Language::JavaScript => is_one_of(&["node", "deno", "bun", "esbuild"]),
        Language::C => is_one_of(&["cc1", "clang", "tcc"]),
        Language::Rust => is_one_of(&["rustc"]),
        Language::Go => is_one_of(&["go", "compile"]),
        Language::Ruby => is_one_of(&["ruby"]),
        Language::Perl => is_one_of(&["perl"]),
        Language::Binary => false,
        Language::Other => !is_one_of(&["python", "cat", "grep", "diff", "cmp", "cp", "sha", "md5"]),
    }
}

impl Footprint {
    /// Empty unless the trial was watched.
    pub(crate) fn of(trial: &TrialSummary) -> Self {
        let mut footprint = Self::default();
        footprint.add_trial(trial);
        footprint
    }

    pub(crate) fn add_trial(&mut self, trial: &TrialSummary) {
        if let Some(trace) = trial.grading().ok().and_then(|(grading, _)| grading.trace) {
            self.add(trace);
        }
    }

    fn add(&mut self, trace: Trace) {
        let (mut created, mut replaced) = (HashSet::new(), HashSet::new());
        for access in trace.accesses {
            // A grader may make the folder of an output, to be sure that it is there.
            let may_be_output = !access.found && access.action != Action::Write && !access.path.starts_with("/tmp/");
            let is_own = (!may_be_output && Path::new(&access.path).ancestors().any(|above| created.contains(above)))
                || (access.action != Action::List && replaced.contains(Path::new(&access.path)));
            if access.action == Action::Write {
                if access.found { &mut replaced } else { &mut created }.insert(Path::new(&access.path).to_owned());
            }
            if !is_own && self.known.insert(access.clone()) {
                let index = self.accesses.len();
                self.by_path.entry(access.path.clone()).or_default().push(index);
                for operand in &access.operands {
                    self.operands.entry(operand.clone()).or_default().push(index);
                }
                if access.action == Action::Read && access.path.starts_with("/tests/") {
                    self.test_readers.insert(access.program.clone());
                }
                self.accesses.push(access);
            }
        }
        for spot in trace.blind_spots {
            if !self.blind_spots.contains(&spot) {
                self.blind_spots.push(spot);
            }
        }
    }

    /// Whether nothing has been seen, so that the absence of a path means nothing.
    pub(crate) fn is_blind(&self) -> bool {
        self.accesses.is_empty()
    }

    pub(crate) fn accesses(&self) -> &[Access] {
        &self.accesses
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.by_path.keys().map(String::as_str)
    }

    pub(crate) fn uses(&self, path: &str) -> impl Iterator<Item = &Access> {
        self.by_path.get(path).into_iter().flatten().map(|index| &self.accesses[*index])
    }

    pub(crate) fn touches(&self, path: &str) -> bool {
        self.by_path.contains_key(path)
    }

    /// Whether it took the file's contents, to read or to run them.
    pub(crate) fn reads(&self, path: &str) -> bool {
        self.uses(path).any(|it| it.found && matches!(it.action, Action::Read | Action::Run | Action::Load))
    }

    /// Whether the tests' own interpreter uses the path, and not only a tool that they start, such as a compiler.
    pub(crate) fn is_used_by_tests(&self, path: &str) -> bool {
        self.uses(path).any(|access| self.test_readers.contains(&access.program))
    }

    /// Whether the grader made a folder above this path.
    pub(crate) fn is_in_own_folder(&self, path: &str) -> bool {
        let mut above = Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
        above.any(|folder| self.uses(folder).any(|access| access.action == Action::Write && !access.found))
    }

    pub(crate) fn writes(&self, path: &str) -> bool {
        self.uses(path).any(|access| access.action == Action::Write)
    }

    pub(crate) fn lists(&self, path: &str) -> bool {
        self.uses(path).any(|access| access.action == Action::List)
    }

    /// Whether it wanted something here, and found nothing.
    pub(crate) fn misses(&self, path: &str) -> bool {
        self.uses(path).any(|access| !access.found && access.action != Action::Write)
    }

    /// The users as whom the file is started as a program, by itself or by its interpreter.
    pub(crate) fn starters(&self, path: &str, language: Language) -> impl Iterator<Item = u32> {
        let directly = self.uses(path).filter(|access| access.action == Action::Run && access.found);
        let naming = self.operands.get(path).into_iter().flatten().map(|index| &self.accesses[*index]);
        directly.chain(naming.filter(move |run| interprets(file_name(&run.path), language))).map(|access| access.user)
    }

    /// The users as whom the file's code runs: it is started, imported or compiled.
    pub(crate) fn runners(&self, path: &str, language: Language) -> impl Iterator<Item = u32> {
        // Tests that are written in Python also read Python files as text. Only an import looks for the bytecode.
        let cache = format!("{}/__pycache__/{}", folder(path), file_name(path).trim_end_matches("py"));
        let is_imported = self.by_path.range(cache.clone()..).next().is_some_and(|(next, _)| next.starts_with(&cache));
        let is_loaded = language != Language::Python || is_imported;
        let reading = self.uses(path).filter(move |access| {
            let is_read = access.action == Action::Read || is_imported;
            is_loaded && is_read && access.found && interprets(&access.program, language)
        });
        self.starters(path, language).chain(reading.map(|access| access.user))
    }

    pub(crate) fn runs(&self, path: &str, language: Language) -> bool {
        self.runners(path, language).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each access is a program, an action, a path with `?` in front if it is absent, and any operands.
    fn footprint(lines: &[&str]) -> Footprint {
        let access = |line: &&str| {
            let [program, action, path, operands @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            Access {
                action: serde_json::from_value((*action).into()).unwrap(),
                path: path.trim_start_matches('?').into(),
                found: !path.starts_with('?'),
                user: 0,
                program: (*program).into(),
                operands: operands.iter().map(|it| (*it).into()).collect(),
            }
        };
        let mut footprint = Footprint::default();
        footprint.add(Trace { accesses: lines.iter().map(access).collect(), blind_spots: Vec::new() });
        footprint
    }

    #[test]
    fn what_the_grader_wrote_first_is_not_taken_from_the_agent() {
        let seen = footprint(&[
            "mkdir write ?/tmp/own",
            "cat read /tmp/own/a",
            "cp write /app/copy",
            "cat read /app/copy",
            "mkdir write /app",
            "cat read /app/given",
        ]);
        assert_eq!(["/tmp/own/a", "/app/copy", "/app/given"].map(|path| seen.reads(path)), [false, false, true]);
    }

    #[test]
    fn reading_a_program_as_text_is_not_running_it() {
        let cases: [(&[&str], bool); 4] = [
            (&["python3.11 read /app/a.py"], false),
            (&["python3.11 read ?/app/__pycache__/a.cpython-311.pyc", "python3.11 read /app/a.py"], true),
            (&["bash run /usr/bin/python3 /app/a.py"], true),
            (&["bash run /usr/bin/cat /app/a.py", "cat read /app/a.py"], false),
        ];
        for (lines, is_run) in cases {
            assert_eq!(footprint(lines).runs("/app/a.py", Language::Python), is_run, "{lines:?}");
        }
    }
}
