//! The image store against the real parts: overlayfs, buildah, a registry on loopback, and other processes.

mod bootstrap;
mod build;
mod child;
mod docker_rules;
mod fixture;
mod format;
mod gc;
mod import;
mod layers;
mod pull;
mod rootless;
mod round_trip;
mod sharing;
mod tars;
