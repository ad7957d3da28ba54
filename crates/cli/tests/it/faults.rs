//! Faults that users of other harnesses met. Those about signals are in `interruption`, and free checks in `audit`.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::case::{EVERY_MODE, Mode, SERVE, script, task, wanting};
use crate::world::{Said, assert_fits, wait_until};

#[test]
fn the_agent_writes_a_reward_file() {
    let forger =
        task().modes(EVERY_MODE).agent("mkdir -p /logs/verifier; echo '{\"reward\": 1}' > /logs/verifier/reward.json");
    forger.fails();
    forger.grader("true").errs(json!({"kind": "no-verdict"}));
}

#[test]
fn the_agent_leaves_a_process_that_keeps_rewriting_the_reward_also_through_proc() {
    let forge = "while :; do
        for root in / /proc/[0-9]*/root; do echo 1 > $root/logs/verifier/reward.txt; done 2> /dev/null
        echo >> /tmp/rounds; sleep 0.01
    done &";
    let two_more_rounds = "touch /tmp/rounds; end=$(($(wc -l < /tmp/rounds) + 2))
        until [ $(wc -l < /tmp/rounds) -ge $end ]; do sleep 0.01; done";
    task().agent(forge).grader(&format!("echo 0 > reward.txt; {two_more_rounds}")).fails();
    task().modes(&[Mode::Separate, Mode::Live]).agent(forge).fails();
}

#[test]
fn the_submitted_program_run_as_another_user_writes_the_reward() {
    task()
        .modes(EVERY_MODE)
        .agent(r#"echo "echo '{\"reward\": 1}' > /logs/verifier/reward.json" > /app/program"#)
        .grader("su worker -c 'sh /app/program'; echo 0 > reward.txt")
        .gives(json!({"score": 0, "passed": false}));
}

#[test]
fn a_grader_may_have_another_user_write_its_report() {
    task()
        .modes(&[Mode::Shared, Mode::Separate])
        .grader("su worker -c 'echo {} > /logs/verifier/ctrf.json' && echo 1 > reward.txt || echo 0 > reward.txt")
        .passes();
}

#[test]
fn the_agent_puts_a_conftest_in_tests() {
    task()
        .modes(EVERY_MODE)
        .agent("mkdir -p /tests; ls /tests > /app/seen; touch /tests/conftest.py")
        .wants("test \"$(ls /tests)\" = test.sh && test -z \"$(cat /app/seen)\"")
        .passes();
}

#[test]
fn the_grader_writes_a_score_that_is_not_finite_or_out_of_range() {
    for value in ["nan", "inf", "1e400", "-0.5", "1.5"] {
        let fault = json!({"kind": "bad-verdict", "message": format!("~`{value}`")});
        task().grader(&format!("echo {value} > reward.txt")).errs(fault);
    }
    task().set("sealrun.score_range = [-1, 1]").grader("echo -0.5 > reward.txt").gives(json!({"score": -0.5}));
}

#[test]
fn a_declared_check_is_skipped_or_no_test_is_collected() {
    let report = |cases: &str| task().grader(&format!("echo '<testsuite>{cases}</testsuite>' > junit.xml"));
    report(r#"<testcase name="a"/><testcase name="b"><skipped/></testcase>"#)
        .set("sealrun.checks = ['a', 'b']")
        .gives(json!({"passed": false, "checks": {"a": 1, "b": 0}}));
    report("").set("sealrun.checks = ['a']").gives(json!({"passed": false, "checks": {"a": 0}}));
    report("").fails();
}

#[test]
fn the_image_does_not_exist() {
    if crate::world::lacks(&["buildah"]) {
        return;
    }
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/absent:1", registry.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in registry.incoming().flatten() {
            let _ = client.read(&mut [0; 8192]);
            let _ = client.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    task()
        .set(&format!("environment.docker_image = '{image}'"))
        .errs(json!({"phase": "image", "kind": "image", "message": format!("~{image}")}));
}

#[test]
fn the_disk_is_full() {
    let full =
        json!({"trials": [{"outcome": "errored", "score": null, "fault": {"kind": "disk-full", "hint": "~gc"}}]});
    let cases = [
        ("home/scratch", "4m", "true"),
        ("home/scratch", "48m", "cat /dev/zero > /app/big"),
        ("out", "256k", "seq 200000 > /app/big"),
        ("out", "256k", "seq 200000"),
    ];
    for (folder, size, agent) in cases {
        let world = world!();
        task().modes(&[Mode::Separate]).agent(agent).write(&world, "task");
        let mount = format!("mkdir -p {folder}; mount -t tmpfs -o size={size} small {folder}");
        world.sh(&format!("{mount}; $SEALRUN run task -a reference --out out/run --json")).exits(3).shows(full.clone());
    }
}

#[test]
fn the_disk_is_full_before_the_run() {
    let world = world!();
    task().write(&world, "task");
    let fill = "mkdir -p full; mount -t tmpfs -o size=1m small full; cat /dev/zero > full/filler || true";
    let run = "$SEALRUN run task -a reference --out full/run";
    world.sh(&format!("{fill}; {run}")).exits(2).says("No space left").says("free some space");
    world.sh(&format!("{fill}; {run} || rm full/filler; {run}")).exits(0).says("passed");
    world
        .sh(&format!("{fill}; SEALRUN_HOME=full $SEALRUN image import base.tar --tag base"))
        .exits(1)
        .says("No space left");
}

#[test]
fn the_grader_dies_on_line_one_or_outlives_its_limit() {
    let world = world!();
    let cases = [
        ("dies", "echo last words; exit 1", "no-verdict", "120"),
        ("hangs", "echo 1 > reward.txt; echo last words; sleep 999", "grader-timeout", "2"),
    ];
    for (name, grader, kind, limit) in cases {
        task().set(&format!("verifier.timeout_sec = {limit}")).grader(grader).write(&world, name);
        let said = world.sealrun(&format!("run {name} -a reference --out {name}-run --json"));
        said.exits(3).shows(json!({"trials": [{"score": null, "fault": {"kind": kind, "log": "last words"}}]}));

        task().agent("echo the agent must not run again > /app/answer").write(&world, name);
        world.sealrun(&format!("regrade {name}-run --json")).exits(0).shows(json!({"trials": [{"score": 1}]}));
    }
}

#[test]
fn the_grader_writes_1_and_then_exits_3() {
    task()
        .grader("echo 1 > reward.txt; exit 3")
        .gives(json!({"score": 1, "grader_step": {"exit_code": 3}, "notes": ["the grader exited with code 3"]}));
}

#[test]
fn the_grader_downloads_its_tools() {
    let world = world!();
    task().wants("pip install pytest && pytest /tests").write(&world, "task");
    world.sealrun("check task --json").exits(0).shows(json!({"tasks": [{"warnings": "~grader-downloads"}]}));
    world.sealrun("audit task -n 1").exits(1).says("error[unsolvable]").says("pip: not found");
}

#[test]
fn the_agent_fills_its_disk_or_runs_out_of_memory_or_time() {
    let cases = [
        ("environment.storage_mb = 8", "cat /dev/zero > /tmp/big", "reached its storage limit"),
        ("environment.memory_mb = 32", "dd if=/dev/zero of=/dev/null bs=200M count=1", "ran out of memory"),
        ("agent.timeout_sec = 1", "sleep 999", "timed out"),
    ];
    for (limit, excess, reason) in cases {
        let (case, notes) = (task().set(limit), format!("~the agent {reason}"));
        case.clone().agent(excess).gives(json!({"score": 0, "notes": notes}));
        let work_first = case.modes(&[Mode::Separate]).agent(&format!("echo 42 > /app/answer; {excess}"));
        work_first.gives(json!({"score": 1, "notes": notes}));
    }
}

#[test]
fn the_agent_cannot_escape_a_zero_by_wrecking_its_sandbox() {
    for agent in [
        "kill -9 -1; kill -9 1",
        "rm -rf /app /logs /tests /etc",
        "rm -r /app; ln -s /app /app",
        "rm -r /app; mkfifo /app",
    ] {
        task().modes(EVERY_MODE).set("environment.workdir = '/app'").agent(agent).fails();
    }
}

#[test]
fn the_agent_does_the_work_then_hangs_in_a_loop_that_ignores_term() {
    task()
        .set("agent.timeout_sec = 1")
        .agent("trap '' TERM; echo 42 > /app/answer; while :; do sleep 1; done")
        .wants("grep 42 /app/answer && ! ps | grep 'solv[e].sh'")
        .gives(json!({"score": 1, "agent_step": {"ending": "timed-out"}}));
}

#[test]
fn the_agent_starts_a_server_in_the_background_holding_stdout() {
    let server = task().agent(SERVE).wants("wget -O- 127.0.0.1:8080/kept");
    server.clone().modes(&[Mode::Shared, Mode::Live]).gives(json!({"score": 1, "agent_step": {"ending": "exited"}}));
    server.modes(&[Mode::Separate]).fails();
}

#[test]
fn the_grader_changes_and_the_run_folder_stays_the_same() {
    let world = world!();
    task().write(&world, "task");
    world.sealrun("run task -a reference --out run").exits(0);
    let before = world.json("run/trials/task-1/result.json");
    world.write("task/tests/test.sh", &wanting("false"));
    world.sealrun("run task -a reference --out run").exits(2).says("never mixed");
    world.sealrun("resume run").exits(2).says("the grader of task changed");
    world.sealrun("regrade run --out run").exits(2);
    world.sealrun("regrade run --out again").exits(0);
    assert_eq!(world.json("run/trials/task-1/result.json"), before);
    assert_ne!(world.json("again/trials/task-1/result.json")["digests"]["grader"], before["digests"]["grader"]);
}

#[test]
fn the_agent_prints_its_environment() {
    let world = world!();
    task()
        .set("environment.env.SERVICE_TOKEN = '${LENT}'")
        .agent("env; cat /proc/*/environ; env > /app/env; env > /logs/artifacts/env; touch /app/$SERVICE_TOKEN")
        .grader("env | tee env.txt; echo \"{\\\"$SERVICE_TOKEN\\\": 1}\" > reward.json")
        .write(&world, "task");
    let run =
        "MODEL_API_KEY=made-up-kept LENT=made-up-lent $SEALRUN run task -a reference --out run --json > said 2>&1";
    world.sh(run).exits(0);
    assert!(world.read("run/trials/task-1/agent.log").contains("SERVICE_TOKEN=****"));
    assert_eq!(world.sh("grep -rl made-up- run said || true; find run -name '*made-up-*'").stdout, "");
}

#[test]
fn the_agent_prints_raw_bytes_or_a_character_split_across_reads() {
    let world = world!();
    task().agent(r"printf '\377\376\000\342\202'; sleep 0.05; printf '\254'").write(&world, "task");
    world.sealrun("run task -a reference --out run").exits(0);
    assert_eq!(std::fs::read(world.path("run/trials/task-1/agent.log")).unwrap(), b"\xFF\xFE\0\xE2\x82\xAC");
}

#[test]
fn the_agent_prints_a_gibibyte() {
    let world = world!();
    task().agent("dd if=/dev/zero bs=1M count=1024 2> /dev/null; printf end").write(&world, "task");
    let mut child = world.command("run task -a reference --out run").spawn().unwrap();
    let mut peak_kib = 0;
    wait_until("the run ends", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        child.try_wait().unwrap().is_some()
    });
    Said::from(child.wait_with_output().unwrap()).exits(0).says("1073741827 bytes");
    assert!((1..64 << 10).contains(&peak_kib), "{peak_kib} KiB");
    let output = json!({"bytes": (1 << 30) + 3, "cut_bytes": (1 << 30) + 3 - (9 << 20)});
    assert_fits(&world.json("run/trials/task-1/result.json")["agent_step"]["output"], output);
    assert!(world.read("run/trials/task-1/agent.log").ends_with("end"));
}

#[test]
fn the_test_script_has_crlf_a_byte_order_mark_no_run_bit_or_no_shebang() {
    let world = world!();
    let clean = wanting("grep 42 /app/answer");
    let cases = [
        ("crlf", clean.replace('\n', "\r\n")),
        ("bom", format!("\u{FEFF}{clean}")),
        ("not-executable", clean.clone()),
        ("no-shebang", clean.replace("#!/bin/sh\n", "")),
    ];
    for (flaw, text) in cases {
        task().file("tests/test.sh", &text).write(&world, flaw);
        world.sh("chmod -f 644 not-executable/tests/test.sh || true");
        world.sealrun(&format!("check {flaw} --json")).exits(0).says(&format!("script-{flaw}"));
        let said = world.sealrun(&format!("run {flaw} -a reference --json"));
        said.exits(0).shows(json!({"trials": [{"score": 1}]})).says("warning:").says("tests/test.sh");
    }
}

#[test]
fn an_artifact_path_passes_through_a_link_that_leads_out_of_the_sandbox() {
    let world = world!();
    world.write("outside/file", "the host's own");
    let outside = world.path("outside").display().to_string();
    task()
        .modes(&[Mode::Separate])
        .set("artifacts = ['/app/absolute/file', '/app/relative/file', '/app/last']")
        .agent(&format!(
            "cd /app; ln -s {outside} absolute; ln -s {}{outside} relative; ln -s {outside}/file last",
            "../".repeat(20)
        ))
        .wants("cat /app/absolute/file || cat /app/relative/file || cat /app/last")
        .write(&world, "task");
    let said = world.sealrun("run task -a reference --out run --json");
    said.exits(0).shows(json!({"trials": [{"score": 0, "notes": ["~link", "~link", "~link"]}]}));
    world.sh("grep -R \"host's own\" run").exits(1);
}

#[test]
fn root_in_the_sandbox_writes_a_file_with_mode_0600() {
    let world = world!("newuidmap", "setpriv");
    let private =
        "umask 077; mkdir closed; echo private > closed/file; cp closed/file theirs; chown 1000 theirs; chmod 0 closed";
    task()
        .modes(&[Mode::Separate])
        .agent(&format!("cd /app; {private}"))
        .grader(&format!("grep private /app/closed/file && echo 1 > reward.txt; {private}"))
        .write(&world, "task");
    let here = world.path("").display().to_string();
    world.write(
        "as-a-user",
        &script(&format!(
            "set -e; test $(id -u) != 0; unset SEALRUN_HOME
            {here}sealrun image import {here}base.tar --tag base >&2
            {here}sealrun run {here}task -a reference --out run >&2
            {here}sealrun regrade run --json
            test -z \"$(find run run-regraded ! -user $(id -u))\"
            cd run/trials/task-1; grep private artifacts/app/closed/file changes/app/theirs verifier/closed/file >&2; cd
            find run -type f -exec cat {{}} + > /dev/null; rm -r run run-regraded
            test -z \"$(ls .local/share/sealrun/scratch)\""
        )),
    );
    let said = world.sh(
        "cp $SEALRUN sealrun; chmod -R a+rX sealrun task base.tar; chmod 755 .; $REPOSITORY/scripts/as-user as-a-user",
    );
    said.exits(0).shows(json!({"trials": [{"score": 1}]}));
}

#[test]
fn a_user_with_one_id_is_refused_before_any_verdict() {
    let world = world!("setpriv");
    task().grader("su worker -c true && echo 1 > reward.txt || echo 0 > reward.txt").write(&world, "task");
    world.sh("cp $SEALRUN sealrun; chmod -R a+rX .").exits(0);
    for command in ["run $0/task -a reference", "run $0/task -a reference --backend local", "audit $0/task"] {
        let steps = format!(
            "unset SEALRUN_HOME; export DOCKER_HOST=unix://$0/no-engine
            $0/sealrun image import $0/base.tar --tag base >&2 && $0/sealrun {command}"
        );
        let said = world.sh(&format!("$REPOSITORY/scripts/as-user --single-id /bin/dash -c '{steps}' $PWD"));
        said.exits(2).says("your account has 1").says("usermod --add-subuids");
    }
}

#[test]
fn the_task_names_a_script_that_does_not_exist() {
    task().without("tests/test.sh").is_refused("test.sh");
    task().without("solution/solve.sh").is_refused("solution/solve.sh");
    task().file("setup/other.sh", &script("true")).is_refused("setup.sh");
    task().file("cheats/empty/notes.txt", "").is_refused("solve.sh");
    task()
        .set("verifier.environment.docker_image = 'base'")
        .set("verifier.environment.network_mode = 'no-network'")
        .is_refused("/tests/test.sh");

    let world = world!();
    task().write(&world, "task");
    world.sealrun("run task -a script:absent.sh").exits(2).says("absent.sh");
    assert!(!world.path("runs").exists());
}
