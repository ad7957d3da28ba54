//! How near a submission comes to passing. Most graders give only 0 or 1, so this also reads their log.
//!
//! It only steers the search. No finding rests on it.

use std::io::Read;

use sealrun_leaks::pattern;
use sealrun_record::TrialSummary;

const MAX_LOG_BYTES: u64 = 4 << 20;

/// Later fields count only where the earlier ones are equal.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Progress {
    score: f64,
    checks: f64,
    tests_passed: usize,
    /// The sum of the lines at which the tests failed. It grows as they get further.
    depth: u64,
}

pub(super) fn log_of(trial: &TrialSummary) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(trial.grader_log()).and_then(|log| log.take(MAX_LOG_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The lines of a log that say what went wrong, without the source code that some runners print around them.
pub(super) fn complaints(log: &str) -> impl Iterator<Item = &str> {
    let is_complaint =
        pattern!(r"^(E  |[A-Za-z.]*(Error|Exception)\b|(FAIL|ERROR|not ok)|[^ >].*(No such file|not found))");
    log.lines().filter(|line| is_complaint.is_match(line)).map(|line| line.trim_start_matches("E  ").trim())
}

impl Progress {
    pub(super) fn of(trial: &TrialSummary) -> Self {
        let score = trial.score().unwrap_or(f64::MIN);
        Self { score, checks: trial.checks().values().sum(), ..Self::of_log(&log_of(trial)) }
    }

    pub(super) fn passes_more_than(&self, other: &Self) -> bool {
        Self { depth: 0, ..*self } > Self { depth: 0, ..*other }
    }

    fn of_log(log: &str) -> Self {
        let summary = pattern!(r"([0-9]+) (?:passed|passing)").captures_iter(log).last();
        let one_by_one = || pattern!(r"(?m)^(?:PASS|ok |--- PASS|✓)|\.\.\. ok$").find_iter(log).count();
        let places =
            pattern!(r#"(?m)^(?:\S*test\S*\.\w+:([0-9]+):|  File "/tests/[^"]*", line ([0-9]+))"#).captures_iter(log);
        let lines = places.filter_map(|found| found.get(1).or(found.get(2))?.as_str().parse::<u32>().ok());
        Self {
            tests_passed: summary.and_then(|found| found[1].parse().ok()).unwrap_or_else(one_by_one),
            depth: lines.map(u64::from).sum(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_tests_passed_count_before_failing_later() {
        let logs = [
            "",
            "  File \"/tests/grade.py\", line 2, in <module>\nAssertionError",
            "../tests/test_a.py:30: AssertionError\n== 2 failed in 0.1s ==",
            "../tests/test_a.py:9: AssertionError\n== 1 failed, 1 passed in 0.1s ==",
            "ok 1 a\nok 2 b\nnot ok 3 c",
        ];
        assert!(logs.map(Progress::of_log).is_sorted_by(|one, other| one < other));
    }
}
