//! The real binary, used as a task author uses it. Sandboxes need root here; one test drops to an ordinary user.

#[macro_use]
mod world;

mod agents;
mod artifacts;
mod audit;
mod blame;
mod browser;
mod calibrate;
mod case;
mod changes;
mod cluster;
mod commands;
mod damage;
mod docker;
mod examples;
mod experiment;
mod export;
mod faults;
mod generated;
mod harbor;
mod held;
mod hooks;
mod import;
mod installing;
mod interruption;
mod kubernetes;
mod output;
mod pages;
mod plant;
mod private_addresses;
mod regrade;
mod report;
mod repository;
mod results;
mod sabotage;
mod steps;
mod stored;
mod trials;
