//! The link to a sandbox that is not on this machine.

use std::time::{Duration, Instant};

use sealrun_sandbox::provider::GUEST_PATH;
use sealrun_sandbox::{Cancel, Capture, Command, Control, Ending};

use crate::Outcome;
use crate::world::{World, processes_with, read, script};

crate::cases![
    broken_streams_lose_no_input_and_no_output,
    a_timeout_holds_while_the_host_is_out_of_reach,
    a_stream_without_the_secret_is_turned_away,
];

#[track_caller]
pub(crate) fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn broken_streams_lose_no_input_and_no_output(world: &World) -> Outcome {
    let (mut sandbox, saboteur) = world.sabotaged()?;
    let (files, log) = (sandbox.files().clone(), world.folder().join("log"));
    let input = (0..600_000).map(|number| number.to_string() + "\n").collect::<String>();
    let text = "echo >> /tmp/starts; for n in 1 2 3; do dd bs=4096 count=200 2>/dev/null
        until [ -e /tmp/$n ]; do usleep 1000; done; done; cat";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 1..=3 {
                wait_until(|| files.exists("/tmp/starts"));
                files.write(format!("/tmp/{round}"), b"", 0o644).unwrap();
                saboteur.cut(|| ());
            }
        });
        let (capture, control) = (Capture::create(&log).unwrap(), Control { input: input.as_bytes(), stop: &|| false });
        assert_eq!(
            sandbox.run_controlled(&script(text), control, &capture, &Cancel::default()).unwrap(),
            Ending::Exited(0)
        );
    });
    assert!(read(log) == input.trim(), "the output differs from the input");
    assert_eq!(world.sh(&mut sandbox, "wc -l < /tmp/starts"), "1");
    Ok(())
}

fn a_timeout_holds_while_the_host_is_out_of_reach(world: &World) -> Outcome {
    let (mut sandbox, saboteur) = world.sabotaged()?;
    let marker = format!("sleep 8{}", std::process::id());
    let command = Command { timeout: Some(Duration::from_secs(3)), ..script(&format!("echo before; {marker}")) };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| !processes_with(&marker).is_empty());
            saboteur.cut(|| wait_until(|| processes_with(&marker).is_empty()));
        });
        assert_eq!(world.try_run(&mut sandbox, &command).unwrap(), (Ending::TimedOut, b"before\n".into()));
    });
    Ok(())
}

fn a_stream_without_the_secret_is_turned_away(world: &World) -> Outcome {
    let (mut sandbox, _) = world.sabotaged()?;
    let text = format!(
        r"(printf 'sealrun\002%024d' 0; sleep 1) | {GUEST_PATH} connect main | wc -c; ! rm {GUEST_PATH} 2>/dev/null"
    );
    assert_eq!(world.sh(&mut sandbox, &text), "0");
    Ok(())
}
