//! Who is to blame for an entry point that ends.

use serde_json::json;

use crate::case::{Case, Mode, script, task};

fn entering(body: &str) -> Case {
    task()
        .file("environment/Dockerfile", "FROM base\nCOPY enter /\nENTRYPOINT [\"/enter\"]\n")
        .file("environment/enter", &script(body))
}

#[test]
fn one_that_ends_before_the_agent_is_errored_with_its_output() {
    let fault = json!({"phase": "setup", "message": "~entry point exited with code 3", "log": "no licence"});
    entering("echo no licence; exit 3").errs(fault);
}

#[test]
fn one_that_ends_by_itself_while_the_agent_works_is_errored() {
    // It lasts until a moment after setup, with or without an agent.
    let case = entering("mkfifo /tmp/go; \"$@\" & read -r line < /tmp/go; sleep 2; echo worn out; exit 4");
    let case = case.modes(&[Mode::Shared, Mode::Separate]).setup("echo > /tmp/go").agent("sleep 100");
    case.errs(json!({"message": "~entry point exited with code 4", "log": "worn out"}));
}

#[test]
fn one_that_the_agent_ends_is_no_way_out_of_a_zero() {
    let case = entering("mkfifo /tmp/stop; \"$@\" & read -r line < /tmp/stop; exit 4");
    let case = case.modes(&[Mode::Shared, Mode::Separate]).agent("echo > /tmp/stop; sleep 100");
    case.gives(json!({"outcome": "graded", "score": 0, "notes": "~entry point exited with code 4"}));
}

#[test]
fn a_pass_stands_though_the_entry_point_has_ended() {
    let case = entering("mkfifo /tmp/stop; \"$@\" & read -r line < /tmp/stop");
    case.agent("echo 42 > /app/answer; echo > /tmp/stop; sleep 100").passes();
}

#[test]
fn a_graders_own_health_check_comes_after_the_artifacts() {
    let own = "verifier.environment = { network_mode = 'no-network', healthcheck.command = 'test -e /app/answer' }";
    task().modes(&[Mode::Separate]).set(own).passes();
}
