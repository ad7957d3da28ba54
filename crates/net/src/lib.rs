//! The addresses that no sandbox may reach, and the firewall that closes them.
//!
//! Every back end and the allowlist's proxy use the one list in [`ClosedRanges`]. Only the user opens a part of it, through
//! the variable [`ALLOW_PRIVATE`]. Nothing here ever reads a task.

mod closed;
#[cfg(target_os = "linux")]
pub mod firewall;
mod namespace;
#[cfg(target_os = "linux")]
mod nftables;

pub use closed::{ALLOW_PRIVATE, BadEntry, ClosedRanges, parse_range};
pub use ipnet::IpNet;
pub use namespace::in_namespace;
