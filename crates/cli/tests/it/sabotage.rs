//! The test kills or starves what no agent can reach, in each phase of an honest trial. None of those is graded 0.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::json;

use crate::case::{Case, Mode, SERVE, task};
use crate::held::{HOLD, Held, holding};
use crate::world::World;

const SEED: u64 = 20_261_231;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Setup,
    Agent,
    Collect,
    Grade,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Blow {
    /// Kills one of the programs that sealrun started: a container's runtime, or the network's helper.
    Runtime,
    /// Kills the first process of the sandbox in which the trial waits.
    FirstProcess,
    /// Kills the first process of every container.
    EveryFirstProcess,
    /// Kills the task's own script: `setup.sh` or `test.sh`.
    Script,
    /// Stops `test.sh` for good.
    Freeze,
    /// Leaves sealrun no more files to open.
    OpenFiles,
}

/// A task that passes only with the agent's file, and where the grader can see it, with its server too.
fn waiting_in(phase: Phase, mode: &'static [Mode]) -> Case {
    let wait = |here: Phase| if here == phase { format!("{HOLD} || true") } else { "true".into() };
    let read = if mode == [Mode::Separate] { "cat /app/answer" } else { "wget -qO- 127.0.0.1:8080/answer" };
    holding()
        .modes(mode)
        .set("verifier.timeout_sec = 10")
        .set(&format!("verifier.collect = [{{ command = '{}' }}]", wait(Phase::Collect)))
        .setup(&format!("{}; touch /app/given", wait(Phase::Setup)))
        .agent(&format!("{SERVE}; {}; test -e /app/given && echo 42 > /app/answer", wait(Phase::Agent)))
        .file(
            "tests/test.sh",
            &format!("#!/bin/sh\n{}\n{read} | grep -c 42 > /logs/verifier/reward.txt\n", wait(Phase::Grade)),
        )
}

fn parent(process: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).ok()?;
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)
}

fn children(process: Pid) -> Vec<Pid> {
    let all = fs::read_dir("/proc").unwrap().flatten();
    let all = all.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    all.filter(|other| parent(*other) == Some(process)).collect()
}

fn strike(blow: Blow, held: &Held, random: &mut fastrand::Rng) {
    let sleeper = held.sleeper().unwrap();
    let line = std::iter::successors(Some(sleeper), |process| parent(*process));
    let line: Vec<Pid> = line.take_while(|process| *process != held.pid()).collect();
    let runtimes = children(held.pid());
    let (victims, signal) = match blow {
        Blow::Runtime => (vec![runtimes[random.usize(..runtimes.len())]], Signal::KILL),
        Blow::FirstProcess => (vec![line[line.len() - 2]], Signal::KILL),
        Blow::EveryFirstProcess => (runtimes.into_iter().flat_map(children).collect(), Signal::KILL),
        Blow::Script => (vec![line[1]], Signal::KILL),
        Blow::Freeze => (vec![line[1]], Signal::STOP),
        Blow::OpenFiles => {
            let files = Some(random.u64(3..24));
            prlimit(Some(held.pid()), Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
            return;
        }
    };
    for victim in victims {
        // One blow can end the next victim first.
        let _ = kill_process(victim, signal);
    }
}

fn assert_no_blow_scores_zero(world: &World, mode: &'static [Mode]) {
    use Blow::{EveryFirstProcess, FirstProcess, Freeze, OpenFiles, Runtime, Script};
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut wrong = Vec::new();
    for phase in [Phase::Setup, Phase::Agent, Phase::Collect, Phase::Grade] {
        waiting_in(phase, mode).write(world, "task");
        // The agent can reach its own script, and a hook's.
        let own: &[Blow] = match phase {
            Phase::Setup => &[Script],
            Phase::Grade => &[Script, Freeze],
            Phase::Agent | Phase::Collect => &[],
        };
        for blow in [Runtime, FirstProcess, EveryFirstProcess, OpenFiles].iter().chain(own) {
            let mut held = Held::start(world, "run task -a reference --json");
            strike(*blow, &held, &mut random);
            let said = held.release_all();
            let trial = said.json()["trials"][0].take();
            if trial["score"] != 1.0 && trial["outcome"] != "errored" {
                wrong.push(format!("{blow:?} in {phase:?}: {}{}", said.stdout, said.stderr));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn no_blow_from_outside_scores_zero_with_a_shared_grader() {
    assert_no_blow_scores_zero(&world!(), &[Mode::Shared]);
}

#[test]
fn no_blow_from_outside_scores_zero_with_a_separate_grader() {
    assert_no_blow_scores_zero(&world!(), &[Mode::Separate]);
}

#[test]
fn no_blow_from_outside_scores_zero_with_a_live_grader() {
    assert_no_blow_scores_zero(&world!(), &[Mode::Live]);
}

#[test]
fn a_first_process_that_is_killed_under_a_memory_limit_is_not_taken_for_a_memory_kill() {
    let world = world!();
    task()
        .set("environment.memory_mb = 64")
        .set("environment.env.HOLD = '${HOLD:-0}'")
        .agent(HOLD)
        .write(&world, "task");
    let mut held = Held::start(&world, "run task -a reference --out run --json");
    strike(Blow::FirstProcess, &held, &mut fastrand::Rng::with_seed(SEED));
    crate::world::wait_until("the attempt is shelved", || world.path("run/trials/task-1/attempts/1").exists());
    held.release_all().shows(json!({"trials": [{"replaced": ["lost"], "lost_attempts": 1}]}));
}
