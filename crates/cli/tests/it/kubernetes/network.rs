//! What a public pod reaches, and how sealrun reaches the cluster.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use serde_json::json;

use super::{Lab, small};
use crate::private_addresses::{METADATA, MIRROR, PUBLIC, print_reached};

#[test]
#[ignore = "needs a cluster"]
fn a_public_pod_reaches_private_addresses_only_where_the_user_opens_them() {
    let Some(mut lab) = Lab::new() else { return };
    // The node has a network namespace of its own, with no link out. The server ends with the node.
    let hosts = [PUBLIC, MIRROR, METADATA];
    let serve = format!(
        "for address in {}; do ip address replace $address dev lo; done; busybox httpd -p 8004 -h {}",
        hosts.join(" "),
        lab.world.path("base/app").display()
    );
    assert!(lab.cluster.on_node("sh".as_ref()).unwrap().args(["-ec", &serve]).status().unwrap().success());
    let [public, mirror, metadata] = hosts.map(|host| format!("{host}:8004"));
    let case = small().set("environment.network_mode = 'public'").agent(&print_reached(&[&public, &mirror, &metadata]));

    lab.run(&case, "").exits(0);
    assert_eq!(lab.world.read("run/trials/task-1/agent.log").trim(), public);
    lab.world.variables.push(("SEALRUN_ALLOW_PRIVATE", "10.77.0.0/16".into()));
    let said = lab.run(&case, "");
    assert!(!said.exits(0).stderr.contains("the network policy"), "{said:?}");
    assert_eq!(lab.world.read("run/trials/task-1/agent.log").trim(), format!("{public} {mirror}"));
}

/// An HTTP proxy that takes every tunnel to `server`.
fn proxy_to(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    };
    let tunnel = move |mut client: TcpStream| {
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        let far = TcpStream::connect(server).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| pass(&client, &far));
            pass(&far, &client);
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            std::thread::spawn(move || tunnel(client));
        }
    });
    address
}

#[test]
#[ignore = "needs a cluster"]
fn a_cluster_that_only_a_proxy_reaches_runs_trials() {
    let Some(mut lab) = Lab::new() else { return };
    let mut config = lab.world.json("kubeconfig");
    let cluster = &mut config["clusters"][0]["cluster"];
    let server = cluster["server"].as_str().unwrap().trim_start_matches("https://").parse().unwrap();
    // The test holds this port and serves nothing on it, so only the proxy leads to the cluster.
    let dead_end = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster["server"] = format!("https://{}", dead_end.local_addr().unwrap()).into();
    cluster["proxy-url"] = format!("http://{}", proxy_to(server)).into();
    lab.world.write("kubeconfig", &config.to_string());
    lab.world.variables.push(("SEALRUN_LEASE_SECONDS", "60".into()));
    lab.run(&small(), "").exits(0).shows(json!({"trials": [{"score": 1}]}));
}
