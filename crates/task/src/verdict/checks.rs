//! Names the checks, and matches them with those that the task declares.
//!
//! The result does not depend on the order of files or of tests.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::report::{Status, Test};
use super::reward::Number;
use crate::model::Scoring;
use crate::text::quote;

pub(super) type Checks = BTreeMap<String, Check>;

pub(super) struct Check {
    pub(super) number: Number,
    pub(super) weight: f64,
    /// Why it has no result of its own, as the end of a sentence.
    pub(super) not_run: Option<&'static str>,
}

impl Check {
    fn new(status: Option<Status>, weight: f64) -> Self {
        let value = f64::from(status == Some(Status::Passed));
        let not_run = match status {
            None => Some("is absent"),
            Some(Status::Skipped) => Some("was skipped"),
            Some(_) => None,
        };
        Self { number: Number { value, written: value.to_string() }, weight, not_run }
    }
}

pub(super) fn from_reward(keys: BTreeMap<String, Number>, scoring: &Scoring) -> Checks {
    let mut checks: Checks =
        scoring.weights.iter().map(|(name, &weight)| (name.clone(), Check::new(None, weight))).collect();
    for (name, number) in keys {
        let weight = scoring.weights.get(&name).copied().unwrap_or(1.0);
        checks.insert(name, Check { number, weight, not_run: None });
    }
    checks
}

/// Gives the lowest score to the checks whose axis is short of full marks. Returns a note on each that loses by it.
pub(super) fn gate(checks: &mut Checks, scoring: &Scoring) -> Vec<String> {
    let ((low, high), mut notes) = (scoring.range, Vec::new());
    for (axis, gated) in &scoring.axes {
        if checks.get(axis).is_some_and(|check| check.number.value >= high) {
            continue;
        }
        for name in gated {
            // A value outside the range stays, so that it is still refused.
            let counts = |check: &&mut Check| check.number.value > low && check.number.value <= high;
            if let Some(check) = checks.get_mut(name).filter(counts) {
                check.number = Number { value: low, written: low.to_string() };
                notes.push(format!(
                    "the check {} counts as {low}, because its axis {} failed",
                    quote(name),
                    quote(axis)
                ));
            }
        }
    }
    notes
}

/// One test, however often and in whichever formats it was reported.
struct Distinct {
    /// What it is called when the task does not declare it.
    label: String,
    /// Every name by which a task may declare it.
    aliases: BTreeSet<String>,
    status: Status,
}

pub(super) fn from_tests(tests: Vec<Test>, scoring: &Scoring) -> Checks {
    let tests = distinct(tests);
    let mut declared: HashMap<&str, (Status, usize)> = HashMap::new();
    for test in &tests {
        for alias in test.aliases.iter().filter(|alias| scoring.weights.contains_key(*alias)) {
            let (worst, count) = declared.entry(alias).or_insert((test.status, 0));
            (*worst, *count) = (test.status.min(*worst), *count + 1);
        }
    }
    let mut listed: BTreeMap<&str, (Status, f64)> = BTreeMap::new();
    for test in &tests {
        // A declared name that covers several tests carries the weight. They are still listed, each by its own name.
        let weight = match test.aliases.iter().filter_map(|alias| Some(declared.get(alias.as_str())?.1)).min() {
            None => 1.0,
            Some(1) => continue,
            Some(_) => 0.0,
        };
        let (worst, _) = listed.entry(&test.label).or_insert((test.status, weight));
        *worst = test.status.min(*worst);
    }
    let listed = listed.into_iter().map(|(name, (status, weight))| (name.to_owned(), Check::new(Some(status), weight)));
    let declared = scoring.weights.iter().map(|(name, &weight)| {
        (name.clone(), Check::new(declared.get(name.as_str()).map(|&(status, _)| status), weight))
    });
    listed.chain(declared).collect()
}

fn distinct(tests: Vec<Test>) -> Vec<Distinct> {
    let mut by_name: BTreeMap<String, BTreeMap<String, Vec<Test>>> = BTreeMap::new();
    for test in tests {
        by_name.entry(test.name.clone()).or_default().entry(dotted(&test.scope)).or_default().push(test);
    }
    let mut all = Vec::new();
    for (name, scopes) in by_name {
        let collides = scopes.len() > 1;
        for (scope, reports) in scopes {
            let scopes = reports.iter().map(|test| &test.scope).filter(|scope| !scope.is_empty());
            let mut aliases: BTreeSet<_> = scopes.map(|scope| format!("{scope}::{name}")).collect();
            let label = aliases.first().filter(|_| collides).unwrap_or(&name).clone();
            if !scope.is_empty() {
                aliases.extend([format!("{scope}::{name}"), format!("{scope}.{name}")]);
            }
            aliases.insert(name.clone());
            let status = reports.iter().map(|test| test.status).min().unwrap_or(Status::Skipped);
            all.push(Distinct { label, aliases, status });
        }
    }
    all
}

/// pytest writes one scope as `tests/test_a.py::Login` in CTRF and as `tests.test_a.Login` in `JUnit`.
fn dotted(scope: &str) -> String {
    let parts = scope.split("::").map(|part| part.strip_suffix(".py").unwrap_or(part));
    parts.flat_map(|part| part.split(['/', '.'])).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}
