//! What a sandbox cannot reach.

use std::io::Write;
use std::net::TcpListener;

use sealrun_sandbox::Ending;

use crate::Outcome;
use crate::world::{OUTSIDE, World, script};

crate::cases![
    root_is_held_by_capabilities_and_seccomp,
    two_sandboxes_share_no_port_file_or_process,
    the_network_is_closed_until_opened_and_never_reaches_the_hosts_loopback,
];

fn root_is_held_by_capabilities_and_seccomp(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let status = world.sh(&mut sandbox, "grep -E '^(CapEff|CapBnd|Seccomp):' /proc/self/status | cut -f2 | xargs");
    assert_eq!(status, "00000000a00405fb 00000000a00405fb 2");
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
    if world.local.check_outbound().is_err() || std::fs::File::options().write(true).open("/dev/net/tun").is_err() {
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
