//! Giving the engine a seccomp profile.
//!
//! Docker takes the profile itself. Podman takes the same setting for the path of a file on its own machine
//! (<https://github.com/containers/podman/issues/27710>), so there the profile goes into a volume, whose path it knows.

use sealrun_sandbox::provider::Container;

use crate::engine::{Engine, lock};
use crate::error::Result;

impl Engine {
    /// What follows `seccomp=` in the container's settings.
    pub(crate) fn seccomp_profile(&self, container: &Container) -> Result<String> {
        let profile = container.seccomp().to_string();
        if !self.api.is_podman {
            return Ok(profile);
        }
        let mut paths = lock(&self.seccomp_paths);
        if let Some(path) = paths.get(&profile) {
            return Ok(path.clone());
        }
        let volume = self.volume_with_file("seccomp.json", profile.as_bytes(), &container.image)?;
        let about = self.api.get("inspect a volume", &format!("/volumes/{volume}"))?;
        let path = format!("{}/seccomp.json", about["Mountpoint"].as_str().unwrap_or_default());
        paths.insert(profile, path.clone());
        Ok(path)
    }
}
