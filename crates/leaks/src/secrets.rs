//! The pieces of text by which a file can be recognised elsewhere.
//!
//! One common line proves nothing, so a secret has parts, and a location must hold most of them.

use std::collections::HashSet;

use crate::{File, pattern, text};

/// Shorter text turns up by chance.
pub const MIN_BYTES: usize = 10;
pub(crate) const MAX_NEEDLE_BYTES: usize = 160;
const MIN_LINE_BYTES: usize = 12;
/// What a set of lines, or a changed line with its surroundings, must add up to.
const MIN_TOTAL_BYTES: usize = 36;
const MAX_PARTS: usize = 48;
const MAX_BYTECODE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// What the reference writes.
    Answer,
    Solution,
    Tests,
}

/// Where a piece of text tells something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Anywhere,
    /// Not in other source code, where the same line may well have a use of its own.
    OutsideCode,
    /// Only in compiled code, which keeps strings but not lines.
    Compiled,
}

/// One way to recognise a part: all of the needles in one place.
#[derive(Debug)]
pub(crate) struct Sign {
    pub(crate) needles: Vec<Vec<u8>>,
    pub(crate) reach: Reach,
}

#[derive(Debug)]
pub struct Secret {
    pub origin: Origin,
    /// The file that it comes from.
    pub path: String,
    pub size: usize,
    /// Each part is recognised by any one of its signs.
    pub(crate) parts: Vec<Vec<Sign>>,
    /// How many parts a place must hold.
    pub(crate) needed: usize,
    /// The reference may get it from the start state, in which case it belongs there.
    pub may_be_input: bool,
}

impl Secret {
    /// A Python test's strings are looked for in its bytecode. A large program, such as kubectl, has the same words.
    pub fn is_by_chance_in(&self, size: usize) -> bool {
        let is_strings = self.parts.iter().flatten().all(|sign| sign.reach == Reach::Compiled);
        let is_python_test = self.origin == Origin::Tests && text::extension(&self.path) == "py";
        is_strings && is_python_test && size > MAX_BYTECODE_BYTES
    }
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
pub fn telling_lines<'a>(source: &'a str, known: &[&str]) -> Vec<&'a str> {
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

/// Makes the secrets of one file. Each method gives `None` if the file has nothing telling of its kind.
pub struct SecretMaker<'a> {
    pub origin: Origin,
    pub file: &'a File,
    pub may_be_input: bool,
    /// Texts that the agent rightly has. What stands in one of them is no secret.
    pub known: Vec<&'a str>,
}

impl SecretMaker<'_> {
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
    pub fn answer(&self, old: &str) -> [Option<Secret>; 4] {
        if old.trim().is_empty() {
            [self.whole(), self.lines(), self.tokens(), self.strings()]
        } else {
            [self.changes(old), None, self.tokens(), self.strings()]
        }
    }

    pub fn lines(&self) -> Option<Secret> {
        self.each(&telling_lines(self.file.text(), &self.known), Reach::Anywhere, MIN_TOTAL_BYTES)
    }

    pub fn whole(&self) -> Option<Secret> {
        let bytes = self.file.bytes.trim_ascii();
        let needles = start_middle_and_end(bytes);
        let variety = bytes.iter().collect::<HashSet<_>>().len();
        let is_new = self.file.text().is_empty() || self.is_new(self.file.text().trim());
        self.secret(vec![vec![Sign { needles, reach: Reach::Anywhere }]], 100)
            .filter(|_| bytes.len() >= MIN_BYTES && variety >= 5 && is_new)
    }

    /// Keys, hashes and the like, which give a short answer away in any wrapping.
    pub fn tokens(&self) -> Option<Secret> {
        let found = pattern!(r"[A-Za-z0-9][A-Za-z0-9_+-]{9,}").find_iter(self.file.text()).map(|found| found.as_str());
        let is_random = |token: &&str| {
            token.bytes().filter(u8::is_ascii_digit).count() >= 3 && !pattern!(r"^[0-9]{4}-[0-9]{2}-").is_match(token)
        };
        let tokens: Vec<&str> = found.filter(is_random).take(500).filter(|token| self.is_new(token)).collect();
        self.each(&tokens, Reach::Anywhere, MIN_BYTES).filter(|_| self.file.language().is_none())
    }

    pub fn strings(&self) -> Option<Secret> {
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
