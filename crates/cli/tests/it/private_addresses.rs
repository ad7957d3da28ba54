//! Private addresses are closed to sandboxes, unless the user opens them. The other back ends' cases are in their folders.
//!
//! Each test has network namespaces of its own, in which its own servers hold every address that it tries.

use crate::case::{Case, task};
use crate::world::{SEALRUN, Said, World};

pub(crate) const PUBLIC: &str = "198.51.100.2";
pub(crate) const MIRROR: &str = "10.77.0.2";
pub(crate) const METADATA: &str = "169.254.169.254";

/// A script that prints, on one line, those of the hosts whose web server answers.
pub(crate) fn print_reached(hosts: &[&str]) -> String {
    let hosts = hosts.join(" ");
    format!("echo $(for host in {hosts}; do timeout 10 wget -qO /dev/null $host/kept 2> /dev/null && echo $host; done)")
}

/// Runs the reference in the network of `lan.py`.
fn run_in_lan(world: &World, case: &Case, opened: &str) -> Said {
    world.sh("rm -rf task run").exits(0);
    case.write(world, "task");
    world.write("lan.py", include_str!("private_addresses/lan.py"));
    let mut command = world.program("unshare");
    command.args(["--net", "--mount", "python3", "lan.py", SEALRUN, "run", "task", "-a", "reference", "--out", "run"]);
    command.env("SEALRUN_ALLOW_PRIVATE", opened).env_remove("http_proxy").output().unwrap().into()
}

#[track_caller]
fn reached(world: &World, case: &Case, opened: &str) -> String {
    run_in_lan(world, case, opened).exits(0);
    world.read("run/trials/task-1/agent.log").trim().into()
}

#[test]
fn public_reaches_private_addresses_only_where_the_user_opens_them() {
    let world = world!("slirp4netns", "python3");
    let hosts = ["public.test", "mirror.test", METADATA, "192.168.7.7", "10.9.0.53", "[::ffff:192.168.7.7]"];
    let case = task()
        .set("environment.network_mode = 'public'")
        .set("environment.env = { SEALRUN_ALLOW_PRIVATE = 'all' }")
        .agent(&print_reached(&hosts));
    assert_eq!(reached(&world, &case, ""), "public.test");
    assert_eq!(reached(&world, &case, "mirror.test"), "public.test mirror.test");
    assert_eq!(reached(&world, &case, "all"), hosts.join(" "));
    run_in_lan(&world, &case, "10.77/16").exits(3).says("SEALRUN_ALLOW_PRIVATE holds `10.77/16`");
}

#[test]
fn a_grader_that_opens_the_network_again_finds_them_closed_too() {
    let world = world!("slirp4netns", "python3");
    let case = task()
        .set("environment.network_mode = 'public'")
        .set("agent.network_mode = 'no-network'")
        .setup("true")
        .wants(&format!("test \"$({})\" = {PUBLIC}", print_reached(&[PUBLIC, MIRROR])));
    run_in_lan(&world, &case, "").exits(0);
    assert_eq!(world.json("run/trials/task-1/result.json")["score"], 1.0);
}

#[test]
fn a_task_cannot_list_its_way_to_a_private_address() {
    let world = world!("python3");
    let case = task()
        .set("agent.network_mode = 'allowlist'")
        .set(&format!("agent.allowed_hosts = ['public.test', 'mirror.test', '{METADATA}', '192.168.0.0/16']"))
        .agent(&print_reached(&["public.test", "mirror.test", METADATA, "192.168.7.7"]));
    assert_eq!(reached(&world, &case, ""), "public.test");
    assert_eq!(reached(&world, &case, "10.77.0.0/16"), "public.test mirror.test");
}
