//! A run's folder: what may get into it, who may read it, and what happens when it moves or fills up.

use rustix::process::Signal;
use serde_json::json;

use crate::case::{Mode, task, wanting};
use crate::held::{HOLD, Held, holding};

#[test]
fn a_password_inside_a_url_is_masked_and_the_grader_still_gets_it() {
    let world = world!();
    task()
        .modes(&[Mode::Separate])
        .set("environment.env.DATABASE_URL = '${DATABASE_URL}'")
        .agent("env; echo $DATABASE_URL > /app/answer")
        .wants("grep -F $DATABASE_URL /app/answer")
        .write(&world, "task");
    let run = "DATABASE_URL=postgres://app:made-up@db/shop $SEALRUN run task -a reference --out run --json";
    world.sh(run).exits(0).shows(json!({"trials": [{"score": 1}]}));
    assert!(world.read("run/trials/task-1/agent.log").contains("postgres://app*********db/shop"));
    world.sh("grep -r made-up run").exits(1);
}

#[test]
fn a_kill_leaves_no_secret_in_the_results() {
    let mut world = world!();
    world.variables.push(("LENT_TOKEN", "made-up-token".into()));
    let case = holding().set("environment.env.LENT_TOKEN = '${LENT_TOKEN}'").agent("env | tee /app/env");
    case.wants(&format!("env; {HOLD}")).write(&world, "task");
    Held::start(&world, "run task -a reference --out run").signal(Signal::KILL);
    world.sh("test -d run/trials/task-1 && grep -r made-up run").exits(1);
}

#[test]
fn only_their_owner_can_read_results() {
    let world = world!();
    task().write(&world, "task");
    world.sh("umask 0; mkdir run; $SEALRUN run task -a reference --out run; $SEALRUN audit task -n 1 --out audit || :");
    let files = "run run/run.json run/trials/task-1 run/trials/task-1/result.json run/trials/task-1/agent.log audit";
    assert_eq!(world.sh(&format!("stat -c %a {files}")).stdout, "700\n600\n700\n600\n600\n700\n");
}

#[test]
fn a_regrade_never_writes_to_its_source() {
    for mode in [&[Mode::Shared], &[Mode::Separate]] {
        let world = world!();
        let case = task().modes(mode).agent("echo 42 > /app/answer; echo made-up-token | tee /app/notes");
        case.write(&world, "task");
        world.sealrun("run task -a reference --out run").exits(0);
        case.set("verifier.env.JUDGE_TOKEN = '${JUDGE_TOKEN}'").write(&world, "task");
        let regrade = "cp -r run before; JUDGE_TOKEN=made-up-token $SEALRUN regrade run --json; diff -r run before >&2";
        world.sh(regrade).exits(0).shows(json!({"trials": [{"score": 1}]}));
        world.sh("grep -r made-up run-regraded").exits(1);
    }
}

#[test]
fn a_regrade_refuses_work_whose_stored_copy_is_lost() {
    for (mode, copy) in [(&[Mode::Shared], "changes"), (&[Mode::Separate], "artifacts")] {
        let world = world!();
        task().modes(mode).write(&world, "task");
        world.sh(&format!("$SEALRUN run task -a reference --out run; rm run/trials/task-1/{copy}/app/answer")).exits(0);
        let refused = json!({"trials": [{"fault": {"kind": "not-regradable", "message": "~/app/answer"}}]});
        world.sealrun("regrade run --json").exits(3).shows(refused);
    }
}

#[test]
fn a_copied_project_regrades_with_its_own_grader_and_a_moved_one_resumes() {
    let world = world!();
    task().write(&world, "project/tasks/task");
    world.write("project/agent.sh", "echo 42 > /app/answer");
    world.sh("cd project; $SEALRUN run tasks -a script:agent.sh -n 2 --out runs/a; cp -r . ../copy").exits(0);
    world.write("copy/tasks/task/tests/test.sh", &wanting("false"));
    world.sealrun("regrade copy/runs/a --json").exits(0).shows(json!({"trials": [{"score": 0}, {"score": 0}]}));
    world.sh("mv project moved; rm -r moved/runs/a/trials/task-2").exits(0);
    world.sealrun("resume moved/runs/a --json").exits(0).shows(json!({"trials": [{"score": 1}, {"score": 1}]}));
}

#[test]
fn a_run_whose_folder_is_renamed_ends_with_an_error() {
    let world = world!();
    holding().write(&world, "task");
    let mut held = Held::start(&world, "run task -a reference -n 3 -j 1 --out run");
    world.sh("mv run renamed").exits(0);
    held.release_all().exits(2).says("run was moved or removed");
    world.sealrun("resume renamed --json").exits(0).shows(json!({"trials": vec![json!({"score": 1}); 3]}));
}

#[test]
fn a_run_stops_when_its_folder_is_full_and_goes_on_when_there_is_room() {
    let world = world!();
    task().agent("echo 42 > /app/answer; seq 200000").write(&world, "task");
    let script = "mkdir out; mount -t tmpfs -o size=256k small out
        $SEALRUN run task -a reference -n 4 -j 1 --out out/run --json > stopped.json || test $? = 3
        mount -o remount,size=64m out; $SEALRUN resume out/run --json";
    world.sh(script).exits(0).shows(json!({"trials": vec![json!({"score": 1}); 4]}));
    let spared = json!({"outcome": "cancelled"});
    let stopped = json!({"stopped": "~No space", "trials": [{"outcome": "errored"}, spared, spared, spared]});
    crate::world::assert_fits(&world.json("stopped.json"), stopped);
}

#[test]
fn trials_at_a_time_are_lowered_to_fit_the_limit_on_open_files() {
    let world = world!("prlimit");
    task().modes(&[Mode::Separate]).agent("sleep 0.5; echo 42 > /app/answer").write(&world, "task");
    let said = world.sh("prlimit --nofile=256 $SEALRUN run task -a reference -n 24 -j 24 --json");
    said.exits(0).says("running 4 trials at a time, not 24").shows(json!({"trials": vec![json!({"score": 1}); 24]}));
}
