//! Reaching a Service: from the node of a `local` cluster, else through `kubectl port-forward`.
//!
//! The latter is started again when its pod goes, and drops all its connections when one of them breaks.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::Builder;
use std::time::Duration;

use sealrun_host::{Process, Program};
use sealrun_net::in_namespace;

use crate::environment::Cluster;
use crate::error::Result;
use crate::kubectl::Kubectl;
use crate::relay::Relay;
use crate::services;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

struct Forwarder {
    process: Process,
    port: u16,
}

impl Forwarder {
    fn start(kubectl: &Kubectl, service: &str, port: u16) -> io::Result<Self> {
        let mut command = kubectl.command(&["port-forward", "--address=127.0.0.1", service, &format!(":{port}")]);
        let mut process = Program::new(&mut command).stderr(Stdio::null()).start()?;
        let lines = process.take_stdout().map(BufReader::new);
        let (tell, told) = mpsc::channel();
        // It prints `Forwarding from 127.0.0.1:PORT -> …`, and then a line for each connection.
        Builder::new().spawn(move || {
            for line in lines.into_iter().flat_map(BufRead::lines).map_while(Result::ok) {
                let _ = line.split([':', ' ']).nth(3).and_then(|port| port.parse().ok()).map(|port| tell.send(port));
            }
        })?;
        let port = told.recv_timeout(kubectl.limit).map_err(io::Error::other)?;
        Ok(Self { process, port })
    }

    fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))
    }
}

pub(crate) fn start(listener: TcpListener, cluster: &Cluster, namespace: &str, name: &str, port: u16) -> Result<Relay> {
    let (kubectl, name) = (cluster.kubectl().in_namespace(namespace), name.to_owned());
    let network = cluster.node().and_then(|node| node.network());
    let (known, running) = (Mutex::new(None), Mutex::new(None::<Forwarder>));
    Relay::start(listener, move || {
        if let Some(network) = &network {
            let known = || known.lock().unwrap_or_else(PoisonError::into_inner);
            let remembered = *known();
            if let Some(address) = remembered.or_else(|| services::address(&kubectl, &name).ok()?) {
                // After a failure the address is asked for again, since the Service may have been replaced.
                let connected =
                    in_namespace(network, || TcpStream::connect_timeout(&(address, port).into(), CONNECT_WITHIN));
                *known() = connected.is_ok().then_some(address);
                return connected;
            }
        }
        let mut running = running.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(forwarder) = running.as_mut()
            && forwarder.process.is_running()
        {
            return forwarder.connect();
        }
        running.insert(Forwarder::start(&kubectl, &format!("service/{name}"), port)?).connect()
    })
}
