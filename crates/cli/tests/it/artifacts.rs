//! What is kept of the agent's work, and what a separate grader gets.

use serde_json::json;

use crate::case::{Case, Mode, SERVE, task, wanting};

fn declaring(artifacts: &str) -> Case {
    task().modes(&[Mode::Separate]).set(&format!("artifacts = [{artifacts}]"))
}

#[test]
fn a_folder_arrives_with_its_modes_and_inner_links() {
    declaring("'/app'")
        .agent("cd /app; mkdir -p a/empty; echo 42 > 'a/x y'; chmod 750 'a/x y'; ln -s 'a/x y' link")
        .wants("cd /app; test -d a/empty && test -L link && grep 42 link && test $(stat -c %a 'a/x y') = 750")
        .passes();
}

#[test]
fn excluded_paths_stay_as_the_image_has_them() {
    declaring("{ source = '/app', exclude = ['*.log', 'old'] }")
        .agent("cd /app; mkdir a; touch a/x.log a/x.txt; echo new > old/file")
        .wants("cd /app; test -e a/x.txt && test ! -e a/x.log && grep old old/file")
        .passes();
}

#[test]
fn a_relative_source_starts_at_the_working_directory() {
    declaring("'answer'").set("environment.workdir = '/app'").passes();
}

#[test]
fn what_the_agent_deleted_is_gone_for_the_grader() {
    for artifacts in ["'/app'", "'/app/kept', '/app/old'"] {
        declaring(artifacts).agent("rm -r /app/kept /app/old").wants("test ! -e /app/kept -a ! -e /app/old").passes();
    }
}

#[test]
fn a_missing_artifact_is_graded_and_noted() {
    declaring("'/app/answer'").agent("true").gives(json!({"score": 0, "notes": ["~/app/answer does not exist"]}));
}

#[test]
fn a_destination_moves_the_stored_copy_and_not_the_graders() {
    let world = world!();
    declaring("{ source = '/app/answer', destination = 'named/copy' }")
        .agent("echo 42 > /app/answer; echo note > /logs/artifacts/note")
        .wants("grep 42 /app/answer && grep note /logs/artifacts/note")
        .write(&world, "task");
    world.sealrun("run task -a reference --out run --json").shows(json!({"trials": [{"score": 1}]}));
    assert_eq!(world.read("run/trials/task-1/artifacts/named/copy"), "42\n");
    assert_eq!(world.read("run/trials/task-1/artifacts/logs/artifacts/note"), "note\n");
}

#[test]
fn a_grader_may_have_its_own_image() {
    declaring("'/app/answer'")
        .file("tests/Dockerfile", "FROM base\nCOPY test.sh /tests/\nCOPY expected /opt/\n")
        .file("tests/expected", "42\n")
        .file("tests/test.sh", &wanting("cmp /opt/expected /app/answer").replace('\n', "\r\n"))
        .agent("test -e /opt/expected || echo 42 > /app/answer")
        .passes();
}

#[test]
fn artifacts_that_fill_the_agents_storage_leave_the_grader_its_own() {
    let filled = task().modes(&[Mode::Separate, Mode::Live]).set("environment.storage_mb = 20");
    filled.agent("cat /dev/zero > /app/big").gives(json!({"outcome": "graded", "score": 0, "notes": "~storage limit"}));
}

#[test]
fn a_live_agents_writer_is_stopped_at_its_storage_limit() {
    let writer = "(until nc -l -p 81; do :; done; while i=$((i + 1)); do head -c 1000000 /dev/zero > /tmp/$i; done) &";
    let case = task().modes(&[Mode::Live]).set("environment.storage_mb = 20").agent(&format!("{SERVE}\n{writer}"));
    let waits = "until echo | nc 127.0.0.1 81; do :; done; while wget -qO- 127.0.0.1:8080/kept; do sleep 0.01; done";
    case.wants(waits).gives(json!({"outcome": "graded", "notes": "~was killed"}));
}

#[test]
fn wrecking_the_artifacts_folder_is_no_escape_from_a_zero() {
    for wreck in ["echo > /logs/artifacts", "ln -s /app/absent /logs/artifacts"] {
        task().modes(&[Mode::Separate]).agent(&format!("rm -r /logs/artifacts; {wreck}")).fails();
    }
}

#[test]
fn a_separate_grader_does_not_wait_for_what_setup_starts() {
    let case = task().modes(&[Mode::Separate, Mode::Live]).setup("touch /tmp/ready");
    case.set("environment.healthcheck = { command = 'test -e /tmp/ready', retries = 1 }").passes();
}
