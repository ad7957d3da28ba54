//! Runs that are stopped, killed, or live at the same time.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::case::{Mode, SERVE, task};
use crate::held::{HOLD, Held, holding, process_with};
use crate::world::{World, wait_until};

/// The name of each working folder, which is also in the names of its containers and cgroups.
fn scratch_ids(world: &World) -> Vec<String> {
    let folders = fs::read_dir(world.path("home/scratch")).unwrap();
    folders.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[track_caller]
fn assert_nothing_left(world: &World, id: &str) {
    assert_eq!(scratch_ids(world), [""; 0]);
    assert_eq!(process_with(&format!("sealrun-{id}")), None);
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(&format!("scratch/{id}")));
    assert_eq!(world.sh(&format!("find /sys/fs/cgroup -name '*sealrun-{id}*'")).stdout, "");
}

#[test]
fn ctrl_c_tidies_up_in_each_phase_and_the_run_can_be_resumed() {
    let cases = [
        (holding(), Signal::INT),
        (holding().modes(&[Mode::Live]).setup(HOLD), Signal::TERM),
        (holding().modes(&[Mode::Separate]).agent("true").wants(HOLD), Signal::HUP),
    ];
    for (case, signal) in cases {
        let world = world!();
        case.write(&world, "task");
        let mut held = Held::start(&world, "run task -a reference -n 2 -j 1 --out run --json");
        let id = scratch_ids(&world).remove(0);
        let cancelled = json!({"outcome": "cancelled", "score": null});
        held.signal(signal).exits(130).shows(json!({"trials": [cancelled, cancelled]}));
        assert_eq!(held.sleeper(), None);
        assert_nothing_left(&world, &id);
        world.sealrun("resume run --json").exits(0).shows(json!({"trials": [{"score": 1}, {"score": 1}]}));
    }
}

#[test]
fn an_interrupted_audit_is_not_clean() {
    let world = world!();
    holding().modes(&[Mode::Separate]).write(&world, "task");
    let said = Held::start(&world, "audit task --json").signal(Signal::INT);
    assert_ne!(said.exits(130).json()["tasks"][0]["verdict"], "clean");
}

#[test]
fn sealrun_gets_sigkill_while_another_run_is_live() {
    let world = world!();
    task().write(&world, "tasks/first");
    holding().write(&world, "tasks/second");
    let mut doomed = Held::start(&world, "run tasks -a reference -j 1 --out doomed");
    let id = scratch_ids(&world).remove(0);
    let mut other = Held::start(&world, "run tasks/second -a reference --out other --json");
    let finished = world.read("doomed/trials/first-1/result.json");
    world.sealrun("resume doomed").exits(2).says("another sealrun");

    doomed.signal(Signal::KILL);
    wait_until("the dead run's processes end", || {
        doomed.sleeper().is_none() && process_with(&format!("sealrun-{id}")).is_none()
    });
    world.sealrun("resume doomed --json").exits(0).shows(json!({"trials": [{"score": 1}, {"score": 1}]}));
    assert_eq!(world.read("doomed/trials/first-1/result.json"), finished);
    world.sealrun("gc --all").exits(0);
    other.release().exits(0).shows(json!({"trials": [{"score": 1}]}));
    assert_nothing_left(&world, &id);
}

#[test]
fn two_trials_use_the_same_port_and_temporary_path() {
    let world = world!();
    let claim = format!("set -e; mkdir /tmp/own /dev/shm/own; echo $HOLD > /app/own; {SERVE}; {HOLD} || true");
    holding().agent(&claim).wants("test \"$(wget -O- 127.0.0.1:8080/own)\" = $HOLD").write(&world, "task");
    let both = ["one", "two"].map(|out| Held::start(&world, &format!("run task -a reference --out {out} --json")));
    for mut held in both {
        held.release().exits(0).shows(json!({"trials": [{"score": 1}]}));
    }
    let passed = json!({"score": 1, "notes": []});
    world.sealrun("run task -a reference -n 4 -j 4 --json").exits(0).shows(json!({"trials": vec![passed; 4]}));
}

#[test]
fn resume_runs_an_errored_trial_again_only_when_asked_and_keeps_each_attempt() {
    let world = world!();
    task().set("environment.env.CODE = '${CODE:-0}'").setup("exit $CODE").write(&world, "task");
    world.sh("CODE=1 $SEALRUN run task -a reference --out run").exits(3);
    world.sealrun("resume run").exits(3);
    world.sh("CODE=2 $SEALRUN resume run --retry-errored").exits(3);
    let kept = json!({"trials": [{"score": 1, "replaced": ["setup", "setup"]}]});
    world.sealrun("resume run --retry-errored --json").exits(0).shows(kept.clone());
    assert!(world.read("run/trials/task-1/attempts/2/result.json").contains("exited with code 2"));
    world.sealrun("regrade run --json").exits(0).shows(kept);
}
