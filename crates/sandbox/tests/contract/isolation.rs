//! What a sandbox cannot reach.

use std::io::Write;
use std::net::TcpListener;

use sealrun_sandbox::{Budget, Cancel, Capture, Control, Ending, PROGRAM_FOLDER, Placement, SandboxSpec};

use crate::Outcome;
use crate::world::{OUTSIDE, World, script};

crate::cases![
    root_is_held_by_capabilities_and_seccomp,
    two_sandboxes_share_no_port_file_or_process,
    the_network_is_closed_until_opened_and_never_reaches_the_hosts_loopback,
    a_closed_sandbox_reaches_a_listener_of_the_hosts_and_no_other_sandbox_does,
    a_program_folder_is_the_agents_alone_and_no_change,
    a_controlled_command_gets_its_input_and_can_be_stopped,
];

fn a_closed_sandbox_reaches_a_listener_of_the_hosts_and_no_other_sandbox_does(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let (listener, _port) = sandbox.listen(61000).unwrap();
    assert_ne!(sandbox.listen(61000).unwrap().1.number, 61000);
    std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"reached"));
    let ask = "sleep 0.3 | nc -w 5 127.0.0.1 61000 2>/dev/null || true";
    assert_eq!(world.sh(&mut world.agent(), ask), "");
    assert_eq!(world.sh(&mut sandbox, ask), "reached");
    Ok(())
}

fn a_program_folder_is_the_agents_alone_and_no_change(world: &World) -> Outcome {
    let program = world.folder();
    std::fs::copy("/bin/busybox", program.join("echo")).unwrap();
    let mut sandbox = world.backend.agent(&SandboxSpec { program: Some(&program), ..world.spec() }).unwrap();
    let baseline = sandbox.baseline().unwrap();
    let text = format!("cd {PROGRAM_FOLDER}; ./echo ran; touch new 2>/dev/null; rm echo 2>/dev/null; ls");
    // Elsewhere than on `local`, each sandbox has a copy of its own.
    assert_eq!(world.sh(&mut sandbox, &text), if world.is_local() { "ran\necho" } else { "ran\nnew" });
    assert!(program.join("echo").exists() && !program.join("new").exists());
    let changes = sandbox.changes(&baseline, &world.folder(), Budget { bytes: 1 << 20, entries: 100 }).unwrap();
    assert_eq!(changes.changed, []);
    world.sh(&mut world.grader(Placement::Inside(&mut sandbox)), &format!("! ls {PROGRAM_FOLDER}/*"));
    Ok(())
}

fn a_controlled_command_gets_its_input_and_can_be_stopped(world: &World) -> Outcome {
    let (mut sandbox, log) = (world.agent(), world.folder().join("log"));
    let control = Control { input: &vec![b'x'; 1 << 20], stop: &|| !crate::world::read(&log).is_empty() };
    let capture = Capture::create(&log).unwrap();
    let ending = sandbox.run_controlled(&script("wc -c; sleep 100"), control, &capture, &Cancel::default());
    assert_eq!((ending.unwrap(), sandbox.processes().unwrap()), (Ending::Stopped, 0));
    assert_eq!(crate::world::read(&log), "1048576");
    Ok(())
}

fn root_is_held_by_capabilities_and_seccomp(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let status = world.sh(&mut sandbox, "grep -E '^(CapEff|CapBnd|Seccomp):' /proc/self/status | cut -f2 | xargs");
    assert_eq!(status, "00000000a00425fb 00000000a00425fb 2");
    for refused in
        ["unshare -U true", "mount -t tmpfs x /tmp", "mknod /tmp/null c 1 3", "hostname other", "touch /sys/x"]
    {
        assert_ne!(world.try_run(&mut sandbox, &script(refused)).unwrap().0, Ending::Exited(0), "{refused}");
    }
    world.sh(&mut sandbox, "grep -q ' /proc/sys ro,' /proc/self/mountinfo");
    Ok(())
}

fn two_sandboxes_share_no_port_file_or_process(world: &World) -> Outcome {
    let mut sandboxes = [("one", world.agent()), ("two", world.agent())];
    for (name, sandbox) in &mut sandboxes {
        world.sh(sandbox, &format!("set -C; echo {name} > /tmp/who && echo > /dev/shm/who && httpd -p 80 -h /tmp"));
    }
    for (name, sandbox) in &mut sandboxes {
        assert_eq!(world.sh(sandbox, "wget -qO- http://localhost/who"), *name);
    }
    assert_eq!(world.sh(&mut world.agent(), "ls /tmp /dev/shm | xargs; pidof httpd || true"), "/dev/shm: /tmp:");
    Ok(())
}

fn the_network_is_closed_until_opened_and_never_reaches_the_hosts_loopback(world: &World) -> Outcome {
    // A provider's own tests know an address outside its network.
    if !world.is_local() {
        return Err(crate::OTHER_BACKEND);
    }
    if world.backend.check_outbound().is_err() || std::fs::File::options().write(true).open("/dev/net/tun").is_err() {
        return Err("slirp4netns and /dev/net/tun");
    }
    let serve = |address: &str| {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || listener.incoming().for_each(|peer| drop(peer.unwrap().write_all(b"reached"))));
        port
    };
    let (outside, loopback) = (serve(OUTSIDE), serve("127.0.0.1"));
    let mut sandbox = world.agent();
    let reaches = |sandbox: &mut _, address: &str, port: u16| {
        world.sh(sandbox, &format!("sleep 1 | nc -w 1 {address} {port} 2>/dev/null || true")) == "reached"
    };
    assert!(!reaches(&mut sandbox, OUTSIDE, outside));
    sandbox.set_outbound(true).unwrap();
    assert!(reaches(&mut sandbox, OUTSIDE, outside));
    for address in ["127.0.0.1", "10.0.2.2", "10.0.2.3", "0.0.0.0"] {
        assert!(!reaches(&mut sandbox, address, loopback), "{address}");
    }
    sandbox.set_outbound(false).unwrap();
    assert!(!reaches(&mut sandbox, OUTSIDE, outside));
    sandbox.set_outbound(true).unwrap();
    assert!(reaches(&mut sandbox, OUTSIDE, outside));
    Ok(())
}
