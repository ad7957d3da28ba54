//! The containers of one sandbox: the agent's, a grader's that joins it, and a Compose task's services.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use sealrun_sandbox::provider::{Container, Group, GroupRequest, Member, Outbound, Stream};
use sealrun_sandbox::{Cancel, Error as SandboxError};
use serde_json::{Value, json};

use crate::compose::{MAIN, Plan};
use crate::engine::{Docker, Engine, lock};
use crate::error::{Error, Result};
use crate::service_health::History;
use crate::stream;

#[derive(Debug)]
pub(crate) struct Containers {
    pub(crate) engine: Arc<Engine>,
    /// The start of every name.
    prefix: String,
    pub(crate) guest: String,
    plan: Option<Arc<Plan>>,
    /// Of the services, if there are any.
    history: Option<History>,
    /// Until it is started.
    grader: Mutex<Option<Container>>,
    /// Each thing is written here before it is made, and they are removed in the opposite order.
    made: Mutex<Vec<String>>,
    /// Attached before `main` started.
    pub(crate) first_stream: Mutex<Option<UnixStream>>,
    entered_services: Mutex<HashSet<String>>,
    way_out: Mutex<WayOut>,
}

#[derive(Debug, Default)]
struct WayOut {
    network: Option<String>,
    /// The containers that are on it.
    joined: Vec<String>,
    /// A container must leave the network `none` before it can join another.
    has_left_none: bool,
}

impl Containers {
    pub(crate) fn start(
        engine: Arc<Engine>,
        plan: Option<Arc<Plan>>,
        request: &GroupRequest,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut this = Self {
            prefix: engine.owner.name(),
            guest: engine.guest_volume(&request.main.image)?,
            engine,
            plan,
            history: None,
            grader: Mutex::new(request.grader.clone()),
            made: Mutex::default(),
            first_stream: Mutex::default(),
            entered_services: Mutex::default(),
            way_out: Mutex::default(),
        };
        let services: Vec<_> =
            this.plan.as_deref().into_iter().flat_map(Plan::sidecars).map(|name| this.container(name)).collect();
        if !services.is_empty() {
            this.history = Some(History::follow(&this.engine.api, &services)?);
        }
        let mut main = this.engine.settings(&request.main, &this.guest, None)?;
        if let Some(plan) = &this.plan {
            plan.start(&this, &main, cancel)?;
            if request.outbound != Outbound::Always {
                this.close()?;
            }
        } else {
            if request.outbound == Outbound::Always {
                let network = this.take_uplink()?;
                main["HostConfig"]["NetworkMode"] = network.as_str().into();
                *lock(&this.way_out) =
                    WayOut { network: Some(network), joined: vec![this.container(MAIN)], has_left_none: true };
            }
            this.create(&this.container(MAIN), main)?;
            *lock(&this.first_stream) = Some(this.engine.start_attached(&this.container(MAIN))?);
        }
        Ok(this)
    }

    pub(crate) fn container(&self, service: &str) -> String {
        format!("{}-{service}", self.prefix)
    }

    /// The name of a network or a volume. No service's name starts as these do.
    pub(crate) fn name(&self, what: &str) -> String {
        format!("{}.{what}", self.prefix)
    }

    /// Notes the path by which to delete something.
    pub(crate) fn will_make(&self, path: String) {
        lock(&self.made).push(path);
    }

    pub(crate) fn create(&self, name: &str, settings: Value) -> Result<()> {
        self.will_make(format!("/containers/{name}?force=1&v=1"));
        self.engine.create(name, settings)
    }

    fn take_uplink(&self) -> Result<String> {
        Docker(self.engine.clone()).take_uplink()
    }

    fn open_stream(&self, member: &Member, name: &str) -> Result<UnixStream> {
        match member {
            Member::Main => {
                if let Some(stream) = lock(&self.first_stream).take() {
                    return Ok(stream);
                }
            }
            Member::Grader => {
                let mut waiting = lock(&self.grader);
                if let Some(grader) = &*waiting {
                    let settings = self.engine.settings(grader, &self.guest, Some(&self.container(MAIN)))?;
                    // An attempt that lost its connection may have left one.
                    self.create(name, settings.clone()).or_else(|error| {
                        if !error.has_status(409) {
                            return Err(error);
                        }
                        self.engine.remove(name);
                        self.engine.create(name, settings)
                    })?;
                    return self.engine.start_attached(name).inspect(|_| *waiting = None);
                }
            }
            Member::Service(service) => {
                if !self.plan.as_ref().is_some_and(|plan| plan.sidecars().any(|name| name == service)) {
                    return Err(Error::Service {
                        name: service.clone(),
                        what: "is not in the task's Compose file".into(),
                    });
                }
                let mut entered = lock(&self.entered_services);
                if !entered.contains(service) {
                    return self.engine.exec(name, &member.serve(true)).inspect(|_| entered.extend([service.clone()]));
                }
            }
        }
        self.engine.exec(name, &member.connect())
    }

    /// Why a container cannot be entered, if that is because it has ended.
    fn ending(&self, name: &str) -> Option<SandboxError> {
        match self.engine.state(name) {
            Ok(state) if ["exited", "dead", "removing"].iter().any(|status| state["Status"] == *status) => {
                let out_of_memory = state["OOMKilled"] == true && self.engine.ended_by_memory_kill(name, &state);
                let cause = if out_of_memory { ", out of memory" } else { "" };
                let reason = format!("its container ended with status {}{cause}", state["ExitCode"]);
                Some(SandboxError::Gone { reason, out_of_memory })
            }
            Err(error) if error.has_status(404) => {
                Some(SandboxError::Gone { reason: "its container was removed".into(), out_of_memory: false })
            }
            _ => None,
        }
    }

    /// Gives these containers a way out, if they have none.
    pub(crate) fn open(&self, containers: &[String]) -> Result<()> {
        let mut way_out = lock(&self.way_out);
        let network = match &way_out.network {
            Some(network) => network.clone(),
            None => way_out.network.insert(self.take_uplink()?).clone(),
        };
        for container in containers {
            if way_out.joined.contains(container) {
                continue;
            }
            if self.plan.is_none() && !way_out.has_left_none {
                self.engine.leave("none", container)?;
                way_out.has_left_none = true;
            }
            self.engine.join(&network, container, &json!({}))?;
            way_out.joined.push(container.clone());
        }
        Ok(())
    }

    fn close(&self) -> Result<()> {
        let mut way_out = lock(&self.way_out);
        let WayOut { network: Some(network), joined, .. } = &mut *way_out else { return Ok(()) };
        while let Some(container) = joined.last() {
            self.engine.leave(network, container)?;
            joined.pop();
        }
        Ok(())
    }
}

impl Group for Containers {
    fn connect(&self, member: &Member, _: &Cancel) -> Result<Stream, SandboxError> {
        let name = match member {
            Member::Main => self.container(MAIN),
            Member::Grader => self.name("grader"),
            Member::Service(service) => self.container(service),
        };
        match self.open_stream(member, &name) {
            Ok(socket) => Ok(stream::of(socket).map_err(|cause| self.engine.api.unreachable(cause))?),
            Err(error @ Error::Engine { .. }) => {
                let is_new = *member == Member::Grader && lock(&self.grader).is_some();
                Err(self.ending(&if is_new { self.container(MAIN) } else { name }).unwrap_or_else(|| error.into()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn set_outbound(&self, open: bool) -> Result<(), SandboxError> {
        let services = self.plan.as_ref().map_or_else(|| vec![MAIN], |plan| plan.outward_services().collect());
        let containers: Vec<_> = services.into_iter().map(|service| self.container(service)).collect();
        let changed = if open { self.open(&containers) } else { self.close() };
        changed.map_err(|error| self.ending(&self.container(MAIN)).unwrap_or_else(|| error.into()))
    }

    fn failed_services(&self) -> Result<Vec<String>, SandboxError> {
        let Some(history) = &self.history else { return Ok(Vec::new()) };
        let mut failed = Vec::new();
        for service in self.plan.as_deref().into_iter().flat_map(Plan::sidecars) {
            let container = self.container(service);
            let state = match self.engine.state(&container) {
                Err(error) if error.has_status(404) => None,
                other => Some(other?),
            };
            failed.extend(history.failure_of(service, &container, state.as_ref())?);
        }
        Ok(failed)
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        // What cannot be removed now goes with its owner.
        let failures =
            lock(&self.made).iter().rev().filter(|path| self.engine.api.delete("tidy up", path).is_err()).count();
        if let Some(network) = lock(&self.way_out).network.take().filter(|_| failures == 0) {
            lock(&self.engine.idle_uplinks).push(network);
        }
    }
}
