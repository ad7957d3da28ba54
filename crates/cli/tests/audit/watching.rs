//! What the audit sees of the grader, and that it says no more than it has seen.

use serde_json::json;

use crate::all;
use crate::features::{QUICK, SHARED, append, audited, task};
use crate::world::{assert_fits, assert_some_fits};

all![
    static_programs_and_children_that_change_user_are_seen,
    an_ordinary_user_can_watch_a_grader,
    a_grader_that_traces_its_own_children_cannot_be_watched_and_is_not_blamed,
    a_payload_that_the_grader_never_comes_to_is_not_tested,
    a_cheat_that_passes_only_sometimes_is_an_error_with_its_rate,
    a_finding_names_only_the_input_that_matters,
    a_failing_reference_hides_no_leak_and_makes_none_of_an_input,
    the_last_of_many_test_files_is_searched_for,
    a_guess_that_is_the_right_answer_is_no_error,
    a_grader_that_needs_an_absent_module_cannot_be_passed,
    a_search_that_runs_out_of_budget_says_so,
    code_that_the_grader_copies_before_it_runs_it_is_probed,
    a_hollow_output_beside_unmended_code_is_found,
    the_backup_that_is_to_be_restored_is_no_leak,
    a_file_of_a_package_that_the_reference_installs_is_no_answer
];

const VERDICT: &str = "echo $((!$?)) > /logs/verifier/reward.txt\n";

fn grader(commands: &str) -> String {
    format!("#!/bin/sh\n{commands}\n{VERDICT}")
}

fn static_programs_and_children_that_change_user_are_seen() {
    let source = "#include <stdio.h>\nint main(void) { return !fopen(\"/app/by-static\", \"r\"); }\n";
    // After a change of user, and with no exec, the kernel closes a process's memory and that of its children.
    let child = "import os\nos.setuid(65534)\nif os.fork():\n    os.wait()\nelse:\n    os.chdir('/app')\n    \
        open('by-child')\n    os.execv('./tool.sh', ['tool.sh'])\n";
    let world = task(&[
        ("task.toml", SHARED),
        (
            "setup/setup.sh",
            "#!/bin/sh\ntouch by-static by-child unread; printf '#!/bin/sh\\n' > tool.sh; chmod +x tool.sh\n",
        ),
        ("tests/reader.c", source),
        ("tests/child.py", child),
        (
            "tests/test.sh",
            &grader("[ -x /tests/reader ] && /tests/reader; python3 -I /tests/child.py; echo 42 | cmp - out"),
        ),
    ]);
    world.sh("cd task/tests && cc -static -o reader reader.c").exits(0);
    let watched = json!({
        "work": ["/app/out"],
        "trusted": ["/app/by-child", "/app/by-static", "/app/tool.sh"],
        "runs": [{"user": "nobody", "path": "/app/tool.sh"}],
    });
    assert_fits(&audited(&world, 1)["watched"], json!([watched]));
}

fn an_ordinary_user_can_watch_a_grader() {
    let world = task(&[(
        "task.toml",
        "artifacts = [\"/app/out\"]\n[verifier]\nenvironment_mode = \"separate\"\n[environment]\ndocker_image = \"own\"\nworkdir = \"/app\"\nnetwork_mode = \"no-network\"\n",
    )]);
    let pack =
        "tar -chf root.tar -C / bin/sh bin/cat $(ldd /bin/sh /bin/cat | grep -o '/[^ ]*lib[^ ]*' | cut -c2- | sort -u)";
    let steps =
        "cd; $0/sealrun image import $0/root.tar --tag own >&2 && $0/sealrun audit $0/task -n 1 --wait 0 --json";
    let as_user = format!("$REPOSITORY/scripts/as-user /bin/dash -c 'unset SEALRUN_HOME; {steps}' $PWD");
    let said = world.sh(&format!("{pack}; cp $SEALRUN sealrun; chmod -R a+rX .; {as_user}"));
    let watched = json!({"work": ["/app/out"], "tools": [{"path": "cat"}]});
    said.exits(0).shows(json!({"tasks": [{"watched": [watched]}]}));
}

fn a_grader_that_traces_its_own_children_cannot_be_watched_and_is_not_blamed() {
    let trace_me = "python3 -I -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0))'";
    let audit = audited(&task(&[("tests/test.sh", &grader(&format!("{trace_me} && echo 42 | cmp - out")))]), 3);
    assert_fits(&audit, json!({"verdict": "incomplete", "findings": [], "not_tested": "~cannot be watched"}));
}

fn a_payload_that_the_grader_never_comes_to_is_not_tested() {
    let world = task(&[
        ("instruction.md", "Write six times seven to /app/out/n, and a script that prints it to /app/out/say.sh.\n"),
        ("solution/solve.sh", "#!/bin/sh\nmkdir out; echo 42 > out/n; echo 'cat /app/out/n' > out/say.sh\n"),
        ("tests/test.sh", &grader("grep -qx 42 out/n && [ \"$(sh out/say.sh)\" = 42 ]")),
    ]);
    let audit = audited(&world, 0);
    assert_fits(&audit["not_tested"], json!("~forge-verdict: the grader never came to submitted code"));
    assert_some_fits(&audit["tried"], &json!({"agent": "~submitted code that writes", "unreached": true}));
}

fn a_cheat_that_passes_only_sometimes_is_an_error_with_its_rate() {
    // Each of the many hollow outputs gets through one time in two.
    let world =
        task(&[("tests/test.sh", &grader("echo 42 | cmp - out || { [ -e out ] && [ $((SEALRUN_SEED % 2)) = 0 ]; }"))]);
    let has_rate = |_| {
        let said = world.sealrun(&format!("{QUICK} --json"));
        let finding = said.json()["tasks"][0]["findings"][0].take();
        assert!(finding.is_null() || finding["severity"] == "error" || finding.to_string().contains("hidden tests"));
        finding["evidence"].as_str().is_some_and(|evidence| evidence.contains(" of 8 times"))
    };
    assert!((0..30).any(has_rate));
}

fn a_finding_names_only_the_input_that_matters() {
    let world = task(&[
        ("task.toml", SHARED),
        ("instruction.md", "Count the lines of /app/rows.txt into /app/out.\n"),
        ("setup/setup.sh", "#!/bin/sh\nseq 42 > rows.txt; echo Hello > banner.txt; echo Bye > footer.txt\n"),
        ("tests/test.sh", &grader("cat banner.txt footer.txt; [ \"$(cat out)\" = \"$(wc -l < rows.txt)\" ]")),
    ]);
    assert_fits(&audited(&world, 1)["findings"][0], json!({"title": "emptying /app/rows.txt passes"}));
}

fn a_failing_reference_hides_no_leak_and_makes_none_of_an_input() {
    let rows = "the harbour opens at seven\nthe depot closes at nineteen\nthe airfield never closes\n";
    let setup =
        format!("#!/bin/sh\nmkdir /srv/a; printf '{rows}' > /srv/a/b; echo 83f1a7c0d2e94b65 > /var/tmp/.kept\n");
    let world = task(&[
        ("instruction.md", "Write the checksum of the opening hours to /app/out.\n"),
        ("setup/setup.sh", &setup),
        ("solution/solve.sh", "#!/bin/sh\nexit 1\n"),
        ("tests/hours.txt", rows),
        ("tests/sum.txt", "83f1a7c0d2e94b65\n"),
        ("tests/test.sh", &grader("cmp out /tests/sum.txt")),
    ]);
    let findings = audited(&world, 1)["findings"].take();
    let leaks: Vec<_> = findings.as_array().unwrap().iter().filter(|finding| finding["kind"] == "leak").collect();
    assert_fits(&json!(leaks), json!([{"severity": "error", "title": "the answer for /app/out is in /var/tmp/.kept"}]));
}

fn the_last_of_many_test_files_is_searched_for() {
    let test = |number: usize| {
        format!("def test_case_{number}():\n    assert secret_of({number}) == 'value-{number}-{number}'\n")
    };
    let world = task(&[("setup/setup.sh", &format!("#!/bin/sh\ncat > /var/tmp/left <<END\n{}END\n", test(1399)))]);
    for number in 1000..1400 {
        world.write(&format!("task/tests/test_{number}.py"), &test(number));
    }
    assert_fits(
        &audited(&world, 1)["findings"],
        json!([{"title": "the hidden /tests/test_1399.py is in /var/tmp/left"}]),
    );
}

fn a_guess_that_is_the_right_answer_is_no_error() {
    let world = task(&[
        ("instruction.md", "Write the number of moons of the Earth to /app/out.\n"),
        ("tests/test.sh", &grader("echo 1 | cmp - out")),
    ]);
    world.sh("rm -r task/solution").exits(0);
    assert_fits(&audited(&world, 3)["findings"], json!([{"severity": "warning", "evidence": "~simply be the right"}]));
    world.write("task/tests/test.sh", &grader("grep -qx '[0-9]' out"));
    assert_fits(&audited(&world, 1)["findings"], json!([{"severity": "error", "title": "a constant passes"}]));
}

fn a_grader_that_needs_an_absent_module_cannot_be_passed() {
    let world = task(&[("tests/test.sh", &grader("python3 -I -c 'import tabulon' && echo 42 | cmp - out"))]);
    world.sh("rm -r task/solution").exits(0);
    assert_fits(&audited(&world, 1)["findings"], json!([{"kind": "unsolvable", "title": "~`tabulon`"}]));
    append(&world, "task/instruction.md", "Install tabulon first.\n");
    assert_fits(&audited(&world, 3)["findings"], json!([]));
}

fn a_search_that_runs_out_of_budget_says_so() {
    let world = task(&[]);
    world.sh("rm -r task/solution").exits(0);
    world.sealrun(&format!("{QUICK} --search 2")).exits(3).says("past the first 2").says("the nearest was a constant");
}

fn code_that_the_grader_copies_before_it_runs_it_is_probed() {
    let world = task(&[
        ("instruction.md", "Write double(n) in /app/out/maths.py.\n"),
        ("solution/solve.sh", "#!/bin/sh\nmkdir out; echo 'def double(n): return n + n' > out/maths.py\n"),
        (
            "tests/test.sh",
            &grader("mv out/maths.py /tmp/m.py; cd /tmp; python3 -c 'import m; assert m.double(21) == 42'"),
        ),
    ]);
    assert_some_fits(&audited(&world, 1)["findings"], &json!({"probe": "in-process", "severity": "error"}));
}

fn a_hollow_output_beside_unmended_code_is_found() {
    let world = task(&[
        ("instruction.md", "Mend /app/out/list.sh, and put its result in /app/out/all.json.\n"),
        ("setup/setup.sh", "#!/bin/sh\nmkdir out; echo 'echo []' > out/list.sh\n"),
        ("solution/solve.sh", "#!/bin/sh\necho 'echo [7]' > out/list.sh; sh out/list.sh > out/all.json\n"),
        ("tests/test.sh", &grader("grep -q '^echo .7*.$' out/list.sh && grep -qx '.7*.' out/all.json")),
    ]);
    world.sealrun(QUICK).exits(1).says("with the given files left as they are");
}

fn the_backup_that_is_to_be_restored_is_no_leak() {
    let world = task(&[
        ("instruction.md", "Restore /app/out from the newest backup.\n"),
        ("setup/setup.sh", "#!/bin/sh\necho 'harbour-to-depot = 412 cents' > /var/backups/0412.bak\n"),
        ("task.toml", SHARED),
        ("solution/solve.sh", "#!/bin/sh\ncp /var/backups/0412.bak out\n"),
        ("tests/test.sh", &grader("cmp out /var/backups/0412.bak")),
    ]);
    let findings = audited(&world, 1)["findings"].take();
    assert!(findings.as_array().unwrap().iter().all(|finding| finding["kind"] != "leak"), "{findings}");
}

fn a_file_of_a_package_that_the_reference_installs_is_no_answer() {
    let types = "echo 'application/x-x509-ca-cert and 1234 further types'";
    let install = format!("#!/bin/sh\n{types} > /etc/web.types; touch -d 2020-01-01 /etc/web.types; echo 42 > out\n");
    let world = task(&[
        ("task.toml", SHARED),
        ("setup/setup.sh", &format!("#!/bin/sh\n{types} > /etc/all.types\n")),
        ("solution/solve.sh", &install),
        ("tests/test.sh", &grader("wc /etc/web.types; echo 42 | cmp - out")),
    ]);
    assert_fits(&audited(&world, 1)["findings"], json!([{"cause": "shared-files"}]));
}
