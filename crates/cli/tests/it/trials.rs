//! The pipeline of a trial: what each phase sees, and what is recorded.

use serde_json::json;

use crate::case::{EVERY_MODE, Mode, SERVE, script, task};
use crate::world::assert_some_fits;

#[test]
fn work_passes_and_no_work_fails_in_each_mode() {
    task().modes(EVERY_MODE).passes();
    task().modes(EVERY_MODE).agent("true").fails();
}

#[test]
fn each_kind_of_agent_runs() {
    let world = world!();
    task().write(&world, "task");
    world.write("mine.sh", "echo \"$SEALRUN_INSTRUCTION\" | grep product && echo 42 > /app/answer");
    for (agent, score) in [("reference", 1), ("nop", 0), ("script:mine.sh", 1)] {
        let trials = json!([{"task": "task", "agent": agent, "score": score}]);
        world.sealrun(&format!("run task -a {agent} --json")).exits(0).shows(json!({"format": 1, "trials": trials}));
    }
}

#[test]
fn only_a_shared_grader_sees_undeclared_files() {
    let case = task().agent("touch /tmp/stray").wants("test -e /tmp/stray");
    case.passes();
    case.modes(&[Mode::Separate, Mode::Live]).fails();
}

#[test]
fn setup_runs_first_and_the_agent_never_sees_it() {
    task()
        .file("setup/hidden-data", "42")
        .setup("cp \"$(dirname $0)/hidden-data\" /app/given; echo ready")
        .agent("cp /app/given /app/answer; find / -xdev -name setup.sh -o -name hidden-data")
        .gives(json!({"score": 1, "setup.log": "ready\n", "agent.log": ""}));
}

#[test]
fn a_failed_setup_is_errored() {
    task()
        .setup("echo broken; exit 4")
        .errs(json!({"phase": "setup", "kind": "setup", "message": "~code 4", "log": "broken"}));
}

#[test]
fn the_images_entry_point_user_variables_and_folder_apply() {
    let dockerfile = "FROM base\nCOPY enter /\nENV GIVEN=42\nWORKDIR /app\nUSER worker\nENTRYPOINT [\"/enter\"]\n";
    task()
        .file("environment/Dockerfile", dockerfile)
        .file("environment/enter", &script("echo $GIVEN > entered; exec \"$@\""))
        .agent("cp entered answer; whoami")
        .gives(json!({"score": 1, "agent.log": "worker\n", "left": {"processes": 0}}));
}

#[test]
fn the_agent_waits_for_the_health_check() {
    task()
        .setup("(until [ -e /tmp/asked ]; do sleep 0.01; done; echo 42 > /tmp/next; mv /tmp/next /tmp/up) &")
        .set("environment.healthcheck.command = 'test -e /tmp/up || { touch /tmp/asked; false; }'")
        .agent("cp /tmp/up /app/answer")
        .passes();
}

#[test]
fn a_failed_health_check_is_errored() {
    task()
        .set("environment.healthcheck = { command = 'echo down; false', interval_sec = 0.01, retries = 2 }")
        .errs(json!({"kind": "healthcheck", "log": "~down"}));
}

#[test]
fn a_server_from_setup_lasts_until_grading() {
    task().modes(&[Mode::Shared, Mode::Live]).setup(SERVE).wants("wget -O- 127.0.0.1:8080/answer").passes();
}

#[test]
fn each_phase_has_its_user() {
    task()
        .modes(EVERY_MODE)
        .set("agent.user = 'worker'")
        .set("verifier.user = 1001")
        .setup("whoami")
        .agent("whoami; touch /etc/mine 2> /dev/null; touch /app/mine")
        .grader("whoami; stat -c %U /app/mine; test ! -e /etc/mine && echo 1 > reward.txt")
        .gives(json!({"score": 1, "setup.log": "root\n", "agent.log": "worker\n", "grader.log": "judge\nworker\n"}));
}

#[test]
fn setup_may_make_the_agents_user_but_a_missing_one_is_errored() {
    let case = task().set("agent.user = 'late'");
    case.errs(json!({"message": "~`late`"}));
    case.setup("echo late:x:1002:1002::/tmp:/bin/sh >> /etc/passwd").passes();
}

#[test]
fn each_phase_has_its_variables() {
    task()
        .modes(EVERY_MODE)
        .set("environment.env.ALL = 'a'")
        .set("solution.env.SOLUTION = 's'")
        .set("verifier.env.GRADER = 'g'")
        .agent("echo $ALL$SOLUTION$GRADER")
        .grader("echo $ALL$SOLUTION$GRADER; echo 1 > reward.txt")
        .gives(json!({"agent.log": "as\n", "grader.log": "ag\n"}));
    task().set("environment.env.NEEDED = '${UNSET}'").is_refused("UNSET");
}

#[test]
fn network_none_leaves_only_loopback() {
    let world = world!();
    let alone = "test \"$(ls /sys/class/net)\" = lo";
    let case = task().set("environment.network_mode = 'public'").agent(&format!("{alone} && touch /app/alone"));
    case.wants(&format!("{alone} && test -e /app/alone")).write(&world, "task");
    world.sealrun("run task -a reference --network none --json").shows(json!({"trials": [{"score": 1}]}));
}

#[test]
fn the_score_is_the_weighted_mean_and_passes_at_the_pass_score() {
    let case = task().set("sealrun.weights.big = 3").grader(r#"echo '{"big": 1, "small": 0}' > reward.json"#);
    case.gives(json!({"score": 0.75, "passed": false, "checks": {"big": 1, "small": 0}}));
    case.set("sealrun.pass_score = 0.75").gives(json!({"score": 0.75, "passed": true}));
}

#[test]
fn junit_and_ctrf_reports_give_checks() {
    let junit = r#"<testsuite><testcase name="a"/><testcase name="b"><failure/></testcase></testsuite>"#;
    let ctrf = r#"{"results": {"tests": [{"name": "a", "status": "passed"}, {"name": "b", "status": "failed"}]}}"#;
    for (file, report) in [("junit.xml", junit), ("ctrf.json", ctrf)] {
        task().grader(&format!("echo '{report}' > {file}")).gives(json!({"score": 0.5, "checks": {"a": 1, "b": 0}}));
    }
}

#[test]
fn the_agents_changes_and_the_time_of_each_phase_are_recorded() {
    let world = world!();
    task()
        .setup("touch /app/by-setup")
        .agent("cd /app; echo 42 > answer; rm kept; ln -s answer link")
        .wants("touch /app/by-grader")
        .write(&world, "task");
    world.sealrun("run task -a reference --out run").exits(0);
    let changes = &world.json("run/trials/task-1/changes.json")["entries"];
    for (path, kind) in [("/app/answer", "file"), ("/app/kept", "deleted"), ("/app/link", "link")] {
        assert_some_fits(changes, &json!({"path": path, "type": kind}));
    }
    assert!(!changes.to_string().contains("by-grader"));
    assert_eq!(world.read("run/trials/task-1/changes/app/answer"), "42\n");
    let times = &world.json("run/trials/task-1/result.json")["phase_seconds"];
    assert!(["start", "setup", "agent", "collect", "grade"].iter().all(|phase| times[phase].is_f64()), "{times}");
}

#[test]
fn what_cannot_run_yet_loads_and_is_refused_by_name() {
    let (world, case) = (crate::world::World::empty(), task().set("environment.gpus = 1"));
    case.write(&world, "task");
    world.sealrun("check task --json").exits(0).says("unsupported-feature");
    case.is_refused("GPU");
}
