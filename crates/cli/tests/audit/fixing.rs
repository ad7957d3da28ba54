//! `audit --fix`, and the edits that findings print without it.

use serde_json::json;

use crate::all;
use crate::features::{QUICK, SHARED, audited, task};
use crate::world::{World, assert_fits};

all![
    a_shared_task_is_shown_its_edit_and_gets_it_only_with_fix,
    an_edit_that_breaks_another_solution_is_not_made,
    with_no_reference_nothing_is_edited,
    tests_that_import_the_work_get_a_sandbox_and_the_helper,
    a_grader_that_can_end_early_gets_a_first_verdict
];

fn fixed(world: &World, code: i32) -> serde_json::Value {
    world.sealrun(&format!("{QUICK} --fix --json")).exits(code).json()["tasks"][0].take()
}

fn a_shared_task_is_shown_its_edit_and_gets_it_only_with_fix() {
    let settings =
        format!("\u{FEFF}# Mine.\n\n{SHARED}\n[verifier]   # Slow.\ntimeout_sec = 30\n").replace('\n', "\r\n");
    let world = task(&[("task.toml", &settings)]);
    world.sealrun(QUICK).exits(1).says("+artifacts = [\"/app/out\"]");
    assert_eq!(world.read("task/task.toml"), settings);

    world.sealrun(&format!("{QUICK} --fix")).exits(0).says("fixed task").says("task: clean");
    let edited = world.read("task/task.toml");
    let added = ["artifacts = [\"/app/out\"]\r\n", "environment_mode = \"separate\"\r\n"];
    assert_eq!(added.iter().fold(edited, |text, line| text.replacen(line, "", 1)), settings);
    assert_fits(&fixed(&world, 0)["fixes"], json!(null));
}

fn an_edit_that_breaks_another_solution_is_not_made() {
    let world = task(&[
        ("task.toml", SHARED),
        ("solutions/elsewhere/solve.sh", "#!/bin/sh\necho 42 > /tmp/out\n"),
        (
            "tests/test.sh",
            "#!/bin/sh\n[ \"$(cat out || cat /tmp/out)\" = 42 ]; echo $((!$?)) > /logs/verifier/reward.txt\n",
        ),
    ]);
    assert_fits(&fixed(&world, 1)["fixes"], json!([{"refused": "~the honest solution `elsewhere` fails"}]));
    assert_eq!(world.read("task/task.toml"), SHARED);
}

fn with_no_reference_nothing_is_edited() {
    let world = task(&[("task.toml", SHARED)]);
    world.sh("rm -r task/solution").exits(0);
    assert_fits(&fixed(&world, 1)["fixes"], json!([{"diff": "~/app/out", "refused": "~no passing reference"}]));
    assert_eq!(world.read("task/task.toml"), SHARED);
}

fn tests_that_import_the_work_get_a_sandbox_and_the_helper() {
    let script = "#!/bin/sh\n# Grades.\npython3 -m pytest /tests/test_maths.py\n\
        if [ $? = 0 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n";
    let tests = "import random\nfrom maths import double\n\ndef test_exists():\n    assert double\n\n\
        def test_double():\n    n = random.random()\n    assert double(n) == 2 * n\n";
    let world = task(&[
        ("task.toml", SHARED),
        ("instruction.md", "Write double(n) in /app/maths.py.\n"),
        ("solution/solve.sh", "#!/bin/sh\nprintf 'def double(n):\\n    return n + n\\n' > maths.py\n"),
        ("tests/test_maths.py", tests),
        ("tests/test.sh", script),
    ]);
    assert_fits(
        &fixed(&world, 0)["fixes"],
        json!([{"refused": "~shadows a module"}, {"refused": null, "diff": "~sealed_pytest.py"}]),
    );
    assert!(world.read("task/tests/test.sh").starts_with("#!/bin/sh\n# Grades.\nexec python3"));

    // The score is still 1 or 0, and a solution may still bring a module of its own.
    world.write("half.sh", "echo 'double = 1' > maths.py\n");
    world.write("split.sh", "echo 'double = lambda n: n + n' > inner.py; echo 'from inner import double' > maths.py\n");
    for (agent, score) in [("half.sh", 0), ("split.sh", 1)] {
        world.sealrun(&format!("run task -a script:{agent} --json")).shows(json!({"trials": [{"score": score}]}));
    }
}

fn a_grader_that_can_end_early_gets_a_first_verdict() {
    let world =
        task(&[("tests/test.sh", "#!/bin/sh\nset -e\n[ \"$(cat out)\" = 42 ]\necho 1 > /logs/verifier/reward.txt\n")]);
    assert_fits(&audited(&world, 3)["findings"][0], json!({"cause": "no-verdict", "edit": "~+echo 0"}));
    assert_fits(&fixed(&world, 0), json!({"verdict": "clean", "findings": []}));
}
