//! The first process of a container that is not on this machine, and what it has in common with its host.
//!
//! The guest needs nothing from the image. It serves one [`link`] that carries [`message`]s: commands, files and
//! connections to the container's loopback. [`tree`] is the file logic of every back end.

#[cfg(target_os = "linux")]
pub mod grader_run;
pub mod link;
pub mod message;
pub mod processes;
#[cfg(target_os = "linux")]
pub mod serve;
#[cfg(target_os = "linux")]
pub mod tap;
pub mod trace;
pub mod tree;
#[cfg(target_os = "linux")]
mod verdict_watch;
pub mod wire;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No state here is left half-changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The TCP ports that listen in the network of the process whose `/proc` folder is given.
pub fn listening_ports(process: &str) -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let tables =
        ["tcp", "tcp6"].map(|table| std::fs::read_to_string(format!("{process}/net/{table}")).unwrap_or_default());
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines().filter_map(port)).collect()
}
