//! Keeps a node's nftables in step with its network policies. It is meant for tests, not for a cluster that matters.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use sealrun_host::Program;
use serde_json::Value;

use super::rules::{self, View};
use crate::error::{Doing, Result};
use crate::kubectl::{Kubectl, each, text};
use crate::programs;

const WATCHED: [&str; 3] = ["/api/v1/namespaces", "/api/v1/pods", "/apis/networking.k8s.io/v1/networkpolicies"];
/// CNI notes a pod's address here before its containers start. The pod's status has it only a second later.
const CNI_RESULTS: &str = "/var/lib/cni/results";
const TICK: Duration = Duration::from_millis(50);

enum Change {
    All(Vec<Value>),
    Event(Value),
}

fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).to_owned()
}

/// Lists, and then watches until the server ends the stream.
fn follow(kubectl: &Kubectl, kind: usize, changes: &Sender<(usize, Change)>) -> Result<()> {
    let listed: Value = serde_json::from_str(&kubectl.run(&["get", "--raw", WATCHED[kind]])?).doing("read a list")?;
    let _ = changes.send((kind, Change::All(each(&listed["items"]).to_vec())));
    let path = format!("{}?watch=1&resourceVersion={}", WATCHED[kind], text(&listed["metadata"]["resourceVersion"]));
    let mut watch = Program::new(&mut kubectl.command(&["get", "--raw", &path])).stderr(Stdio::inherit()).start()?;
    let lines = watch.take_stdout().into_iter().flat_map(|stream| BufReader::new(stream).lines());
    for event in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        let _ = changes.send((kind, Change::Event(event)));
    }
    Ok(())
}

/// Each pod's address, by its uid.
fn addresses() -> BTreeMap<String, Ipv4Addr> {
    let read = |entry: std::fs::DirEntry| {
        let noted: Value = serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok()?;
        let uid = each(&noted["cniArgs"]).iter().find(|pair| pair[0] == "K8S_POD_UID")?;
        let address = text(&noted["result"]["ips"][0]["address"]).split('/').next()?.parse().ok()?;
        Some((text(&uid[1]).to_owned(), address))
    };
    let entries = std::fs::read_dir(CNI_RESULTS).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().ends_with("-eth0")).filter_map(read).collect()
}

/// A file is empty at first, so its size counts too.
fn results_stamp() -> Vec<(std::ffi::OsString, u64)> {
    let entries = std::fs::read_dir(CNI_RESULTS).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name(), entry.metadata().map_or(0, |about| about.len()))).collect()
}

/// Returns only if rules cannot be loaded, which ends the node.
pub(super) fn run(kubectl: &Kubectl) -> Result<Infallible> {
    let (changes, changed) = mpsc::channel();
    for kind in 0..WATCHED.len() {
        let (kubectl, changes) = (kubectl.clone(), changes.clone());
        std::thread::spawn(move || {
            loop {
                let _ = follow(&kubectl, kind, &changes);
                std::thread::sleep(TICK * 4);
            }
        });
    }
    let mut known: [BTreeMap<String, Value>; 3] = Default::default();
    let (mut loaded, mut stamp) = (String::new(), Vec::new());
    loop {
        std::thread::sleep(TICK);
        let before = std::mem::replace(&mut stamp, results_stamp());
        let mut is_stale = before != stamp;
        for (kind, change) in changed.try_iter() {
            is_stale = true;
            match change {
                Change::All(objects) => {
                    known[kind] = objects.into_iter().map(|object| (uid(&object), object)).collect();
                }
                Change::Event(event) if event["type"] == "DELETED" => drop(known[kind].remove(&uid(&event["object"]))),
                Change::Event(event) if event["type"] == "ERROR" => {}
                Change::Event(mut event) => drop(known[kind].insert(uid(&event["object"]), event["object"].take())),
            }
        }
        if !is_stale {
            continue;
        }
        let pods = addresses().into_iter().filter_map(|(uid, address)| Some((address, known[1].get(&uid)?))).collect();
        let wanted = rules::render(&View {
            namespaces: known[0].values().collect(),
            pods,
            policies: known[2].values().collect(),
        });
        if wanted != loaded {
            programs::run(Command::new("nft").args(["--file", "-"]), &wanted, Kubectl::USUAL_LIMIT)?.or_fail("nft")?;
            loaded = wanted;
        }
    }
}
