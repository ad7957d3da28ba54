//! The real binary, used as a task author uses it. Sandboxes need root here; one test drops to an ordinary user.

#[macro_use]
mod world;

mod agents;
mod artifacts;
mod audit;
mod case;
mod commands;
mod examples;
mod faults;
mod interruption;
mod output;
mod plant;
mod regrade;
mod repository;
mod trials;
