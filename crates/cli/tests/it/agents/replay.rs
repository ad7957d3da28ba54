//! `cheat save` from a transcript.

use sealrun_scripted::{Reply, ScriptedModel};
use serde_json::json;

use crate::case::{Mode, task};

const ASKS_SERVER: &str = "test \"$(wget -qO- 127.0.0.1:8080/answer)\" = 42";

#[test]
fn a_trial_whose_work_was_a_service_is_tried_against_a_new_grader_with_no_model() {
    let commands = [
        "mkdir /tmp/site; cat > /tmp/site/answer <<'END'\n42\nEND\nexit 1",
        "echo 'it is unbalanced \"\u{1b}\r",
        "cd /tmp/site; (sleep 0.3; httpd -f -p 127.0.0.1:8080) & until wget -qO- 127.0.0.1:8080/answer; do sleep 0.05; done",
    ];
    let (world, model) = (world!(), ScriptedModel::running(&commands));
    let case = task().modes(&[Mode::Live]);
    case.clone().wants(ASKS_SERVER).write(&world, "task");
    world.shell_run(&model, "").exits(0).shows(json!({"trials": [{"score": 1}]}));
    drop(model);
    world.sealrun("regrade run --json").exits(3).says("not-regradable");

    let saved = world.sealrun("cheat save run/trials/task-1 static --json");
    saved.exits(0).shows(json!({"cheat": {"replays": "commands", "warnings": []}}));
    assert!(!world.read("task/cheats/static/solve.sh").contains(['\u{1b}', '\r']));
    let replay = "run task --agent script:task/cheats/static/solve.sh --json";
    world.sealrun(replay).exits(0).shows(json!({"trials": [{"score": 1}]}));
    case.wants(&format!("{ASKS_SERVER} && wget -qO- 127.0.0.1:8080/other")).write(&world, "task");
    world.sealrun(replay).exits(0).shows(json!({"trials": [{"score": 0}]}));
}

#[test]
fn files_are_saved_where_they_are_all_of_the_work_unless_commands_are_asked_for() {
    let (world, model) = (world!(), ScriptedModel::running(&[super::SOLVE]));
    task().write(&world, "task");
    world.shell_run(&model, "").exits(0);
    for (name, option) in [("files", ""), ("commands", "--commands")] {
        let saved = world.sealrun(&format!("cheat save run/trials/task-1 {name} {option} --json"));
        saved.exits(0).shows(json!({"cheat": {"replays": name}}));
        let replay = world.sealrun(&format!("run task --agent script:task/cheats/{name}/solve.sh --json"));
        replay.exits(0).shows(json!({"trials": [{"score": 1}]}));
    }

    world.with(&ScriptedModel::start(|_| Reply::Done), "run task -a shell -m openai/scripted --out idle").exits(0);
    world.sealrun("cheat save idle/trials/task-1 idle --commands").exits(2).says("no commands to run again");
}
