//! Raw sockets that get a copy of each TCP segment in their network namespace.

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

const BUFFER_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Tap {
    sockets: Vec<(AddressFamily, OwnedFd)>,
    room: usize,
}

impl Tap {
    /// It has no sockets where this thread lacks `CAP_NET_RAW`.
    pub fn open() -> Self {
        let socket = |family| {
            let socket =
                net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, Some(net::ipproto::TCP)).ok()?;
            let _ = net::sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
                .or_else(|_| net::sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES));
            Some((family, socket))
        };
        let sockets = [AddressFamily::INET, AddressFamily::INET6].into_iter().filter_map(socket).collect();
        Self { sockets, room: 2 * BUFFER_BYTES }
    }

    pub fn sockets(&self) -> impl Iterator<Item = &OwnedFd> {
        self.sockets.iter().filter(|_| self.room > 0).map(|(_, socket)| socket)
    }

    /// Hands over the segments that are waiting, until the first few megabytes have been.
    pub fn drain(&mut self, each: &mut dyn FnMut(&[u8])) {
        let mut packet = vec![0; 1 << 17];
        for (family, socket) in &self.sockets {
            while self.room > 0
                && let Ok((length, _)) = net::recv(socket, &mut packet[..], RecvFlags::DONTWAIT)
            {
                self.room = self.room.saturating_sub(length);
                // Only IPv4 hands over its own header.
                let header = if *family == AddressFamily::INET { usize::from(packet[0] & 0xF) * 4 } else { 0 };
                each(packet.get(header..length).unwrap_or_default());
            }
        }
    }
}
