//! Collect hooks.

use serde_json::json;

use crate::case::{EVERY_MODE, Mode, SERVE, task};

const FETCH: &str = "verifier.collect = [{ command = 'wget -qO /app/answer 127.0.0.1:8080/served' }]";

#[test]
fn a_hook_reaches_what_the_agent_left_running() {
    task().modes(EVERY_MODE).set(FETCH).agent(&format!("echo 42 > /app/served; {SERVE}")).passes();
}

#[test]
fn a_hook_has_its_own_user_and_one_that_fails_is_only_noted() {
    let hooks = "verifier.collect = [{ command = 'sleep 99', timeout_sec = 0.1 }, { command = 'x', user = 'absent' }, \
        { command = 'id -un > /app/answer; exit 3', user = 'judge' }]";
    let notes = json!(["~`sleep 99` timed out", "~did not start", "~exited with code 3"]);
    let case = task().modes(&[Mode::Separate]).set(hooks).agent("true").wants("grep judge /app/answer");
    case.gives(json!({"score": 1, "notes": notes}));
}

#[test]
fn a_regrade_runs_changed_hooks_only_if_no_process_is_missing() {
    let world = world!();
    let case = task().modes(&[Mode::Separate]);
    let hook = |command: &str| format!("verifier.collect = [{{ command = '{command}' }}]");
    case.clone().agent("echo 42 > /tmp/kept").set(&hook("true")).write(&world, "files");
    case.clone().agent(&format!("echo 42 > /app/served; {SERVE}")).set(FETCH).write(&world, "served");
    world
        .sealrun("run files served -a reference --out run --json")
        .shows(json!({"trials": [{"score": 0}, {"score": 1}]}));
    world.sealrun("regrade run --json").shows(json!({"trials": [{"score": 0}, {"score": 1}]}));
    for task in ["files", "served"] {
        case.clone().set(&hook("cp /tmp/kept /app/answer")).write(&world, task);
    }
    let trials = json!([{"score": 1}, {"fault": {"kind": "not-regradable", "message": "~collect hooks"}}]);
    world.sealrun("regrade run --json").exits(3).shows(json!({"trials": trials}));
}
