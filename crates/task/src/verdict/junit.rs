//! `JUnit` XML, read as a stream. A document type is skipped, so the entities that it declares are never expanded.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::MAX_CHECKS;
use super::report::{Parsed, Status, Test, shorten};

const MAX_DEPTH: usize = 64;

enum Element {
    Suite {
        name: String,
        /// The failures and errors that its attributes count.
        declared_failures: usize,
        /// [`Reading::listed_failures`] when it was opened.
        listed_before: usize,
    },
    /// The index of its test.
    Case(usize),
    Other,
}

/// What has been read so far.
#[derive(Default)]
struct Reading {
    open: Vec<Element>,
    tests: Vec<Test>,
    /// A test with subtests can have several.
    listed_failures: usize,
    has_unlisted_failure: bool,
}

pub(super) fn parse(text: &str) -> Parsed {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut reading = Reading::default();
    let mut is_report = false;
    let reason = loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) => {
                if !is_report && !matches!(tag.local_name().as_ref(), b"testsuites" | b"testsuite") {
                    return Parsed::Other;
                }
                is_report = true;
                if reading.open.len() == MAX_DEPTH {
                    break format!("it nests more than {MAX_DEPTH} elements deep");
                }
                reading.enter(&tag);
                if reading.tests.len() > MAX_CHECKS {
                    // One too many is enough for the caller to refuse it.
                    return reading.finish();
                }
            }
            Ok(Event::End(_)) => reading.leave(),
            Ok(Event::Eof) if is_report && reading.open.is_empty() => return reading.finish(),
            Ok(Event::Eof) => break "it ends too early".to_owned(),
            Ok(_) => {}
            Err(error) => break error.to_string(),
        }
    };
    if is_report || text.contains("<testsuite") { Parsed::Broken(reason) } else { Parsed::Garbled(reason) }
}

impl Reading {
    fn enter(&mut self, tag: &BytesStart<'_>) {
        let count = |key| attribute(tag, key).trim().parse::<usize>().unwrap_or(0);
        let element = match tag.local_name().as_ref() {
            kind @ (b"testsuites" | b"testsuite") => Element::Suite {
                name: if kind == b"testsuite" { shorten(&attribute(tag, "name")) } else { String::new() },
                declared_failures: count("failures").saturating_add(count("errors")),
                listed_before: self.listed_failures,
            },
            b"testcase" => {
                let test = case(tag, &self.open);
                self.listed_failures += usize::from(test.status == Status::Failed);
                self.tests.push(test);
                Element::Case(self.tests.len() - 1)
            }
            b"failure" | b"error" => self.mark(Status::Failed),
            b"skipped" => self.mark(Status::Skipped),
            _ => Element::Other,
        };
        self.open.push(element);
    }

    /// Gives a result to the test or suite that is open.
    fn mark(&mut self, status: Status) -> Element {
        let is_failure = status == Status::Failed;
        match self.open.last() {
            Some(&Element::Case(index)) => {
                self.tests[index].status = self.tests[index].status.min(status);
                self.listed_failures += usize::from(is_failure);
            }
            Some(Element::Suite { .. }) => self.has_unlisted_failure |= is_failure,
            _ => {}
        }
        Element::Other
    }

    fn leave(&mut self) {
        if let Some(Element::Suite { declared_failures, listed_before, .. }) = self.open.pop() {
            self.has_unlisted_failure |= declared_failures > self.listed_failures - listed_before;
        }
    }

    fn finish(self) -> Parsed {
        Parsed::Report { tests: self.tests, has_unlisted_failure: self.has_unlisted_failure }
    }
}

fn case(tag: &BytesStart<'_>, open: &[Element]) -> Test {
    // GoogleTest and CTest give the result in an attribute, at times with no child element.
    let status = |key| match attribute(tag, key).to_ascii_lowercase().as_str() {
        "notrun" | "skipped" | "disabled" | "suppressed" | "pending" => Status::Skipped,
        "fail" | "failed" | "failure" | "error" => Status::Failed,
        _ => Status::Passed,
    };
    let class = attribute(tag, "classname");
    let suite = open.iter().rev().find_map(|element| match element {
        Element::Suite { name, .. } if class.is_empty() => Some(name),
        _ => None,
    });
    Test::new(suite.unwrap_or(&class), &attribute(tag, "name"), status("status").min(status("result")))
}

/// Empty when absent. A value with an unknown entity is kept as written.
fn attribute(tag: &BytesStart<'_>, key: &str) -> String {
    // The check for repeated attributes takes quadratic time.
    let mut attributes = tag.attributes();
    let found = attributes.with_checks(false).map_while(Result::ok).find(|found| found.key.as_ref() == key.as_bytes());
    let Some(found) = found else { return String::new() };
    let raw = String::from_utf8_lossy(&found.value);
    quick_xml::escape::unescape(&raw).as_deref().unwrap_or(&raw).to_owned()
}
