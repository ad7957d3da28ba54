//! The Common Test Report Format. Only each test's name and result, and the summary's failures, are read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::MAX_CHECKS;
use super::report::{Parsed, Status, Test};

/// One level of an object. What lies deeper is skipped without recursion.
type Object<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct Case<'a> {
    name: String,
    status: String,
    /// A string in early versions of the format, and a list in later ones.
    #[serde(borrow)]
    suite: Option<&'a RawValue>,
    #[serde(rename = "filePath", borrow)]
    file: Option<&'a RawValue>,
}

pub(super) fn parse(text: &str) -> Parsed {
    let top: Object<'_> = match serde_json::from_str(text) {
        Ok(top) => top,
        Err(error) if error.is_data() => return Parsed::Other,
        Err(error) if looks_like_report(text) => return Parsed::Broken(error.to_string()),
        Err(error) => return Parsed::Garbled(error.to_string()),
    };
    let declared = top.get("reportFormat").is_some_and(|format| format.get().eq_ignore_ascii_case("\"ctrf\""));
    let results: Object<'_> =
        top.get("results").and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let evident = declared || (results.contains_key("tool") && results.contains_key("summary"));
    match results.get("tests").map(|raw| serde_json::from_str::<Vec<Case<'_>>>(raw.get())) {
        Some(Ok(cases)) => {
            let tests: Vec<Test> = cases.iter().take(MAX_CHECKS + 1).map(test).collect();
            let listed = tests.iter().filter(|test| test.status == Status::Failed).map(|_| 1.0).sum::<f64>();
            Parsed::Report { has_unlisted_failure: failures_in_summary(&results) > listed, tests }
        }
        Some(Err(error)) if evident || results.contains_key("tool") => {
            Parsed::Broken(format!("in `results.tests`, {error}"))
        }
        None if evident => Parsed::Broken("it has no `results.tests`".to_owned()),
        _ => Parsed::Other,
    }
}

fn failures_in_summary(results: &Object<'_>) -> f64 {
    let summary: Object<'_> =
        results.get("summary").and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let count = |key: &str| summary.get(key)?.get().trim_matches('"').parse::<f64>().ok();
    ["failed", "other"].into_iter().filter_map(count).sum()
}

fn looks_like_report(text: &str) -> bool {
    let has = |key: &str| text.contains(&format!("\"{key}\""));
    let opens_results = text
        .split("\"results\"")
        .skip(1)
        .any(|rest| rest.trim_start().strip_prefix(':').is_some_and(|value| value.trim_start().starts_with('{')));
    text.trim_start().starts_with('{')
        && (has("reportFormat") || (opens_results && (has("tool") || has("tests") || has("summary"))))
}

fn test(case: &Case<'_>) -> Test {
    let status = match case.status.trim().to_ascii_lowercase().as_str() {
        "passed" => Status::Passed,
        "skipped" | "pending" => Status::Skipped,
        _ => Status::Failed,
    };
    // pytest puts parameters in brackets after the name, and they may hold `::` themselves.
    let before_parameters = case.name.split('[').next().unwrap_or_default();
    if let Some(at) = before_parameters.rfind("::") {
        return Test::new(&case.name[..at], &case.name[at + 2..], status);
    }
    let scope = [case.file, case.suite].into_iter().flatten().flat_map(|raw| {
        serde_json::from_str(raw.get())
            .map(|one| vec![one])
            .or_else(|_| serde_json::from_str(raw.get()))
            .unwrap_or_default()
    });
    Test::new(&scope.collect::<Vec<String>>().join("::"), &case.name, status)
}
