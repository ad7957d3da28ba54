//! `JUnit` XML, read as a stream. A document type is skipped, so the entities that it declares are never expanded.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::MAX_CHECKS;
use super::report::{Parsed, Status, Test, shorten};

const MAX_DEPTH: usize = 64;

enum Element {
    Suite(String),
    /// The index of its test.
    Case(usize),
    Other,
}

pub(super) fn parse(text: &str) -> Parsed {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut open = Vec::new();
    let mut tests = Vec::new();
    let mut is_report = false;
    let reason = loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) => {
                if !is_report && !matches!(tag.local_name().as_ref(), b"testsuites" | b"testsuite") {
                    return Parsed::Other;
                }
                is_report = true;
                if open.len() == MAX_DEPTH {
                    break format!("it nests more than {MAX_DEPTH} elements deep");
                }
                let element = enter(&tag, &open, &mut tests);
                open.push(element);
                if tests.len() > MAX_CHECKS {
                    // One too many is enough for the caller to refuse it.
                    return Parsed::Report(tests);
                }
            }
            Ok(Event::End(_)) => drop(open.pop()),
            Ok(Event::Eof) if is_report && open.is_empty() => return Parsed::Report(tests),
            Ok(Event::Eof) => break "it ends too early".to_owned(),
            Ok(_) => {}
            Err(error) => break error.to_string(),
        }
    };
    if is_report || text.contains("<testsuite") { Parsed::Broken(reason) } else { Parsed::Garbled(reason) }
}

fn enter(tag: &BytesStart<'_>, open: &[Element], tests: &mut Vec<Test>) -> Element {
    let status = match tag.local_name().as_ref() {
        b"testsuite" => return Element::Suite(shorten(&attribute(tag, "name"))),
        b"testcase" => {
            tests.push(case(tag, open));
            return Element::Case(tests.len() - 1);
        }
        b"failure" | b"error" => Status::Failed,
        b"skipped" => Status::Skipped,
        _ => Status::Passed,
    };
    if let Some(&Element::Case(index)) = open.last() {
        tests[index].status = tests[index].status.min(status);
    }
    Element::Other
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
        Element::Suite(name) if class.is_empty() => Some(name),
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
