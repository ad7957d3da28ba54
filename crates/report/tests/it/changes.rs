//! Comparisons and histories.

use sealrun_report::analysis::{Band, Error, Gate, Selection, Settings, compare, histories, history, report};
use sealrun_report::sources::Results;
use serde_json::{Value, json};

use crate::stored::{Stored, assert_has, table};

fn compared(a: &Results, b: &Results) -> Result<Value, Error> {
    compare(Selection { results: a, only: &[] }, Selection { results: b, only: &[] }).map(|found| json!(found))
}

/// A task for each word, and a trial for each character: `1` passes, `0` fails and `-` errors.
fn suite(tasks: &str) -> Results {
    let rows =
        tasks.split(' ').enumerate().flat_map(|(task, trials)| trials.chars().map(move |it| format!("t{task},{it}\n")));
    table(&["task,score\n".into()].into_iter().chain(rows).collect::<String>())
}

fn history_of(results: &Results) -> Value {
    json!(history(results, "task", Band::default()).unwrap())
}

fn steps(history: &Value, field: &str) -> Vec<Value> {
    history["versions"].as_array().unwrap()[1..].iter().map(|it| it["rates"][0]["step"][field].clone()).collect()
}

#[test]
fn the_test_fits_the_design() {
    let cases = [
        (
            "11111111",
            "11110000",
            json!({"test": "fisher", "difference": -0.5, "interval": [-0.785, -0.068], "p_value": 0.077}),
        ),
        (
            "0 0 0 0 0 0 1",
            "1 1 1 1 1 1 1",
            json!({"test": "mcnemar", "difference": 0.857, "p_value": 0.031, "pairs": 7}),
        ),
        ("00 01 00 01 00 00", "01 11 01 11 11 01", json!({"test": "sign-flip", "difference": 0.583, "p_value": 0.031})),
        (
            "000000 000000",
            "111111 111111",
            json!({"p_value": 0.5, "rerun": {"p_value": 0}, "summary": "~fewer than 6 pairs"}),
        ),
        (
            "11-- 1",
            "10 -",
            json!({"test": "fisher", "errored_range": [-0.75, 0], "warnings": ["~left out, with no verdict"]}),
        ),
    ];
    for (a, b, expected) in cases {
        assert_has(&compared(&suite(a), &suite(b)).unwrap(), &expected);
    }
    assert!(matches!(compared(&suite("1"), &suite("--")), Err(Error::NoVerdicts)));
}

#[test]
fn only_a_regrade_is_paired_trial_by_trial() {
    let stored = Stored::new();
    let stricter = [1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5];
    stored.run("run", 1, &[1.0; 8], &json!({})).run("fresh", 2, &stricter, &json!({"digests": {"grader": "2"}}));
    stored.run("regraded", 2, &stricter, &json!({"digests": {"grader": "2"}, "seed": 1, "regrade_of": "run"}));
    let against = |other| compared(&stored.load("run").unwrap(), &stored.load(other).unwrap()).unwrap();
    let scores = json!({"test": "sign-flip", "difference": -0.375});
    assert_has(
        &against("regraded"),
        &json!({"test": "mcnemar", "p_value": 0.031, "mean_score": scores, "changed": ["grader"]}),
    );
    assert_has(&against("fresh"), &json!({"test": "fisher", "p_value": 0.007, "mean_score": {"test": "permutation"}}));
    assert_has(&against("run"), &json!({"p_value": 1, "warnings": ["~the same 8 trials"]}));
    let history = history_of(&stored.load("run regraded").unwrap());
    assert_has(&steps(&history, "pass_rate")[0], &json!({"test": "mcnemar"}));
}

#[test]
fn a_side_with_several_groups_must_be_narrowed() {
    let results = table("task,agent,version,score\nt,x,1,0\nt,y,1,1\nt,y,2,0\n");
    assert!(compared(&results, &results).unwrap_err().to_string().contains("`x, version 1`, `y, version 1` and"));
    let (a, b) = (["x".to_owned()], ["y".to_owned(), "1".to_owned()]);
    let found = compare(Selection { results: &results, only: &a }, Selection { results: &results, only: &b }).unwrap();
    assert_has(&json!(found), &json!({"difference": 1, "b": {"label": "y, version 1"}}));
}

#[test]
fn a_cliff_stands_out_from_the_other_steps() {
    let means = [0.0_f64, 0.19, 0.77, 0.88, 0.87, 0.96, 0.98];
    for (spread, effect) in [(&[0.0][..], "not-measurable"), (&[-1.0, 1.0, -0.5, 0.5, -0.2, 0.2, 0.0, 0.0], "easier")] {
        let rows = means.iter().enumerate().rev().flat_map(|(version, mean)| {
            spread.iter().map(move |by| format!("task,v{},{}\n", version + 7, mean + by * mean.min(1.0 - mean)))
        });
        let found = history_of(&table(&["task,version,score\n".into()].into_iter().chain(rows).collect::<String>()));
        assert_eq!(steps(&found, "cliff"), [false, true, false, false, false, false]);
        assert_eq!(steps(&found, "effect")[1..4], [effect, "not-measurable", "not-measurable"]);
        assert_has(
            &found["summary"],
            &json!(["~Cliff from v8 to v9: the mean score went from 19.0% to 77.0%", "~v10 to v11"]),
        );
    }
}

#[test]
fn versions_with_unlike_names_keep_the_order_of_the_rows() {
    let found = history_of(&table("task,version,score,note\ntask,draft,0,\ntask,9f2c,1,a hint\ntask,1a7e,1,\n"));
    let expected = json!([{"version": "draft"}, {"version": "9f2c", "notes": ["a hint"]}, {"version": "1a7e"}]);
    assert_has(&found["versions"], &expected);
}

#[test]
fn a_history_says_what_changed() {
    let stored = Stored::new();
    stored.run("runs/c", 1, &[1.0; 8], &json!({}));
    stored.run("runs/b", 2, &[1.0; 8], &json!({"digests": {"instruction": "2"}, "note": "Reworded"}));
    let third = json!({"instruction": "3", "grader": "2", "agent": "2"});
    stored.run("runs/a", 3, &[0.0; 8], &json!({"digests": third}));
    stored.run("runs/cheat", 4, &[1.0], &json!({"agent": "script:task/cheats/copy/solve.sh"}));
    stored.run("runs/variant", 5, &[1.0], &json!({"condition": "hint", "digests": {"instruction": "4"}}));
    let results = stored.load("runs").unwrap();
    let found = history_of(&results);
    let versions = json!([
        {"changed": [], "cheats_passed": ["cheats/copy"], "audit": null},
        {"changed": ["instruction"], "notes": ["Reworded"], "several_changes": false},
        {"changed": ["instruction", "grader"], "several_changes": true},
    ]);
    let solutions = json!([{"name": "cheats/copy", "should_pass": false, "results": [{"passes": 1}, null, null]}]);
    assert_has(&found, &json!({"versions": versions, "solutions": solutions, "warnings": ["~experiment"]}));
    assert_eq!(steps(&found, "effect"), ["not-measurable", "harder"]);
    assert_eq!(steps(&found, "agent_changed"), [false, true]);
    assert_eq!(histories(&results, Band::default()).len(), 1);
    assert!(history(&results, "tsak", Band::default()).unwrap_err().hint().contains("the tasks there are task"));
}

#[test]
fn the_gate_does_not_pass_on_a_version_that_has_since_changed() {
    let stored = Stored::new();
    let gate = || report(&stored.load("runs").unwrap(), &Settings::default()).unwrap().gate();
    stored.run("runs/agent", 1, &[0.0, 1.0].repeat(12), &json!({}));
    stored.run("runs/reference", 2, &[1.0; 12], &json!({"agent": "reference"}));
    assert_eq!(gate(), Gate::Passed);
    stored.run("runs/edited", 3, &[1.0], &json!({"agent": "reference", "digests": {"grader": "2"}}));
    assert_eq!(gate(), Gate::Incomplete("no agent has a verdict on the latest version of task".into()));
}

#[test]
fn tasks_that_only_errored_still_widen_a_comparison() {
    let found = compared(&suite("00 11"), &suite("11 --")).unwrap();
    assert_has(&found, &json!({"difference": 1, "errored_range": [0, 0.5], "b": {"errored": 2}}));
}

#[test]
fn a_tables_old_version_is_old_for_every_agent() {
    let results = table("task,agent,version,score\nt,x,v1,1\nt,y,v1,1\nt,x,v2,1");
    let groups = json!(report(&results, &Settings::default()).unwrap())["groups"].take();
    assert_has(&groups[2], &json!({"agent": "y", "tasks": [{"superseded": true}]}));
}
