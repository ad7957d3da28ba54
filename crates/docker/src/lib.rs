//! The `docker` back end: containers through the Engine API, images through `docker build`, and Compose tasks.
//!
//! No path of this machine is ever given to the engine, so it may run in a virtual machine or on another host. All that
//! is made there bears its owner's label, and goes with that process or with the next one's sweep.

mod api;
mod compose;
mod container;
mod endpoint;
mod engine;
mod error;
mod firewall;
mod group;
mod images;
mod memory_kill;
mod network;
mod owner;
mod program;
mod provider;
mod seccomp;
mod service_health;
mod standby;
mod stream;
mod volume;

pub use compose::{Composition, Health, Main, Project};
pub use engine::Docker;
pub use error::Error;
pub use standby::Standby;
