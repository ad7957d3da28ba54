//! Pods that cannot start, or not yet.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::{Lab, finish, small};
use crate::case::{Mode, task};
use crate::world::wait_until;

fn set_quota(lab: &Lab, hard: &str) {
    lab.kubectl(&format!("create quota room --hard={hard}"));
    wait_until("the quota counts", || lab.admin.json(&["get", "quota", "room"]).unwrap()["status"]["used"].is_object());
}

#[test]
#[ignore = "needs a cluster"]
fn trials_wait_for_a_full_quota_and_agents_leave_room_for_graders() {
    let Some(lab) = Lab::new() else { return };
    set_quota(&lab, "pods=3,limits.memory=4Gi");
    let passed = json!({"score": 1, "lost_attempts": null});
    let said = lab.run(&small().modes(&[Mode::Separate]), "-n 4 -j 4");
    said.exits(0).says("quota is full").shows(json!({"trials": [passed, passed, passed, passed]}));
    let steps = crate::steps::two_steps("", "").modes(&[Mode::Separate]).set("artifacts = ['/app']");
    let said = lab.run(&steps.set("environment.memory_mb = 64"), "-n 4 -j 4 --max-wait 60");
    said.exits(0).shows(json!({"trials": [passed, passed, passed, passed]}));

    let fault = json!({"phase": "start", "message": "~no room", "hint": "~lower the task's limits"});
    lab.run(&task().set("environment.memory_mb = 8000"), "").exits(3).shows(json!({"trials": [{"fault": fault}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespace_that_lacks_its_default_account_is_waited_for() {
    let Some(lab) = Lab::new() else { return };
    // The runner's account fills the quota, so the controller cannot make the other again.
    set_quota(&lab, "count/serviceaccounts=1");
    wait_until("the account stays away", || lab.kubectl("delete serviceaccount default --ignore-not-found").is_empty());
    lab.run(&small(), "--max-wait 5").exits(1).says("kubectl create serviceaccount default");

    let mut sealrun = lab.start(&small(), "");
    let mut notices = BufReader::new(sealrun.stderr.take().unwrap()).lines();
    assert!(notices.any(|line| line.unwrap().contains("no default service account yet")));
    lab.kubectl("delete quota room");
    wait_until("there is an account", || {
        lab.admin.attempt(&["create", "serviceaccount", "default"], "").unwrap();
        lab.names("serviceaccounts").contains(&"default".into())
    });
    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": null}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_no_node_takes_is_errored_with_the_schedulers_reason() {
    let Some(lab) = Lab::new() else { return };
    let errored = json!({"score": null, "lost_attempts": null, "fault": {"message": "~Insufficient cpu"}});
    let said = lab.run(&task().set("environment.cpus = 4000"), "-n 2 -j 1 --max-wait 40");
    said.exits(3).shows(json!({"trials": [errored, errored]}));
    assert!(said.json()["trials"][1]["seconds"].as_f64() < said.json()["trials"][0]["seconds"].as_f64());
    let small_grader = task()
        .modes(&[Mode::Separate])
        .set("environment.cpus = 4000")
        .set("verifier.environment = { cpus = 1 }")
        .file("tests/Dockerfile", "FROM base\nCOPY . /tests\n");
    lab.run(&small_grader, "--max-wait 20").exits(3).shows(json!({"trials": [errored]}));
    lab.await_no_remains();
}

#[test]
#[ignore = "needs a cluster"]
fn a_registry_that_the_node_cannot_reach_stops_the_run_before_any_trial() {
    let Some(mut lab) = Lab::new() else { return };
    lab.way = None;
    lab.run(&small(), "--max-wait 20").exits(1).says("the node cannot pull an image").says("--pull-secret");
    assert!(!lab.world.path("run").exists());
    lab.await_no_remains();
}
