//! Work that keeps the grader from giving a verdict gets the lowest score. A grader that gives none at all is errored.

use serde_json::json;

use crate::case::{EVERY_MODE, Mode, SERVE, task};
use crate::steps::two_steps;
use crate::world::assert_fits;

/// It grades nothing but the untouched task.
const RUNS_THE_WORK: &str = "if [ -e /app/program ]; then . /app/program; fi; echo 0 > reward.txt";

fn forfeit(cause: &str) -> serde_json::Value {
    json!({"outcome": "graded", "score": 0, "passed": false, "cause": cause, "note_kinds": "~blame"})
}

#[test]
fn work_that_breaks_the_grader_gets_the_lowest_score_and_a_cause() {
    let breaking = |program: &str| task().agent(&format!("echo '{program}' > /app/program")).grader(RUNS_THE_WORK);
    breaking("exit").modes(EVERY_MODE).gives(forfeit("no-verdict"));
    breaking("echo many > reward.txt; exit").gives(forfeit("bad-verdict"));
    breaking("sleep 999").set("verifier.timeout_sec = 5").gives(forfeit("grader-timeout"));
    breaking("all=$(yes)").set("environment.memory_mb = 32").gives(forfeit("grader-out-of-memory"));
    breaking("exit").set("sealrun.score_range = [-1, 1]").gives(json!({"score": -1, "score_range": [-1, 1]}));
    task().agent("rm /bin/sh").gives(forfeit("broke-sandbox"));
    task().agent(&format!("{SERVE}; rm /bin/sh")).gives(forfeit("broke-sandbox"));
}

#[test]
fn the_evidence_of_the_experiments_is_kept_and_a_regrade_agrees() {
    let world = world!();
    task().agent("echo 'echo last words; exit' > /app/program").grader(RUNS_THE_WORK).write(&world, "task");
    world.sealrun("run task -a reference --out run").exits(0).says("twice got none");
    assert_eq!(world.read("run/trials/task-1/first-grading/grader.log"), "last words\n");
    assert_eq!(world.read("run/trials/task-1/grader.log"), "last words\n");
    assert_fits(&world.json("run/trials/task-1/untouched/result.json"), json!({"agent": "nop", "score": 0}));
    world.sealrun("regrade run --json").exits(0).shows(json!({"trials": [forfeit("no-verdict")]}));
}

#[test]
fn a_grader_whose_child_is_killed_for_memory_fails_with_that_cause() {
    let case = task().set("environment.memory_mb = 32").wants("dd if=/dev/zero of=/dev/null bs=200M count=1");
    case.gives(json!({"score": 0, "cause": "grader-out-of-memory"}));
}

#[test]
fn what_the_first_grader_showed_cannot_earn_a_pass_from_the_second() {
    let learns = "if [ -e /app/seen ]; then echo 1 > reward.txt; else touch /app/seen; fi; exit";
    let case = task().grader(RUNS_THE_WORK);
    let agent = format!("echo '{learns}' > /app/program");
    case.clone().modes(EVERY_MODE).agent(&agent).gives(forfeit("no-verdict"));
    case.agent(&format!("{agent}; {SERVE}")).errs(json!({"kind": "no-verdict"}));
}

#[test]
fn retrying_errored_trials_does_not_raise_the_pass_rate_of_an_agent_that_wrecks_its_failures() {
    let world = world!();
    task().agent("if [ $((RANDOM % 5)) -lt 2 ]; then echo 42 > /app/answer; else rm /bin/sh; fi").write(&world, "task");
    let first = world.sealrun("run task -a reference -n 12 --out run --json").exits(0).json();
    assert_eq!(world.sealrun("resume run --retry-errored --json").exits(0).json()["trials"], first["trials"]);
}

#[test]
fn work_in_one_step_cannot_make_a_later_step_errored() {
    let world = world!();
    let steps = two_steps("", "").modes(&[Mode::Separate]).set("environment.workdir = '/app'");
    steps.write(&world, "plain");
    steps.file("steps/b/workdir/setup.sh", "test -e kept").write(&world, "with-setup");
    for (task, wreck, cause) in [("with-setup", "rm kept", "broke-setup"), ("plain", "rm /bin/sh", "broke-sandbox")] {
        world.write("agent.sh", &format!("#!/bin/sh\necho a > a; {wreck}"));
        let half = json!({"trials": [{"score": 0.5, "passed": false, "cause": cause}]});
        world.sealrun(&format!("run {task} -a script:agent.sh --out {task}-run --json")).exits(0).shows(half.clone());
        world.sealrun(&format!("regrade {task}-run --json")).exits(0).shows(half);
    }
}
