//! Harbor's `allowlist` mode. The outside world is two servers of the test's own, on the host's loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};

use sealrun_scripted::ScriptedModel;
use serde_json::json;

use crate::case::{Case, EVERY_MODE, task};
use crate::world::{World, assert_fits};

/// Answers every request with 42.
fn serve(address: &str) -> SocketAddr {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let bound = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut peer in listener.incoming().flatten() {
            let _ = peer.read(&mut [0; 4096]);
            let _ = peer.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n42");
        }
    });
    bound
}

fn with_loopback_opened(mut world: World) -> World {
    world.variables.push(("SEALRUN_ALLOW_PRIVATE", "127.0.0.0/8".into()));
    world
}

fn allowing(case: Case, table: &str, host: &str) -> Case {
    case.set(&format!("{table}.network_mode = 'allowlist'")).set(&format!("{table}.allowed_hosts = ['{host}']"))
}

#[test]
fn only_listed_hosts_are_reached_and_each_request_is_logged() {
    let (listed, other) = (serve("127.0.0.2"), serve("127.0.0.3"));
    let fetch = format!("! wget -O- {other} && ! wget -Y off -O- {listed} && wget -O /app/answer {listed}");
    let world = with_loopback_opened(world!());
    let model = ScriptedModel::running(&[&fetch]);
    allowing(task().agent(&fetch), "agent", "127.0.0.2").write(&world, "task");
    world.shell_run(&model, "").exits(0);
    assert_fits(&world.first_result(), json!({"score": 1, "notes": ["the allowlist kept the agent from 127.0.0.3"]}));
    let log = world.read("run/trials/task-1/agent-hosts.jsonl");
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_fits(
        &json!(lines),
        json!([{"host": "127.0.0.3", "allowed": false}, {"host": "127.0.0.2", "allowed": true}]),
    );

    world.sealrun("run task -a reference --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
    world.sealrun("run task -a reference --network none --json").exits(0).shows(json!({"trials": [{"score": 0}]}));
    world.sealrun(&format!("shell task -- wget -qO- {listed}")).exits(0).says("42");
    allowing(task().agent(&fetch), "agent", "127.0.0.3").write(&world, "task");
    world.with(&model, "resume run").exits(2).says("the environment of task changed");
}

#[test]
fn each_phase_has_its_own_list() {
    let [for_setup, for_agent, for_grader] = ["127.0.0.2", "127.0.0.3", "127.0.0.4"].map(serve);
    let case = task()
        .setup(&format!("wget -O- {for_setup} && ! wget -O- {for_agent}"))
        .agent(&format!("! wget -O- {for_setup} && wget -O /app/answer {for_agent}"))
        .wants(&format!("! wget -O- {for_agent} && test $(cat /app/answer) = $(wget -qO- {for_grader})"));
    let case = allowing(allowing(case, "environment", "127.0.0.2"), "agent", "127.0.0.3");
    let case = allowing(case, "verifier", "127.0.0.4");
    let world = with_loopback_opened(world!());
    for mode in EVERY_MODE.chunks(1) {
        case.clone().modes(mode).write(&world, "task");
        world.sealrun("run task -a reference --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
    }
}
