//! `calibrate`. How often its rule errs is tested in the stats crate.

use sealrun_scripted::{Reply, ScriptedModel};
use serde_json::json;

use crate::case::task;
use crate::world::Said;

#[test]
fn it_stops_as_soon_as_the_band_is_decided() {
    let world = world!();
    task().write(&world, "task");
    let said = world.sealrun("calibrate task -a reference -j 1 --out easy --json");
    said.exits(0).shows(json!({"calibration": {"band": "too-easy", "trials": 17, "passes": 17, "robust": true}}));
    assert_eq!(said.json()["trials"].as_array().unwrap().len(), 17);
    world.sealrun("resume easy").exits(0).says("Too easy for 30% to 70%: 17 of 17").says("harden");
    assert_eq!(world.sh("ls easy/trials").stdout.lines().count(), 17);
    world.sealrun("report easy --json").exits(0).shows(json!({"groups": [{"trials": 17}]}));

    world.sealrun("calibrate task -a nop --band 60..90 --gate").exits(1).says("Too hard").says("can be solved");
    world.sealrun("calibrate task -a nop -n 3").exits(0).says("Undecided").says("allow more trials");
}

#[test]
fn a_spent_budget_is_no_failure_and_resuming_goes_on_by_the_same_rule() {
    let world = world!();
    task().write(&world, "task");
    // Each trial makes two calls, and every other one does the work.
    let model = ScriptedModel::start(|call| match (call.results.len(), call.number % 4) {
        (0, 0) => Reply::shell("echo 42 > /app/answer"),
        (0, _) => Reply::shell("true"),
        _ => Reply::Done,
    });
    let run = |arguments: &str| -> Said { world.command(arguments).envs(model.env()).output().unwrap().into() };
    let first = run("calibrate task -a shell -m openai/scripted -j 1 --band 10..90 --max-run-calls 6 --out run --json");
    first.exits(3).shows(json!({"calibration": {"band": "undecided", "trials": 3, "passes": 2, "errored": 0}}));
    run("resume run --max-run-calls 999 --json").exits(0).shows(json!({"calibration": {"band": "inside"}}));
    assert!(model.calls().len() < 40);
}

#[test]
fn errored_trials_decide_nothing_and_end_the_run() {
    let world = world!();
    task().grader("exit 1").write(&world, "task");
    let said = world.sealrun("calibrate task -a nop -j 1 --json");
    said.exits(3).shows(json!({"calibration": {"band": "undecided", "trials": 0, "errored": 5, "pass_rate": null}}));
}

#[test]
fn calibrate_and_report_give_one_answer() {
    let world = world!();
    task().write(&world, "task");
    task().wants("false").write(&world, "broken");
    for (run, arguments, band) in [
        ("short", "task -a reference -n 12", "undecided"),
        ("decided", "task -a nop --band 60..90 -j 4", "too-hard"),
        ("failed", "broken -a reference", "undecided"),
    ] {
        let said = world.sealrun(&format!("calibrate {arguments} --out {run} --json"));
        let found = &said.shows(json!({"calibration": {"band": band}})).json()["calibration"];
        let task = json!({"band": band, "graded": found["trials"], "interval": found["interval"]});
        world.sealrun(&format!("report {run} --json")).shows(json!({"groups": [{"tasks": [task]}]}));
    }
    for command in ["resume failed", "report failed"] {
        assert!(!world.sealrun(command).says("task is broken").stdout.contains("too hard"));
    }
}
