//! Multi-step tasks.

use serde_json::json;

use crate::case::{Case, EVERY_MODE, Mode, SERVE, script, task, wanting};
use crate::world::{World, assert_fits, assert_some_fits};

/// Steps `a` and `b`, with more keys for each. Each has its name written to the file of that name in /app.
pub(crate) fn two_steps(a: &str, b: &str) -> Case {
    let whole = task().without("instruction.md").without("solution/solve.sh").without("tests/test.sh");
    let steps = whole.set(&format!("steps = [{{ name = 'a', {a} }}, {{ name = 'b', {b} }}]").replace(",  }", " }"));
    ["a", "b"].into_iter().fold(steps, |case, name| {
        case.file(&format!("steps/{name}/instruction.md"), &format!("Write your name to /app/{name}, step {name}."))
            .solves(name, &format!("echo {name} > /app/{name}"))
            .step_wants(name, &format!("test \"$(cat /app/{name})\" = {name}"))
    })
}

impl Case {
    pub(crate) fn solves(self, step: &str, body: &str) -> Self {
        self.file(&format!("steps/{step}/solution/solve.sh"), &script(body))
    }

    pub(crate) fn step_wants(self, step: &str, condition: &str) -> Self {
        self.file(&format!("steps/{step}/tests/test.sh"), &wanting(condition))
    }

    pub(crate) fn step_grader(self, step: &str, body: &str) -> Self {
        self.file(&format!("steps/{step}/tests/test.sh"), &script(&format!("cd /logs/verifier\n{body}")))
    }
}

#[test]
fn steps_share_the_agents_files_and_processes_in_every_mode() {
    let case = two_steps("", "healthcheck = { command = 'test $(id -un) = worker -a -e /app/ready' }")
        .modes(EVERY_MODE)
        .set("agent.user = 'worker'")
        .set("environment.workdir = '/app'")
        .solves("a", &format!("echo a > /app/a; {SERVE}"))
        .file("steps/b/workdir/given", "b\n")
        .file("steps/b/workdir/setup.sh", "id -un > ready")
        .solves("b", "test $(cat ready) = worker && wget -qO /app/b 127.0.0.1:8080/given && touch /logs/artifacts/x")
        .file("tests/common", "task")
        .file("tests/folder/under", "task")
        .file("steps/b/tests/common", "step")
        .file("steps/b/tests/folder/over", "step")
        .step_wants("b", "test $(cat /app/a /app/b /tests/common /tests/folder/* | tr -d '\\n') = abstepsteptask");
    let steps = json!([{"name": "a", "score": 1}, {"name": "b", "outcome": "graded", "passed": true}]);
    case.gives(json!({"score": 1, "passed": true, "checks": {"a": 1, "b": 1}, "steps": steps, "grading": "steps"}));
}

#[test]
fn a_later_step_finds_nothing_of_an_earlier_ones_tests_verdict_or_solution() {
    let look = "set -ex; test -z \"$(ls -A /tests /logs/verifier /logs/artifacts 2> /dev/null | grep -v '^/\\|^$')\"
        test \"$(ls /solution)\" = solve.sh; test -z \"$(ps | grep 'sleep 98[7]')\"; echo b > /app/b";
    for modes in [["shared", "separate"], ["separate", "shared"], ["shared", "shared"]] {
        let [a, b] = modes.map(|mode| format!("verifier.environment_mode = '{mode}'"));
        two_steps(&a, &b)
            .set("artifacts = ['/app']")
            .file("steps/a/solution/notes", "")
            .solves("a", "touch /logs/artifacts/early")
            .step_grader("a", "setsid sleep 987 > /dev/null 2>&1 & echo 1 > reward.txt")
            .solves("b", look)
            .passes();
    }
}

/// With no cgroup of its own, the runtime cannot find them.
#[test]
fn a_shared_graders_processes_end_with_its_step_for_an_ordinary_user_too() {
    let world = world!("newuidmap", "setpriv");
    two_steps("", "")
        .solves("a", "sleep 986 > /dev/null 2>&1 &")
        .step_grader("a", "setsid sleep 987 > /dev/null 2>&1 & echo 1 > reward.txt")
        .solves("b", "ps | grep 'sleep 98[6]' && ! ps | grep 'sleep 98[7]' && echo b > /app/b")
        .write(&world, "task");
    let steps = "cd; $0/sealrun image import $0/base.tar --tag base >&2 && $0/sealrun run $0/task -a reference --json";
    let as_user = format!("$REPOSITORY/scripts/as-user /bin/dash -c 'unset SEALRUN_HOME; {steps}' $PWD");
    let said = world.sh(&format!("cp $SEALRUN sealrun; chmod -R a+rX .; {as_user}"));
    said.exits(0).shows(json!({"trials": [{"score": 1}]}));
}

#[test]
fn min_reward_ends_the_trial_and_a_short_trial_never_passes() {
    let steps = json!([{"outcome": "graded"}, {"outcome": null, "score": null}]);
    two_steps("min_reward = 0.6", "")
        .step_grader("a", "echo 0.5 > reward.txt")
        .gives(json!({"score": 0.5, "passed": false, "steps": steps, "notes": "~asks for 0.6"}));

    let world = world!();
    let reward = r#"echo '{"reward": 1, "lint": 0}' > reward.json"#;
    two_steps("min_reward = { lint = 1 }", "").step_grader("a", reward).write(&world, "task");
    let trial = json!({"score": 0.5, "passed": false, "checks": {"a/lint": 0, "b": 0}, "notes": "~the lowest score"});
    world.sealrun("run task -a reference --out run --json").exits(0).shows(json!({"trials": [trial]}));
    world.sealrun("export run --out job").exits(0);
    for source in ["run", "job"] {
        let group = json!({"groups": [{"pass_rate": 0, "mean_score": 0.5}]});
        world.sealrun(&format!("report {source} --pass-score 0.5 --json")).shows(group);
    }
}

#[test]
fn mean_and_final_score_as_in_harbor() {
    let case = two_steps("", "").solves("a", "true");
    case.gives(json!({"score": 0.5, "passed": false}));
    case.set("multi_step_reward_strategy = 'final'").passes();
}

#[test]
fn a_steps_fault_is_never_a_score() {
    two_steps("", "").step_grader("b", "exit 1").errs(json!({"kind": "no-verdict", "message": "~step `b`"}));
    two_steps("", "").solves("a", "true").step_grader("b", "echo 7 > reward.txt").errs(json!({"kind": "bad-verdict"}));
    two_steps("", "").file("steps/b/workdir/setup.sh", "echo why; exit 4").errs(json!({"kind": "setup", "log": "why"}));
}

#[test]
fn undone_work_that_breaks_a_later_setup_is_still_a_failure() {
    let case = two_steps("", "").solves("a", "true").file("steps/b/workdir/setup.sh", "cat /app/a");
    case.gives(json!({"outcome": "graded", "score": 0, "notes": "~had failed before step `b`"}));
}

#[test]
fn a_script_runs_in_each_step_and_a_step_can_become_a_cheat() {
    let world = world!();
    two_steps("", "").write(&world, "task");
    world.write("agent.sh", &script("echo $SEALRUN_STEP > /app/$SEALRUN_STEP; echo \"$SEALRUN_INSTRUCTION\""));
    world.sealrun("run task -a script:agent.sh --out run --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
    assert_eq!(world.read("run/trials/task-1/steps/b/agent.log"), "Write your name to /app/b, step b.\n");
    assert_fits(&world.json("run/trials/task-1/steps/b/changes.json")["changed"], json!([{"path": "/app/b"}]));
    world.sealrun("run task -a nop --json").exits(0).shows(json!({"trials": [{"score": 0}]}));

    world.sealrun("cheat save run/trials/task-1 saved").exits(2).says("steps/a");
    world.sealrun("cheat save run/trials/task-1/steps/b saved").exits(0);
    assert!(world.path("task/steps/b/cheats/saved/solve.sh").exists());
    world.sealrun("report run --html page.html").exits(0);
    assert!(
        ["File changes in step b", "The grader in step a"].iter().all(|text| world.read("page.html").contains(text))
    );
}

#[test]
fn shell_opens_a_step_after_the_reference_has_played_those_before() {
    let world = world!();
    two_steps("", "").write(&world, "task");
    world.sealrun("shell task -- ls /app/a").exits(1);
    world.sealrun("shell task --step b -- cat /app/a").exits(0).says("a");
    world.sealrun("shell task --step b -- ls /solution").exits(1);
    world.sealrun("shell task --step c -- true").exits(2).says("it has a, b");
}

#[test]
fn each_step_is_regraded_unless_it_never_ran() {
    for mode in [&[Mode::Shared], &[Mode::Separate]] {
        let (world, case) = (world!(), two_steps("min_reward = 1", "").modes(mode));
        case.clone().step_grader("b", "exit 1").write(&world, "task");
        world.sealrun("run task -a reference --out run").exits(3);
        world.sealrun("run task -a nop --out idle").exits(0);
        case.write(&world, "task");
        world.sealrun("resume run --retry-errored").exits(2).says("grader");
        world.sealrun("regrade run --json").exits(0).shows(json!({"trials": [{"score": 1, "passed": true}]}));
        world.sealrun("regrade idle --json").exits(0).shows(json!({"trials": [{"score": 0}]}));
        case.step_wants("a", "true").write(&world, "task");
        world.sealrun("regrade idle --json").exits(3).shows(json!({"trials": [{"fault": {"kind": "not-regradable"}}]}));
    }
}

#[test]
fn resume_runs_a_trial_that_has_no_result_from_its_first_step() {
    let world = world!();
    two_steps("", "").write(&world, "task");
    world.sealrun("run task -a reference --out run").exits(0);
    std::fs::remove_file(world.path("run/trials/task-1/result.json")).unwrap();
    world.sealrun("report run --json").shows(json!({"groups": [{"trials": 0}]}));
    world.sealrun("resume run --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
    world.write("task/steps/b/instruction.md", "Something else.");
    world.sealrun("resume run").exits(2).says("instruction");
}

fn audited(world: &World, case: &Case, code: i32) -> serde_json::Value {
    case.clone().modes(&[Mode::Separate]).write(world, "task");
    world.sealrun("audit task -n 1 --wait 0 --json").exits(code).json()["tasks"][0].take()
}

#[test]
fn the_audit_finds_a_flaw_in_a_later_step_and_its_reproducer_plays_the_whole_task() {
    let world = world!();
    let audit = audited(&world, &two_steps("min_reward = 1", "").step_wants("b", "test -e /app/a -a -e /app/b"), 1);
    assert_some_fits(&audit["findings"], &json!({"step": "b", "probe": "hollow-output", "severity": "error"}));
    let findings = audit["findings"].as_array().unwrap();
    let found = findings.iter().find(|finding| finding["step"] == "b" && finding["probe"] == "hollow-output").unwrap();
    let run = format!("run task -a script:{} --json", found["reproducer"].as_str().unwrap());
    world.sealrun(&run).shows(json!({"trials": [{"passed": true}]}));
}

#[test]
fn the_audit_is_not_clean_about_a_step_that_it_cannot_reach() {
    let audit = audited(&world!(), &two_steps("", "").without("steps/a/solution/solve.sh"), 3);
    assert_fits(&audit, json!({"verdict": "incomplete", "not_tested": "~step `b`: it needs a reference"}));
}

#[test]
fn an_axis_of_every_step_is_reported_for_each() {
    let world = world!();
    let grader = |real: u8| format!(r#"echo '{{"reward": {real}, "real": {real}, "up": 1}}' > reward.json"#);
    let case = two_steps("", "").set("sealrun.axes = { real = ['up'] }");
    case.step_grader("a", &grader(1)).step_grader("b", &grader(0)).write(&world, "task");
    world.sealrun("run task -a nop --out run").exits(0);
    let axes = json!([{"axis": "a/real", "failures": 0}, {"axis": "b/real", "gates": ["b/up"], "failures": 1}]);
    world.sealrun("report run --json").shows(json!({"groups": [{"tasks": [{"declared_axes": axes}]}]}));
}
