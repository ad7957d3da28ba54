//! The images of a cluster task's pods: named ones, those built from its folders, and those from a registry of its own.

use sealrun_cluster::Provider;
use sealrun_image::{BASE_IMAGE, Image, Options, Source};
use sealrun_record::{Fault, FaultKind, Phase};
use sealrun_task::Task;

use super::Session;
use crate::{Engine, Error, Event, Observer};

/// An image from `[sealrun.cluster.builds]`.
#[derive(Debug, Clone)]
pub(crate) struct Built {
    key: String,
    pub(crate) image: Image,
}

impl Built {
    /// The tag is the image's id, so tasks and versions that share a key can share a cluster too.
    pub(super) fn name(&self) -> String {
        format!("localhost/{}:{}", self.key, &self.image.id.trim_start_matches("sha256:")[..12])
    }
}

impl Engine {
    pub(super) fn pod_image(&self, source: &Source, task: &Task, observe: Observer<'_>) -> Result<Image, Error> {
        let options = Options {
            no_cache: false,
            timeout: task.environment.build_timeout,
            cancelled: &|| self.is_cancelled(),
            progress: &|line| observe(Event::Image { task: &task.name, line }),
        };
        Ok(self.images.resolve(source, &options)?)
    }

    pub(crate) fn build_pod_images(&self, task: &Task, observe: Observer<'_>) -> Result<Vec<Built>, Error> {
        let build = |(key, dir): (&String, &std::path::PathBuf)| {
            Ok(Built { key: key.clone(), image: self.pod_image(&Source::Dockerfile(dir.clone()), task, observe)? })
        };
        task.cluster.iter().flat_map(|declared| &declared.builds).map(build).collect()
    }
}

/// Refuses what needs a hand on the node, which only `local` gives.
pub(super) fn admit(task: &Task, declared: &sealrun_task::Cluster, provider: Provider) -> Result<(), Error> {
    let keys = [("builds", declared.builds.is_empty()), ("registries", declared.registries.is_empty())];
    match keys.into_iter().find(|(_, is_empty)| !is_empty).filter(|_| provider != Provider::Local) {
        Some((key, _)) => Err(Error::refused(
            format!("{} has `{key}`, which the provider {provider} does not support", task.name),
            "run it in an environment from `sealrun env up local`",
        )),
        None => Ok(()),
    }
}

impl Session<'_> {
    /// What manifests know as `${NAME}`, and sandboxes as `SEALRUN_NAME`.
    pub(super) fn names(&self) -> Vec<(String, String)> {
        let built = |built: &Built| (format!("IMAGE_{}", built.key.to_uppercase().replace('-', "_")), built.name());
        let fixed = [("NAMESPACE".into(), self.namespace().name().into()), ("IMAGE".into(), BASE_IMAGE.into())];
        fixed.into_iter().chain(self.prepared.pod_images.iter().map(built)).collect()
    }

    /// Lets the node pull from the task's registries, whose Services the manifests have made.
    pub(super) fn open_registries(&self) -> Result<(), Fault> {
        let fault = |error: sealrun_cluster::Error| crate::blame::fault_of(Phase::Setup, &error.into());
        self.close_registries().map_err(fault)?;
        for registry in &self.declared.registries {
            let namespace = registry.namespace.as_deref().unwrap_or(self.namespace().name());
            if !self.cluster.pull_from(namespace, &registry.name, registry.port).map_err(fault)? {
                let message = format!("the registry {namespace}/{} is no Service with an address", registry.name);
                return Err(Fault::new(Phase::Setup, FaultKind::Setup, message, "create it in a manifest of cluster/"));
            }
        }
        Ok(())
    }

    /// Only a cluster-scoped trial has registries, and it is alone, so no other's are lost.
    pub(super) fn close_registries(&self) -> Result<(), sealrun_cluster::Error> {
        if self.declared.registries.is_empty() { Ok(()) } else { self.cluster.forget_registries() }
    }
}
