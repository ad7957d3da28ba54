//! The gateway between a plain HTTP client and a scripted model, all on loopback.

mod blame;
mod chat;
mod faults;
mod first_contact;
mod limits;
mod policy;
mod proxy;
mod settings;
mod trajectory;
mod wire;
mod world;
