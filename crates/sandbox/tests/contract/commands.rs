//! Starting, ending and capturing commands.

use std::time::Duration;

use sealrun_sandbox::{Cancel, Capture, Captured, Command, Ending, Error};

use crate::Outcome;
use crate::world::{World, processes_with, script};

crate::cases![
    exit_codes_and_signals_are_told_apart,
    output_is_kept_byte_for_byte,
    a_gibibyte_of_output_is_cut_and_counted,
    a_command_gets_only_its_own_environment,
    a_missing_program_or_user_is_an_error,
    users_get_their_groups_and_no_capabilities,
    a_background_server_does_not_hold_the_step,
    a_timeout_kills_the_whole_tree_and_spares_earlier_services,
    a_command_cannot_end_the_sandbox,
    cancelling_and_dropping_leaves_no_process,
];

fn exit_codes_and_signals_are_told_apart(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    for (text, ending) in
        [("exit 137", Ending::Exited(137)), ("kill -9 $$", Ending::Signalled(9)), ("cat", Ending::Exited(0))]
    {
        assert_eq!(world.try_run(&mut sandbox, &script(text)).unwrap().0, ending, "{text}");
    }
    Ok(())
}

fn output_is_kept_byte_for_byte(world: &World) -> Outcome {
    let text = r"printf '\377\376\000\342\202'; usleep 50000; printf '\254' >&2";
    assert_eq!(world.try_run(&mut world.agent(), &script(text)).unwrap().1, b"\xFF\xFE\x00\xE2\x82\xAC");
    Ok(())
}

fn a_gibibyte_of_output_is_cut_and_counted(world: &World) -> Outcome {
    let log = world.folder().join("log");
    let capture = Capture::create(&log).unwrap();
    let text = "printf first; dd if=/dev/zero bs=1M count=1024 2>/dev/null; printf last";
    world.agent().run(&script(text), &capture, &Cancel::default()).unwrap();
    let bytes = (1 << 30) + 9;
    assert_eq!(capture.finish().unwrap(), Captured { bytes, cut_bytes: bytes - (9 << 20) });
    let kept = std::fs::read(log).unwrap();
    assert!(kept.starts_with(b"first") && kept.ends_with(b"last") && kept.len() < 10 << 20);
    Ok(())
}

fn a_command_gets_only_its_own_environment(world: &World) -> Outcome {
    let mut command = Command { argv: vec!["env".into()], workdir: "/app".into(), ..script("") };
    command.env.insert("ODD".into(), "a=b\n'$c'".into());
    assert_eq!(world.try_run(&mut world.agent(), &command).unwrap().1, b"ODD=a=b\n'$c'\nPATH=/bin\n");
    assert_eq!(world.sh(&mut world.agent(), "ls /proc/self/fd | xargs"), "0 1 2 3");
    Ok(())
}

fn a_missing_program_or_user_is_an_error(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let missing = world.try_run(&mut sandbox, &Command { argv: vec!["absent".into()], ..script("") });
    assert!(matches!(missing, Err(Error::Launch { .. })), "{missing:?}");
    assert!(matches!(sandbox.user("absent"), Err(Error::NoSuchUser(_))));
    assert_eq!(world.sh(&mut sandbox, "echo alive"), "alive");
    Ok(())
}

fn users_get_their_groups_and_no_capabilities(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let text = "id -u > /dev/stdout; id -G; grep CapEff /proc/self/status; ! touch /app/x 2>/dev/null";
    assert_eq!(world.sh_as(&mut sandbox, "worker", text), "1000\n1000 50\nCapEff:\t0000000000000000");
    assert_eq!(world.sh_as(&mut sandbox, "4321:staff", "id -u; id -G"), "4321\n50");
    Ok(())
}

fn a_background_server_does_not_hold_the_step(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, "(until [ -e /tmp/go ]; do usleep 1000; done; seq 100000; touch /tmp/done; sleep 999) &");
    world.sh(&mut sandbox, "touch /tmp/go; until [ -e /tmp/done ]; do usleep 1000; done");
    assert!(sandbox.processes().unwrap() > 0);
    sandbox.kill_processes().unwrap();
    assert_eq!(sandbox.processes().unwrap(), 0);
    Ok(())
}

fn a_timeout_kills_the_whole_tree_and_spares_earlier_services(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, "sleep 901 &");
    let text = "trap '' TERM; (setsid sleep 902 &); hop() { hop & }; hop; while :; do :; done";
    let command = Command { timeout: Some(Duration::from_millis(300)), ..script(text) };
    assert_eq!(world.try_run(&mut sandbox, &command).unwrap().0, Ending::TimedOut);
    assert_eq!(sandbox.processes().unwrap(), 1);
    world.sh(&mut sandbox, "until ps -o stat,args | grep -q '^S.*sleep 90[1]'; do usleep 1000; done");
    Ok(())
}

fn a_command_cannot_end_the_sandbox(world: &World) -> Outcome {
    let text = "kill -9 1; kill -STOP 1; kill -9 -1; ! ls -lL /proc/1/fd/3 /proc/1/exe; ! cat /proc/1/environ";
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, text);
    assert_eq!(world.sh(&mut sandbox, "echo alive"), "alive");
    Ok(())
}

fn cancelling_and_dropping_leaves_no_process(world: &World) -> Outcome {
    let marker = format!("sleep 7{}", std::process::id());
    let mut sandbox = world.agent();
    let cancel = Cancel::default();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while processes_with(&marker).is_empty() {
                std::thread::yield_now();
            }
            cancel.cancel();
        });
        let capture = Capture::create(&world.folder().join("log")).unwrap();
        assert!(matches!(
            sandbox.run(&script(&format!("{marker} & {marker}")), &capture, &cancel),
            Err(Error::Cancelled)
        ));
    });
    drop(sandbox);
    if !world.is_local() {
        crate::link::wait_until(|| processes_with(&marker).is_empty());
    }
    assert_eq!(processes_with(&marker), [""; 0]);
    Ok(())
}
