//! The report's figures and what it says of them.

use sealrun_report::analysis::{Gate, PlannedAxis, Settings, report, words};
use serde_json::{Value, json};

use crate::stored::{assert_has, table};

/// One task. In each row a character is a check, and the score is their mean.
fn grid(rows: &[(&str, usize)]) -> String {
    let header: Vec<String> = (0..rows[0].0.len()).map(|check| format!("check.c{check}")).collect();
    let row = |(checks, times): &(&str, usize)| {
        let score = sealrun_stats::real(checks.matches('1').count()) / sealrun_stats::real(checks.len());
        format!("t,{score:.3},{}\n", checks.chars().map(String::from).collect::<Vec<_>>().join(",")).repeat(*times)
    };
    format!("task,score,{}\n{}", header.join(","), rows.iter().map(row).collect::<String>())
}

fn counts(passes: usize, failures: usize, errors: usize) -> String {
    ["task,score\n", &"t,1\n".repeat(passes), &"t,0\n".repeat(failures), &"t,\n".repeat(errors)].concat()
}

fn task(text: &str, axes: &[&str]) -> Value {
    let settings = Settings { axes: axes.iter().map(|axis| axis.parse().unwrap()).collect(), ..Settings::default() };
    json!(report(&table(text), &settings).unwrap().groups[0].tasks[0])
}

#[test]
fn a_high_mean_is_not_a_pass_rate() {
    let found = task(&grid(&[("111111", 7), ("111110", 1)]), &[]);
    assert_eq!(found["summary"][0], "Mean 97.9%, pass rate 7 of 8 (53% to 98%), probably too easy, not yet certain.");
    let expected = json!({"mean_score": 0.979, "pass_rate": 0.875, "interval": [0.529, 0.978], "band": "undecided",
        "band_chances": {"too_easy": 0.804, "inside": 0.196}, "more_trials": 19, "pass_hat_k": {"2": 0.75, "9": null},
        "never_fail": ["c0", "c1", "c2", "c3", "c4"], "too_few_for_axes": true});
    assert_has(&found, &expected);
}

#[test]
fn the_band_sets_the_next_step_and_the_gate() {
    let cases = [
        (counts(15, 15, 0), "inside", "ship", "Passed"),
        (counts(50, 50, 1), "inside", "ship", "Incomplete"),
        (counts(15, 15, 9), "inside", "fix-errors", "Incomplete"),
        (counts(20, 0, 1), "too-easy", "harden", "Failed"),
        (counts(1, 29, 0), "too-hard", "relax", "Failed"),
        (counts(0, 8, 0), "undecided", "check-solvable", "Failed"),
        (counts(4, 4, 0), "undecided", "run-more", "Failed"),
        (counts(0, 0, 3), "undecided", "fix-errors", "Incomplete"),
    ];
    for (text, band, next, gate) in cases {
        assert_has(&task(&text, &[]), &json!({"band": band, "next_step": next}));
        let found = report(&table(&text), &Settings::default()).unwrap().gate();
        assert!(format!("{found:?}").starts_with(gate), "{found:?} for {band}, {next}");
    }
    assert_has(&task(&counts(0, 0, 3), &[]), &json!({"pass_rate": null, "mean_score": null, "interval": null}));
}

#[test]
fn a_passing_reference_shows_that_a_task_can_be_solved() {
    let text = format!("task,agent,score\nt,reference,1\n{}", "t,a,0\n".repeat(20));
    assert_has(&task(&text, &[]), &json!({"band": "too-hard", "next_step": "relax"}));
}

#[test]
fn the_gate_judges_only_the_latest_version() {
    let text = ["task,version,score\n", &"t,v10,1\nt,v10,0\nt,v9,1\n".repeat(15)].concat();
    assert_eq!(report(&table(&text), &Settings::default()).unwrap().gate(), Gate::Passed);
}

#[test]
fn each_task_counts_once_in_a_suite() {
    let text = ["task,score\n", &"easy,1\n".repeat(8), "hard,0\nhard,0\nhard,1\nlost,\n"].concat();
    let expected = json!({"passes": 9, "graded": 11, "pass_rate": 0.667, "interval_for": "tasks-like-these",
        "pass_at_k": {"1": 0.667, "2": 0.833, "3": 1, "4": null}, "pass_hat_k": {"2": 0.5},
        "errored_range": [0.444, 0.778], "summary": "~the 1 task with no verdict"});
    let group = &report(&table(&text), &Settings::default()).unwrap().groups[0];
    assert_has(&json!(group), &expected);
    let ((low, high), (rerun_low, rerun_high)) = group.figures.interval.zip(group.rerun_interval).unwrap();
    assert!(low < rerun_low && rerun_high < high);
}

#[test]
fn checks_that_move_together_are_one_axis() {
    let axes = |rows: &[(&str, usize)], expected: Value| assert_has(&task(&grid(rows), &[]), &expected);
    let one = json!([{"checks": ["c0", "c1", "c2", "c3", "c4", "c5"], "failure_rate": 0.5, "established": true}]);
    axes(&[("111111", 4), ("000000", 4)], json!({"axes": one, "checks_summary": ["~one axis", "~all or nothing"]}));
    axes(
        &[("111111", 7), ("000000", 1)],
        json!({"axes": [{"established": false}], "checks_summary": ["~too few trials"]}),
    );
    axes(&[("11", 2), ("00", 2)], json!({"too_few_for_axes": true}));
    let two = json!([{"checks": ["c0", "c1"], "established": true}, {"checks": ["c2"]}]);
    axes(
        &[("11110", 20), ("11010", 20), ("00110", 20), ("00010", 20), ("10110", 1)],
        json!({"axes": two, "never_fail": ["c3"], "never_pass": ["c4"], "too_few_for_axes": false}),
    );
}

#[test]
fn a_check_that_a_trial_does_not_report_has_not_failed() {
    let found = task("task,score,check.a\nt,1,1\nt,0,\nt,,0\n", &[]);
    assert_has(&found["checks"], &json!([{"trials": 1, "passes": 1}]));
}

#[test]
fn planned_axes_are_projected() {
    let projected = |text: &str, axes: &[&str], expected: Value| assert_has(&task(text, axes)["projection"], &expected);
    let scores = json!([{"score": 0.25, "chance": 0.2}, {"score": 0.5, "chance": 0.3}, {"score": 0.75, "chance": 0.2},
        {"score": 1, "chance": 0.3}]);
    let expected = json!({"pass_rate": 0.3, "mean_score": 0.65, "scores": scores, "summary": "~Projection, not a"});
    projected(&grid(&[("11", 8)]), &["new:50%:+2", "old:40:c0"], expected);
    projected(
        &counts(6, 2, 1),
        &["one:0.2"],
        json!({"pass_rate": 0.6, "mean_score": 0.775, "interval": [0.327, 0.743]}),
    );
    let strict = "task,score,check.a,check.b\nt,1,1,1\nt,0,1,0\n";
    projected(strict, &["one:50%:a"], json!({"pass_rate": 0.25, "mean_score": 0.25}));

    let settings = Settings { axes: vec!["one:50%:typo".parse().unwrap()], ..Settings::default() };
    assert!(report(&table(strict), &settings).unwrap_err().to_string().contains("no task has a check called typo"));
    for text in ["one", ":5%", "one:1", "one:150%", "one:nan", "one:5%:", "one:5%:+x"] {
        assert!(text.parse::<PlannedAxis>().is_err(), "{text}");
    }
}

#[test]
fn nothing_is_rounded_to_all_or_none() {
    assert_eq!([0.0, 0.0001, 0.996, 0.99999, 1.0].map(words::percent), ["0%", "0.1%", "99.6%", "99.9%", "100%"]);
    assert_eq!([0.0, 0.00001, 0.004].map(words::dollars), ["$0.00", "under $0.0001", "$0.0040"]);
}
