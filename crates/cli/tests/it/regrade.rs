//! Grading stored work again.

use serde_json::json;

use crate::case::{Case, Mode, SERVE, task, wanting};

const SINGLE_MODES: [&[Mode]; 3] = [&[Mode::Shared], &[Mode::Separate], &[Mode::Live]];

/// Runs `before`, replaces it with `after`, and regrades.
#[track_caller]
fn assert_regrades(before: &Case, after: &Case, code: i32, trial: &serde_json::Value) {
    let world = world!();
    before.write(&world, "task");
    world.sealrun("run task -a reference --out run");
    after.clone().agent("exit 1").write(&world, "task");
    world.sealrun("regrade run --json").exits(code).shows(json!({"run": "run-regraded", "trials": [trial]}));
}

#[test]
fn an_edited_grader_sees_the_stored_work_in_each_mode() {
    for mode in SINGLE_MODES {
        let before = task().modes(mode).setup("touch /app/given /app/taken").wants("false");
        let before = before.agent("cd /app; echo 42 > answer; chown worker answer; rm -r kept taken old; mkdir old");
        let state =
            "cd /app; test $(stat -c %U answer) = worker && test \"$(echo * old/*)\" = 'answer given old old/*'";
        assert_regrades(&before, &before.clone().wants(state), 0, &json!({"score": 1}));
    }
}

#[test]
fn newly_declared_artifacts_come_from_the_stored_changes() {
    let before = task().modes(&[Mode::Separate]).set("artifacts = ['/app/kept']");
    assert_regrades(&before, &task().modes(&[Mode::Separate]), 0, &json!({"score": 1}));
    assert_regrades(&task(), &task().modes(&[Mode::Separate]), 0, &json!({"score": 1}));
}

#[test]
fn a_trial_that_was_graded_on_live_processes_is_refused_by_name() {
    let refused = json!({"score": null, "fault": {"kind": "not-regradable", "message": "~task-1"}});
    for mode in [&[Mode::Shared], &[Mode::Live]] {
        let case = task().modes(mode).agent(SERVE).wants("wget -O- 127.0.0.1:8080/kept");
        assert_regrades(&case, &case, 3, &refused);
    }
    let in_memory = task().agent("touch /dev/shm/work").wants("test -e /dev/shm/work");
    assert_regrades(&in_memory, &in_memory, 3, &refused);
    assert_regrades(&task().setup("false"), &task(), 3, &refused);
}

#[test]
fn a_regrade_can_be_regraded_once_the_first_run_is_gone() {
    for mode in SINGLE_MODES {
        let world = world!();
        task().modes(mode).write(&world, "task");
        world.sealrun("run task -a reference --out first").exits(0);
        world.write("task/tests/test.sh", "exit 1");
        world.sealrun("regrade first --out second").exits(3);
        world.sh("rm -r first").exits(0);
        world.write("task/tests/test.sh", &wanting("grep 42 /app/answer"));
        world.sealrun("regrade second --json").exits(0).shows(json!({"trials": [{"agent": "reference", "score": 1}]}));
    }
}

#[test]
fn a_refused_regrade_keeps_the_work_for_another() {
    let world = world!();
    let case = task().agent(&format!("echo 42 > /app/answer; {SERVE}"));
    case.write(&world, "task");
    world.sealrun("run task -a reference --out first").exits(0);
    world.sealrun("regrade first --out second").exits(3);
    case.modes(&[Mode::Separate]).write(&world, "task");
    world.sealrun("regrade second --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
}

/// `run-v1` has a shared and a separate task, each with one finished trial of two. It must never be made anew.
///
/// The image holds this machine's busybox, so its id is filled in here. A separate grader's digest covers that id, so
/// only the shared task's version is pinned.
#[test]
fn a_run_of_format_1_still_resumes_and_regrades() {
    let world = world!();
    let id = world.sealrun("image list --json").json()["images"][0]["id"].take();
    let copy = "cp -r $REPOSITORY/crates/cli/tests/it/run-v1/* .";
    world.sh(&format!("{copy}; sed -i 's/\"IMAGE\"/{id}/' run/run.json run/trials/*/result.json")).exits(0);
    let finished = world.read("run/trials/shared-1/result.json");
    let all_pass = json!({"trials": vec![json!({"score": 1}); 4]});
    world.sealrun("resume run --json").exits(0).shows(all_pass.clone());
    assert_eq!(world.read("run/trials/shared-1/result.json"), finished);
    world.sealrun("regrade run --json").exits(0).shows(all_pass);
}

#[test]
fn a_changed_working_directory_is_refused() {
    let before = task().modes(&[Mode::Separate]);
    let after = before.clone().set("environment.workdir = '/app'");
    assert_regrades(&before, &after, 3, &json!({"fault": {"kind": "not-regradable", "message": "~working directory"}}));
}

#[test]
fn extended_attributes_are_stored() {
    if crate::world::lacks(&["mmdebstrap"]) {
        return;
    }
    let world = crate::world::World::with_python();
    let case = task().set("environment.docker_image = 'python:3.11-slim-bookworm'");
    let case = case.agent(r#"touch /a; python3 -c 'import os; os.setxattr("/a", "user.mark", b"1")'"#);
    case.wants(r#"python3 -c 'import os; os.getxattr("/a", "user.mark")'"#).write(&world, "task");
    world.sealrun("run task -a reference --out run").exits(0);
    world.sealrun("regrade run --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
}
