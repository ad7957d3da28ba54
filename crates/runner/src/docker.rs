//! Opening an engine on Docker, trying Docker for `doctor`, and tidying it for `gc`.

use std::path::Path;
use std::sync::Arc;

use sealrun_docker::{Docker, Standby};
use sealrun_host::find_program;
use sealrun_image::Store;
use sealrun_sandbox::{AgentSpec, Backend, Cancel, Joiner, Limits, Needs, Root};
use serde::Serialize;

use crate::doctor::{Diagnosis, Health};
use crate::{Engine, Error};

/// What `gc` removed from the engine.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Tidied {
    /// Containers, networks and volumes of killed runs.
    pub leftovers: usize,
    pub images: usize,
}

impl From<sealrun_docker::Error> for Error {
    fn from(error: sealrun_docker::Error) -> Self {
        Self::refused(error.to_string(), error.hint().unwrap_or_else(|| "run `sealrun doctor`".into()))
    }
}

impl Engine {
    /// Docker runs its sandboxes, builds its images and reads its Compose files.
    pub fn open_docker(home: &Path, cancel: Cancel) -> Result<Self, Error> {
        let docker = Docker::connect(home)?;
        let shared = Arc::new(docker.clone());
        let mut engine = Self::open_remote(shared.clone(), shared.clone(), home, cancel)?;
        (engine.images, engine.docker) = (engine.images.with_builder(shared), Some(docker));
        Ok(engine)
    }

    /// As [`or_docker`], for the engine's own store.
    #[must_use]
    pub fn or_building_with_docker(mut self, has_namespaces: bool) -> Self {
        self.images = or_docker(self.images, &self.home, has_namespaces);
        self
    }

    /// Whether its sandboxes can be given a way out.
    pub fn check_outbound(&self) -> Result<(), Error> {
        Ok(self.backend.check_outbound()?)
    }
}

/// Makes Docker the store's builder if buildah cannot work, and else its second builder.
pub fn or_docker(store: Store, home: &Path, has_namespaces: bool) -> Store {
    if has_namespaces && find_program("buildah").is_some() {
        return store.with_second_builder(Arc::new(Standby::new(home, false)));
    }
    store.with_builder(Arc::new(Standby::new(home, has_namespaces)))
}

/// `None` if this home has never used Docker. With `images`, its copies of those that have left the store go too.
pub fn tidy_docker(home: &Path, store: &Store, images: bool) -> Result<Option<Tidied>, Error> {
    if !Docker::was_used(home) {
        return Ok(None);
    }
    let docker = Docker::connect(home)?;
    let kept: Vec<_> = store.list()?.into_iter().map(|image| image.id).collect();
    Ok(Some(Tidied { leftovers: docker.swept(), images: if images { docker.remove_images(&kept)? } else { 0 } }))
}

/// Starts a container. The first diagnosis says whether trials can run on Docker.
pub(crate) fn diagnose(home: &Path) -> Result<Vec<Diagnosis>, Error> {
    let docker = Docker::connect(home)?;
    let backend = Backend::remote(Arc::new(docker.clone()), home, Cancel::default())?;
    let limits = Limits { cpus: Some(1.0), memory_bytes: Some(256 << 20), ..Limits::default() };
    let root = Root { layers: &[], name: &docker.empty_image()? };
    backend.agent(&AgentSpec { root, limits, joiner: Joiner::Shared, ..AgentSpec::default() })?.wait_until_up()?;

    let lacks = |what: &str, plugin: &str| Error::refused(what, format!("install Docker's {plugin} plug-in"));
    let buildx = docker.has_buildkit().then(|| "Docker builds with BuildKit".into());
    let compose = docker.compose_version().map(|version| format!("Compose {version}"));
    let mut found = vec![
        Diagnosis::of("docker", Health::Error, Ok(format!("{docker} started a container"))),
        Diagnosis::of(
            "buildx",
            Health::Warning,
            buildx.ok_or_else(|| lacks("Docker's builds lack heredocs", "buildx")),
        ),
        Diagnosis::of("compose", Health::Warning, compose.ok_or_else(|| lacks("Compose tasks cannot run", "Compose"))),
    ];
    found.extend(backend.gaps(&Needs { limits, shared_grader: true }).into_iter().map(|gap| Diagnosis {
        name: format!("docker {}", gap.protection),
        status: Health::Warning,
        detail: gap.reason,
        fix: Some(gap.fix),
    }));
    Ok(found)
}
