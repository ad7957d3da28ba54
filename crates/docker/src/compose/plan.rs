//! Starting a trial's services, each once those that it needs are ready.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sealrun_host::printable;
use sealrun_sandbox::provider::{Group, GroupRequest, Services};
use sealrun_sandbox::{Cancel, Error as SandboxError};
use serde_json::{Value, json};

use super::{MAIN, items, members};
use crate::container::guest_mount;
use crate::engine::{Engine, lock};
use crate::error::{Error, Result};
use crate::group::Containers;

const POLL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Plan {
    /// The engine that has their images.
    pub(super) engine: Arc<Engine>,
    /// Each comes after those that it needs.
    pub(super) services: Vec<Service>,
    pub(super) volumes: Volumes,
    pub(super) starts_open: bool,
    /// How long they may take to be ready.
    pub(super) patience: Duration,
}

#[derive(Debug)]
pub(super) struct Volumes {
    pub(super) count: usize,
    /// A tar for `Engine::fill`.
    pub(super) contents: Option<PathBuf>,
}

#[derive(Debug)]
pub(super) struct Service {
    pub(super) name: String,
    /// For the Engine API. Those of `main` are added to a sandbox's usual ones.
    pub(super) settings: Value,
    /// Its names on each.
    pub(super) networks: BTreeMap<String, BTreeSet<String>>,
    /// Whether one of those is not `internal`.
    pub(super) outward: bool,
    pub(super) network_of: Option<String>,
    pub(super) needs: BTreeMap<String, Condition>,
    /// With the position of the volume, if it is one.
    pub(super) mounts: Vec<(Option<usize>, Value)>,
    /// A tar to unpack in it.
    pub(super) files: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Started,
    /// Or running, if it has no health check.
    Healthy,
    Completed,
}

impl Condition {
    pub(super) fn named(name: &str) -> Self {
        match name {
            "service_healthy" => Self::Healthy,
            "service_completed_successfully" => Self::Completed,
            _ => Self::Started,
        }
    }
}

/// The services' names, each after those that it depends on.
pub(super) fn order(model: &Value) -> Result<Vec<&str>, String> {
    let mut waiting: Vec<_> = members(&model["services"]).collect();
    let mut order = Vec::new();
    while !waiting.is_empty() {
        let waits = |service: &Value| waiting.iter().any(|(other, _)| !service["depends_on"][other].is_null());
        let next = waiting.iter().position(|(_, service)| !waits(service));
        order.push(waiting.remove(next.ok_or("its services depend on each other in a circle")?).0);
    }
    Ok(order)
}

impl Services for Plan {
    fn create(self: Arc<Self>, request: &GroupRequest, cancel: &Cancel) -> Result<Box<dyn Group>, SandboxError> {
        Ok(Box::new(Containers::start(self.engine.clone(), Some(self), request, cancel)?))
    }
}

impl Plan {
    /// Finds what could never start.
    pub(super) fn check(&self) -> Result<(), Vec<String>> {
        let mut problems = Vec::new();
        let has_no_check = |name: &str| {
            let unchecked = |check: &Value| check.is_null() || check["Test"][0] == "NONE";
            self.services.iter().any(|service| service.name == name && unchecked(&service.settings["Healthcheck"]))
        };
        for Service { name, needs, files, settings, .. } in &self.services {
            for (other, condition) in needs.iter().filter(|(_, condition)| **condition != Condition::Started) {
                if other == MAIN {
                    problems.push(format!("services.{name}.depends_on: a service can wait only for `main` to start"));
                } else if *condition == Condition::Healthy && has_no_check(other) {
                    problems.push(format!("services.{name}.depends_on: `{other}` has no health check to wait for"));
                }
            }
            if files.is_some() && settings["HostConfig"]["ReadonlyRootfs"] == true {
                problems
                    .push(format!("services.{name}.read_only: it cannot be given single files; mount their folder"));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    pub(crate) fn sidecars(&self) -> impl Iterator<Item = &str> {
        self.services.iter().map(|service| service.name.as_str()).filter(|name| *name != MAIN)
    }

    pub(crate) fn outward_services(&self) -> impl Iterator<Item = &str> {
        self.services.iter().filter(|service| service.outward).map(|service| service.name.as_str())
    }

    /// `main` is the settings that the agent's container would have on its own.
    pub(crate) fn start(&self, group: &Containers, main: &Value, cancel: &Cancel) -> Result<()> {
        let (engine, started) = (&group.engine, Instant::now());
        for network in self.services.iter().flat_map(|service| service.networks.keys()).collect::<BTreeSet<_>>() {
            let name = network_name(group, network);
            group.will_make(format!("/networks/{name}"));
            engine.create_closed_network(&name)?;
        }
        let volumes: Vec<_> =
            (0..self.volumes.count).map(|position| group.name(&format!("volume.{position}"))).collect();
        for volume in &volumes {
            group.will_make(format!("/volumes/{volume}?force=1"));
            engine.create_volume(volume)?;
        }
        if let Some(tar) = &self.volumes.contents {
            engine.fill(&volumes, main["Image"].as_str().unwrap_or_default(), "/", sender(tar)?)?;
        }

        let wait = |name: &str, condition| loop {
            match is_ready(group, name, condition)? {
                true => return Ok(()),
                false if cancel.is_cancelled() => return Err(Error::Cancelled),
                false if started.elapsed() > self.patience => {
                    return Err(fault(group, name, &format!("was not ready within {:?}", self.patience)));
                }
                false => std::thread::sleep(POLL),
            }
        };
        for service in &self.services {
            let name = group.container(&service.name);
            service.create(group, main, &volumes)?;
            if service.outward && self.starts_open {
                group.open(std::slice::from_ref(&name))?;
            }
            let awaited = service.needs.iter().filter(|(_, condition)| **condition != Condition::Started);
            awaited.into_iter().try_for_each(|(other, condition)| wait(other, *condition))?;
            if service.name == MAIN {
                *lock(&group.first_stream) = Some(engine.start_attached(&name)?);
            } else {
                engine.start(&name).map_err(|error| match error {
                    Error::Engine { message, .. } => {
                        fault(group, &service.name, &format!("could not start: {message}"))
                    }
                    other => other,
                })?;
            }
        }
        for Service { name, .. } in self.services.iter().filter(|service| service.name != MAIN) {
            let is_job = self.services.iter().any(|other| other.needs.get(name) == Some(&Condition::Completed));
            wait(name, if is_job { Condition::Completed } else { Condition::Healthy })?;
        }
        Ok(())
    }
}

impl Service {
    fn create(&self, group: &Containers, main: &Value, volumes: &[String]) -> Result<()> {
        let mut settings = if self.name == MAIN { main.clone() } else { self.settings.clone() };
        let host = &mut settings["HostConfig"];
        let mut mounts: Vec<_> = items(&host["Mounts"]).cloned().collect();
        if self.name == MAIN {
            for (key, value) in members(&self.settings["HostConfig"]) {
                host[key] = if value.is_array() {
                    items(&host[key]).chain(items(value)).cloned().collect()
                } else {
                    value.clone()
                };
            }
        } else {
            mounts.push(guest_mount(&group.guest));
        }
        for (volume, mount) in &self.mounts {
            let mut mount = mount.clone();
            mount["Source"] = json!(volume.and_then(|position| volumes.get(position)));
            mounts.push(mount);
        }
        host["Mounts"] = mounts.into();
        // Older engines take only one network at first.
        let mut networks =
            self.networks.iter().map(|(name, names)| (network_name(group, name), json!({"Aliases": names})));
        host["NetworkMode"] = self
            .network_of
            .as_ref()
            .map_or("none".into(), |other| format!("container:{}", group.container(other)))
            .into();
        if let Some((first, endpoint)) = networks.next() {
            host["NetworkMode"] = first.as_str().into();
            settings["NetworkingConfig"] = json!({"EndpointsConfig": {first: endpoint}});
        }
        let name = group.container(&self.name);
        group.create(&name, settings)?;
        networks.try_for_each(|(network, endpoint)| group.engine.join(&network, &name, &endpoint))?;
        self.files.iter().try_for_each(|tar| group.engine.put(&name, "/", sender(tar)?))
    }
}

fn network_name(group: &Containers, name: &str) -> String {
    group.name(&format!("network.{}", &crate::engine::digest(name)[..8]))
}

fn sender(tar: &Path) -> Result<impl FnOnce(&mut dyn Write) -> std::io::Result<()> + use<>> {
    let mut file = File::open(tar).map_err(Error::io("read", tar))?;
    Ok(move |body: &mut dyn Write| std::io::copy(&mut file, body).map(drop))
}

/// An error if it never will be.
fn is_ready(group: &Containers, name: &str, condition: Condition) -> Result<bool> {
    let state = group.engine.state(&group.container(name))?;
    let health = &state["Health"];
    match (state["Status"].as_str().unwrap_or_default(), condition) {
        ("exited", Condition::Completed) if state["ExitCode"] == 0 => Ok(true),
        ("exited" | "dead", _) => {
            let cause = if state["OOMKilled"] == true { ", out of memory" } else { "" };
            Err(fault(group, name, &format!("ended with status {}{cause}", state["ExitCode"])))
        }
        ("running", Condition::Healthy) if health["Status"] == "unhealthy" => {
            let said = items(&health["Log"]).last().and_then(|check| check["Output"].as_str()).unwrap_or_default();
            Err(fault(group, name, &format!("is unhealthy, and its check said {:?}", printable(said.trim()))))
        }
        ("running", Condition::Healthy) => Ok(health["Status"] != "starting"),
        _ => Ok(false),
    }
}

fn fault(group: &Containers, name: &str, what: &str) -> Error {
    let log = group.engine.last_words(&group.container(name));
    Error::Service {
        name: name.into(),
        what: if log.is_empty() { what.into() } else { format!("{what}; its log ends:\n{log}") },
    }
}
