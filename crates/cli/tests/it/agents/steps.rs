//! A model in a multi-step task.

use sealrun_scripted::ScriptedModel;
use serde_json::json;

use crate::steps::two_steps;
use crate::world::assert_fits;

const SOLVE_STEP: &str = "echo $SEALRUN_STEP > /app/$SEALRUN_STEP";

#[test]
fn each_step_has_its_own_conversation_and_usage() {
    let (world, model) = (world!(), ScriptedModel::running(&[SOLVE_STEP]));
    two_steps("", "").write(&world, "task");
    let step = json!({"score": 1, "usage": {"calls": 2, "input_tokens": 200}});
    let trial = json!({"passed": true, "usage": {"calls": 4, "input_tokens": 400}, "steps": [step, step]});
    world.shell_run(&model, "").exits(0).shows(json!({"trials": [trial], "abandoned": null}));
    let told = |name| model.calls().iter().map(|call| call.mentions(name)).collect::<Vec<_>>();
    assert_eq!([told("step a"), told("step b")], [[true, true, false, false], [false, false, true, true]]);
    assert_fits(&world.json("run/trials/task-1/steps/b/trajectory.json"), json!({"session_id": "task-1/b"}));
    world.sealrun("report run --html page.html").exits(0);
    assert!(["/app/a, step a", "/app/b, step b"].iter().all(|text| world.read("page.html").contains(text)));
}

#[test]
fn a_trials_budget_covers_all_its_steps() {
    for (calls, score) in [(2, 0.5), (3, 1.0)] {
        let (world, model) = (world!(), ScriptedModel::running(&[SOLVE_STEP]));
        two_steps("", "").write(&world, "task");
        let trial =
            json!({"score": score, "usage": {"calls": calls}, "notes": "~step `b`: the agent spent its budget"});
        world.shell_run(&model, &format!("--max-calls {calls}")).exits(0).shows(json!({"trials": [trial]}));
        assert_eq!(model.calls().len(), calls);
    }
}
