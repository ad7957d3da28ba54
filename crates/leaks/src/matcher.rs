//! Searching a stream for all secrets at once, in bounded memory.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};

use aho_corasick::AhoCorasick;

use crate::file::is_system;
use crate::language::Language;
use crate::location::Location;
use crate::secrets::{MAX_NEEDLE_BYTES, Reach, Secret, Sign};

const CHUNK_BYTES: usize = 256 << 10;
/// A needle shorter than this must not be part of a longer word.
const WORD_BYTES: usize = 24;
/// In a large file of the system's, less text than this is a coincidence.
const SYSTEM_BYTES: usize = 80;

pub(crate) struct Matcher<'a> {
    pub(crate) secrets: &'a [Secret],
    automaton: AhoCorasick,
    ids: HashMap<&'a [u8], usize>,
    window: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Hit {
    /// Its index among the secrets that were searched for.
    pub secret: usize,
    pub location: Location,
    /// The size of what was searched.
    pub size: usize,
    /// The longest text that was found.
    pub needle: Vec<u8>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(secrets: &'a [Secret]) -> Self {
        let (mut ids, mut needles) = (HashMap::new(), Vec::new());
        for needle in secrets.iter().flat_map(|secret| secret.parts.iter().flatten()).flat_map(|sign| &sign.needles) {
            ids.entry(needle.as_slice()).or_insert_with(|| {
                needles.push(needle);
                needles.len() - 1
            });
        }
        let automaton = AhoCorasick::new(needles).expect("the needles are bounded in number and size");
        Self { secrets, automaton, ids, window: Vec::new() }
    }

    /// Searches until the stream ends or fails; what came before a failure still counts.
    pub(crate) fn search(&mut self, source: &mut dyn Read, location: &Location, hits: &mut Vec<Hit>) -> io::Result<()> {
        let (mut found, mut size, mut is_binary, mut is_code) = (HashSet::new(), 0, false, false);
        self.window.clear();
        let result = loop {
            let kept = self.window.len();
            let read = source.take(CHUNK_BYTES as u64).read_to_end(&mut self.window);
            let (window, is_last) = (&self.window, self.window.len() - kept < CHUNK_BYTES);
            if size == 0 {
                is_binary = window[..window.len().min(512)].contains(&0);
                is_code = location
                    .git_kind()
                    .map_or_else(|| Language::of(location.name(), window).is_some(), |kind| kind == "blob");
            }
            size += window.len() - kept;
            let is_word = |at: Option<usize>| at.and_then(|at| window.get(at)).is_some_and(u8::is_ascii_alphanumeric);
            for hit in self.automaton.find_overlapping_iter(window) {
                if is_binary
                    || hit.len() >= WORD_BYTES
                    || !(is_word(hit.start().checked_sub(1)) || is_word(Some(hit.end())))
                {
                    found.insert(hit.pattern().as_usize());
                }
            }
            if is_last || read.is_err() {
                break read.map(drop);
            }
            self.window.drain(..self.window.len() - 2 * MAX_NEEDLE_BYTES);
        };
        if !found.is_empty() {
            self.judge(
                &found,
                location,
                size,
                |reach| match reach {
                    Reach::Anywhere => true,
                    Reach::OutsideCode => !is_code && !is_binary,
                    Reach::Compiled => is_binary && !location.path().is_some_and(is_system),
                },
                hits,
            );
        }
        result
    }

    fn judge(
        &self,
        found: &HashSet<usize>,
        location: &Location,
        size: usize,
        applies: impl Fn(Reach) -> bool,
        hits: &mut Vec<Hit>,
    ) {
        let shows = |sign: &&Sign| {
            applies(sign.reach) && sign.needles.iter().all(|needle| found.contains(&self.ids[needle.as_slice()]))
        };
        for (index, secret) in self.secrets.iter().enumerate() {
            let signs: Vec<&Sign> = secret.parts.iter().filter_map(|part| part.iter().find(shows)).collect();
            let needles: HashSet<&Vec<u8>> = signs.iter().flat_map(|sign| &sign.needles).collect();
            let bytes: usize = needles.iter().map(|needle| needle.len()).sum();
            let is_chance = bytes < SYSTEM_BYTES
                && size > 4096
                && location.path().is_some_and(|path| is_system(path) || path.contains("-packages/"));
            let is_same_file = crate::text::file_name(location.name()) == crate::text::file_name(&secret.path);
            if signs.len() >= secret.needed && (!is_chance || is_same_file) {
                let needle =
                    needles.into_iter().max_by_key(|needle| (needle.len(), *needle)).cloned().unwrap_or_default();
                hits.push(Hit { secret: index, location: location.clone(), size, needle });
            }
        }
    }
}
