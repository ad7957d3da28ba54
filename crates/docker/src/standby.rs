//! Docker as the builder of a machine that has no buildah.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sealrun_image::{Build, Builder, Error, Options, StoredImage};

use crate::Docker;

/// It looks for the engine only when there is something to build or pull.
#[derive(Debug)]
pub struct Standby {
    home: PathBuf,
    /// Whether installing buildah would also do.
    could_use_buildah: bool,
    docker: OnceLock<Result<Docker, crate::Error>>,
}

impl Standby {
    pub fn new(home: &Path, could_use_buildah: bool) -> Self {
        Self { home: home.into(), could_use_buildah, docker: OnceLock::new() }
    }

    fn docker(&self) -> Result<&Docker, Error> {
        self.docker.get_or_init(|| Docker::connect(&self.home)).as_ref().map_err(|error| {
            if self.could_use_buildah {
                Error::missing_program("buildah")
            } else {
                Error::Elsewhere { message: error.to_string(), hint: error.hint() }
            }
        })
    }
}

impl Builder for Standby {
    fn can_mount(&self) -> bool {
        self.docker().is_ok_and(Docker::can_mount)
    }

    fn lend(&self, image: &StoredImage, options: &Options<'_>) -> Result<String, Error> {
        self.docker()?.lend(image, options)
    }

    fn pull(&self, name: &str, archive: &mut File, options: &Options<'_>) -> Result<(), Error> {
        self.docker()?.pull(name, archive, options)
    }

    fn build(&self, build: &Build<'_>, archive: &mut File, options: &Options<'_>) -> Result<(), Error> {
        self.docker()?.build(build, archive, options)
    }
}
