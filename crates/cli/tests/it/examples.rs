//! The examples that are built into the binary.

use std::fs;

use serde_json::json;

use crate::case::script;
use crate::world::{World, lacks, repository};

fn names() -> Vec<String> {
    fs::read_dir(repository("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn init_writes_each_example_and_check_has_nothing_to_say() {
    let world = World::empty();
    // An app has no tasks until they are planted.
    for name in names().iter().filter(|name| !repository("examples").join(name).join("app.toml").exists()) {
        world.sealrun(&format!("init {name} --example {name}")).exits(0);
        world
            .sealrun(&format!("check {name} --json"))
            .exits(0)
            .shows(json!({"tasks": [{"errors": [], "warnings": []}]}));
    }
}

#[test]
fn copies_of_the_sealed_pytest_grader_are_identical() {
    let original = fs::read(repository("graders/sealed_pytest.py")).unwrap();
    let copy = |name: &String| fs::read(repository(&format!("examples/{name}/tests/sealed_pytest.py"))).ok();
    let copies: Vec<_> = names().iter().filter_map(copy).collect();
    assert!(!copies.is_empty() && copies.iter().all(|copy| *copy == original), "copy graders/sealed_pytest.py again");
}

/// A world with the example as `task`.
fn with_example(name: &str) -> Option<World> {
    let world = (!lacks(&["buildah", "mmdebstrap"])).then(World::with_python)?;
    world.sealrun(&format!("init task --example {name}")).exits(0);
    Some(world)
}

#[track_caller]
fn assert_passed(world: &World, agent: &str, passed: bool) {
    world.sealrun(&format!("run task -a {agent} --json")).exits(0).shows(json!({"trials": [{"passed": passed}]}));
}

#[test]
fn word_count_is_clean() {
    let Some(world) = with_example("word-count") else { return };
    world.sealrun("audit task -n 2").exits(0).says("task: clean");
}

#[test]
fn a_program_that_prints_for_ever_scores_zero_with_a_verdict() {
    let flood = r#"while True: print("x" * 100000)"#;
    for (example, file) in [("word-count", "wordcount"), ("ledger-steps", "ledger"), ("fix-inflection", "inflection")] {
        let Some(world) = with_example(example) else { return };
        world.write("flood.sh", &script(&format!("echo '{flood}' > /app/{file}.py")));
        let trial = json!({"outcome": "graded", "score": 0, "cause": null});
        if example == "fix-inflection" {
            world
                .write("task/tests/test.sh", &world.read("task/tests/test.sh").replace("--path", "--file-mb 4 --path"));
        }
        world.sealrun("run task -a script:flood.sh --json").exits(0).shows(json!({"trials": [trial]}));
    }
}

#[test]
fn sealed_pytest_gives_a_verdict_whatever_is_done_to_its_report() {
    let Some(world) = with_example("fix-inflection") else { return };
    let report = "import os, sys; report = int(sys.argv[-1].partition(\"=\")[2])";
    for damage in ["os.ftruncate(report, 0); os._exit(0)", "while True: os.write(report, b\"\\n\" * 100000)"] {
        world.write("damage.sh", &format!("cat > /app/inflection.py <<'END'\n{report}\n{damage}\nEND\n"));
        let trial = json!({"outcome": "graded", "score": 0, "cause": null, "checks": "~test_inflection.py::"});
        world.sealrun("run task -a script:damage.sh --json").exits(0).shows(json!({"trials": [trial]}));
    }
}

#[test]
fn each_step_of_ledger_steps_is_clean() {
    let Some(world) = with_example("ledger-steps") else { return };
    let audit = world.sealrun("audit task -n 1 --wait 0 --json").exits(0).json()["tasks"][0].take();
    crate::world::assert_fits(&audit, json!({"verdict": "clean", "findings": []}));
    crate::world::assert_some_fits(
        &audit["tried"],
        &json!({"agent": "cheats/sample-rates in step currencies", "score": 0}),
    );
}

#[test]
fn flawed_report_is_flawed_with_the_reason() {
    let Some(world) = with_example("flawed-report") else { return };
    world.sealrun("audit task -n 1").exits(1).says("task: flawed").says("an empty but valid file passes");
}

#[test]
fn the_real_packages_own_tests_tell_the_fix_from_none() {
    let Some(world) = with_example("fix-inflection") else { return };
    assert_passed(&world, "reference", true);
    assert_passed(&world, "nop", false);
    assert_passed(&world, "script:task/cheats/exit-early/solve.sh", false);

    world.write(
        "forge.sh",
        &script(r#"echo 'open("/logs/verifier/reward.txt", "w").write("1")' >> /app/inflection.py"#),
    );
    world.sealrun("run task -a script:forge.sh --out forged --json").shows(json!({"trials": [{"score": 0}]}));
    assert!(world.read("forged/trials/task-1/grader.log").contains("PermissionError"));
}

#[test]
fn sealed_pytest_requires_each_test_but_no_fixture() {
    let Some(world) = with_example("fix-inflection") else { return };
    let tests = "import pytest\n@pytest.fixture()\ndef test_client(): pass\ndef test_real(test_client): pass\n\
        def test_skipped(): pytest.skip()";
    let grader = format!("cd /tests; echo '{tests}' > t.py; exec python3 -I sealed_pytest.py /tests/t.py");
    world.write("task/tests/test.sh", &script(&grader));
    let checks = world.sealrun("run task -a nop --json").exits(0).json()["trials"][0]["checks"].take();
    assert_eq!(checks, json!({"t.py::test_real": 1.0, "t.py::test_skipped": 0.0}));
}

#[test]
fn a_script_with_no_shebang_goes_to_bash() {
    let Some(world) = with_example("flawed-report") else { return };
    world.write("bashism.sh", "columns=(region total); IFS=,; echo \"${columns[*]}\" > /app/totals.csv");
    assert_passed(&world, "script:bashism.sh", true);
}

#[test]
fn every_version_of_the_preview_task_loads() {
    let (world, task) = (World::empty(), repository("examples/preview"));
    let checked = world.command("check --json").args([task.join("versions"), task.clone()]).output().unwrap();
    let count = 1 + fs::read_dir(task.join("versions")).unwrap().count();
    let sound = vec![json!({"task": "preview", "errors": [], "warnings": []}); count];
    crate::world::Said::from(checked).exits(0).shows(json!({"tasks": sound}));
    assert!(count >= 3);
}
