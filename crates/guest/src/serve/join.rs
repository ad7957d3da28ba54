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

use rustix::fs::CWD;
use rustix::mount::{MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{TESTS, VERDICT};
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

/// Moves this thread into a private copy of the agent's mounts, with this container's `/tests` and `/logs/verifier`.
pub(super) fn enter(mounts: &OwnedFd) -> io::Result<()> {
    let clone =
        |path| rustix::mount::open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC);
    let own = [(clone(TESTS)?, TESTS), (clone(VERDICT)?, VERDICT)];
    unshare(UnshareFlags::FS)?;
    rustix::thread::move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
    unshare(UnshareFlags::NEWNS)?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    for (folder, path) in own {
        rustix::mount::move_mount(folder, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    // Only an agent with a program of its own has this.
    let _ = rustix::mount::unmount("/dev/sealrun", UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    Ok(())
}

#[expect(unsafe_code, reason = "rustix has no safe unshare")]
fn unshare(what: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsound, and no caller asks for that.
    Ok(unsafe { rustix::thread::unshare_unsafe(what) }?)
}
