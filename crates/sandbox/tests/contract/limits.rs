//! Each limit holds, or the back end says beforehand that it will not.

use sealrun_sandbox::{Ending, GraderSpec, Limits, Placement, provider::Outbound};

use crate::Outcome;
use crate::world::{World, script};

crate::cases![
    the_memory_limit_kills_and_is_reported,
    a_grader_runs_after_memory_ran_out_in_files,
    the_process_limit_holds,
    the_cpu_limit_is_set,
    the_storage_limit_stops_the_command_and_leaves_room_for_a_grader,
    a_graders_own_folders_count_as_storage,
];

fn the_memory_limit_kills_and_is_reported(world: &World) -> Outcome {
    let mut sandbox = world.limited(Limits { memory_bytes: Some(64 << 20), ..Limits::default() });
    world.sh(&mut sandbox, "true");
    assert!(!sandbox.ran_out_of_memory());
    let (ending, _) =
        world.try_run(&mut sandbox, &script("exec /bin/dd if=/dev/zero of=/dev/null bs=200M count=1")).unwrap();
    let enforced = !world.disclaims("memory");
    assert_eq!((ending == Ending::Signalled(9), sandbox.ran_out_of_memory()), (enforced, enforced));
    assert_eq!(world.sh(&mut sandbox, "echo alive"), "alive");
    let earlier = sandbox.memory_kills();
    world.try_run(&mut sandbox, &script("exec /bin/dd if=/dev/zero of=/dev/null bs=200M count=1")).unwrap();
    assert_eq!(sandbox.memory_kills() > earlier, enforced);
    let mut grader = world.grader(Placement::Inside(&mut sandbox));
    world.sh(&mut grader, "true");
    assert_eq!(grader.memory_kills(), 0);
    Ok(())
}

fn a_grader_runs_after_memory_ran_out_in_files(world: &World) -> Outcome {
    if world.disclaims("memory-files") {
        return Err(crate::OTHER_BACKEND);
    }
    let mut sandbox = world.limited(Limits { memory_bytes: Some(32 << 20), ..Limits::default() });
    world
        .try_run(&mut sandbox, &script("echo work > /app/out; cat /dev/zero > /dev/shm/x; cat /dev/zero > /dev/x"))
        .unwrap();
    assert_eq!(sandbox.ran_out_of_memory(), !world.disclaims("memory"));
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut sandbox)), "cat /app/out"), "work");
    Ok(())
}

fn the_process_limit_holds(world: &World) -> Outcome {
    let mut sandbox = world.limited(Limits { processes: 32, ..Limits::default() });
    world.try_run(&mut sandbox, &script("for i in $(seq 60); do sleep 999 & done")).unwrap();
    assert_eq!(sandbox.processes().unwrap() < 32, !world.disclaims("processes"));
    world.sh(&mut world.grader(Placement::Inside(&mut sandbox)), "true | true | true");
    Ok(())
}

fn the_cpu_limit_is_set(world: &World) -> Outcome {
    let mut sandbox = world.limited(Limits { cpus: Some(0.5), ..Limits::default() });
    let quota =
        world.sh(&mut sandbox, "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1");
    assert_eq!(quota == "50000", !world.disclaims("cpu"), "{quota}");
    Ok(())
}

fn the_storage_limit_stops_the_command_and_leaves_room_for_a_grader(world: &World) -> Outcome {
    let endless = "i=0; while :; do dd if=/dev/zero of=/tmp/$((i=i+1)) bs=1M count=1; done";
    for text in ["cat /dev/zero > /tmp/big", endless, "exec > /tmp/gone; rm /tmp/gone; cat /dev/zero"] {
        let mut sandbox = world.limited(Limits { storage_bytes: 20 << 20, ..Limits::default() });
        assert_eq!(world.try_run(&mut sandbox, &script(text)).unwrap().0, Ending::StorageFull, "{text}");
        assert_eq!(sandbox.processes().unwrap(), 0);
        world.sh(&mut world.grader(Placement::Inside(&mut sandbox)), "seq 100000 > /tmp/report");
    }
    Ok(())
}

fn a_graders_own_folders_count_as_storage(world: &World) -> Outcome {
    let limits = Limits { storage_bytes: 20 << 20, ..Limits::default() };
    for folder in ["/logs/verifier", "/tests"] {
        let mut agent = world.limited(limits);
        let tests = world.folder();
        let placement = Placement::Inside(&mut agent);
        let spec = GraderSpec { placement, tests: Some(&tests), limits, outbound: Outbound::Never, services: None };
        let mut grader = world.backend.grader(spec).unwrap();
        let text = format!("while :; do dd if=/dev/zero of={folder}/$((n=n+1)) bs=1M count=30; sleep 1; done");
        assert_eq!(world.try_run(&mut grader, &script(&text)).unwrap().0, Ending::StorageFull, "{folder}");
    }
    Ok(())
}
