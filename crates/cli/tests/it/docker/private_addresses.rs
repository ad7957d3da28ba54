//! Private addresses on the engine's machine, and in a network behind it.

use std::process::Child;

use serde_json::json;

use super::compose::with_services;
use super::setting;
use crate::case::task;
use crate::private_addresses::{METADATA, MIRROR, PUBLIC, print_reached};
use crate::world::{World, assert_fits, wait_until};

/// The engine's own address in the network.
const ENGINE: &str = "10.77.0.1:8003";
/// Port 53 stands for a name server.
const NAME_SERVER: &str = "10.77.0.2:53";
const HOSTS: [&str; 5] = [PUBLIC, NAME_SERVER, MIRROR, METADATA, ENGINE];

/// Web servers at all of [`HOSTS`], in a network namespace that is linked to the engine's alone.
struct Lan(Child);

impl Lan {
    fn start(world: &World) -> Self {
        let engine = format!("nsenter --net={}", setting("SEALRUN_TEST_ENGINE_NETWORK"));
        let script = format!(
            "ip link add lan1 type veth peer name lan0 netns {network}
            for address in {MIRROR}/24 {METADATA} {PUBLIC}; do ip address add $address dev lan1; done
            ip link set lan1 up
            {engine} sh -ec 'ip address add 10.77.0.1/24 dev lan0; ip link set lan0 up
                for address in {METADATA} {PUBLIC}; do ip route add $address via {MIRROR}; done'
            {engine} busybox httpd -p {ENGINE} -h base/app
            busybox httpd -p 53 -h base/app
            touch linked
            busybox httpd -f -p 80 -h base/app",
            network = setting("SEALRUN_TEST_ENGINE_NETWORK"),
        );
        let mut command = world.program("unshare");
        let lan = Self(command.args(["--net", "--pid", "--kill-child", "sh", "-ec", &script]).spawn().unwrap());
        wait_until("every address has its route", || world.path("linked").exists());
        world.write("try.sh", &print_reached(&HOSTS).replace("wget", "busybox wget -Y off"));
        wait_until("the servers answer", || world.sh(&format!("{engine} sh try.sh")).stdout.trim() == HOSTS.join(" "));
        lan
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs `make test-docker`"]
fn private_addresses_are_closed_to_a_sandbox_and_to_its_services_from_their_start() {
    let mut world = World::with_docker();
    let _lan = Lan::start(&world);
    let tries = print_reached(&HOSTS);
    let alone = task().set("environment.network_mode = 'public'").agent(&tries);
    let open = format!("{PUBLIC} {NAME_SERVER}");
    assert_fits(&world.docker_trial(&alone), json!({"agent.log": format!("{open}\n")}));

    // The service tries as it starts, fails, and tries again in its new network namespace.
    let serve = format!("({tries}) >> /app/seen; mkdir /again || exec httpd -f -h /app; exit 1");
    let composed = with_services("web: {image: base, restart: on-failure, volumes: ['./s:/s'], command: sh /s/serve}")
        .file("environment/s/serve", &serve)
        .set("environment.network_mode = 'public'")
        .agent("until wget -qO- web/seen 2> /dev/null; do sleep 0.1; done");
    assert_fits(&world.docker_trial(&composed), json!({"agent.log": format!("{open}\n{open}\n")}));

    world.variables.push(("SEALRUN_ALLOW_PRIVATE", MIRROR.into()));
    assert_fits(&world.docker_trial(&alone), json!({"agent.log": format!("{open} {MIRROR}\n")}));
    assert_eq!(world.owners(), [""; 0]);
}
