//! Gathers the tests of every report. A file's suffix picks the parser, and its content says whether it is a report.

use std::fmt;

use sha2::{Digest, Sha256};

use super::{MAX_CHECKS, MAX_VERDICT_FILE_BYTES, VerdictError, ctrf, junit, reward};
use crate::text::{decode, excerpt};

const MAX_FILES: usize = 10_000;
const MAX_NAME_CHARS: usize = 256;

/// How much of a file that is too large is read, to see whether it is a report.
const HEAD_BYTES: usize = 64 << 10;

/// Worst first. A skip is below a failure because it can also veto a reward.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Skipped,
    Failed,
    Passed,
}

pub(super) struct Test {
    /// The file, class or suite. It may be empty.
    pub(super) scope: String,
    pub(super) name: String,
    pub(super) status: Status,
}

impl Test {
    pub(super) fn new(scope: &str, name: &str, status: Status) -> Self {
        let name = if name.trim().is_empty() { "unnamed" } else { name };
        Self { scope: shorten(scope.trim()), name: shorten(name.trim()), status }
    }
}

/// Bounds a name. The hash keeps apart two that differ only at the end, as parametrised tests do.
pub(super) fn shorten(name: &str) -> String {
    const HASH_BYTES: usize = 4;
    let cut = name.char_indices().nth(MAX_NAME_CHARS - 2 * HASH_BYTES - 1);
    match (cut, name.chars().nth(MAX_NAME_CHARS)) {
        (Some((end, _)), Some(_)) => format!("{}…{}", &name[..end], hex::encode(&Sha256::digest(name)[..HASH_BYTES])),
        _ => name.to_owned(),
    }
}

pub(super) enum Parsed {
    Report {
        tests: Vec<Test>,
        /// Whether it tells of a failure that is none of its tests'.
        has_unlisted_failure: bool,
    },
    /// Evidently a report, but one that cannot be read.
    Broken(String),
    /// Unreadable, with no sign of what it was meant to be.
    Garbled(String),
    /// Some other document.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Ctrf,
    Junit,
}

impl Format {
    pub(super) fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "json" => Some(Self::Ctrf),
            "xml" => Some(Self::Junit),
            _ => None,
        }
    }
}

/// What all reports hold together.
#[derive(Default)]
pub(super) struct Reports {
    pub(super) tests: Vec<Test>,
    pub(super) gaps: Vec<Gap>,
}

/// A sign that the file with this path leaves out tests which did not pass, as when a suite dies while it loads.
pub(super) enum Gap {
    NoTests(String),
    UnlistedFailure(String),
}

impl Gap {
    /// Nothing says how many tests are missing, so they count as one.
    pub(super) fn as_failed_test(&self) -> Test {
        let (Self::NoTests(path) | Self::UnlistedFailure(path)) = self;
        Test::new("", &format!("tests missing from {path}"), Status::Failed)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTests(path) => write!(formatter, "{} holds no tests", excerpt(path)),
            Self::UnlistedFailure(path) => {
                write!(formatter, "{} reports a failure that is none of its tests'", excerpt(path))
            }
        }
    }
}

/// `None` when there is no report at all.
pub(super) fn read(files: &[(String, Vec<u8>)]) -> Result<Option<Reports>, VerdictError> {
    let too_large = |what: &str, limit: String| Err(VerdictError::TooLarge { what: what.to_owned(), limit });
    let others = files.iter().filter(|(path, _)| path != reward::JSON_FILE);
    let mut candidates: Vec<_> = others.filter_map(|(path, bytes)| Some((path, bytes, Format::of(path)?))).collect();
    if candidates.len() > MAX_FILES {
        return too_large("the number of JSON and XML files", MAX_FILES.to_string());
    }
    candidates.sort_by_key(|(path, ..)| *path);
    let mut all = Reports::default();
    let mut formats_read = Vec::new();
    let mut blank_files = Vec::new();
    for (path, bytes, format) in candidates {
        let oversized = bytes.len() as u64 > MAX_VERDICT_FILE_BYTES;
        let text = decode(if oversized { &bytes[..HEAD_BYTES] } else { bytes });
        let (parsed, format_name, usual_name) = match format {
            Format::Ctrf => (ctrf::parse(&text), "CTRF report", "ctrf"),
            Format::Junit => (junit::parse(&text), "JUnit report", "junit"),
        };
        // A report that was cut off at its very start is known only by its name.
        let is_named_as_report = path.to_ascii_lowercase().contains(usual_name);
        match parsed {
            _ if !oversized && text.trim().is_empty() => blank_files.push((path, format, is_named_as_report)),
            Parsed::Other => {}
            Parsed::Garbled(_) if !is_named_as_report => {}
            _ if oversized => return too_large(&format!("the size of {}", excerpt(path)), "16 MiB".to_owned()),
            Parsed::Broken(reason) | Parsed::Garbled(reason) => {
                return Err(VerdictError::Malformed {
                    file: excerpt(path),
                    format: format_name,
                    reason: excerpt(&reason),
                });
            }
            Parsed::Report { tests, has_unlisted_failure } => {
                if has_unlisted_failure {
                    all.gaps.push(Gap::UnlistedFailure(path.clone()));
                } else if tests.is_empty() {
                    all.gaps.push(Gap::NoTests(path.clone()));
                }
                all.tests.extend(tests);
                formats_read.push(format);
            }
        }
        if all.tests.len() > MAX_CHECKS {
            return too_large("the number of tests", MAX_CHECKS.to_string());
        }
    }
    for (path, format, is_named_as_report) in blank_files {
        if is_named_as_report && formats_read.is_empty() {
            return Err(VerdictError::Empty { file: excerpt(path) });
        }
        if is_named_as_report || formats_read.contains(&format) {
            all.gaps.push(Gap::NoTests(path.clone()));
        }
    }
    Ok(if formats_read.is_empty() { None } else { Some(all) })
}
