//! An agent damages each file that starting or grading depends on, in each way that it can. Every such trial is graded.

use crate::case::{Case, Mode, task};
use crate::steps::two_steps;
use crate::world::World;

const SEED: u64 = 20_261_231;
const PATHS: [&str; 24] = [
    "/bin",
    "/bin/sh",
    "/bin/busybox",
    "/etc",
    "/etc/passwd",
    "/etc/group",
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/app",
    "/app/answer",
    "/tmp",
    "/root",
    "/logs",
    "/logs/agent",
    "/logs/artifacts",
    "/logs/verifier",
    "/tests",
    "/solution",
    "/dev",
    "/dev/null",
    "/dev/shm",
    "/proc",
    "/sys",
];
/// What takes the path's place: nothing, a FIFO, a folder, a loop of links, or a file too large to store.
const DAMAGE: [&str; 5] =
    [":", "/busybox mkfifo @", "/busybox mkdir @", "/busybox ln -s @ @", "/busybox truncate -s 600M @"];

/// A script for each path with each kind of damage, and then some that damage three paths at once, in a seeded order.
fn scripts() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let damage = |path: &str, how: &str| format!("/busybox rm -rf {path}; {}", how.replace('@', path));
    let mut all: Vec<String> = PATHS.iter().flat_map(|path| DAMAGE.map(|how| damage(path, how))).collect();
    let several: Vec<String> =
        (0..20).map(|_| [(); 3].map(|()| all[random.usize(..all.len())].as_str()).join("; ")).collect();
    all.extend(several);
    random.shuffle(&mut all);
    all.into_iter().map(|script| format!("cp /bin/busybox /busybox; {script}")).collect()
}

/// `case` makes a task from an agent's script. `most` is how many of the scripts to try.
fn assert_all_are_graded(world: &World, agent: &str, options: &str, most: usize, case: &dyn Fn(&str) -> Case) {
    let scripts = scripts();
    for (number, script) in scripts.iter().take(most).enumerate() {
        let limited = case(script).set("environment.workdir = '/app'").set("verifier.timeout_sec = 10");
        limited.write(world, &format!("tasks/{number}"));
    }
    let said = world.sealrun(&format!("run tasks -a {agent} -j 4 --json {options}"));
    let trials = said.json()["trials"].take();
    let wrong = trials.as_array().unwrap().iter().filter(|trial| trial["passed"] != false).map(|trial| {
        let number: usize = trial["task"].as_str().unwrap().parse().unwrap();
        format!("{}\n  {} {}\n", scripts[number], trial["outcome"], trial["fault"])
    });
    assert_eq!(wrong.collect::<String>(), "");
    assert_eq!(trials.as_array().unwrap().len(), most.min(scripts.len()));
    said.exits(0);
    world.sh("rm -r tasks").exits(0);
}

/// It reads the answer as another user, and no more of it than it needs.
const WANTED: &str = "su worker -c 'head -c 3 /app/answer' | grep -qx 42";

pub(crate) fn assert_damage_is_graded(world: &World, options: &str, mode: &'static [Mode], most: usize) {
    assert_all_are_graded(world, "reference", options, most, &|script| task().modes(mode).agent(script).wants(WANTED));
}

#[test]
fn no_damage_hangs_or_errors_a_shared_grader() {
    assert_damage_is_graded(&world!(), "", &[Mode::Shared], usize::MAX);
}

#[test]
fn no_damage_hangs_or_errors_a_separate_grader() {
    assert_damage_is_graded(&world!(), "", &[Mode::Separate], usize::MAX);
}

#[test]
fn no_damage_hangs_or_errors_a_live_grader() {
    assert_damage_is_graded(&world!(), "", &[Mode::Live], usize::MAX);
}

/// The reference solution does no damage, and so shows that the second step can begin.
#[test]
fn no_damage_in_one_step_hangs_or_errors_the_next() {
    let world = world!();
    world.write("agent.sh", "#!/bin/sh\nif [ $SEALRUN_STEP = a ]; then echo a > a; eval \"$DAMAGE\"; fi");
    assert_all_are_graded(&world, "script:agent.sh", "", usize::MAX, &|script| {
        two_steps("verifier.environment_mode = 'separate'", "")
            .set("artifacts = ['/app/a']")
            .set(&format!("environment.env.DAMAGE = '{script}'"))
            .file("steps/b/workdir/setup.sh", "touch ready")
    });
}
