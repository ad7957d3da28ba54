//! Cluster tasks: the environment that they run in, and each trial's namespace there.
//!
//! Three identities take turns, each in a sandbox of its own: setup, the agent, the grader. A sandbox has no network
//! but a relay to the API server, which closes when its turn ends.

mod crowding;
mod link;
mod pods;
mod scenario;
mod session;
mod wellness;

use std::path::PathBuf;
use std::sync::OnceLock;

pub(crate) use link::Link;
pub(crate) use pods::Built;
pub use scenario::Scenario;
use sealrun_cluster::{Cluster, ClusterRights, Handle, Need, Rights};
use sealrun_image::Source;
use sealrun_record::Phase;
use sealrun_sandbox::{Backend, Gap};
use sealrun_task::{Scope, Task};
use serde_json::{Value, json};
pub(crate) use session::Session;

use crate::{Engine, Error, Event, Observer, Preparation, Prepared};

/// What setup scripts and graders can import.
const HELPER: &str = include_str!("../../../../graders/sealrun_cluster.py");
const KUBECTL: &str = "/usr/local/bin/kubectl";

/// The environment that an engine's cluster tasks use. Nothing is opened until one needs it.
#[derive(Default)]
pub(crate) struct ClusterChoice {
    handle: Option<Handle>,
    opened: OnceLock<(Cluster, PathBuf)>,
    /// Trials work on the environment's own namespace as it stands, in which setup left this state.
    in_place: Option<String>,
}

impl Engine {
    /// Without a handle, cluster tasks run in the environment that `SEALRUN_ENV` names, else in the only one.
    #[must_use]
    pub fn with_environment(mut self, handle: Option<Handle>) -> Self {
        self.cluster.handle = handle;
        self
    }

    pub fn cluster(&self) -> Result<&Cluster, Error> {
        if let Some((cluster, _)) = self.cluster.opened.get() {
            return Ok(cluster);
        }
        let cluster = Cluster::open(&self.home, self.cluster.handle.as_ref())?;
        let kubectl = sealrun_cluster::kubectl_program(&self.home)?;
        Ok(&self.cluster.opened.get_or_init(|| (cluster, kubectl)).0)
    }

    /// Refuses a cluster task that the environment cannot run. Any other task is let through.
    pub fn admit_to_cluster(&self, task: &Task) -> Result<(), Error> {
        let Some(declared) = &task.cluster else { return Ok(()) };
        let is_needed = |need: &Need| declared.needs.iter().any(|name| name == need.name());
        let mut needs: Vec<_> = Need::ALL.into_iter().filter(is_needed).collect();
        needs.extend((declared.scope == Scope::Cluster).then_some(Need::ClusterScope));
        let cluster = self.cluster()?;
        pods::admit(task, declared, cluster.provider())?;
        let lacking: Vec<_> = cluster.lacks(&needs)?.iter().map(|(need, why)| format!("{need} ({why})")).collect();
        if !lacking.is_empty() {
            let message = format!("{} needs what `{}` lacks: {}", task.name, cluster.handle(), lacking.join("; "));
            let hint = "`sealrun env verify` shows what an environment can run; choose another with --env";
            return Err(Error::refused(message, hint));
        }
        wellness::answers(cluster).map_err(|why| {
            let message = format!("the environment `{}` is not working: {why}", cluster.handle());
            Error::refused(message, "check it with `sealrun env verify`, or make it again with `sealrun env up`")
        })
    }

    /// Makes the cluster ready for a task's trials, and says which protections will not hold there.
    pub(crate) fn prepare_cluster(&self, preparation: &mut Preparation, observe: Observer<'_>) -> Result<(), Error> {
        let task = &preparation.task;
        let Some(declared) = &task.cluster else { return Ok(()) };
        let cluster = self.cluster()?;
        for reason in cluster.open_routes_for(&rights(declared)) {
            // The fix follows it in one sentence.
            let reason = reason.trim_end_matches('.').to_owned();
            let fix = "use an environment that closes this, or one that you can afford to lose".into();
            preparation.gaps.push(Gap { protection: "cluster".into(), reason, fix });
            preparation.gaps.last().into_iter().for_each(|gap| observe(Event::Unenforced(gap)));
        }
        for built in preparation.ready.iter().flat_map(|prepared| &prepared.pod_images) {
            cluster.load_image(&built.name(), &built.image)?;
        }
        // Every other kind of cluster pulls its own.
        for name in declared.images.iter().filter(|_| cluster.provider() == sealrun_cluster::Provider::Local) {
            match self.pod_image(&Source::Named(name.clone()), task, observe) {
                Ok(image) => {
                    cluster.load_image(name, &image)?;
                    image.stand_ins.iter().for_each(|name| observe(Event::StandIn(name)));
                    if let Ok(prepared) = &mut preparation.ready {
                        prepared.pod_stand_ins.extend(image.stand_ins);
                    }
                }
                Err(error) if error.is_cancelled() => return Err(error),
                Err(error) => preparation.ready = Err(crate::blame::fault_of(Phase::Image, &error)),
            }
        }
        Ok(())
    }

    /// The back end for a task's sandboxes.
    pub(crate) fn backend_for(&self, task: &Task) -> Backend {
        match self.cluster.opened.get().filter(|_| task.cluster.is_some()) {
            Some((_, kubectl)) => self.backend.with_tool(kubectl, KUBECTL),
            None => self.backend.clone(),
        }
    }
}

/// What a cluster adds to a task's digests. The environment is no part of it, since no task may depend on that.
pub(crate) fn shape(task: &Task, prepared: &Prepared) -> Option<Value> {
    let folder = prepared.cluster_folder.as_ref().map(|folder| &folder.digest);
    let built = prepared.pod_images.iter().map(|built| json!(built.name()));
    Some([json!(task.cluster.as_ref()?), json!(folder), json!(HELPER)].into_iter().chain(built).collect())
}

fn rights(declared: &sealrun_task::Cluster) -> Rights {
    let rules = |rules: &[sealrun_task::Rule]| {
        let convert = |sealrun_task::Rule { api_groups, resources, verbs, resource_names }| sealrun_cluster::Rule {
            api_groups,
            resources,
            verbs,
            resource_names,
        };
        rules.iter().cloned().map(convert).collect()
    };
    Rights {
        rung: declared.rung.parse().expect("a task's rung is on the ladder"),
        rules: rules(&declared.rules),
        secrets: declared.secrets.clone(),
        accounts: declared.accounts.clone(),
        cluster: (declared.scope == Scope::Cluster).then(|| ClusterRights { rules: rules(&declared.cluster_rules) }),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tasks_and_clusters_name_the_same_needs() {
        assert_eq!(super::Need::ALL.map(super::Need::name), sealrun_task::NEEDS);
    }
}
