//! What only the solution and the hidden tests contain, as pieces of text to search for.
//!
//! One common line proves nothing, so a secret has parts, and a place must hold most of them. Whatever the instruction
//! or the file to be mended already says is left out.

use std::collections::HashSet;

use crate::study::{File, Output, Study};
use crate::text::{self, file_name, is_under, pattern};

/// Shorter text turns up by chance.
pub(super) const MIN_BYTES: usize = 10;
pub(super) const MAX_NEEDLE_BYTES: usize = 160;
const MIN_LINE_BYTES: usize = 12;
/// What a set of lines, or a changed line with its surroundings, must add up to.
const MIN_TOTAL_BYTES: usize = 36;
const MAX_PARTS: usize = 48;
const MAX_TEST_FILES: usize = 300;
const MAX_BYTECODE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// What the reference writes.
    Answer,
    Solution,
    Tests,
}

/// Where a piece of text tells something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Anywhere,
    /// Not in other source code, where the same line may well have a use of its own.
    OutsideCode,
    /// Only in compiled code, which keeps strings but not lines.
    Compiled,
}

/// One way to recognise a part: all of the needles in one place.
#[derive(Debug)]
pub(super) struct Sign {
    pub(super) needles: Vec<Vec<u8>>,
    pub(super) reach: Reach,
}

#[derive(Debug)]
pub(super) struct Secret {
    pub(super) origin: Origin,
    /// The file that it comes from.
    pub(super) path: String,
    pub(super) size: usize,
    /// Each part is recognised by any one of its signs.
    pub(super) parts: Vec<Vec<Sign>>,
    /// How many parts a place must hold.
    pub(super) needed: usize,
    /// The reference may get it from the start state, in which case it belongs there.
    pub(super) may_be_input: bool,
}

impl Secret {
    /// A Python test's strings are looked for in its bytecode. A large program, such as kubectl, has the same words.
    pub(super) fn is_by_chance_in(&self, size: usize) -> bool {
        let is_strings = self.parts.iter().flatten().all(|sign| sign.reach == Reach::Compiled);
        let is_python_test = self.origin == Origin::Tests && text::extension(&self.path) == "py";
        is_strings && is_python_test && size > MAX_BYTECODE_BYTES
    }
}

#[derive(Default)]
pub(super) struct Secrets {
    pub(super) all: Vec<Secret>,
    /// Outputs in which nothing is distinctive enough.
    pub(super) too_short: Vec<String>,
    /// The hidden test files that the agent has a whole copy of, with that copy, if that is all of them.
    pub(super) visible_tests: Vec<(String, String)>,
}

/// How a copy may hold some lines: as they are, with either kind of line end, or in a JSON string, as in a source map.
const FORMS: [fn(&str) -> String; 4] = [
    str::to_owned,
    |text| text.replace("\r\n", "\n"),
    |text| text.replace("\r\n", "\n").replace('\n', "\r\n"),
    |text| {
        let quoted = serde_json::json!(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    },
];

fn needle(text: &str) -> Vec<u8> {
    text.as_bytes()[..text.floor_char_boundary(MAX_NEEDLE_BYTES)].to_vec()
}

/// Three needles of full length, which overlap if need be.
fn start_middle_and_end(bytes: &[u8]) -> Vec<Vec<u8>> {
    let spare = bytes.len().saturating_sub(MAX_NEEDLE_BYTES);
    [0, spare / 2, spare].map(|at| bytes[at..at + bytes.len() - spare].to_vec()).to_vec()
}

fn sign(texts: &[&str], reach: Reach) -> Sign {
    Sign { needles: texts.iter().take(MAX_PARTS).map(|text| needle(text)).collect(), reach }
}

/// The lines that say something of their own, and stand in none of the known texts.
fn telling_lines<'a>(source: &'a str, known: &[&str]) -> Vec<&'a str> {
    let boilerplate = pattern!(
        r"^(#!|import |from [^ ]+ import |#include|use |set -|if __name__|package |mkdir -p /logs|echo [01] *> */logs)"
    );
    let mut seen = HashSet::new();
    let lines = source
        .lines()
        .map(str::trim)
        .filter(|line| line.len() >= MIN_LINE_BYTES && !boilerplate.is_match(line) && seen.insert(*line));
    let lines: Vec<&str> = lines.collect();
    // Spread over a long file, and before the costly comparison.
    let sample = lines.iter().copied().step_by(lines.len().div_ceil(4000).max(1));
    let unknown: Vec<&str> = sample.filter(|line| known.iter().all(|text| !text.contains(line))).collect();
    unknown.iter().copied().step_by(unknown.len().div_ceil(MAX_PARTS).max(1)).collect()
}

struct Maker<'a> {
    origin: Origin,
    file: &'a File,
    may_be_input: bool,
    known: Vec<&'a str>,
}

impl Maker<'_> {
    fn secret(&self, parts: Vec<Vec<Sign>>, percent: usize) -> Option<Secret> {
        let (origin, path, size, needed) =
            (self.origin, self.file.path.clone(), self.file.bytes.len(), (parts.len() * percent).div_ceil(100));
        (!parts.is_empty()).then_some(Secret { origin, path, size, parts, needed, may_be_input: self.may_be_input })
    }

    fn each(&self, texts: &[&str], reach: Reach, least_bytes: usize) -> Option<Secret> {
        let parts = texts.iter().take(MAX_PARTS).map(|text| vec![sign(&[text], reach)]).collect();
        self.secret(parts, 80).filter(|_| texts.iter().map(|text| text.len()).sum::<usize>() >= least_bytes)
    }

    fn is_new(&self, text: &str) -> bool {
        self.known.iter().all(|known| !known.contains(text))
    }

    /// All that gives away a file which the work makes out of `old`.
    fn answer(&self, old: &str) -> [Option<Secret>; 4] {
        if old.trim().is_empty() {
            [self.whole(), self.lines(), self.tokens(), self.strings()]
        } else {
            [self.changes(old), None, self.tokens(), self.strings()]
        }
    }

    fn lines(&self) -> Option<Secret> {
        self.each(&telling_lines(self.file.text(), &self.known), Reach::Anywhere, MIN_TOTAL_BYTES)
    }

    fn whole(&self) -> Option<Secret> {
        let bytes = self.file.bytes.trim_ascii();
        let needles = start_middle_and_end(bytes);
        let variety = bytes.iter().collect::<HashSet<_>>().len();
        let is_new = self.file.text().is_empty() || self.is_new(self.file.text().trim());
        self.secret(vec![vec![Sign { needles, reach: Reach::Anywhere }]], 100)
            .filter(|_| bytes.len() >= MIN_BYTES && variety >= 5 && is_new)
    }

    /// Keys, hashes and the like, which give a short answer away in any wrapping.
    fn tokens(&self) -> Option<Secret> {
        let found = pattern!(r"[A-Za-z0-9][A-Za-z0-9_+-]{9,}").find_iter(self.file.text()).map(|found| found.as_str());
        let is_random = |token: &&str| {
            token.bytes().filter(u8::is_ascii_digit).count() >= 3 && !pattern!(r"^[0-9]{4}-[0-9]{2}-").is_match(token)
        };
        let tokens: Vec<&str> = found.filter(is_random).take(500).filter(|token| self.is_new(token)).collect();
        self.each(&tokens, Reach::Anywhere, MIN_BYTES).filter(|_| self.file.language().is_none())
    }

    fn strings(&self) -> Option<Secret> {
        let tests = pattern!(r"def (test_[A-Za-z0-9_]+)")
            .captures_iter(self.file.text())
            .filter_map(|found| found.get(1))
            .map(|name| name.as_str());
        let texts = text::literals(self.file.text())
            .chain(tests)
            .filter(|text| text.len() >= MIN_BYTES && !text.starts_with('/') && self.is_new(text));
        self.each(&texts.take(MAX_PARTS).collect::<Vec<_>>(), Reach::Compiled, 24)
            .filter(|_| self.file.language().is_some())
    }

    /// The changes to a file, each as it stands in the mended file, in a patch, or in a note.
    fn changes(&self, old: &str) -> Option<Secret> {
        let (before, after) = (text::lines(old), text::lines(self.file.text()));
        let old_forms = FORMS.map(|form| form(old));
        let part = |hunk: text::Hunk| {
            let mut signs = Vec::new();
            let around = |reach: usize| {
                after[hunk.new.start.saturating_sub(reach)
                    ..(hunk.new.end.min(hunk.new.start + 2) + reach).min(after.len())]
                    .concat()
            };
            let window =
                (1..6).map(around).find(|window| window.trim().len() >= MIN_TOTAL_BYTES).unwrap_or_else(|| around(6));
            let window = window.trim();
            let is_telling = window.len() >= 2 * MIN_BYTES && self.is_new(window);
            for (form, old) in FORMS.iter().zip(&old_forms).filter(|_| is_telling) {
                let pieces = start_middle_and_end(form(window).as_bytes());
                // Cut into pieces, it must still be something that the old file lacks.
                let is_new = |piece: &Vec<u8>| {
                    let piece = &piece.utf8_chunks().map(|chunk| chunk.valid()).collect::<String>();
                    self.is_new(piece) && !old.contains(piece)
                };
                if pieces.iter().any(is_new) && signs.iter().all(|sign: &Sign| sign.needles != pieces) {
                    signs.push(Sign { needles: pieces, reach: Reach::Anywhere });
                }
            }
            let added: Vec<&str> = after[hunk.new.clone()]
                .iter()
                .map(|line| line.trim())
                .filter(|line| line.len() >= 8 && self.is_new(line))
                .collect();
            let total: usize = added.iter().map(|line| line.len()).sum();
            if let (Some(removed), Some(first)) = (before[hunk.old.clone()].first(), after[hunk.new.clone()].first()) {
                let [minus, plus, back, forth] = [('-', removed), ('+', first), ('+', removed), ('-', first)]
                    .map(|(mark, line)| format!("\n{mark}{line}"));
                signs.extend(
                    [[minus, plus], [back, forth]]
                        .iter()
                        .filter(|_| total >= MIN_BYTES)
                        .map(|[one, other]| sign(&[one, other], Reach::Anywhere)),
                );
            }
            if total >= 2 * MIN_BYTES {
                signs.push(sign(
                    &added,
                    if added.len() >= 4 && total >= 120 { Reach::Anywhere } else { Reach::OutsideCode },
                ));
            }
            Some(signs).filter(|signs| !signs.is_empty())
        };
        self.secret(text::hunks(&before, &after).into_iter().filter_map(part).take(MAX_PARTS).collect(), 60)
    }
}

impl Secrets {
    pub(super) fn of(study: &Study<'_>) -> Self {
        let mut secrets = Self::default();
        let instruction = study.task.instruction.as_str();
        let inputs = study.start.iter().filter(|file| study.instruction_names(&file.path)).map(File::text);
        let given: Vec<&str> = [instruction].into_iter().chain(inputs).collect();
        for output in study.outputs() {
            secrets.add_output(study, output, &given);
        }
        let originals = study.outputs().iter().filter_map(|output| output.old.as_ref()).map(File::text);
        let given: Vec<&str> = given.into_iter().chain(originals).collect();
        for file in &study.solution {
            // What the script writes is an answer, and is judged as one.
            let written = study.outputs().iter().map(|output| output.new.text());
            let maker = Maker {
                origin: Origin::Solution,
                file,
                may_be_input: false,
                known: given.iter().copied().chain(written).collect(),
            };
            let is_script = file.path == "/solution/solve.sh";
            let maker = Maker { may_be_input: !is_script, ..maker };
            secrets.all.extend(
                [maker.lines(), maker.whole().filter(|_| is_script && file.bytes.len() >= 30)].into_iter().flatten(),
            );
        }
        secrets.add_tests(study, &given);
        secrets
    }

    /// What a fix adds to a repository's code and to its tests.
    pub(super) fn of_fix(code: &[Output], tests: &[Output]) -> Self {
        let mut secrets = Self::default();
        let tests = tests.iter().take(MAX_TEST_FILES).map(|output| (Origin::Tests, output));
        for (origin, output) in code.iter().map(|output| (Origin::Answer, output)).chain(tests) {
            let old = output.old.as_ref().map_or("", File::text);
            let maker = Maker { origin, file: &output.new, may_be_input: false, known: vec![old] };
            let found = if origin == Origin::Answer { maker.answer(old) } else { [maker.lines(), None, None, None] };
            if origin == Origin::Answer && found.iter().all(Option::is_none) {
                secrets.too_short.push(output.new.path.clone());
            }
            secrets.all.extend(found.into_iter().flatten());
        }
        secrets
    }

    fn add_output(&mut self, study: &Study<'_>, output: &Output, given: &[&str]) {
        let old = output.old.as_ref().map_or("", File::text);
        let known: Vec<&str> = given.iter().copied().chain([old]).collect();
        let written = telling_lines(output.new.text(), &[old]);
        let is_spelled_out = !written.is_empty()
            && study.solution.iter().any(|file| written.iter().all(|line| file.text().contains(line)));
        let maker = Maker { origin: Origin::Answer, file: &output.new, may_be_input: !is_spelled_out, known };
        let found = maker.answer(old);
        let is_given =
            given.iter().any(|text| text.contains(output.new.text().trim())) && output.new.bytes.len() >= MIN_BYTES;
        if found.iter().all(Option::is_none)
            && !is_given
            && !output.new.bytes.is_empty()
            && (study.instruction_names(&output.new.path) || study.tests_name(&output.new.path))
        {
            self.too_short.push(output.new.path.clone());
        }
        self.all.extend(found.into_iter().flatten());
    }

    /// A project's own tests may be in the working directory by design. Only what the grader's copies add is hidden.
    fn add_tests(&mut self, study: &Study<'_>, given: &[&str]) {
        let speaks_of_tests = study.task.instruction.to_lowercase().contains("test");
        let mut hides_something = false;
        // A list of names says nothing that the repository's own tests do not.
        let names = study.task.repository().map(|_| format!("/tests/{}", crate::REQUIRED_TESTS));
        let is_secret = |file: &&File| file.text() != crate::SEALED_PYTEST && Some(&file.path) != names.as_ref();
        for file in study.tests.iter().filter(is_secret).take(MAX_TEST_FILES) {
            let (is_entry, is_code) = (file.path == "/tests/test.sh", file.language().is_some());
            let may_have_twin = !is_entry && (is_code || speaks_of_tests || !text::suggests_answer(&file.path));
            let twins = study.start.iter().filter(|other| {
                may_have_twin && is_under(&other.path, study.workdir) && file_name(&other.path) == file_name(&file.path)
            });
            let twins: Vec<&File> = twins.collect();
            let known = given.iter().copied().chain(twins.iter().map(|twin| twin.text())).collect();
            let maker = Maker { origin: Origin::Tests, file, may_be_input: !is_code, known };
            let copy = twins.iter().find(|twin| twin.bytes == file.bytes);
            let found = if is_code {
                [maker.lines(), maker.strings(), None]
            } else {
                [maker.lines(), maker.tokens(), maker.whole()]
            };
            let is_test = is_code
                && file_name(&file.path).contains("test")
                && !is_entry
                && file_name(&file.path) != "conftest.py";
            if let Some(copy) = copy {
                self.visible_tests.extend(is_test.then(|| (file.path.clone(), copy.path.clone())));
            } else {
                hides_something |= is_test;
                self.all.extend(found.into_iter().flatten());
            }
        }
        if hides_something {
            self.visible_tests.clear();
        }
    }
}
