//! Which tests a task requires, from runs before and after its fix.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use sealrun_record::TrialSummary;

use super::NotPlanted;
use super::endings::ENDING;
use super::fix::{Edit, Fix};
use super::names::words;

/// The grader's name for the whole command, which passes when that exits with 0.
const COMMAND: &str = "the test command";
const TAIL_LINES: usize = 12;

/// One run of the app's test command.
pub(super) struct Results {
    pub(super) passed: BTreeMap<String, bool>,
    pub(super) output: String,
    pub(super) seconds: f64,
    pub(super) verdict: bool,
    /// Whether the shell or Python found no test runner to start.
    lacks_runner: bool,
}

impl Results {
    pub(super) fn of(trial: &TrialSummary) -> Result<Self, NotPlanted> {
        let Some(verdict) = trial.passed() else {
            return Err(trial
                .fault()
                .map_or(NotPlanted::Cancelled, |fault| NotPlanted::Fault(Box::new(fault.clone()))));
        };
        // The trial has a score, but the grader never got as far as naming the tests.
        if trial.cause().is_some() && !trial.verdict_folder().join("results.txt").exists() {
            return Err(NotPlanted::Untried(trial.notes.texts().join("\n")));
        }
        let read = |name: &str| {
            String::from_utf8_lossy(&std::fs::read(trial.verdict_folder().join(name)).unwrap_or_default()).into_owned()
        };
        let result = |line: &str| line.split_once(' ').map(|(word, name)| (name.to_owned(), word == "pass"));
        let passed = read("results.txt").lines().filter_map(result).collect();
        let output = read("output.txt");
        let lacks_runner = ["126", "127"].contains(&read("status.txt").trim())
            || output.lines().any(|line| line.contains("python") && line.contains(": No module named "));
        Ok(Self { passed, output, seconds: trial.seconds, verdict, lacks_runner })
    }

    fn passes(&self, test: &str) -> bool {
        self.passed.get(test) == Some(&true)
    }

    fn tail(&self) -> String {
        let lines: Vec<&str> = self.output.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].iter().fold(String::new(), |all, line| all + "\n  " + line)
    }
}

pub(super) struct Required {
    /// These fail before the fix and pass after it.
    pub(super) mend: Vec<String>,
    /// These pass after it too.
    pub(super) keep: Vec<String>,
}

impl Required {
    pub(super) fn of(fix: &Fix, before: &Results, after: &Results) -> Result<Self, NotPlanted> {
        let [in_code, in_tests] = [&fix.code, &fix.tests]
            .map(|edits| edits.iter().flat_map(Edit::added).flat_map(words).collect::<HashSet<_>>());
        // Some languages keep tests in the source. One that the fix adds there is out of an agent's reach.
        let comes_with_the_fix = |test: &str| {
            !before.passed.contains_key(test)
                && words(test).last().is_some_and(|name| in_code.contains(name) && !in_tests.contains(name))
        };
        let is_required = |test: &&String| after.passes(test) && !comes_with_the_fix(test);
        let named: Vec<String> =
            after.passed.keys().filter(|test| *test != COMMAND).filter(is_required).cloned().collect();
        // A run that crashes names no failure, and leaves the rest of the tests unseen.
        let names_a_failure = named.iter().any(|test| before.passed.get(test) == Some(&false));
        let failed = |test: &String| {
            before.passed.get(test).map_or(!names_a_failure && !before.passes(COMMAND), |passed| !passed)
        };
        let (mut mend, mut keep): (Vec<_>, Vec<_>) = named.into_iter().partition(failed);
        // It may run more than the tests that it names.
        if after.passes(COMMAND) {
            if before.passes(COMMAND) { &mut keep } else { &mut mend }.push(COMMAND.into());
        }
        if !mend.is_empty() {
            return Ok(Self { mend, keep });
        }
        if after.lacks_runner {
            return Err(NotPlanted::Untried(format!("the test command cannot run in this image:{}", after.tail())));
        }
        Err(NotPlanted::Rejected(if before.passes(COMMAND) {
            "its tests pass without the fix".into()
        } else {
            format!(
                "no test that fails without the fix passes with it; as nobody, with no network, they end:{}",
                after.tail()
            )
        }))
    }

    /// Drops the tests that did not do the same again, and returns them. Scripts that reached their end must go on to.
    pub(super) fn confirm(&mut self, before: &Results, after: &Results) -> Result<Vec<String>, NotPlanted> {
        let was_named = self.is_named();
        let mut flaky: Vec<String> =
            self.mend.extract_if(.., |test| before.passes(test) || !after.passes(test)).collect();
        flaky.extend(self.keep.extract_if(.., |test| !after.passes(test)));
        if self.mend.is_empty()
            || self.is_named() != was_named
            || (flaky.is_empty() && (before.verdict || !after.verdict))
        {
            return Err(NotPlanted::Rejected("its tests gave another result when they ran again".into()));
        }
        self.keep.extend(after.passed.keys().filter(|test| test.starts_with(ENDING) && after.passes(test)).cloned());
        Ok(flaky)
    }

    /// Whether the runner's output names the tests that matter.
    pub(super) fn is_named(&self) -> bool {
        self.failing().next().is_some()
    }

    pub(super) fn failing(&self) -> impl Iterator<Item = &String> {
        self.mend.iter().filter(|test| *test != COMMAND)
    }

    pub(super) fn passing(&self) -> usize {
        self.keep.iter().filter(|test| *test != COMMAND && !test.starts_with(ENDING)).count()
    }

    pub(super) fn text(&self) -> String {
        let mut text =
            "# Each must be seen to pass. A `mend` test fails at the start, and is a check of its own.\n".to_owned();
        for (kind, tests) in [("mend", &self.mend), ("keep", &self.keep)] {
            for test in tests {
                let _ = writeln!(text, "{kind} {test}");
            }
        }
        text
    }
}

#[cfg(test)]
impl Results {
    /// `tests` are names, each after `+` if it passed and `-` if not. `$` stands for the whole command.
    pub(super) fn sample(tests: &str, output: &str) -> Self {
        let result = |word: &str| (word[1..].replace('$', COMMAND), word.starts_with('+'));
        let passed: BTreeMap<String, bool> = tests.split_whitespace().map(result).collect();
        let verdict = passed.values().all(|passed| *passed);
        Self { passed, output: output.into(), seconds: 1.0, verdict, lacks_runner: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn required(before: &str, after: &str) -> Option<Required> {
        let fix = Fix::sample("", "def test_inline(): pass\n", "");
        Required::of(&fix, &Results::sample(before, ""), &Results::sample(after, "")).ok()
    }

    fn shown(required: &Required) -> String {
        format!("mend {}, keep {}", required.mend.join(" "), required.keep.join(" ")).replace(COMMAND, "$")
    }

    #[test]
    fn what_goes_from_failing_to_passing_must_be_mended() {
        let cases = [
            ("-a +b -$", "+a +b +$", Some("mend a $, keep b")),
            ("-a -b -$", "+a -b -$", Some("mend a, keep ")),
            // A crash names no failure.
            ("+a -$", "+a +b +$", Some("mend b $, keep a")),
            ("-a -$", "+a +test_inline +$", Some("mend a $, keep ")),
            ("+a +$", "+a +$", None),
            ("-a -$", "-a -$", None),
        ];
        for (before, after, wanted) in cases {
            assert_eq!(required(before, after).as_ref().map(shown).as_deref(), wanted, "{before}; {after}");
        }
    }

    #[test]
    fn a_test_that_gives_another_result_the_second_time_is_dropped() {
        let cases = [
            ("-a -b +c -$", "+a +b +c +$", Some("mend a b $, keep c")),
            ("-a +b +c -$", "+a +b -c +$", Some("mend a $, keep ")),
            ("+a +b +c -$", "+a +b +c +$", None),
        ];
        for (before, after, wanted) in cases {
            let mut required = required("-a -b +c -$", "+a +b +c +$").unwrap();
            let is_confirmed = required.confirm(&Results::sample(before, ""), &Results::sample(after, "")).is_ok();
            assert_eq!(is_confirmed.then(|| shown(&required)).as_deref(), wanted, "{before}; {after}");
        }
    }
}
