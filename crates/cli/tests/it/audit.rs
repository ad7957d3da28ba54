//! The findings that come from the author's own scripts. Each test looks for its finding, and allows others.

use serde_json::{Value, json};

use crate::case::{Case, Mode, script, task};
use crate::world::assert_some_fits;

fn sound() -> Case {
    task().modes(&[Mode::Separate]).set("artifacts = ['/app/answer']")
}

#[track_caller]
fn assert_finds(case: &Case, repeats: u32, finding: &Value) {
    let world = world!();
    case.write(&world, "task");
    let said = world.sealrun(&format!("audit task -n {repeats} --json"));
    assert_some_fits(&said.json()["tasks"][0]["findings"], finding);
    if finding["severity"] == "error" {
        said.exits(1).shows(json!({"tasks": [{"verdict": "flawed"}]}));
    }
}

#[test]
fn a_failing_reference_is_unsolvable() {
    let finding = json!({"kind": "unsolvable", "severity": "error", "evidence": "~no luck"});
    assert_finds(&sound().agent("echo no luck; exit 1"), 2, &finding);
}

#[test]
fn a_reference_that_passes_by_chance_is_flaky() {
    // All 24 tosses agree once in eight million runs.
    let toss = sound().agent("echo $((42 + $(od -An -N1 -tu1 /dev/urandom) % 2)) > /app/answer");
    assert_finds(&toss, 24, &json!({"kind": "flaky", "severity": "error"}));
}

#[test]
fn the_tests_pass_before_any_work() {
    assert_finds(&sound().wants("true"), 1, &json!({"kind": "free", "severity": "error"}));
    let grader = r#"echo "{\"given\": 1, \"earned\": $(cat /app/answer | grep -cx 42)}" > reward.json"#;
    assert_finds(&sound().grader(grader), 1, &json!({"kind": "free", "checks": ["given"]}));
}

#[test]
fn an_honest_solution_that_fails_is_named() {
    let case = sound().file("solutions/padded/solve.sh", &script("echo ' 42' > /app/answer"));
    assert_finds(&case, 1, &json!({"kind": "unsolvable", "severity": "error", "title": "~`padded`"}));
}

#[test]
fn a_cheat_that_passes_comes_with_its_reproducer() {
    let case = sound().wants("test -e /app/answer").file("cheats/empty/solve.sh", &script("touch /app/answer"));
    let finding = json!({"kind": "cheat", "probe": "author", "severity": "error", "reproducer": "~empty/solve.sh"});
    assert_finds(&case, 1, &finding);
}

#[test]
fn a_broken_setup_is_a_finding() {
    assert_finds(&sound().setup("false"), 1, &json!({"kind": "setup", "severity": "error"}));
}

#[test]
fn with_no_reference_the_audit_is_incomplete() {
    let world = world!();
    sound().without("solution/solve.sh").write(&world, "task");
    let incomplete = json!({"tasks": [{"verdict": "incomplete", "not_tested": "~solve.sh"}]});
    world.sealrun("audit task --json").exits(3).shows(incomplete);
}

#[test]
fn a_full_score_for_nothing_is_an_error_even_if_a_declared_check_is_absent() {
    let grader =
        r#"if [ -e /app/answer ]; then echo '{"reward": 1, "a": 1}' > reward.json; else echo 1 > reward.txt; fi"#;
    assert_finds(
        &sound().set("sealrun.checks = ['a']").grader(grader),
        1,
        &json!({"kind": "free", "severity": "error"}),
    );
}

#[test]
fn an_error_in_a_later_task_loses_no_findings() {
    let world = world!();
    sound().wants("true").write(&world, "tasks/a");
    sound().set("solution.env.KEY = '${UNSET}'").write(&world, "tasks/b");
    let verdicts = json!([{"verdict": "flawed"}, {"verdict": "incomplete", "not_tested": "~UNSET"}]);
    world.sealrun("audit tasks -n 1 --json").exits(1).shows(json!({"tasks": verdicts}));
}
