//! Opening an engine on Docker, trying Docker for `doctor`, and tidying it for `gc`.

use std::path::Path;
use std::sync::Arc;

use sealrun_docker::Docker;
use sealrun_image::Store;
use sealrun_sandbox::{Backend, Cancel, Joiner, Limits, Needs, Root, SandboxSpec};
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

/// An engine for which Docker runs the sandboxes, builds the images and reads the Compose files.
pub(super) fn open(home: &Path, cancel: Cancel) -> Result<Engine, Error> {
    let docker = Docker::connect(home)?;
    let shared = Arc::new(docker.clone());
    let backend = Backend::remote(shared.clone(), home, cancel.clone())?;
    let store = Store::open(home)?.with_builder(shared.clone());
    let mut engine = Engine::new(backend, shared, store, home, cancel);
    engine.docker = Some(docker);
    Ok(engine)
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
pub(crate) fn diagnose_docker(home: &Path) -> Result<Vec<Diagnosis>, Error> {
    let docker = Docker::connect(home)?;
    let backend = Backend::remote(Arc::new(docker.clone()), home, Cancel::default())?;
    let limits = Limits { cpus: Some(1.0), memory_bytes: Some(256 << 20), ..Limits::default() };
    let root = Root { layers: &[], name: &docker.empty_image()? };
    backend.agent(&SandboxSpec { root, limits, joiner: Joiner::Shared, ..SandboxSpec::default() })?.wait_until_up()?;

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
