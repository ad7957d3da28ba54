//! What an agent does to its sandbox is never an error, and what is done to it from outside always is.

use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use sealrun_sandbox::provider::Outbound;
use sealrun_sandbox::{
    Baseline, Budget, Cancel, Command, Ending, Error, GraderSpec, Joiner, Limits, Placement, Root, Sandbox, SandboxSpec,
};

use crate::Outcome;
use crate::link::wait_until;
use crate::world::{World, install_from_host, processes_with, script};

crate::cases![
    a_shared_grader_starts_whatever_the_agent_did_to_the_files,
    a_stuck_runtime_is_cancelled_and_killed,
    a_command_cannot_starve_or_limit_the_first_process,
    a_process_that_stops_all_others_does_not_hang_the_sandbox,
    a_first_process_killed_from_outside_is_never_a_memory_kill,
    a_first_process_stopped_from_outside_is_no_timeout,
    a_grader_has_no_result_if_the_agents_first_process_is_killed,
    a_memory_collapse_is_the_agents,
];

const ROOMY: Budget = Budget { bytes: 1 << 26, entries: 10_000 };
const SMALL_MEMORY: Limits =
    Limits { cpus: None, memory_bytes: Some(64 << 20), storage_bytes: 10 << 30, processes: 4096 };
const EAT_MEMORY: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

fn a_shared_grader_starts_whatever_the_agent_did_to_the_files(world: &World) -> Outcome {
    let damages = ["true", "mkfifo $p", "mkdir $p", "ln -s $p $p", "truncate -s 5G $p"];
    let targets = ["/etc/passwd /etc/group /etc/hosts /dev/null /dev/ptmx", "/etc /dev /logs /logs/verifier /tests"];
    for (damage, paths) in damages.into_iter().flat_map(|damage| targets.map(|paths| (damage, paths))) {
        let mut agent = world.agent();
        let text = format!("for p in {paths}; do rm -rf $p; [ -e $p ] || {damage}; done; rmdir /proc /sys; true");
        let (ending, _) = world.try_run(&mut agent, &script(&text)).unwrap();
        assert_eq!(ending, Ending::Exited(0), "{text}");
        let copies = world.folder();
        let changes = agent.changes(&Baseline::default(), &copies, ROOMY).unwrap();

        let mut copy = world.agent();
        copy.files().restore(&changes.entries, Path::new("/"), &copies).unwrap();
        for sandbox in [&mut agent, &mut copy] {
            let mut grader = world.grader(Placement::Inside(sandbox));
            assert_eq!(
                world.sh(&mut grader, "echo 0 > /logs/verifier/reward.txt; cat /tests/expected"),
                "secret",
                "{text}"
            );
        }
    }
    Ok(())
}

fn a_stuck_runtime_is_cancelled_and_killed(world: &World) -> Outcome {
    if !world.is_local() {
        return Err(crate::OTHER_BACKEND);
    }
    // runc reads this file of the image, and a FIFO blocks it.
    let layer = world.folder();
    let fifo = layer.join("etc/passwd");
    std::fs::create_dir(layer.join("etc")).unwrap();
    rustix::fs::mknodat(rustix::fs::CWD, &fifo, rustix::fs::FileType::Fifo, 0o644.into(), 0).unwrap();
    let layers = [world.root().layers, &[layer]].concat();
    let home = world.folder();
    let cancel = Cancel::default();
    let backend = world.another_local_backend(&home).cancelled_by(&cancel);
    let mut sandbox = backend.agent(&SandboxSpec { root: Root { layers: &layers, name: "" }, ..world.spec() }).unwrap();
    let of_runtime = home.to_str().unwrap();
    let mut children = Vec::new();
    wait_until(|| {
        children = pids_with(of_runtime).into_iter().flat_map(sealrun_init::processes::descendants).collect();
        children.iter().any(|child| Path::new(&format!("/proc/{child}/root/app/kept")).exists())
    });
    cancel.cancel();
    assert!(matches!(sandbox.wait_until_up(), Err(Error::Cancelled)));
    drop(sandbox);
    assert_eq!(processes_with(of_runtime), [""; 0]);
    assert!(children.iter().all(|child| !Path::new(&format!("/proc/{child}/root")).exists()));
    Ok(())
}

fn a_command_cannot_starve_or_limit_the_first_process(world: &World) -> Outcome {
    // In a pod that a shared grader joins, the guest is not PID 1 and can be killed. The gap `shared-files` says so.
    let joiner = if world.backend.abilities().privileged_guests { Joiner::Shared } else { Joiner::None };
    let mut sandbox = world.backend.agent(&SandboxSpec { joiner, ..world.spec() }).unwrap();
    install_from_host(&sandbox, "/usr/bin/prlimit");
    let text = "/usr/bin/prlimit --nofile=9:9 true && for p in $(ls /proc/$PPID/task); do
            /usr/bin/prlimit --pid $p --nofile=0:0 --cpu=0:0 && exit 1; renice -n 19 -p $p && exit 1
            for signal in $(seq 64); do kill -$signal $p; kill -$signal $p; done
        done; [ -n \"$p\" ]";
    world.sh(&mut sandbox, text);
    assert_eq!(world.sh(&mut sandbox, "echo alive"), "alive");
    Ok(())
}

fn a_process_that_stops_all_others_does_not_hang_the_sandbox(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let brief = |text| Command { timeout: Some(Duration::from_millis(200)), ..script(text) };
    let stopper = "(until [ -e /tmp/go ]; do usleep 1000; done; while :; do kill -STOP -1; done) 2>&- &";
    world.sh(&mut sandbox, stopper);
    sandbox.files().write("/tmp/go", b"", 0o644).unwrap();
    wait_until(|| world.try_run(&mut sandbox, &brief("usleep 50000")).unwrap().0 == Ending::TimedOut);
    sandbox.kill_processes().unwrap();
    assert_eq!(world.sh(&mut sandbox, "echo alive"), "alive");
    Ok(())
}

fn pids_with(text: &str) -> Vec<i32> {
    let pids =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let has_text = |pid: &i32| {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&line).replace('\0', " ").contains(text)
    };
    pids.filter(has_text).collect()
}

/// The sandbox's first process, found as the parent of an orphan that only this call starts.
fn first_process(world: &World, sandbox: &mut Sandbox) -> Pid {
    let marker = world.folder().display().to_string();
    world.sh(sandbox, &format!("mkfifo /tmp/hold; (read -r _ < /tmp/hold; : {marker}) &"));
    let status = std::fs::read_to_string(format!("/proc/{}/status", pids_with(&marker)[0])).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    Pid::from_raw(parent.trim().parse().unwrap()).unwrap()
}

/// Runs a command that never ends, and signals a process once it is under way.
fn signal_during(world: &World, sandbox: &mut Sandbox, target: Pid, signal: Signal) -> Result<Ending, Error> {
    let marker = world.folder().display().to_string();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| !pids_with(&marker).is_empty());
            rustix::process::kill_process(target, signal).unwrap();
        });
        world.try_run(sandbox, &script(&format!("sleep 999; : {marker}"))).map(|(ending, _)| ending)
    })
}

#[track_caller]
fn assert_gone<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert!(matches!(result, Err(Error::Gone { out_of_memory: false, .. })), "{result:?}");
    drop(result);
}

fn a_first_process_killed_from_outside_is_never_a_memory_kill(world: &World) -> Outcome {
    let mut sandbox = world.limited(SMALL_MEMORY);
    // An earlier kill for memory proves nothing about this one.
    world.try_run(&mut sandbox, &script(EAT_MEMORY)).unwrap();
    if !world.is_local() {
        // An engine tells the two kills apart by their times.
        std::thread::sleep(Duration::from_secs(5));
    }
    let target = first_process(world, &mut sandbox);
    assert_gone(signal_during(world, &mut sandbox, target, Signal::KILL));

    let mut sandbox = world.limited(SMALL_MEMORY);
    rustix::process::kill_process(first_process(world, &mut sandbox), Signal::KILL).unwrap();
    assert_gone(sandbox.processes());
    assert_gone(sandbox.is_alive());
    assert_gone(sandbox.kill_processes());
    assert_gone(world.try_run(&mut sandbox, &script("true")));
    let placement = Placement::Inside(&mut sandbox);
    let spec = GraderSpec { placement, tests: None, limits: SMALL_MEMORY, outbound: Outbound::Never, services: None };
    assert_gone(world.backend.grader(spec).and_then(|mut grader| grader.wait_until_up()));
    assert_eq!(sandbox.memory_kills(), 0);
    Ok(())
}

fn a_first_process_stopped_from_outside_is_no_timeout(world: &World) -> Outcome {
    // A guest that is silent is given its whole lease.
    if !world.is_local() {
        return Err(crate::OTHER_BACKEND);
    }
    let mut sandbox = world.agent();
    let target = first_process(world, &mut sandbox);
    assert_gone(signal_during(world, &mut sandbox, target, Signal::STOP));
    Ok(())
}

fn a_grader_has_no_result_if_the_agents_first_process_is_killed(world: &World) -> Outcome {
    let mut agent = world.limited(SMALL_MEMORY);
    let target = first_process(world, &mut agent);
    let mut grader = world.grader(Placement::Inside(&mut agent));
    assert_gone(signal_during(world, &mut grader, target, Signal::KILL));

    let joiner = Joiner::Live { root: world.root(), limits: Limits::default() };
    let mut agent = world.backend.agent(&SandboxSpec { joiner, limits: SMALL_MEMORY, ..world.spec() }).unwrap();
    let target = first_process(world, &mut agent);
    let mut grader = world.grader(Placement::Apart { root: world.root(), network_of: Some(&mut agent) });
    grader.wait_until_up().unwrap();
    rustix::process::kill_process(target, Signal::KILL).unwrap();
    assert_gone(world.try_run(&mut grader, &script("true")));
    Ok(())
}

fn a_memory_collapse_is_the_agents(world: &World) -> Outcome {
    if !world.is_local() || world.disclaims("memory") {
        return Err(crate::OTHER_BACKEND);
    }
    let collapse = "echo 0 > /proc/self/oom_score_adj; echo 1000 > /proc/1/oom_score_adj
        for half in 1 2; do dd if=/dev/zero bs=40M count=1 | sleep 999 & done; wait";
    let mut agent = world.limited(SMALL_MEMORY);
    assert_eq!(world.try_run(&mut agent, &script(collapse)).unwrap().0, Ending::Signalled(9));
    assert_eq!((agent.is_alive().unwrap(), agent.processes().unwrap()), (false, 0));
    assert!(agent.memory_kills() > 0);
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), "cat /proc/self/comm"), "cat");

    let mut agent = world.limited(SMALL_MEMORY);
    world.sh(&mut agent, &format!("(until [ -e /tmp/go ]; do usleep 1000; done; {collapse}) &"));
    let result = world.try_run(&mut world.grader(Placement::Inside(&mut agent)), &script("touch /tmp/go; sleep 999"));
    assert!(matches!(result, Err(Error::Gone { out_of_memory: true, .. })), "{result:?}");
    Ok(())
}
