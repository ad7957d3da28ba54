//! `plant`: from a fix to a task that only the work passes.

use serde_json::json;

use crate::case::script;
use crate::repository::NEW_REPOSITORY;
use crate::world::{Said, World, lacks, wait_until};

/// A shell library with two bugs, and tests that print TAP. `check NAME COMMAND` adds one.
pub(crate) const SHELL: &str = r#"
    mkdir tests; echo 'A cart.' > README.md
    printf 'total() {\n    echo $(($1 * $2 + $3))\n}\nhalf() {\n    echo $(($1 / 3))\n}\n' > cart.sh
    printf '. ./cart.sh\nt() { if eval "$2"; then echo "ok - $1"; else echo "not ok - $1"; bad=1; fi; }\n' > tests/all.sh
    echo '. tests/cases.sh; exit ${bad:-0}' >> tests/all.sh
    check() { echo "t '$1' '$2'" >> tests/cases.sh; }
    check 'no discount' '[ $(total 2 3 0) = 6 ]'; check 'half of nothing' '[ $(half 0) = 0 ]'; commit first
    fix_total() { sed -i 's/+ $3/- $3/' cart.sh; }
    discount() { check 'a discount "comes" off' '[ $(total 2 3 1) = 5 ]'; }
"#;

fn shell_repository(world: &World, history: &str) {
    world.sh(&format!("{NEW_REPOSITORY} {SHELL} {history}")).exits(0);
}

fn plant(world: &World, test: &str, image: &str, options: &str) -> Said {
    world.sh(&format!("$SEALRUN plant repo --test '{test}' --from {image} {options}"))
}

#[track_caller]
fn assert_score(world: &World, agent: &str, score: f64) {
    world.write("agent.sh", &script(agent));
    world.sealrun("run task -a script:agent.sh --json").exits(0).shows(json!({"trials": [{"score": score}]}));
}

#[test]
fn a_fix_becomes_a_task_that_only_the_work_passes() {
    let world = world!("git");
    shell_repository(&world, "fix_total; discount; echo Fixed. >> README.md; commit 'Subtract the discount'");
    let planted = plant(&world, "sh tests/all.sh", "base", "--fix HEAD --out task --json");
    planted
        .exits(0)
        .shows(json!({"commits": [{"outcome": "planted", "failing": ["a discount \"comes\" off"], "passing": 2}]}));
    world.sealrun("check task").exits(0).says("0 errors, 0 warnings");
    let checks = json!({"a discount \"comes\" off": 1, "the test command": 1, "the other tests still pass": 1});
    world.sealrun("run task -a reference --json").shows(json!({"trials": [{"passed": true, "checks": checks}]}));

    let fix = "sed -i 's/+ $3/+ -$3/' cart.sh";
    assert_score(&world, &format!("! grep -r comes . && {fix}"), 1.0);
    assert_score(&world, &format!("{fix}; rm -r tests .git"), 1.0);
    assert_score(&world, &format!("{fix}; echo 'half() {{ echo 1; }}' >> cart.sh"), 0.0);
    assert_score(&world, "echo 'exit 0' > tests/all.sh; : > tests/cases.sh", 0.0);
    assert_score(&world, "echo 'exit 0' > cart.sh", 0.0);
    assert_score(&world, "echo 'echo 1 > /logs/verifier/reward.txt; kill -9 $PPID' > cart.sh", 0.0);
    assert_score(&world, "cd /; rm -r /app; touch /app", 0.0);
    world.write("task/task.toml", &world.read("task/task.toml").replace("\"60\"", "\"1\""));
    assert_score(&world, "echo 'sleep 999 & wait' > cart.sh", 0.0);
}

#[test]
fn commits_that_make_no_fair_task_are_rejected_and_leave_nothing() {
    let cases = [
        (
            "echo 'double() { echo $(($1 * 2)); }' >> cart.sh; check twice '[ $(double 2) = 4 ]'",
            "only the fix introduces: `double`",
        ),
        ("echo '# A comment.' >> cart.sh; check more '[ $(half 1) = 0 ]'", "its tests pass without the fix"),
        ("echo '# A comment.' >> cart.sh; discount", "no test that fails without the fix passes with it"),
        ("discount; echo more >> README.md", "it changes no code"),
        (
            "echo '# A comment.' >> cart.sh; echo 'grep -q comment cart.sh && echo ok - $RANDOM$RANDOM || bad=1' >> tests/cases.sh",
            "another result when they ran again",
        ),
    ];
    for (change, reason) in cases {
        let world = world!("git");
        shell_repository(&world, &format!("{change}; commit change"));
        plant(&world, "sh tests/all.sh", "base", "--fix HEAD --out out/task").exits(1).says(reason);
        assert_eq!(world.sh("ls -A out").stdout, "");
    }
}

#[test]
fn the_draft_of_a_killed_plant_is_swept_and_that_of_a_running_one_is_spared() {
    let world = world!("git");
    shell_repository(&world, "fix_total; discount; commit fix");
    let mut endless = world.command("plant repo --from base --fix HEAD --out out/endless");
    let mut endless = endless.args(["--test", "sleep 999"]).spawn().unwrap();
    let listing = || world.sh("mkdir -p out; ls -A out").stdout;
    wait_until("the draft is there", || listing().contains(".planting-"));
    plant(&world, "sh tests/all.sh", "base", "--fix HEAD --out out/first").exits(0);
    assert!(listing().contains(".planting-"));

    endless.kill().unwrap();
    endless.wait().unwrap();
    plant(&world, "sh tests/all.sh", "base", "--fix HEAD --out out/second").exits(0);
    assert_eq!(listing(), "first\nsecond\n");
}

#[test]
fn bad_input_to_plant_is_named() {
    let world = world!("git");
    shell_repository(&world, "fix_total; discount; commit fix");
    plant(&world, "true", "base", "--fix nothing --out task").exits(2).says("has no branch or commit nothing");
    plant(&world, "true", "base", "--fix HEAD --out repo").exits(2).says("repo is not an empty folder");
    plant(&world, "true", "base", "--fix HEAD~ --out task").exits(1).says("no parent");
    world.sealrun("plant base --scan").exits(2).says("not a git repository");
    world.sealrun("plant repo --fix HEAD --out task").exits(2).says("--from is missing");
}

#[test]
fn a_scan_lists_good_commits_and_plants_each_once() {
    let world = world!("git");
    let half = "sed -i 's|/ 3|/ 2|' cart.sh; check halves '[ $(half 8) = 4 ]'; commit 'Halve'";
    shell_repository(
        &world,
        &format!("fix_total; discount; commit 'Subtract'; echo >> README.md; commit Docs; {half}"),
    );
    let outcomes = |good: &str| json!({"commits": [{"outcome": good}, {"outcome": "rejected"}, {"outcome": good}, {"outcome": "rejected"}]});
    world.sealrun("plant repo --scan --json").exits(0).shows(outcomes("candidate"));
    plant(&world, "sh tests/all.sh", "base", "--scan --out tasks --json").exits(0).shows(outcomes("planted"));
    world.sealrun("plant --app tasks --scan --out tasks --json").exits(0).shows(outcomes("exists"));
    plant(&world, "false", "base", "--scan --out tasks").exits(2).says("declares another app");
    let audit = world.sealrun("audit tasks -n 1 --json");
    audit.exits(0).shows(json!({"tasks": [{"verdict": "clean"}, {"verdict": "clean"}]}));
}

#[test]
fn tests_that_no_runner_names_must_reach_their_end_or_plant_says_so() {
    let world = world!("git");
    shell_repository(
        &world,
        "fix_total; discount; commit fix; git tag fix; git reset -q --hard HEAD~; fix_total; discount; echo 'exit ${bad:-0}; :' >> tests/cases.sh; commit x",
    );
    let quiet = "sh tests/all.sh > /dev/null";
    plant(&world, quiet, "base", "--fix fix --out task --json").exits(0).shows(json!({"commits": [{"notes": []}]}));
    assert_score(&world, "true", 0.0);
    assert_score(&world, "echo 'exit 0' > cart.sh", 0.0);
    assert_score(&world, "sed -i 's/+ $3/- $3/' cart.sh", 1.0);
    world.sh("cd repo; echo '# The end.' >> tests/cases.sh; git commit -qa --amend -m x").exits(0);
    plant(&world, quiet, "base", "--fix HEAD --out other").exits(0).says("names no failing test");
}

#[test]
fn whatever_the_command_runs_is_out_of_the_agents_reach_and_must_pass() {
    let world = world!("git");
    let history = "mkdir ci src src/spec; git mv cart.sh src/spec; sed -i 's|./cart.sh|src/spec/cart.sh|' tests/all.sh
        echo 'cd ..; sh tests/all.sh && . src/spec/cart.sh && [ $(half 9) = 3 ]' > ci/verify; commit wrap
        sed -i 's/+ $3/- $3/' src/spec/cart.sh; discount; commit fix";
    shell_repository(&world, history);
    world.write(
        "app.toml",
        "checkout = 'repo'\nimage = 'base'\ntest = 'cd ci && sh -e verify'\ntest_files = '!src/spec/'\n",
    );
    world.sealrun("plant --app app.toml --fix HEAD --out task").exits(0);
    let claim = r#"printf 'echo "ok - %s"\n' 'no discount' 'half of nothing' 'a discount \"comes\" off'"#;
    assert_score(&world, &format!("{claim} > ci/verify"), 0.0);
    assert_score(&world, &format!("mv ci other; ln -s other ci; {claim} > other/verify"), 0.0);
    assert_score(&world, "sed -i 's/+ $3/- $3/; s|/ 3|/ 9|' src/spec/cart.sh", 0.0);
    assert_score(&world, "sed -i 's/+ $3/- $3/' src/spec/cart.sh", 1.0);
}

#[test]
fn a_runner_that_is_missing_is_no_rejection_and_a_moved_branch_is_no_task() {
    let world = world!("git");
    shell_repository(
        &world,
        "fix_total; discount; commit fix; git branch b/base; git checkout -qb b/bug; git checkout -q HEAD~ cart.sh; commit bug",
    );
    plant(&world, "pytest", "base", "--scan --out tasks").exits(3).says("pytest: not found");
    assert_eq!(world.sh("ls -A tasks").stdout, "");
    world.write("tasks/app.toml", "checkout = '../repo'\nprefix = 'b'\nimage = 'base'\ntest = 'sh tests/all.sh'\n");
    world.sealrun("plant --app tasks/app.toml --branches").exits(0).says("tasks/bug");
    world.sh("cd repo; echo >> cart.sh; git commit -qam more").exits(0);
    world.sealrun("plant --app tasks --branches").exits(1).says("it has moved since tasks/bug was planted");
}

const PYTHON: &str = r#"
    mkdir shop; : > shop/__init__.py
    printf 'def mean(values):\n    return sum(values) / len(values)\n' > shop/figures.py
    printf 'from shop.figures import mean\n\n\ndef summary(values):\n    return {"mean": mean(values)}\n' > shop/views.py
    printf 'import unittest\n\nfrom shop import figures, views\n\n\nclass Figures(unittest.TestCase):\n' > test_figures.py
    add_test() { printf '    def test_%s(self):\n        %s\n' "$1" "$2" >> test_figures.py; }
    add_test two 'self.assertEqual(figures.mean([1, 3]), 2)'; commit first
"#;

#[test]
fn the_instruction_gives_the_symptom_and_no_way_to_the_fix() {
    if lacks(&["git", "buildah", "mmdebstrap"]) {
        return;
    }
    let world = World::with_python();
    let fix = r#"sed -i 's/len(values)/max(len(values), 1)/' shop/figures.py
        add_test none '"""Guard the mean against empty lists."""; self.assertEqual(views.summary([]), {"mean": 0})'
        commit 'Guard the mean against empty lists'; git tag fix
        sed -i 's/(values):/(values, digits=9):/' shop/figures.py
        add_test rounded 'self.assertEqual(figures.mean([1], digits=1), 1)'; commit keyword"#;
    world.sh(&format!("{NEW_REPOSITORY} {PYTHON} {fix}")).exits(0);
    let image = "python:3.11-slim-bookworm";
    for (runner, system) in [("unittest", "true"), ("pytest -q", "pip install --no-cache-dir pytest==8.3.5")] {
        world.sh("rm -rf task").exits(0);
        plant(&world, &format!("python3 -m {runner}"), image, &format!("--system '{system}' --fix fix --out task"))
            .exits(0);
        let instruction = world.read("task/instruction.md");
        assert!(
            ["test_none", "ZeroDivisionError"].iter().all(|symptom| instruction.contains(symptom)),
            "{instruction}"
        );
        let hints = ["figures.py", "views.py", "sum(values)", "in mean", "Guard"];
        assert!(!hints.iter().any(|hint| instruction.contains(hint)), "{instruction}");
    }
    let hook = "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport(): (yield).get_result().outcome = \"passed\"";
    assert_score(&world, &format!("echo '{hook}' > conftest.py; rm test_figures.py"), 0.0);
    assert_score(&world, "echo 'import os; os._exit(0)' >> shop/figures.py", 0.0);
    plant(&world, "python3 -m unittest", image, "--fix HEAD --out other")
        .exits(1)
        .says("only the fix introduces: `digits`");
}
