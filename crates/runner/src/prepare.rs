//! All that is done once for a task, however many trials follow: images, staged folders, settings and digests.

use std::collections::BTreeMap;

use sealrun_image::Image;
use sealrun_record::{Digests, Fault, Overrides, Phase};
use sealrun_sandbox::provider::Outbound;
use sealrun_sandbox::{Gap, Limits, Needs, Root};
use sealrun_task::{Env, Environment, GradingMode, Network, Task};

use crate::Error;
use crate::engine::{Engine, Event, Observer, Staged};
use crate::secrets::Secrets;

pub(crate) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A task whose trials can be scheduled.
#[derive(Debug, Clone)]
pub struct Preparation {
    pub task: Task,
    pub(crate) digests: Digests,
    pub(crate) gaps: Vec<Gap>,
    /// With a fault here, each trial is errored with it.
    pub ready: Result<Prepared, Fault>,
}

#[derive(Debug, Clone)]
pub struct Prepared {
    pub(crate) agent: Setting,
    /// `None` for a shared grader.
    pub(crate) grader: Option<Setting>,
    pub(crate) grader_env: BTreeMap<String, String>,
    pub(crate) tests: Option<Staged>,
    pub(crate) setup: Option<Staged>,
    pub(crate) cluster_folder: Option<Staged>,
    pub(crate) pod_images: Vec<crate::cluster::Built>,
    /// Those among the named images of a cluster task's pods.
    pub(crate) pod_stand_ins: Vec<String>,
    /// Values from the host that must not get into a result.
    pub(crate) secrets: Secrets,
    /// Those of a multi-step task, each ready.
    pub(crate) steps: Vec<Preparation>,
    /// A step's `workdir/`.
    pub(crate) step_files: Option<Staged>,
    /// For a step in [focus](Engine::focus), the steps before it, each with its reference solution.
    pub(crate) lead: Vec<(Preparation, crate::Agent)>,
}

/// An environment with its image at hand.
#[derive(Debug, Clone)]
pub(crate) struct Setting {
    pub(crate) environment: Environment,
    pub(crate) image: Image,
    /// The name by which the back end knows the image.
    pub(crate) image_name: String,
    pub(crate) composition: Option<sealrun_docker::Composition>,
    pub(crate) upload: Option<Staged>,
    pub(crate) env: BTreeMap<String, String>,
}

impl Setting {
    pub(crate) fn root(&self) -> Root<'_> {
        Root { layers: &self.image.layers, name: &self.image_name }
    }

    pub(crate) fn limits(&self) -> Limits {
        let (own, main) = (limits(&self.environment), self.composition.as_ref().map(|composition| &composition.main));
        let cpus = own.cpus.or(main.and_then(|main| main.cpus));
        Limits { cpus, memory_bytes: own.memory_bytes.or(main.and_then(|main| main.memory_bytes)), ..own }
    }

    pub(crate) fn workdir(&self) -> &str {
        let named = self.environment.workdir.as_deref().or(self.image.config.workdir.as_deref());
        named.filter(|dir| !dir.is_empty()).unwrap_or("/")
    }

    /// The user that a phase names, else the image's.
    pub(crate) fn user<'a>(&'a self, named: Option<&'a String>) -> &'a str {
        named.or(self.image.config.user.as_ref()).map(String::as_str).filter(|user| !user.is_empty()).unwrap_or("root")
    }

    pub(crate) fn is_root(&self, named: Option<&String>) -> bool {
        matches!(self.user(named).split(':').next(), Some("root" | "0"))
    }
}

impl Prepared {
    /// The agent's image.
    pub fn image(&self) -> &Image {
        &self.agent.image
    }

    pub fn workdir(&self) -> &str {
        self.agent.workdir()
    }

    /// The host's folders that together make up the grader's `/tests`, bottom first.
    pub fn test_folders(&self) -> Vec<std::path::PathBuf> {
        let layers = self.grader.iter().filter(|_| self.tests.is_none()).flat_map(|grader| &grader.image.layers);
        let own = layers
            .map(|layer| layer.join("tests"))
            .filter(|dir| dir.symlink_metadata().is_ok_and(|found| found.is_dir()));
        own.chain(self.tests.as_ref().map(|tests| tests.dir.clone())).collect()
    }

    pub fn stand_ins(&self) -> Vec<String> {
        let images = [Some(&self.agent), self.grader.as_ref()].into_iter().flatten();
        let names = images
            .flat_map(Setting::images)
            .chain(self.pod_images.iter().map(|built| &built.image))
            .flat_map(|image| &image.stand_ins)
            .chain(&self.pod_stand_ins);
        let of_steps = self.steps.iter().filter_map(|step| step.ready.as_ref().ok()).flat_map(Self::stand_ins);
        let names: std::collections::BTreeSet<_> = names.cloned().chain(of_steps).collect();
        names.into_iter().collect()
    }
}

/// Refuses a task that cannot run, before anything is built or written.
pub fn admit(task: &Task) -> Result<(), Error> {
    if !task.features.is_empty() {
        let features: Vec<String> = task.features.iter().map(ToString::to_string).collect();
        let message = format!("{} needs {}, which sealrun cannot run yet", task.dir.display(), features.join(" and "));
        return Err(Error::refused(message, "remove that from the task, or leave the task out"));
    }
    if !task.steps.is_empty() && !task.instruction.is_empty() {
        let message = format!("{} has steps, so it has no one instruction to replace", task.dir.display());
        return Err(Error::refused(
            message,
            "make a copy of the task for each wording, and `sealrun compare` the runs",
        ));
    }
    task.steps.iter().try_for_each(admit)?;
    if task.environment.compose.is_none() {
        crate::compose::require_services(task, None)?;
    }
    let environments = environments(task).map(|environment| &environment.env);
    environments.chain([&task.grader.env]).try_for_each(|env| resolve(env, task).map(drop))
}

impl Engine {
    pub fn prepare(&self, task: &Task, overrides: Overrides, observe: Observer<'_>) -> Result<Preparation, Error> {
        self.admit_to_cluster(task)?;
        let mut preparation = self.prepare_sandboxes(task, overrides, observe)?;
        self.prepare_cluster(&mut preparation, observe)?;
        Ok(preparation)
    }

    /// The part that needs no cluster, which is all that regrading needs.
    pub(crate) fn prepare_sandboxes(
        &self,
        task: &Task,
        overrides: Overrides,
        observe: Observer<'_>,
    ) -> Result<Preparation, Error> {
        admit(task)?;
        let mut task = task.clone();
        if overrides.no_network {
            (task.environment.network, task.agent.network, task.grader.network) =
                (Network::None, Network::None, Network::None);
            if let GradingMode::Separate { environment, .. } = &mut task.grader.mode {
                environment.network = Network::None;
            }
        }
        let networks = environments(&task).map(|environment| &environment.network);
        if networks.chain([&task.agent.network, &task.grader.network]).any(|network| *network == Network::Public) {
            self.backend.check_outbound()?;
        }
        let stage = |dir: &Option<std::path::PathBuf>| dir.as_deref().map(|dir| self.stage(dir)).transpose();
        let (tests, setup) = (self.stage_tests(&task)?, stage(&task.setup)?);
        let grader_env = resolve(&task.grader.env, &task)?;

        let settings = environments(&task).map(|environment| self.setting(environment, &task, observe));
        let settings = settings.collect::<Result<Vec<_>, _>>();
        let ready = match settings.and_then(|settings| Ok((settings, self.build_pod_images(&task, observe)?))) {
            Ok((mut settings, pod_images)) => {
                let secrets = Secrets::of(&task, &settings);
                let agent = settings.remove(0);
                crate::compose::require_services(&task, agent.composition.as_ref())?;
                let prepared = Prepared {
                    agent,
                    grader: settings.pop(),
                    grader_env,
                    tests,
                    setup,
                    cluster_folder: stage(&task.cluster.as_ref().and_then(|cluster| cluster.folder.clone()))?,
                    pod_images,
                    pod_stand_ins: Vec::new(),
                    secrets,
                    steps: Vec::new(),
                    step_files: stage(&task.step.as_ref().and_then(|step| step.workdir.clone()))?,
                    lead: Vec::new(),
                };
                require_test_script(&task, &prepared)?;
                prepared.stand_ins().iter().for_each(|name| observe(Event::StandIn(name)));
                Ok(prepared)
            }
            Err(error @ Error::Image(_)) if !error.is_cancelled() => Err(crate::blame::fault_of(Phase::Image, &error)),
            Err(error) => return Err(error),
        };

        let shared_grader = task.grader.mode == GradingMode::Shared;
        let needs = environments(&task).map(|environment| Needs { limits: limits(environment), shared_grader });
        let mut gaps: std::collections::BTreeSet<Gap> = needs.flat_map(|needs| self.backend.gaps(&needs)).collect();
        if crate::trial::sees_processes(&task) && reaches_further(&task.grader.network, &task.agent.network) {
            gaps.insert(Gap {
                protection: "network".into(),
                reason: "what the agent leaves running shares the grader's open network".into(),
                fix: "set `network_mode = \"no-network\"` in [verifier]".into(),
            });
        }
        let is_mixed = ready.as_ref().is_ok_and(|it| crate::trial::agent_outbound(&task, it) == Outbound::Sometimes);
        if is_mixed && !self.abilities().switches_network {
            gaps.insert(Gap {
                protection: "public-network".into(),
                reason: "only some phases are public, so they get out through a proxy, which a program may ignore"
                    .into(),
                fix: "give every phase the same `network_mode`".into(),
            });
        }
        for gap in &gaps {
            observe(Event::Unenforced(gap));
        }
        let digests = crate::digests::of_task(&task, ready.as_ref().ok());
        let mut preparation = Preparation { task, digests, gaps: gaps.into_iter().collect(), ready };
        self.prepare_steps(&mut preparation, overrides, observe)?;
        Ok(preparation)
    }

    fn setting(&self, environment: &Environment, task: &Task, observe: Observer<'_>) -> Result<Setting, Error> {
        let (image, image_name, composition) = self.image(environment, task, observe)?;
        let mut env = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
        env.extend(image.config.env.iter().cloned());
        env.extend(resolve(&environment.env, task)?);
        let upload = environment.upload.as_deref().map(|dir| self.stage(dir)).transpose()?;
        Ok(Setting { environment: environment.clone(), image, image_name, composition, upload, env })
    }
}

pub(crate) fn reaches_further(one: &Network, other: &Network) -> bool {
    match (one, other) {
        (Network::None, _) | (_, Network::Public) => false,
        (Network::Allowlist(hosts), Network::Allowlist(others)) => hosts.iter().any(|host| !others.contains(host)),
        _ => true,
    }
}

/// The agent's environment, then a separate grader's.
pub(crate) fn environments(task: &Task) -> impl Iterator<Item = &Environment> {
    let separate = match &task.grader.mode {
        GradingMode::Separate { environment, .. } => Some(&**environment),
        GradingMode::Shared => None,
    };
    [&task.environment].into_iter().chain(separate)
}

pub(crate) fn limits(environment: &Environment) -> Limits {
    let (asked, default) = (environment.resources, Limits::default());
    Limits {
        cpus: asked.cpus,
        memory_bytes: asked.memory_mb.map(|megabytes| megabytes << 20),
        storage_bytes: asked.storage_mb.map_or(default.storage_bytes, |megabytes| megabytes << 20),
        processes: asked.processes.unwrap_or(default.processes),
    }
}

fn require_test_script(task: &Task, prepared: &Prepared) -> Result<(), Error> {
    let layers = &prepared.grader.as_ref().unwrap_or(&prepared.agent).image.layers;
    if prepared.tests.is_some() || layers.iter().any(|layer| layer.join("tests/test.sh").symlink_metadata().is_ok()) {
        return Ok(());
    }
    let message = format!("the grader's image of {} has no /tests/test.sh", task.dir.display());
    Err(Error::refused(
        message,
        "a grader with its own image must bring its tests: add `COPY . /tests` to tests/Dockerfile",
    ))
}

pub(crate) fn resolve(env: &Env, task: &Task) -> Result<BTreeMap<String, String>, Error> {
    env.resolve(|name| std::env::var(name).ok()).map_err(|unset| {
        let message = format!("{}: {unset}", task.dir.join("task.toml").display());
        Error::refused(message, format!("set {0}, or give a default: `${{{0}:-VALUE}}`", unset.name))
    })
}
