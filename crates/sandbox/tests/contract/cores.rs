//! Commands see as many cores as the CPU limit is worth, and do not stay on one that is crowded.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sealrun_sandbox::provider::Outbound;
use sealrun_sandbox::{GraderSpec, Limits, Placement};

use crate::Outcome;
use crate::world::World;

crate::cases![nproc_is_the_cpu_limit_rounded_up, a_busy_sandbox_leaves_a_core_that_a_stranger_uses];

fn machines_cores() -> Result<u32, &'static str> {
    Some(sched_getaffinity(None).unwrap().count()).filter(|count| *count > 1).ok_or("two cores")
}

fn nproc_is_the_cpu_limit_rounded_up(world: &World) -> Outcome {
    machines_cores()?;
    for (cpus, cores) in [(0.3, "1"), (1.0, "1"), (1.1, "2")] {
        let limits = Limits { cpus: Some(cpus), ..Limits::default() };
        assert_eq!(world.sh_as(&mut world.limited(limits), "worker", "nproc"), cores, "{cpus}");
    }
    let limits = Limits { cpus: Some(0.5), ..Limits::default() };
    let mut agent = world.limited(limits);
    for placement in [Placement::Inside(&mut agent), Placement::Apart { root: world.root(), network_of: None }] {
        let spec = GraderSpec { placement, tests: None, limits, outbound: Outbound::Never, services: None };
        assert_eq!(world.sh(&mut world.backend.grader(spec).unwrap(), "nproc"), "1");
    }
    if world.is_local() {
        assert_eq!(world.sh(&mut world.agent(), "nproc"), machines_cores()?.to_string());
    }
    Ok(())
}

fn a_busy_sandbox_leaves_a_core_that_a_stranger_uses(world: &World) -> Outcome {
    machines_cores()?;
    let mut sandbox = world.limited(Limits { cpus: Some(1.0), ..Limits::default() });
    let cores_of_loop = "awk '/Cpus_allowed_list/ { print $2 }' /proc/$(cat /tmp/pid)/status";
    let start = format!("(while :; do :; done) & echo $! > /tmp/pid; {cores_of_loop}");
    let core: usize = world.sh_as(&mut sandbox, "worker", &start).parse().unwrap();

    let is_done = std::sync::Arc::new(AtomicBool::new(false));
    let seen_by_stranger = is_done.clone();
    std::thread::spawn(move || {
        let mut only = CpuSet::new();
        only.set(core);
        sched_setaffinity(None, &only).unwrap();
        while !seen_by_stranger.load(Ordering::Relaxed) {
            std::hint::spin_loop();
        }
    });
    let wait = format!("while [ $({cores_of_loop}) = {core} ]; do usleep 50000; done; nproc");
    let seen = world.sh(&mut sandbox, &wait);
    is_done.store(true, Ordering::Relaxed);
    assert_eq!(seen, "1");
    Ok(())
}
