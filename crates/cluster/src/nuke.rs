//! Removing an environment: first a list of what will go, and then only that.

use std::fs;
use std::path::Path;

use crate::environment::Cluster;
use crate::error::{Doing, Error, Result};
use crate::names::{Handle, Provider};
use crate::wait::Watch;
use crate::{fence, k3d, wipe};

#[derive(Debug)]
pub struct Removal {
    cluster: Cluster,
    /// In a cluster that is not ours: the objects that carry this environment's id, as `KIND/NAME`.
    objects: Vec<String>,
}

impl Removal {
    /// Changes nothing. It also takes an environment that has stopped, or never came fully up.
    pub fn plan(home: &Path, handle: Option<&Handle>) -> Result<Self, Error> {
        let cluster = Cluster::find(home, handle)?;
        let objects = if cluster.is_throwaway() { Ok(Vec::new()) } else { labelled(&cluster) };
        let hint = format!("if the cluster is gone for good, remove the folder {}", cluster.folder.display());
        Ok(Self { objects: objects.map_err(|error| error.or_hint(hint))?, cluster })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// What will be deleted, a line each.
    pub fn items(&self) -> Vec<String> {
        let whole = match self.cluster.provider() {
            Provider::Byo => None,
            Provider::Local => Some(format!("the local cluster {}, with all in it", self.cluster.context())),
            _ => Some(format!("the k3d cluster {}, with all in it", k3d::name(self.cluster.handle()))),
        };
        let folder = format!("the folder {}", self.cluster.folder.display());
        whole.into_iter().chain(self.objects.iter().cloned()).chain([folder]).collect()
    }

    pub fn carry_out(self, watch: Watch<'_>) -> Result<(), Error> {
        match self.cluster.node() {
            Some(node) => node.stop()?,
            None if self.cluster.is_throwaway() => k3d::delete(&self.cluster)?,
            None => self.delete_objects(watch)?,
        }
        fs::remove_dir_all(&self.cluster.folder).doing(format_args!("remove {}", self.cluster.folder.display()))
    }

    /// The policy goes last, so that no agent outlives its fence.
    fn delete_objects(&self, watch: Watch<'_>) -> Result<()> {
        let kubectl = self.cluster.kubectl();
        let (namespaces, rest): (Vec<_>, Vec<_>) =
            self.objects.iter().partition(|object| object.starts_with("namespace/"));
        for namespace in &namespaces {
            wipe::end_pods(&kubectl.in_namespace(namespace.trim_start_matches("namespace/")))?;
            kubectl.delete(&[namespace])?;
        }
        watch.until("the namespaces were gone", 300, || {
            Ok(!labelled(&self.cluster)?.iter().any(|left| namespaces.contains(&left)))
        })?;
        rest.into_iter().try_for_each(|object| kubectl.delete(&[object]))
    }
}

fn labelled(cluster: &Cluster) -> Result<Vec<String>> {
    let selector = format!("--selector={}={}", fence::OWNER, cluster.record.id);
    let list = |kind| cluster.kubectl().attempt(&["get", kind, &selector, "--output=name"], "");
    let home = format!("namespace/{}", cluster.home_name());
    // A label can be copied along with a manifest, so the name must fit too.
    let is_named = |line: &&str| *line == home || line.starts_with(&format!("{home}-"));
    let mut found: Vec<_> =
        list("namespaces")?.or_fail("kubectl get")?.lines().filter(is_named).map(str::to_owned).collect();
    for kind in fence::POLICY_KINDS {
        let reply = list(kind)?;
        // Then we could not have made one.
        if !reply.is_forbidden() && !reply.stderr.contains("doesn't have a resource type") {
            let name = fence::policy_name(cluster);
            found.extend(reply.or_fail("kubectl get")?.lines().filter(|line| line.ends_with(&name)).map(str::to_owned));
        }
    }
    Ok(found)
}
