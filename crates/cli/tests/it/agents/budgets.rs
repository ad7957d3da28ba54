//! Limits on a trial and on a run, and what a run has spent over all its legs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sealrun_scripted::{Reply, ScriptedModel};
use serde_json::json;

use super::{PRICES, SOLVE};
use crate::case::task;
use crate::world::{assert_fits, wait_until};

#[test]
fn a_trial_that_spends_its_own_budget_is_graded() {
    for (limit, score) in [("--max-calls 2", 1), ("--max-tokens 200", 1), ("--max-cost 1.5", 1), ("--max-calls 1", 0)] {
        let (world, model) = (world!(), ScriptedModel::running(&["true", SOLVE, "rm /app/answer"]));
        task().write(&world, "task");
        world.write("prices.toml", PRICES);
        let usage = json!({"calls": score + 1, "cost_usd": score + 1});
        let trial = json!({"outcome": "graded", "score": score, "notes": "~spent its budget", "usage": usage});
        let said = world.shell_run(&model, &format!("-n 2 --prices prices.toml {limit}"));
        said.exits(0).shows(json!({"trials": [trial, trial], "stopped": null}));
    }
}

#[test]
fn a_trial_that_the_runs_budget_cuts_short_has_no_score_until_the_run_goes_on() {
    let (world, model) = (world!(), ScriptedModel::running(&["true", SOLVE]));
    task().write(&world, "task");
    world.write("prices.toml", PRICES);
    let (passed, cut) = (json!({"score": 1}), json!({"score": null, "fault": {"kind": "run-budget"}}));
    let stopped = json!({"trials": [passed, cut, {"outcome": "cancelled"}], "spent": {"calls": 4, "cost_usd": 4}});
    world.shell_run(&model, "-n 3 -j 1 --prices prices.toml --max-run-cost 3.5").exits(3).shows(stopped.clone());

    world.with(&model, "resume run --json").exits(3).shows(stopped);
    assert_eq!(model.calls().len(), 4);
    world.with(&model, "resume run --max-run-cost 20 --json").exits(0).shows(json!({
        "trials": [passed, passed, passed],
        "spent": {"calls": 10, "cost_usd": 10, "input_tokens": 1000},
        "abandoned": {"calls": 1, "cost_usd": 1, "input_tokens": 100},
    }));
}

#[test]
fn a_killed_run_keeps_its_transcript_and_what_it_spent() {
    let hangs = Arc::new(AtomicBool::new(true));
    let script = hangs.clone();
    let model = ScriptedModel::start(move |call| match call.results.len() {
        1 if script.load(Ordering::SeqCst) => Reply::Hang,
        _ => call.follow(&[SOLVE]),
    });
    let world = world!();
    task().write(&world, "task");
    let mut command = world.command("run task -a shell -m openai/scripted --max-run-calls 50 --out run");
    let mut child = command.envs(model.env()).spawn().unwrap();
    wait_until("the second call hangs", || model.calls().len() == 2);
    wait_until("the first is counted", || {
        world.path("run/spent.json").exists() && world.json("run/spent.json")["calls"] == 1
    });
    wait_until("the first is recorded", || world.read("run/trials/task-1/trajectory.json").contains("/app/answer"));
    child.kill().and_then(|()| child.wait()).unwrap();

    hangs.store(false, Ordering::SeqCst);
    let said = world.with(&model, "resume run");
    said.exits(0).says("Spent: 3 model calls, 330 tokens").says("interrupted or replaced: 1 model call, 110 tokens");
    assert_fits(&world.first_result(), json!({"score": 1, "usage": {"calls": 2}}));
}

/// `run-v1/models` is a plan of two conditions, which its budget stopped. It must never be made anew.
#[test]
fn a_stored_run_with_a_model_still_resumes() {
    let (world, model) = (world!(), ScriptedModel::running(&[&format!("{SOLVE}; rm /app/kept")]));
    let id = world.sealrun("image list --json").json()["images"][0]["id"].take();
    let copy = "cp -r $REPOSITORY/crates/cli/tests/it/run-v1/* .";
    world.sh(&format!("{copy}; sed -i 's/\"IMAGE\"/{id}/' models/run.json models/trials/*/result.json")).exits(0);
    let [plain, hinted] = [None, Some("hinted")].map(|name| json!({"score": 1, "condition": name}));
    let expected = json!({"trials": [plain, hinted, hinted], "spent": {"calls": 7}, "abandoned": {"calls": 1}});
    world.with(&model, "resume models --max-run-calls 7 --json").exits(0).shows(expected);
    assert!(model.calls().iter().all(|call| call.mentions("Write 42 to /app/answer.")));
    world.sealrun("cheat save models/trials/shared-1 kept --commands").exits(0);
}

#[test]
fn the_model_and_a_trials_limits_are_part_of_the_agents_version() {
    let (world, model) = (world!(), ScriptedModel::running(&[SOLVE]));
    task().write(&world, "task");
    let digests = ["openai/a", "openai/a --max-run-calls 9", "openai/b", "openai/a --max-calls 9"].map(|options| {
        let dir =
            world.with(&model, &format!("run task -a shell --json -m {options}")).json()["trials"][0]["dir"].take();
        world.json(&format!("{}/result.json", dir.as_str().unwrap()))["digests"]["agent"].take()
    });
    assert_eq!(digests.clone().map(|digest| digest == digests[0]), [true, true, false, false]);
}
