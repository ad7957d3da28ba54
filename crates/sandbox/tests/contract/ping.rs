//! `ping` works, and the capability that its file asks for opens no way to another's traffic.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use sealrun_sandbox::{Budget, Joiner, Placement, Root, SandboxSpec};

use crate::world::World;
use crate::{OTHER_BACKEND, Outcome};

crate::cases![ping_works_and_nobody_gets_a_raw_socket, ping_and_32_bit_sockets_both_work_in_an_image_with_both];

/// `cap_net_raw=ep`, as `setcap` writes it.
const NET_RAW: [u8; 20] = [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Puts the program of `ping.c` in an image.
pub(crate) fn install(image: &Path) {
    let program = image.join("usr/bin/ping");
    std::fs::create_dir_all(image.join("usr/bin")).unwrap();
    let mut command = Command::new("cc");
    command.args(["-static", "-no-pie", "-xc", "-", "-o"]).arg(&program).stdin(Stdio::piped());
    let mut compiler = command.spawn().expect("a C compiler is installed");
    compiler.stdin.take().unwrap().write_all(include_bytes!("ping.c")).unwrap();
    assert!(compiler.wait().unwrap().success());
    rustix::fs::setxattr(&program, "security.capability", &NET_RAW, rustix::fs::XattrFlags::empty()).unwrap();
}

fn ping_works_and_nobody_gets_a_raw_socket(world: &World) -> Outcome {
    let mut shared = world.agent();
    let grader = world.grader(Placement::Inside(&mut shared));
    let separate = world.grader(Placement::Apart { root: world.root(), network_of: None });
    let with_sudo = world.backend.agent(&SandboxSpec { joiner: Joiner::None, needs_setuid: true, ..world.spec() });
    for mut sandbox in [grader, separate, shared, with_sudo.unwrap()] {
        for user in ["root", "worker"] {
            assert_eq!(world.sh_as(&mut sandbox, user, "/usr/bin/ping"), "reply", "as {user}");
        }
    }
    Ok(())
}

fn ping_and_32_bit_sockets_both_work_in_an_image_with_both(world: &World) -> Outcome {
    if !world.is_local() {
        return Err(OTHER_BACKEND);
    }
    let layer = world.folder();
    std::fs::create_dir(layer.join("lib")).unwrap();
    std::fs::write(layer.join("lib/ld-linux.so.2"), "").unwrap();
    let layers = [world.root().layers, &[layer]].concat();
    let root = Root { layers: &layers, ..world.root() };
    let mut sandbox = world.backend.agent(&SandboxSpec { root, ..world.spec() }).unwrap();
    let baseline = sandbox.baseline().unwrap();
    assert_eq!(world.sh(&mut sandbox, "/usr/bin/ping && /usr/bin/ping --only-a-32-bit-socket"), "reply");
    let changes = sandbox.changes(&baseline, &world.folder(), Budget { bytes: 1 << 24, entries: 100 }).unwrap();
    assert_eq!(changes.changed, []);
    Ok(())
}
