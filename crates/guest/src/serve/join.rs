//! How a shared grader's guest comes by the agent's files.
//!
//! The two guests share a network namespace, so the agent's can send descriptors to an abstract socket of the grader's.
//! The host gives both a token, which tells them from any that the agent itself might send.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};

use crate::tree::Tree;

fn address(name: u128) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("sealrun-{name:x}"))
}

pub(super) fn expect(name: u128) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub(super) fn offer(root: &Tree, name: u128, token: u128) -> io::Result<()> {
    let mounts = File::open("/proc/self/ns/mnt")?;
    let files = [root.as_fd(), mounts.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    extra.push(SendAncillaryMessage::ScmRights(&files));
    let stream = UnixStream::connect_addr(&address(name)?)?;
    net::sendmsg(stream, &[IoSlice::new(&token.to_le_bytes())], &mut extra, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The agent's root and mount namespace, which have been sent already.
pub(super) fn accept(listener: &UnixListener, token: u128) -> io::Result<(Tree, OwnedFd)> {
    loop {
        let (stream, _) = listener.accept()?;
        let (mut shown, mut space) = ([0; 16], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        let flags = net::RecvFlags::CMSG_CLOEXEC | net::RecvFlags::DONTWAIT;
        if net::recvmsg(stream, &mut [IoSliceMut::new(&mut shown)], &mut extra, flags).is_ok()
            && shown == token.to_le_bytes()
            && let Some(RecvAncillaryMessage::ScmRights(mut files)) = extra.drain().next()
            && let (Some(root), Some(mounts)) = (files.next(), files.next())
        {
            return Ok((File::from(root).into(), mounts));
        }
    }
}
