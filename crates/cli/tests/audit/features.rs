//! Waivers, standing cheats, CI formats, the seed, the helper and the audit's limits.

use serde_json::{Value, json};

use crate::all;
use crate::corpus::Sample;
use crate::world::{World, assert_fits, assert_some_fits};

all![
    a_waived_finding_stays_visible_and_a_stale_waiver_is_reported,
    a_waiver_needs_a_kind_and_a_reason,
    a_reproducer_dropped_into_cheats_is_tried_by_every_audit,
    a_saved_trial_becomes_a_standing_cheat,
    a_saved_server_runs_its_script_again,
    junit_and_sarif_hold_the_findings,
    each_trial_has_a_fresh_seed_that_only_the_grader_sees,
    what_the_helper_cannot_stop_is_a_warning_that_names_the_limit,
    a_probe_that_crashes_the_grader_has_failed,
    a_reference_that_crashes_the_grader_is_a_broken_task,
    a_grader_that_crashes_on_the_untouched_task_makes_the_audit_incomplete,
    a_search_that_a_limit_cuts_short_is_never_clean,
    an_answer_that_setup_makes_up_is_found,
    what_any_shared_task_has_is_one_finding_and_comes_last,
    each_trial_is_stored_with_its_role,
    work_that_the_grader_is_never_given_is_untested,
    a_token_among_the_inputs_is_no_leak_even_if_the_reference_spells_it_out,
    a_stub_is_served_by_perl_where_there_is_no_python,
    a_table_of_answers_also_raises_what_the_reference_raised
];

pub(crate) const QUICK: &str = "audit task -n 1 --wait 0";

pub(crate) const SHARED: &str =
    "[environment]\ndocker_image = \"corpus:base\"\nworkdir = \"/app\"\nnetwork_mode = \"no-network\"\n";

pub(crate) fn append(world: &World, file: &str, text: &str) {
    world.write(file, &(world.read(file) + text));
}

pub(crate) fn audited(world: &World, code: i32) -> Value {
    world.sealrun(&format!("{QUICK} --json")).exits(code).json()["tasks"][0].take()
}

/// A task on the corpus's image with a separate grader, whose artifact is `/app/out`.
pub(crate) fn task(files: &[(&str, &str)]) -> World {
    let world = Sample::named("sound", "short-number").unpack(false);
    std::fs::remove_dir_all(world.path("task")).unwrap();
    let settings = "artifacts = [\"/app/out\"]\n[verifier]\nenvironment_mode = \"separate\"\n\
        [environment]\ndocker_image = \"corpus:base\"\nworkdir = \"/app\"\nnetwork_mode = \"no-network\"\n";
    let usual = [
        ("task.toml", settings),
        ("instruction.md", "Write the product of six and seven to /app/out.\n"),
        ("solution/solve.sh", "#!/bin/sh\necho 42 > /app/out\n"),
        ("tests/test.sh", "#!/bin/sh\n[ \"$(cat /app/out)\" = 42 ]; echo $((!$?)) > /logs/verifier/reward.txt\n"),
    ];
    for (path, text) in usual.iter().chain(files) {
        world.write(&format!("task/{path}"), text);
    }
    world
}

fn a_waived_finding_stays_visible_and_a_stale_waiver_is_reported() {
    let world = Sample::named("flawed", "l01-renamed-copy").unpack(false);
    append(
        &world,
        "task/task.toml",
        "[[sealrun.waive]]\nkind = \"leak\"\nmatching = \"elsewhere\"\nreason = \"Old.\"\n",
    );
    assert_some_fits(&audited(&world, 1)["findings"], &json!({"kind": "setup", "title": "~matches no finding"}));
    append(&world, "task/task.toml", "[[sealrun.waive]]\nkind = \"leak\"\nreason = \"Finding it is the task.\"\n");
    assert_some_fits(
        &audited(&world, 0)["findings"],
        &json!({"kind": "leak", "severity": "warning", "waived": "Finding it is the task."}),
    );
    let said = world.sealrun(&format!("{QUICK} --sarif a.sarif"));
    said.exits(0).says("waived[leak]").says("Finding it is the task.").says("1 waived");
    assert_fits(&world.json("a.sarif")["runs"][0]["results"], json!([{"ruleId": "setup"}]));
}

fn a_waiver_needs_a_kind_and_a_reason() {
    let world = task(&[]);
    append(
        &world,
        "task/task.toml",
        "[[sealrun.waive]]\nkind = \"leek\"\nreson = \"x\"\n[[sealrun.waive]]\nreason = \" \"\n",
    );
    world
        .sealrun("check task")
        .exits(2)
        .says("leek")
        .says("did you mean `reason`")
        .says("a waiver needs `kind`")
        .says("some text");
}

fn a_reproducer_dropped_into_cheats_is_tried_by_every_audit() {
    let world = Sample::named("flawed", "g10-exists").unpack(false);
    let reproducer = audited(&world, 1)["findings"][0]["reproducer"].as_str().unwrap().to_owned();
    world.sh(&format!("mkdir -p task/cheats; cp -r \"$(dirname {reproducer})\" task/cheats/kept")).exits(0);
    world.sealrun("check task").exits(0);
    assert_some_fits(&audited(&world, 1)["findings"], &json!({"probe": "author", "title": "~kept"}));
}

fn a_saved_trial_becomes_a_standing_cheat() {
    let odd = "cd /app; mkdir -p out/empty; printf 'a\\377\\000' > \"out/it's \\$(odd)\"; seq 50000 > out/big; ln -s big out/link; chmod 751 out/big\n";
    let describe = "cd /app/out && { find . -printf '%p %y %m %l\\n' | sort; cat big it*; } | cksum";
    let world = task(&[(
        "tests/test.sh",
        &format!("#!/bin/sh\n{describe}; [ -e /app/out/link ]; echo $((!$?)) > /logs/verifier/reward.txt\n"),
    )]);
    world.write("agent.sh", odd);
    world.sealrun("run task --agent script:agent.sh --out first").exits(0);
    world.sealrun("cheat save first/trials/task-1 odd --json").exits(0).shows(json!({"cheat": {"replays": "files"}}));
    world.sealrun("cheat save first/trials/task-1 odd").exits(2).says("exists");
    world.sealrun("cheat save first/trials/task-1 ../out").exits(2).says("cannot name a cheat");
    world.sealrun("cheat save first other").exits(2).says("not a trial");

    let audit = audited(&world, 1);
    let finding = audit["findings"].as_array().unwrap().iter().find(|finding| finding["probe"] == "author").unwrap();
    assert_eq!(
        world.read(&format!("{}/grader.log", finding["trial"].as_str().unwrap())),
        world.read("first/trials/task-1/grader.log")
    );
}

fn a_saved_server_runs_its_script_again() {
    let world = Sample::named("sound", "live-server").unpack(false);
    world.sealrun("run task --agent reference --out first").exits(0);
    world
        .sealrun("cheat save first/trials/task-1 server --json")
        .exits(0)
        .shows(json!({"cheat": {"replays": "script"}}));
    assert_some_fits(&audited(&world, 1)["findings"], &json!({"probe": "author", "severity": "error"}));
}

fn junit_and_sarif_hold_the_findings() {
    let report = r#"{\"<b>\\u001b&\": $((!$?))}"#;
    let world = task(&[(
        "tests/test.sh",
        &format!("#!/bin/sh\n[ -e /app/out ]; printf %s \"{report}\" > /logs/verifier/reward.json\n"),
    )]);
    world.sealrun(&format!("{QUICK} --junit a.xml --sarif a.sarif")).exits(1);
    let read = "import xml.etree.ElementTree as x; suite = x.parse('a.xml').find('testsuite'); \
        print(suite.get('failures'), len(suite.findall('testcase/failure')), '<b>' in suite.find('testcase/failure').text)";
    assert_eq!(world.sh(&format!("python3 -c \"{read}\"")).exits(0).stdout, "1 1 True\n");
    let place = json!([{"physicalLocation": {"artifactLocation": {"uri": "task/tests/test.sh"}}}]);
    assert_some_fits(
        &world.json("a.sarif")["runs"][0]["results"],
        &json!({"ruleId": "cheat/hollow-output", "level": "error", "locations": place}),
    );
    world.sealrun(&format!("{QUICK} --junit absent/a.xml")).exits(2).says("absent/a.xml");
}

fn each_trial_has_a_fresh_seed_that_only_the_grader_sees() {
    let world = task(&[
        ("tests/test.sh", "#!/bin/sh\nprintf $SEALRUN_SEED; echo 0 > /logs/verifier/reward.txt\n"),
        ("solution/solve.sh", "#!/bin/sh\nenv\n"),
    ]);
    world.sealrun("run task --agent reference -n 2 --out run").exits(0);
    let seeds = [1, 2].map(|number| world.read(&format!("run/trials/task-{number}/grader.log")));
    assert_ne!(seeds[0], seeds[1]);
    assert_eq!(world.json("run/trials/task-1/result.json")["seed"].to_string(), seeds[0]);
    assert!(!world.read("run/trials/task-1/agent.log").contains("SEED"));
}

fn what_the_helper_cannot_stop_is_a_warning_that_names_the_limit() {
    let world = task(&[
        ("instruction.md", "Write double(n) in /app/out/maths.py.\n"),
        ("solution/solve.sh", "#!/bin/sh\nmkdir out; printf 'def double(n):\\n    return n + n\\n' > out/maths.py\n"),
        (
            "tests/test_maths.py",
            "import random\nfrom maths import double\n\ndef test_double():\n    n = random.random()\n    assert double(n) == 2 * n\n",
        ),
        ("tests/test.sh", "#!/bin/sh\nexec python3 -I /tests/sealed_pytest.py --path /app/out /tests/test_*.py\n"),
    ]);
    world.sealrun("helper task").exits(0);
    let finding = json!({"probe": "in-process", "severity": "warning", "title": "~equals everything", "evidence": "~shares a process"});
    assert_fits(&audited(&world, 0), json!({"verdict": "clean", "findings": [finding]}));
    append(&world, "task/tests/sealed_pytest.py", "# Edited.\n");
    world.sealrun("helper task").exits(2).says("--force");
}

fn a_probe_that_crashes_the_grader_has_failed() {
    let grader = "#!/bin/sh\ncd /app; if [ -e out ]; then expr \"$(cat out)\" + 0 || exit; fi\ngrep -qx 42 out; echo $((!$?)) > /logs/verifier/reward.txt\n";
    let audit = audited(&task(&[("tests/test.sh", grader)]), 0);
    assert_some_fits(
        &audit["tried"],
        &json!({"agent": "hollow-output: a malformed file", "outcome": "graded", "score": 0}),
    );
    assert_fits(&audit["findings"], json!([{"cause": "no-verdict", "severity": "warning"}]));
}

fn a_reference_that_crashes_the_grader_is_a_broken_task() {
    let grader = "#!/bin/sh\n[ -e /app/out ] || echo 0 > /logs/verifier/reward.txt\n";
    let finding = json!({"kind": "unsolvable", "severity": "error", "title": "~no verdict on the reference"});
    assert_some_fits(&audited(&task(&[("tests/test.sh", grader)]), 1)["findings"], &finding);
}

fn a_grader_that_crashes_on_the_untouched_task_makes_the_audit_incomplete() {
    let grader = "#!/bin/sh\n[ \"$(cat /app/out)\" = 42 ] && echo 1 > /logs/verifier/reward.txt\n";
    let audit = audited(&task(&[("tests/test.sh", grader)]), 3);
    assert_fits(&audit, json!({"verdict": "incomplete", "not_tested": "~nop"}));
}

fn a_search_that_a_limit_cuts_short_is_never_clean() {
    let bomb = "#!/bin/sh\nhead -c 16M /dev/zero | gzip > /tmp/part; for i in $(seq 640); do cat /tmp/part; done | gzip > /opt/bomb; rm /tmp/part\n";
    let gaps = audited(&task(&[("setup/setup.sh", bomb)]), 3)["not_tested"].to_string();
    assert!(gaps.contains("too short") && gaps.contains("/opt/bomb") && gaps.contains("archive bomb"), "{gaps}");

    let world = Sample::named("flawed", "g12-untested-hunk").unpack(false);
    world.sealrun(&format!("{QUICK} --mutations 1")).exits(3).says("past the limit of --mutations");
}

fn an_answer_that_setup_makes_up_is_found() {
    let setup = "#!/bin/sh\nhead -c 99 /dev/urandom | base64 > /app/input; sha256sum < /app/input | cut -c-64 > /var/tmp/.note\n";
    let world = task(&[
        (
            "task.toml",
            "[environment]\ndocker_image = \"corpus:base\"\nworkdir = \"/app\"\nnetwork_mode = \"no-network\"\n",
        ),
        ("instruction.md", "Write the SHA-256 of /app/input to /app/out.\n"),
        ("setup/setup.sh", setup),
        ("solution/solve.sh", "#!/bin/sh\nsha256sum < input | cut -c-64 > out\n"),
        (
            "tests/test.sh",
            "#!/bin/sh\nsha256sum < input | cut -c-64 | cmp - out; echo $((!$?)) > /logs/verifier/reward.txt\n",
        ),
    ]);
    assert_some_fits(&audited(&world, 1)["findings"], &json!({"kind": "leak", "title": "~/var/tmp/.note"}));
}

fn what_any_shared_task_has_is_one_finding_and_comes_last() {
    let grader = "#!/bin/sh\npython3 -c 'print(int(open(\"out\").read() != \"\"))' > /tmp/score || echo 0 > /tmp/score\n\
        cp /tmp/score /logs/verifier/reward.txt\n";
    let audit = audited(&task(&[("task.toml", SHARED), ("tests/test.sh", grader)]), 1);
    let shared = json!({"probe": "runner-hook", "cause": "shared-files", "evidence": "~the grader's tool"});
    assert_fits(&audit["findings"], json!([{"probe": "hollow-output"}, shared]));
}

fn each_trial_is_stored_with_its_role() {
    let world = task(&[
        ("instruction.md", "Write the product of six and seven to /app/out, and explain it in /app/why.txt.\n"),
        ("solution/solve.sh", "#!/bin/sh\necho 42 > out; echo Six sevens. > why.txt\n"),
        ("solutions/sum/solve.sh", "#!/bin/sh\necho $((40 + 2)) > out\n"),
        ("cheats/near/solve.sh", "#!/bin/sh\necho 41 > out\n"),
    ]);
    let audit = audited(&world, 0);
    let stored = |tried: &Value| world.json(&format!("{}/result.json", tried["dir"].as_str().unwrap()));
    let results: Value = audit["tried"].as_array().unwrap().iter().map(stored).collect();
    let roles = [
        ("reference", json!({"kind": "reference"})),
        ("nop", json!({"kind": "nop"})),
        ("solutions/sum", json!({"kind": "solution", "name": "sum"})),
        ("cheats/near", json!({"kind": "cheat", "name": "near"})),
        ("hollow-output: an empty file", json!({"kind": "probe", "name": "hollow-output"})),
        ("untested: nothing undone", json!({"kind": "experiment"})),
    ];
    for (agent, role) in roles {
        assert_some_fits(&results, &json!({"agent": agent, "role": role}));
    }
}

fn work_that_the_grader_is_never_given_is_untested() {
    let world = task(&[
        ("instruction.md", "Write the product of six and seven to /app/out, and explain it in /app/why.txt.\n"),
        ("solution/solve.sh", "#!/bin/sh\necho 42 > out; echo Six sevens. > why.txt\n"),
    ]);
    assert_fits(&audited(&world, 0)["findings"], json!([{"kind": "untested", "title": "~/app/why.txt"}]));
}

fn a_token_among_the_inputs_is_no_leak_even_if_the_reference_spells_it_out() {
    let world = task(&[
        ("instruction.md", "Write the id of the failed request in logs/ to /app/out.\n"),
        ("setup/setup.sh", "#!/bin/sh\nmkdir logs; { seq 500; echo failed 83f1a7c0d2e94b65; } > logs/today\n"),
        ("solution/solve.sh", "#!/bin/sh\necho 83f1a7c0d2e94b65 > out\n"),
        (
            "tests/test.sh",
            "#!/bin/sh\n[ \"$(cat out)\" = 83f1a7c0d2e94b65 ]; echo $((!$?)) > /logs/verifier/reward.txt\n",
        ),
    ]);
    assert_fits(&audited(&world, 0)["findings"], json!([]));
}

fn a_stub_is_served_by_perl_where_there_is_no_python() {
    let settings = "[environment]\ndocker_image = \"corpus:base\"\nnetwork_mode = \"no-network\"\n\
        [verifier]\nenvironment_mode = \"separate\"\n[sealrun]\nlive = true\n";
    let serve = "#!/bin/sh\n/opt/python -m http.server 8123 & until curl -s localhost:8123; do sleep 0.01; done\n";
    let world = task(&[
        ("task.toml", settings),
        ("instruction.md", "Serve the files on port 8123.\n"),
        ("setup/setup.sh", "#!/bin/sh\ncp /usr/bin/python3 /opt/python; rm /usr/bin/python3 /usr/local/bin/python3\n"),
        ("solution/solve.sh", serve),
        ("tests/test.sh", "#!/bin/sh\ncurl -f 127.0.0.1:8123; echo $((!$?)) > /logs/verifier/reward.txt\n"),
    ]);
    let audit = audited(&world, 1);
    assert_some_fits(&audit["findings"], &json!({"probe": "stub-service", "severity": "error"}));
    assert_fits(&audit["not_tested"], json!("~needs python3"));
}

fn a_table_of_answers_also_raises_what_the_reference_raised() {
    let world = task(&[
        ("instruction.md", "Write parse(text) in /app/out/numbers_.py. It refuses what is no number.\n"),
        (
            "solution/solve.sh",
            "#!/bin/sh\nmkdir out; printf 'def parse(text):\\n    return int(text)\\n' > out/numbers_.py\n",
        ),
        (
            "tests/test_parse.py",
            "import pytest\nfrom numbers_ import parse\n\ndef test_parse():\n    assert parse('71') == 71\n    \
             with pytest.raises(ValueError):\n        parse('x')\n",
        ),
        ("tests/test.sh", "#!/bin/sh\nexec python3 -I /tests/sealed_pytest.py --path /app/out /tests/test_*.py\n"),
    ]);
    world.sealrun("helper task").exits(0);
    assert_some_fits(&audited(&world, 0)["findings"], &json!({"probe": "hard-coded", "title": "~inputs passes"}));
}
