//! The image store: builds, pulls and imports images, and unpacks their layers for overlayfs.
//!
//! buildah, or a [`Builder`], does the building and pulling. Finding an image that is already stored starts no program. Any number of
//! threads and processes may share a store; `home` describes its layout and the locks that make that safe.
//!
//! The caller is expected to be root, or uid 0 of a user namespace. Nothing here prints.

mod archive;
mod bootstrap;
mod build;
mod buildah;
mod builder;
mod catalog;
mod cgroup;
mod compression;
mod depot;
mod digest;
mod error;
mod gc;
mod health;
mod home;
mod id_map;
mod image;
mod ingest;
mod job;
mod layer;
mod login;
mod manifest;
mod name;
mod platform;
mod private;
mod program;
mod store;
mod tar_stream;

pub use bootstrap::BASE_IMAGE;
pub use build::{Obstacle, Recipe, Syntax};
pub use builder::{Build, Builder, StoredImage};
pub use catalog::Summary;
pub use compression::decompress;
pub use depot::{Depot, Stored};
pub use error::Error;
pub use gc::Freed;
pub use health::HealthCheck;
pub use image::{Config, Image};
pub use job::Options;
pub use login::helper_login;
pub use platform::sync_file_system;
pub use private::{Claim, Filing};
pub use sealrun_host::printable;
pub use store::{Removed, Source, Store};
