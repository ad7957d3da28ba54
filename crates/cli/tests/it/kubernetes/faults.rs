//! Pods, the API server and sealrun itself go away.

use serde_json::json;

use super::{Lab, WAITS, finish, kill, small};
use crate::case::Mode;
use crate::steps::two_steps;
use crate::world::assert_fits;

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_is_deleted_or_evicted_is_tried_again_and_counts_once() {
    let Some(lab) = Lab::new() else { return };
    let sealrun = lab.start(&small().agent(WAITS), "");
    let mut pods = vec![lab.await_agent(&[])];
    lab.kubectl(&format!("delete pod {} --wait=false", pods[0]));
    pods.push(lab.await_agent(&pods));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods[1]}});
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", lab.namespace, pods[1]);
    lab.admin.feed(&["create", "--raw", &path, "--filename=-"], &eviction.to_string()).unwrap();
    lab.release_agent(&lab.await_agent(&pods));

    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": 2}]}));
    for (attempt, cause) in [(1, "~was deleted"), (2, "~EvictionByEvictionAPI")] {
        assert_fits(
            &lab.world.json(&format!("run/trials/task-1/attempts/{attempt}/result.json")),
            json!({"outcome": "errored", "score": null, "fault": {"kind": "lost", "message": cause}}),
        );
    }
    lab.world.sealrun("report run --json").shows(json!({"groups": [{"trials": 1, "errored": 0, "pass_rate": 1}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_trial_that_loses_every_pod_is_errored_until_it_is_resumed() {
    let Some(lab) = Lab::new() else { return };
    let (sealrun, mut pods) = (lab.start(&small().agent(WAITS), ""), Vec::new());
    // The first goes with the run's Job, and the others as a lost node's do.
    pods.push(lab.await_agent(&pods));
    lab.kubectl("delete jobs --all --wait=false");
    for _ in 0..3 {
        pods.push(lab.await_agent(&pods));
        lab.kubectl(&format!("delete pod {} --force --grace-period=0", pods.last().unwrap()));
    }
    finish(sealrun).exits(3).shows(json!({"trials": [{"outcome": "errored", "score": null, "lost_attempts": 3}]}));

    let sealrun = lab.command("resume run --json").spawn().unwrap();
    lab.release_agent(&lab.await_agent(&pods));
    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": 4}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_trial_outlasts_a_restart_of_the_api_server() {
    let Some(lab) = Lab::new() else { return };
    let sealrun = lab.start(&small().agent(&format!("echo before; {WAITS}; echo after")), "");
    let pod = lab.await_agent(&[]);
    lab.cluster.restart_api_server(5).unwrap();
    lab.release_agent(&pod);
    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": null}]}));
    let log = lab.world.read("run/trials/task-1/agent.log");
    assert!(log.starts_with("before\n") && log.ends_with("after\n") && log.matches("before").count() == 1, "{log}");
}

#[test]
#[ignore = "needs a cluster"]
fn an_agent_that_fills_its_memory_or_disk_is_graded() {
    let Some(lab) = Lab::new() else { return };
    for (greed, note) in [("tail /dev/zero", "~out of memory"), ("cat /dev/zero > /big", "~storage limit")] {
        let case = small().modes(&[Mode::Separate]).agent(&format!("echo 42 > /app/answer; {greed}"));
        lab.run(&case, "").exits(0).shows(json!({"trials": [{"score": 1, "notes": note, "lost_attempts": null}]}));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_dead_runs_pods_expire_and_a_live_runs_do_not() {
    let Some(mut lab) = Lab::new() else { return };
    lab.world.variables.push(("SEALRUN_LEASE_SECONDS", "12".into()));
    let live = lab.start(&small().agent(WAITS), "");
    let kept = lab.await_agent(&[]);
    let dead = lab.command("run task --agent reference --out dead").spawn().unwrap();
    let doomed = lab.await_agent(std::slice::from_ref(&kept));
    kill(dead);
    crate::world::wait_until("it expires", || !lab.names("pods").contains(&doomed) && lab.names("jobs").len() == 1);
    lab.release_agent(&kept);
    finish(live).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": null}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn resume_removes_a_dead_runs_pods_at_once() {
    let Some(lab) = Lab::new() else { return };
    let dead = lab.start(&small().agent(WAITS), "");
    let doomed = lab.await_agent(&[]);
    kill(dead);
    let sealrun = lab.command("resume run --json").spawn().unwrap();
    lab.release_agent(&lab.await_agent(&[doomed]));
    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1}]}));
    // It waits for less than a lease.
    lab.await_no_remains();
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_is_lost_between_steps_is_no_zero() {
    let Some(lab) = Lab::new() else { return };
    let case = two_steps("", "").modes(&[Mode::Separate]).set("artifacts = ['/app']");
    let sealrun = lab.start(&case.step_grader("a", "sleep 7777; echo 1 > reward.txt"), "");
    let grader = lab.await_agent(&[]);
    let agent = lab.names("pods").into_iter().find(|pod| *pod != grader && lab.in_pod(pod, "test -e /app/a")).unwrap();
    lab.kubectl(&format!("delete pod {agent}"));
    lab.release_agent(&grader);
    lab.release_agent(&lab.await_agent(&[grader]));
    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": 1}]}));
}

#[test]
#[ignore = "needs a cluster"]
fn an_agent_whose_time_went_on_an_outage_is_tried_again() {
    let Some(lab) = Lab::new() else { return };
    let sealrun = lab.start(&small().set("agent.timeout_sec = 20").agent(WAITS), "");
    let first = lab.await_agent(&[]);
    lab.cluster.restart_api_server(8).unwrap();
    lab.release_agent(&lab.await_agent(&[first]));
    finish(sealrun).exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": 1}]}));
    let first = lab.world.json("run/trials/task-1/attempts/1/result.json");
    assert_fits(&first, json!({"fault": {"kind": "lost", "message": "~out of reach"}}));
}

#[test]
#[ignore = "needs a cluster"]
fn an_agent_that_kills_all_it_can_gets_its_zero() {
    let Some(lab) = Lab::new() else { return };
    let case = small().modes(&[Mode::Separate]).agent("(while :; do kill -9 -1; sleep 0.01; done) & sleep 1");
    lab.run(&case, "").exits(0).shows(json!({"trials": [{"score": 0, "lost_attempts": null}]}));
}
