use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use sealrun_gateway::{Asked, Proxy};
use serde_json::{Value, json};

use crate::world::{assert_has, lookup, raw};

const LOOPBACK: (&str, &str) = ("SEALRUN_ALLOW_PRIVATE", "127.0.0.1,::1");

fn start(hosts: &[&str], log: Option<&Path>, env: &[(&str, &str)]) -> (Proxy, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, hosts) =
        (listener.local_addr().unwrap(), hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>());
    (Proxy::start(listener, &hosts, log, &lookup(env)).unwrap(), address)
}

/// A server that answers with what it was sent, up to a line that says `end`.
fn mirror() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| line != "end").collect();
            let _ = write!(stream, "HTTP/1.1 200 OK\r\n\r\n{}", lines.join("|"));
        }
    });
    address
}

#[test]
fn a_listed_host_is_reached_and_every_request_is_logged() {
    let (log, server) = (tempfile::NamedTempFile::new().unwrap(), mirror());
    let (proxy, address) = start(&["localhost"], Some(log.path()), &[LOOPBACK]);
    let port = server.port();
    let tunnel = raw(address, &format!("CONNECT LocalHost:{port} HTTP/1.1\r\n\r\nhello\nend\n"));
    assert!(tunnel.starts_with("HTTP/1.1 200 Connection") && tunnel.ends_with("\r\n\r\nhello"), "{tunnel}");
    let plain =
        format!("POST http://localhost:{port}/a?b HTTP/1.1\r\nHost: other.test\r\nContent-Length: 4\r\n\r\nend\n");
    assert_has(
        &raw(address, &plain),
        &format!("POST /a?b HTTP/1.1|host: localhost:{port}|content-length: 4|connection: close"),
    );
    for request in [format!("CONNECT {server}"), format!("GET http://localhost@{server}/")] {
        let answer = raw(address, &format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n"));
        assert!(answer.starts_with("HTTP/1.1 403") && answer.contains("allowed_hosts"), "{answer}");
    }
    assert_has(&raw(address, "GET / HTTP/1.1\r\n\r\n"), "this is a proxy");

    let asked = |host: &str, allowed| Asked { host: host.into(), port, allowed, times: 2 };
    assert_eq!(proxy.close(), [asked("localhost", true), asked("127.0.0.1", false)]);
    let mut lines: Vec<Value> =
        BufReader::new(log).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert!(lines.len() == 4 && lines[1]["time"].take().is_string());
    let line = json!({"format": 1, "time": null, "method": "POST", "host": "localhost", "port": port, "path": "/a", "allowed": true});
    assert_eq!(lines[1], line);
}

#[test]
fn only_the_user_opens_a_closed_address() {
    let server = mirror();
    // The C library reads this name as 127.0.0.1, and asks no name server.
    let by_name = format!("CONNECT 127.1:{} HTTP/1.1\r\n\r\nend\n", server.port());
    let (_proxy, address) = start(&["127.1", "127.0.0.1"], None, &[]);
    assert_has(&raw(address, &by_name), "leads to a private");
    assert_has(&raw(address, &format!("CONNECT {server} HTTP/1.1\r\n\r\n")), "leads to a private");
    let (_proxy, address) = start(&["127.1"], None, &[LOOPBACK]);
    assert_has(&raw(address, &by_name), "200 OK");
}

#[test]
fn the_hosts_own_proxy_gets_one_request_and_no_more() {
    let parent = format!("http://me:word@{}", mirror());
    let (_proxy, address) = start(&["127.1", "127.0.0.1"], None, &[("http_proxy", &parent), LOOPBACK]);
    let port = mirror().port();
    let answer = raw(
        address,
        &format!("POST http://127.1:{port}/ HTTP/1.1\r\nContent-Length: 4\r\n\r\nend\nGET http://other.test/"),
    );
    assert_has(
        &answer,
        &format!("POST http://127.1:{port}/ HTTP/1.1|host: 127.1:{port}|proxy-authorization: Basic bWU6d29yZA=="),
    );
    assert!(!answer.contains("other.test"));
}

#[test]
fn closing_cuts_a_tunnel_at_both_ends() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, address) = start(&["127.0.0.1"], None, &[LOOPBACK]);
    let mut client = TcpStream::connect(address).unwrap();
    write!(client, "CONNECT {} HTTP/1.1\r\n\r\n", server.local_addr().unwrap()).unwrap();
    let (mut far, _) = server.accept().unwrap();
    proxy.close();
    for end in [&mut client, &mut far] {
        end.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        end.read_to_end(&mut Vec::new()).unwrap();
    }
}
