//! Working in another network namespace.

use std::fs::File;
use std::io;
use std::thread::{Builder, ScopedJoinHandle};

/// Does the work on a thread that has entered the namespace. A socket that it makes stays there.
pub fn in_namespace<T: Send>(network: &File, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let there = || enter(network).and_then(|()| work());
    let ended = std::thread::scope(|scope| Builder::new().spawn_scoped(scope, there).map(ScopedJoinHandle::join))?;
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(target_os = "linux")]
fn enter(network: &File) -> io::Result<()> {
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    Ok(move_into_link_name_space(std::os::fd::AsFd::as_fd(network), Some(LinkNameSpaceType::Network))?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
