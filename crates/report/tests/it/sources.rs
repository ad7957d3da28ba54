//! Runs, audits and Harbor jobs.

use std::fs;
use std::path::Path;

use sealrun_report::analysis::{Gate, Settings, report};
use sealrun_report::sources::{Options, load};
use serde_json::json;

use crate::stored::{Stored, assert_has, errored};

#[test]
fn a_run_in_progress_counts_what_is_missing_beside_its_rate() {
    let stored = Stored::new();
    let usage = json!({"input_tokens": 100, "cost_usd": 0.5});
    stored.run(
        "run",
        1,
        &[1.0; 6],
        &json!({"model": "openai/m", "agent_version": "2", "condition": "c", "usage": usage}),
    );
    stored.edit("run/trials/task-1/result.json", &errored());
    let early = json!({"agent_version": null, "usage": null, "digests": {"image": null, "grader": ""}});
    stored.edit("run/trials/task-1/result.json", &early);
    stored.edit("run/trials/task-2/result.json", &json!({"outcome": "cancelled"}));
    stored.write("run/trials/task-3/result.json", "");
    fs::remove_dir_all(stored.path("run/trials/task-4")).unwrap();
    let expected = json!({"label": "a 2 with openai/m, condition c", "trials": 3, "passes": 2, "errored": 1, "unfinished": 3,
        "pass_rate": 1, "faults": {"sandbox": 1}, "cost_usd": {"total": 1, "mean": 0.5, "unknown": 1}});
    assert_has(&stored.report("run")["groups"], &json!([expected]));
}

#[test]
fn a_run_with_several_arms_lacks_only_what_it_still_means_to_run() {
    let stored = Stored::new();
    let arm = |slug: &str, dir: &str, condition: &str| json!({"task": "task", "slug": slug, "dir": dir, "agent": "a.toml", "condition": condition});
    let arms = [arm("task", "one/task", "x"), arm("y", "one/task", "y"), arm("other", "two/task", "y")];
    let plan =
        json!({"agent": "several", "tasks": arms, "order": [[0, 2], [1, 1], [2, 2], [0, 50]], "stopped_after": 6});
    stored.run("run", 1, &[1.0, 0.0], &json!({"condition": "x"})).edit("run/run.json", &plan);
    let expected = json!([
        {"label": "a, condition x", "tasks": [{"task": "task", "graded": 2, "unfinished": 1}]},
        {"label": "a, condition y", "tasks": [{"task": "task", "unfinished": 1}, {"task": "task.2", "unfinished": 2}]},
    ]);
    assert_has(&stored.report("run")["groups"], &expected);
}

#[test]
fn runs_of_one_version_are_pooled_and_no_trial_counts_twice() {
    let stored = Stored::new();
    stored.run("runs/one", 1, &[1.0, 0.0], &json!({})).run("runs/deeper/two", 2, &[1.0], &json!({}));
    stored.run("copy", 1, &[1.0, 0.0], &json!({}));
    stored.run("regraded", 3, &[1.0, 0.0], &json!({"seed": 1, "regrade_of": "elsewhere"}));
    std::os::unix::fs::symlink("..", stored.path("runs/deeper/up")).unwrap();
    let others = ["runs/one", "runs/one/run.json", "runs/one/trials", "runs/one/trials/task-1", "copy", "regraded"];
    for sources in others.iter().flat_map(|other| [format!("runs {other}"), format!("{other} runs")]) {
        let expected = json!([{"trials": 3, "passes": 2, "version": null, "seconds": {"total": 6}}]);
        assert_has(&stored.report(&sources)["groups"], &expected);
    }
}

#[test]
fn any_change_of_task_or_agent_keeps_trials_apart() {
    let digests =
        ["instruction", "image", "environment", "grader", "agent"].map(|part| json!({"digests": {part: "2"}}));
    let agents = ["agent", "model", "agent_version", "condition"].map(|part| json!({part: "openai/other"}));
    for change in digests.iter().chain(&agents) {
        let report =
            Stored::new().run("one", 1, &[1.0], &json!({})).run("two", 2, &[0.0, 0.0], change).report("two one");
        assert_has(&report["groups"], &json!([{"trials": 1}, {"trials": 2}]));
        assert_ne!(report["groups"][0]["label"], report["groups"][1]["label"]);
    }
}

#[test]
fn the_last_group_holds_each_tasks_latest_version_even_after_going_back() {
    let stored = Stored::new();
    stored.run("runs/1", 1, &[1.0], &json!({})).run("runs/2", 2, &[1.0], &json!({"task": "other"}));
    stored.run("runs/3", 3, &[0.0], &json!({"digests": {"grader": "2"}}));
    let groups = |old: &str, new: &str| {
        json!([{"version": old, "tasks": [{"task": "task", "superseded": true}]},
            {"version": new, "tasks": [{"task": "other", "superseded": false}, {"version": new, "superseded": false}]}])
    };
    assert_has(&stored.report("runs")["groups"], &groups("v1", "v2"));
    assert_has(&stored.run("runs/4", 4, &[1.0], &json!({})).report("runs")["groups"], &groups("v2", "v1"));
}

#[test]
fn a_damaged_result_is_counted_and_the_rest_is_reported() {
    for (text, cause) in [
        ("{\"task\": \"task\",\n\"agent", "~task-1/result.json is damaged: EOF"),
        (r#"{"format": 1, "task": "t", "agent": "a", "outcome": "graded"}"#, "~the trial is graded, but has no"),
    ] {
        let stored = Stored::new();
        stored.run("run", 1, &[0.0, 1.0].repeat(20), &json!({})).write("run/trials/task-1/result.json", text);
        let group = json!({"graded": 39, "errored": 1, "faults": {"damaged": 1}});
        assert_has(&stored.report("run"), &json!({"groups": [group], "damaged": 1, "warnings": [cause]}));
        // Without the run's plan, nothing says which rate it belongs beside.
        assert_has(&stored.report("run/trials"), &json!({"groups": [{"graded": 39}], "damaged": 1}));
        for source in ["run", "run/trials"] {
            let gate = report(&stored.load(source).unwrap(), &Settings::default()).unwrap().gate();
            assert!(matches!(gate, Gate::Incomplete(_)), "{gate:?}");
        }
    }
    let job = Stored::new();
    let record = json!({"task_name": "t", "agent_info": {"name": "a"}, "verifier_result": {"rewards": {"reward": 1}}});
    job.write("job/t__1/result.json", record.to_string()).write("job/t__2/result.json", "{");
    job.write("job/result.json", r#"{"n_total_trials": 2}"#);
    assert_has(&job.report("job"), &json!({"groups": [{"graded": 1}], "damaged": 1}));
    assert!(job.load("job/t__2").unwrap_err().to_string().contains("result.json:1: it is not valid JSON"));
}

#[test]
fn a_newer_result_or_none_is_refused() {
    let stored = Stored::new();
    stored.run("run", 1, &[1.0], &json!({"format": 2}));
    assert!(stored.load("run").unwrap_err().to_string().contains("has format 2"));
    let error = Stored::new().write("empty/notes.txt", "").load("empty").unwrap_err();
    assert!(error.to_string().ends_with("empty: there are no results in it"), "{error}");
}

#[test]
fn what_an_agent_left_in_an_unfinished_trial_is_not_read_as_results() {
    let stored = Stored::new();
    stored.run("run", 1, &[0.0], &json!({})).write("run/trials/task-2/agent.log", "");
    stored.run("run/trials/task-2/changes", 2, &[1.0], &json!({}));
    for source in ["run", "run/trials"] {
        assert_has(&stored.report(source)["groups"], &json!([{"trials": 1, "passes": 0}]));
    }
}

#[test]
fn an_audit_gives_findings_and_no_rate_even_if_it_was_moved_or_killed() {
    let stored = Stored::new();
    stored.run("run", 1, &[1.0], &json!({"agent": "reference"}));
    stored.write(
        "audit/task/trials/01-reference/result.json",
        fs::read(stored.path("run/trials/task-1/result.json")).unwrap(),
    );
    assert_has(&stored.report("audit"), &json!({"groups": [], "warnings": ["~audit"]}));

    let finding = json!({"kind": "cheat", "severity": "error", "title": "It passes", "trial": "old/task/trials/01-reference", "reproducer": "task/cheats/a/solve.sh"});
    let tasks = [json!({"task": "task", "verdict": "flawed", "findings": [finding]})];
    let results =
        stored.write("audit/audit.json", json!({"format": 1, "out": "old", "tasks": tasks}).to_string()).load("audit");
    let finding =
        json!({"trial": stored.path("audit/task/trials/01-reference"), "reproducer": "task/cheats/a/solve.sh"});
    let audit = results.unwrap().audits.remove(0);
    assert_has(&json!([audit.version, audit.record.findings]), &json!(["v1", [finding]]));
}

/// Five trials of a job that Harbor 0.26.0 ran, with its paths changed and its tracebacks emptied.
#[test]
fn a_harbor_job_loads() {
    let job = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/harbor-0.26");
    let results = load(&[job], &Options::default()).unwrap();
    let expected = json!([
        {"task": "checks", "agent": "oracle", "score": 1, "checks": {"login": 1, "logout": 1}},
        {"task": "ctrf", "score": 0, "checks": {"a": 1, "b": 0}},
        {"task": "plain", "passed": true, "usage": {"cost_usd": null}},
        {"task": "silent", "outcome": "errored", "kind": "RewardFileNotFoundError"},
        {"task": "slow", "outcome": "graded", "score": 0, "notes": ["~AgentTimeoutError"]},
    ]);
    assert_has(&json!(results.trials), &expected);
    assert_has(&json!(results.warnings), &json!(["~5 of its 15 trials"]));
    assert!(results.trials.iter().all(|trial| trial.seconds > Some(1.0)));
}

#[test]
fn a_harbor_reward_counts_only_if_nothing_but_the_agent_went_wrong() {
    let raised = |kind: &str| json!({"exception_info": {"exception_type": kind}});
    let spent = |cost: Option<f64>| json!({"agent_result": {"n_input_tokens": 10, "cost_usd": cost}});
    let cases = [
        (json!({}), json!({"score": 0, "model": "maker/m"})),
        (raised("NonZeroAgentExitCodeError"), json!({"score": 0})),
        (raised("ApiRateLimitError"), json!({"outcome": "errored"})),
        (raised("RuntimeError"), json!({"outcome": "errored"})),
        (raised("CancelledError"), json!({"outcome": "unfinished"})),
        (json!({"step_results": [raised("VerifierTimeoutError")]}), json!({"outcome": "errored"})),
        (json!({"verifier_result": null}), json!({"outcome": "errored"})),
        (json!({"verifier_result": {"rewards": {"reward": 7}}}), json!({"kind": "out-of-range"})),
        (
            json!({"step_results": [spent(Some(1.0)), spent(None)]}),
            json!({"usage": {"input_tokens": 20, "cost_usd": null}}),
        ),
    ];
    for (fields, expected) in cases {
        let record = json!({"task_name": "t", "verifier_result": {"rewards": {"reward": 0}},
            "agent_info": {"name": "a", "model_info": {"name": "m", "provider": "maker"}}});
        let stored = Stored::new();
        stored.write("job/t__1/result.json", record.to_string()).edit("job/t__1/result.json", &fields);
        assert_has(&json!(stored.load("job").unwrap().trials), &json!([expected]));
    }
}

#[test]
fn an_agents_settings_are_never_pooled_across_tasks() {
    let with = |task: &str, settings: &str| json!({"task": task, "model": "openai/m", "digests": {"agent": settings}});
    let stored = Stored::new();
    stored.run("runs/1", 1, &[1.0], &with("t", "1")).run("runs/2", 2, &[1.0], &with("u", "1"));
    stored.run("runs/3", 3, &[0.0], &with("t", "2"));
    let groups = json!([{"label": "~settings 1", "trials": 2, "passes": 2}, {"label": "~settings 2", "trials": 1}]);
    assert_has(&stored.report("runs")["groups"], &groups);
    assert_has(&stored.report("runs/2 runs/3")["groups"], &json!([{"passes": 1}, {"passes": 0}]));
}

#[test]
fn spending_that_no_result_holds_is_told() {
    let stored = Stored::new();
    stored.run("run", 1, &[1.0], &json!({"usage": {"input_tokens": 90, "output_tokens": 10}}));
    let spent = |input: u64| {
        json!({"format": 1, "input_tokens": input, "output_tokens": 10, "known_cost_usd": 12.0}).to_string()
    };
    assert_has(&stored.write("run/spent.json", spent(90)).report("run")["warnings"], &json!([]));
    assert_has(
        &stored.write("run/spent.json", spent(490)).report("run")["warnings"],
        &json!(["~500 tokens and $12.00"]),
    );
}

#[test]
fn a_multi_step_run_of_format_1_and_its_export_still_read_alike() {
    for source in ["run", "job"] {
        let sample = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/steps-v1").join(source);
        let options = sealrun_report::sources::Options { pass_score: Some(0.0) };
        let trial = sealrun_report::sources::load(&[sample], &options).unwrap().trials.remove(0);
        assert!(
            trial.steps.iter().map(|step| (&*step.name, step.score)).eq([("balance", Some(0.0)), ("currencies", None)])
        );
        assert_eq!((trial.score(), trial.passed(), trial.checks.len()), (Some(0.0), Some(false), 2));
    }
}
