//! Runs that are stopped, killed, or live at the same time.

use std::fs;
use std::process::Child;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::case::{Case, Mode, SERVE, task};
use crate::world::{Said, World, wait_until};

/// Waits when the host sets `HOLD`. A value from the host is no part of a task's version, so `resume` can go without.
const HOLD: &str = "sleep $HOLD";

fn holding() -> Case {
    task().set("environment.env.HOLD = '${HOLD:-0}'").agent(&format!("{HOLD}; echo 42 > /app/answer"))
}

/// A sealrun whose sandbox waits in a `sleep` that no other process on the machine has.
struct Held {
    child: Option<Child>,
    seconds: String,
}

impl Held {
    fn start(world: &World, arguments: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let seconds = format!("900.{}{:03}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let held = Self { child: Some(world.command(arguments).env("HOLD", &seconds).spawn().unwrap()), seconds };
        wait_until("the sandbox waits", || held.sleeper().is_some());
        held
    }

    fn sleeper(&self) -> Option<Pid> {
        process_with(&format!("sleep\0{}\0", self.seconds))
    }

    fn signal(&mut self, signal: Signal) -> Said {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
        self.end()
    }

    fn release(&mut self) -> Said {
        kill_process(self.sleeper().expect("it still waits"), Signal::KILL).unwrap();
        self.end()
    }

    fn end(&mut self) -> Said {
        self.child.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn process_with(text: &str) -> Option<Pid> {
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let line = fs::read(entry.path().join("cmdline")).ok()?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
            .filter(|_| String::from_utf8_lossy(&line).contains(text))
    })
}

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
fn resume_runs_an_errored_trial_again_only_when_asked() {
    let world = world!();
    task().set("environment.env.CODE = '${CODE:-0}'").setup("exit $CODE").write(&world, "task");
    world.sh("CODE=1 $SEALRUN run task -a reference --out run").exits(3);
    world.sealrun("resume run").exits(3);
    world.sealrun("resume run --retry-errored --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
}
