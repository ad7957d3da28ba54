//! What lets a `local` cluster stand in for a remote one: a way to a registry, and an API server that can go away.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::path::Path;

use rustix::net::{AddressFamily, SocketType, sockopt};
use sealrun_net::in_namespace;

use super::{Node, STATE};
use crate::environment::Cluster;
use crate::error::{Doing, Error, Result};
use crate::kubectl::Kubectl;
use crate::programs;
use crate::relay::Relay;
use crate::wait::Watch;

impl Cluster {
    /// The running `local` cluster in this home whose API is at this address.
    pub fn local_at(home: &Path, server: &str) -> Option<Self> {
        let entries = fs::read_dir(home.join("env")).ok()?.flatten();
        let mut all =
            entries.filter_map(|entry| Self::open(home, Some(&entry.file_name().to_str()?.parse().ok()?)).ok());
        all.find(|cluster| cluster.node().is_some() && cluster.server().is_ok_and(|entry| entry["server"] == server))
    }

    /// Lets the node, but none of its pods, reach this port of the machine's loopback at the same address.
    pub fn lend_port(&self, port: u16) -> Result<Relay, Error> {
        let (node, address) = (self.running_node()?, SocketAddrV4::new(Ipv4Addr::LOCALHOST, port));
        let bind = || -> io::Result<TcpListener> {
            let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
            rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
            // Several processes may lend the same port, and end in any order.
            sockopt::set_socket_reuseport(&socket, true)?;
            rustix::net::bind(&socket, &address)?;
            rustix::net::listen(&socket, 128)?;
            Ok(socket.into())
        };
        let listener =
            node.network().ok_or(io::ErrorKind::NotFound.into()).and_then(|network| in_namespace(&network, bind));
        Relay::start(listener.doing(format_args!("open port {port} on the node"))?, move || TcpStream::connect(address))
    }

    /// Kills the API server, keeps it away for so many seconds, and returns once the new one is ready.
    pub fn restart_api_server(&self, seconds: u32) -> Result<(), Error> {
        let node = self.running_node()?;
        let mut command = node.command(Path::new("bash")).ok_or_else(|| Error::failed("the node has ended"))?;
        let script = format!("cd {STATE} && echo {seconds} > apiserver.restart && kill -KILL $(< apiserver.pid)");
        programs::run(command.args(["-c", &script]), "", Kubectl::USUAL_LIMIT)?.or_fail("ending the API server")?;
        Watch::NONE.until("the API server was back", u64::from(seconds) + 240, || {
            let is_started = !node.folder.join("apiserver.restart").exists();
            Ok(is_started && self.kubectl().attempt(&["get", "--raw", "/readyz"], "")?.ok)
        })
    }

    fn running_node(&self) -> Result<Node> {
        let node =
            self.node().ok_or_else(|| Error::input("this is not a local cluster", "use `sealrun env up local`"))?;
        node.check().map(|()| node)
    }
}
