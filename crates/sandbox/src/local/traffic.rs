//! Sockets that this process opens on a sandbox's network.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;

use rustix::thread::LinkNameSpaceType;

use super::Sandbox;
use crate::error::{Doing, Error};
use crate::traffic::Conversations;
use crate::{Port, Tap};

impl Sandbox {
    pub(crate) fn listening_ports(&mut self) -> Result<BTreeSet<u16>, Error> {
        Ok(sealrun_guest::listening_ports(&format!("/proc/{}", self.container.ready()?.pid.as_raw_nonzero())))
    }

    pub(crate) fn listen(&mut self, port: u16) -> Result<(TcpListener, Port), Error> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        self.on_network("open a port in the sandbox", || {
            let listener = bind(port).or_else(|_| bind(0))?;
            let number = listener.local_addr()?.port();
            Ok((listener, Port { number, _tunnel: None }))
        })
    }

    /// A socket stays in the namespace in which it was made, so only a short-lived thread has to go there.
    fn on_network<T: Send>(&mut self, action: &str, open: impl FnOnce() -> io::Result<T> + Send) -> Result<T, Error> {
        let namespace = File::open(self.container.ready()?.namespace("network").1).doing(action)?;
        let visit = || {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            open()
        };
        std::thread::scope(|scope| scope.spawn(visit).join()).map_err(|_| Error::Lost)?.doing(action)
    }

    pub(crate) fn tap(&mut self) -> Result<Tap, Error> {
        let mut tap = self.on_network("listen to the sandbox's network", || Ok(sealrun_guest::tap::Tap::open()))?;
        Ok(Tap(Box::new(move || {
            let mut conversations = Conversations::default();
            tap.drain(&mut |segment| conversations.add(segment));
            Ok(Some(conversations.exchanges))
        })))
    }
}
