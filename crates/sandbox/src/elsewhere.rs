//! What stands for the `local` back end on a system that is not Linux.

use crate::{Error, Privilege};

/// There is never one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Host {
    pub privilege: Privilege,
}

impl Host {
    pub fn enter() -> Result<Self, Error> {
        Err(Error::NotLinux)
    }

    pub fn cgroup_version(&self) -> &'static str {
        "no cgroups"
    }
}
