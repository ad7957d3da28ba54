//! What a run's record adds to its rates: causes, replaced attempts, roles, the range of scores and the stopping rule.

use sealrun_report::analysis::{Band, Gate, Selection, Settings, compare, history, report};
use sealrun_report::{export, pages};
use serde_json::{Value, json};

use crate::stored::{Stored, assert_has};

fn only_task(stored: &Stored, sources: &str) -> Value {
    stored.report(sources)["groups"][0]["tasks"][0].take()
}

#[test]
fn causes_and_replaced_attempts_stand_beside_every_rate() {
    let stored = Stored::new();
    stored.run("run", 1, &[0.0, 1.0, 1.0], &json!({})).run("plain", 2, &[1.0], &json!({}));
    stored.edit("run/trials/task-1/result.json", &json!({"cause": "broke-sandbox"}));
    stored.edit("run/trials/task-2/result.json", &json!({"replaced": ["provider", "lost", "provider"]}));
    let counts =
        json!({"graded": 3, "causes": {"broke-sandbox": 1}, "replaced": 3, "replaced_faults": {"provider": 2}});
    export::export(&stored.path("run"), &stored.path("job")).unwrap();
    for source in ["run", "job"] {
        assert_has(&stored.report(source)["groups"][0], &counts);
        assert_has(&only_task(&stored, source), &json!({"summary": "~3 earlier attempts"}));
        assert_has(&only_task(&stored, source), &json!({"summary": "~1 broke-sandbox"}));
    }
    let results = stored.load("run").unwrap();
    assert_has(&json!(history(&results, "task", Band::default()).unwrap())["versions"][0]["rates"][0], &counts);
    let plain = stored.load("plain").unwrap();
    let compared = compare(Selection { results: &plain, only: &[] }, Selection { results: &results, only: &[] });
    assert_has(&json!(compared.unwrap()), &json!({"a": {"replaced": 0}, "b": counts, "summary": "~B: The rate"}));
    pages::write_report(&stored.path("page"), &results, &report(&results, &Settings::default()).unwrap(), &[]).unwrap();
    let page = std::fs::read_to_string(stored.path("page")).unwrap();
    for text in [">1 with a cause<", ">3 replaced<", ">broke-sandbox<", ">replaces 3 attempts<"] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn a_check_passes_at_the_top_of_the_score_range_and_a_test_at_1() {
    let stored = Stored::new();
    let checks = json!({"low": 2, "full": 100, "test": 1});
    stored.run("run", 1, &[2.5, 2.5], &json!({"score_range": [0, 100], "passed": false, "checks": checks}));
    stored.edit("run/trials/task-2/result.json", &json!({"checks": {"low": 1}}));
    let task = only_task(&stored, "run");
    assert_has(&task, &json!({"never_fail": ["full", "test"], "never_pass": ["low"]}));
    assert!(task["score_interval"][1].as_f64() > Some(50.0), "{task}");
}

#[test]
fn a_reference_that_fails_means_that_the_task_is_broken() {
    let stored = Stored::new();
    let reference = json!({"agent": "renamed", "role": {"kind": "reference"}});
    stored.run("failed", 1, &[0.0], &reference).run("flaky", 2, &[1.0, 0.0], &reference);
    stored.run("agent", 3, &[0.0, 1.0].repeat(15), &json!({}));
    let broken = json!({"band": "undecided", "leaning": null, "next_step": "fix-task", "summary": "~task is broken"});
    for sources in ["failed", "flaky", "agent failed"] {
        assert_has(&only_task(&stored, sources), &broken);
    }
    let gate = report(&stored.load("agent failed").unwrap(), &Settings::default()).unwrap().gate();
    assert!(matches!(&gate, Gate::Failed(why) if why.contains("task is broken")), "{gate:?}");
    assert_has(&only_task(&stored, "agent flaky"), &json!({"band": "inside"}));
}

#[test]
fn the_stored_role_says_who_an_agent_is_and_its_name_does_not() {
    let stored = Stored::new();
    stored.run("model", 1, &[0.0; 20], &json!({"agent": "reference", "role": {"kind": "model"}}));
    assert_has(&only_task(&stored, "model"), &json!({"band": "too-hard", "next_step": "check-solvable"}));
    stored.run("cheat", 2, &[1.0], &json!({"agent": "script:solve.sh", "role": {"kind": "cheat", "name": "stub"}}));
    let found = json!(history(&stored.load("cheat").unwrap(), "task", Band::default()).unwrap());
    assert_has(&found["versions"], &json!([{"cheats_passed": ["cheats/stub"]}]));
}

#[test]
fn a_calibration_is_judged_by_its_own_rule_and_band() {
    let stored = Stored::new();
    let calibrated = |name: &str, scores: &[f64], band: [f64; 2]| {
        let rule = json!({"extra": {"kind": "calibrate", "band": band}});
        stored.run(name, 1, scores, &json!({})).edit(&format!("{name}/run.json"), &rule);
        only_task(&stored, name)
    };
    assert_has(&only_task(stored.run("batch", 1, &[1.0; 12], &json!({})), "batch"), &json!({"band": "too-easy"}));
    let undecided = json!({"band": "undecided", "stopping": "sequential", "more_trials": 5, "next_step": "run-more"});
    assert_has(&calibrated("short", &[1.0; 12], [0.3, 0.7]), &undecided);

    // Two trials were still running when it decided.
    let decided = json!({"band": "too-easy", "graded": 17, "passes": 17, "set_aside": 2, "seconds": {"known": 19}});
    assert_has(&calibrated("long", &[&[1.0; 17][..], &[0.0; 2]].concat(), [0.3, 0.7]), &decided);
    export::export(&stored.path("long"), &stored.path("job")).unwrap();
    assert_has(&only_task(&stored, "job"), &decided);
    std::fs::remove_dir_all(stored.path("long/trials/task-11")).unwrap();
    assert_has(&only_task(&stored, "long"), &json!({"band": "undecided", "graded": 10, "unfinished": 1}));

    assert_has(&calibrated("low", &[1.0; 12], [0.1, 0.3]), &json!({"band": "too-easy"}));
    assert_has(&stored.report("low")["band"], &json!({"low": 0.1, "high": 0.3}));
}

#[test]
fn a_large_run_is_read_whole_and_in_order() {
    let stored = Stored::new();
    let results = stored.run("run", 1, &[1.0; 450], &json!({})).load("run").unwrap();
    assert!(results.trials.iter().map(|trial| trial.id.clone()).eq((1..=450).map(|number| format!("task-{number}"))));
}
