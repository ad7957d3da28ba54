//! One trial's time in a cluster: claim a namespace, set it up, let the agent and then the grader in, and leave.

use std::path::Path;
use std::time::Duration;

use sealrun_cluster::{Access, Cluster, Identity, Namespace};
use sealrun_record::{Fault, FaultKind, Phase};
use sealrun_sandbox::{Command, SandboxSpec};
use sealrun_task::{Scope, Task, clean_script, manifests, read_text};
use serde_json::Value;

use super::link::STATE;
use super::{rights, wellness};
use crate::stop::{During, Stop};
use crate::trial::Log;
use crate::trial::TaskSandbox;
use crate::trial::process_record;
use crate::{Engine, Error, Prepared};

const SCRIPTS: &str = "/cluster";
const MAX_STATE_BYTES: u64 = 64 << 10;
const MAX_SCRIPT_BYTES: u64 = 16 << 20;
/// How long a token lasts when the agent has no time limit.
const LONGEST_TURN: Duration = Duration::from_hours(8);
const TOKEN_MARGIN: Duration = Duration::from_mins(10);
const RETRY: &str = "check the cluster with `sealrun env verify`, then `sealrun resume --retry-errored` the run";

pub(crate) struct Session<'a> {
    engine: &'a Engine,
    task: &'a Task,
    pub(super) prepared: &'a Prepared,
    pub(super) declared: &'a sealrun_task::Cluster,
    pub(super) cluster: &'a Cluster,
    /// What setup left for the grader.
    pub(super) state: String,
    /// Made early where the agent could keep it from being made.
    grader: Option<Access>,
    /// How many of the agent's and the grader's connections found no API server.
    outages: usize,
    namespace: Namespace,
}

impl<'a> Session<'a> {
    /// `None` for a task with no cluster. A cluster-scoped task waits here until it has the cluster to itself.
    pub(crate) fn open(engine: &'a Engine, task: &'a Task, prepared: &'a Prepared) -> Result<Option<Self>, Error> {
        let Some(declared) = &task.cluster else { return Ok(None) };
        let cluster = engine.cluster()?;
        let namespace = match engine.cluster.in_place {
            Some(_) => {
                let namespace = cluster.home_namespace();
                namespace.grant(&rights(declared))?;
                namespace
            }
            None => cluster.claim(&rights(declared), &|| engine.is_cancelled())?,
        };
        let state = engine.cluster.in_place.clone().unwrap_or_default();
        Ok(Some(Self { engine, task, prepared, declared, cluster, state, grader: None, outages: 0, namespace }))
    }

    pub(super) fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Brings about the start state, unless trials work on one that is there, and prepares the agent's sandbox.
    pub(crate) fn set_up(&mut self, place: &mut TaskSandbox<'_>, log: &Log) -> Result<(), Stop> {
        if self.engine.cluster.in_place.is_none() {
            self.create_start_state(log)?;
        }
        if self.declared.scope == Scope::Cluster {
            let turns = self.turn() + self.task.environment.build_timeout + self.task.grader.timeout;
            self.grader = Some(self.access(Identity::Grader, turns).during(Phase::Setup)?);
        }
        self.introduce(place).during(Phase::Setup)
    }

    pub(super) fn create_start_state(&mut self, log: &Log) -> Result<(), Stop> {
        let Some(folder) = &self.prepared.cluster_folder else { return Ok(()) };
        for file in manifests(&folder.dir) {
            self.create(&file).map_err(|why| {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                let message = format!("cluster/{name} could not be created: {why}");
                let fault = Fault::new(Phase::Setup, FaultKind::Setup, message, "mend the manifest");
                self.blame_cluster(Phase::Setup).unwrap_or(fault)
            })?;
        }
        self.open_registries()?;
        self.state = self.run_script("setup.sh", log).map_err(|stop| match stop {
            Stop::Fault(fault) => self.blame_cluster(Phase::Setup).unwrap_or(*fault).into(),
            Stop::Cancelled => stop,
        })?;
        Ok(())
    }

    fn create(&self, file: &Path) -> Result<(), String> {
        let text = read_text(file).map_err(|problem| problem.message)?;
        let text = self.names().iter().fold(text, |text, (name, value)| text.replace(&format!("${{{name}}}"), value));
        self.namespace.create(&text).map_err(|error| error.to_string())
    }

    /// Runs a script of `cluster/`, if it is there, in a sandbox that the agent never sees. Returns the state it left.
    fn run_script(&self, name: &str, log: &Log) -> Result<String, Stop> {
        let folder = self.prepared.cluster_folder.as_ref().filter(|folder| folder.dir.join(name).is_file());
        let Some(folder) = folder else { return Ok(String::new()) };
        let setting = self.prepared.grader.as_ref().expect("a cluster task's grader is separate");
        let (script, timeout) = (format!("{SCRIPTS}/{name}"), self.task.environment.build_timeout);
        let run = || {
            let spec = SandboxSpec { root: setting.root(), limits: setting.limits(), ..SandboxSpec::default() };
            let sandbox = self.engine.backend_for(self.task).agent(&spec)?;
            let mut place = TaskSandbox::new(sandbox, setting, &self.engine.cancel);
            self.introduce(&mut place)?;
            self.connect(&mut place, &self.access(Identity::Setup, timeout)?)?;
            self.equip(&mut place)?;
            let files = place.sandbox.files();
            files.upload(&folder.dir, SCRIPTS)?;
            files.write(&script, &clean_script(&files.read(&script, MAX_SCRIPT_BYTES).unwrap_or_default()), 0o755)?;
            let argv = place.script_argv(files, &script, &script);
            let command =
                Command { workdir: SCRIPTS.into(), ..place.command(argv, place.sandbox.user("0")?, Some(timeout)) };
            let ending = place.sandbox.run(&command, &log.capture, place.cancel)?;
            let state = place.sandbox.files().read(STATE, MAX_STATE_BYTES + 1).unwrap_or_default();
            Ok::<_, Error>((process_record(ending, place.sandbox.ran_out_of_memory()).trouble(), state))
        };
        let (trouble, state) = run().during(Phase::Setup)?;
        let state = String::from_utf8(state).ok().filter(|state| state.len() as u64 <= MAX_STATE_BYTES);
        let (trouble, hint) = match (trouble, state) {
            (None, Some(state)) => return Ok(state),
            (Some(trouble), _) => (trouble, "mend the script; it must exit with 0 once the start state is there"),
            (None, None) => ("left a state that is not text of at most 64 KiB".into(), "write less to $SEALRUN_STATE"),
        };
        Err(log.explain(Fault::new(Phase::Setup, FaultKind::Setup, format!("cluster/{name} {trouble}"), hint)))
    }

    fn turn(&self) -> Duration {
        self.task.agent.timeout.unwrap_or(LONGEST_TURN)
    }

    fn access(&self, identity: Identity, turn: Duration) -> Result<Access, Error> {
        Ok(self.namespace.access(identity, turn + TOKEN_MARGIN)?)
    }

    pub(crate) fn let_agent_in(&self, place: &mut TaskSandbox<'_>) -> Result<(), Error> {
        self.connect(place, &self.access(Identity::Agent, self.turn())?)?;
        place.give_kubeconfig(&place.user(self.task.agent.user.as_ref())?)
    }

    pub(crate) fn see_agent_out(&mut self, place: &mut TaskSandbox<'_>) -> Result<(), Error> {
        place.sandbox.kill_processes()?;
        self.outages += place.disconnect()?;
        Ok(())
    }

    /// The agent's processes are gone by now.
    pub(crate) fn let_grader_in(&mut self, place: &mut TaskSandbox<'_>) -> Result<(), Error> {
        let access = self.grader.take().map_or_else(|| self.access(Identity::Grader, self.task.grader.timeout), Ok)?;
        self.introduce(place)?;
        self.connect(place, &access)?;
        self.equip(place)?;
        place.give_kubeconfig(&place.user(self.task.grader.user.as_ref())?)
    }

    /// Fails if the cluster may have caused a failure in this phase. It closes the grader's way to the cluster.
    pub(crate) fn check(&mut self, phase: Phase, grader: Option<&mut TaskSandbox<'_>>) -> Result<(), Stop> {
        self.outages += grader.map_or(0, |grader| grader.disconnect().unwrap_or(0));
        if self.outages > 0 {
            let message = format!("the API server could not be reached {} times during the trial", self.outages);
            return Err(Fault::new(phase, FaultKind::Cluster, message, RETRY).into());
        }
        match self.blame_cluster(phase) {
            _ if self.engine.is_cancelled() => Err(Stop::Cancelled),
            Some(fault) => Err(fault.into()),
            None => Ok(()),
        }
    }

    fn blame_cluster(&self, phase: Phase) -> Option<Fault> {
        let why = wellness::check(self.cluster, &self.namespace, &|| self.engine.is_cancelled()).err()?;
        Some(Fault::new(phase, FaultKind::Cluster, format!("the cluster is not working: {why}"), RETRY))
    }

    /// Removes what the trial made. Returns a note for each part of that which failed.
    pub(crate) fn close(self, dir: &Path) -> Vec<String> {
        let mut notes = Vec::new();
        let folder = self.prepared.cluster_folder.as_ref().filter(|_| self.declared.scope == Scope::Cluster);
        if folder.is_some_and(|folder| folder.dir.join("cleanup.sh").is_file())
            && let Ok(log) = Log::create(&dir.join(sealrun_record::names::CLEANUP_LOG))
        {
            if let Err(Stop::Fault(fault)) = self.run_script("cleanup.sh", &log) {
                notes.push(fault.message);
            }
            let _ = log.capture.finish();
        }
        let failures = [self.close_registries().err(), self.namespace.release().err()].into_iter().flatten();
        notes.extend(failures.map(|error| format!("the cluster could not be tidied: {error}")));
        notes
    }

    /// The task's objects of these kinds, whether or not the agent may read them.
    pub(crate) fn objects(&self, kinds: &str) -> Result<Vec<Value>, Error> {
        let Self { namespace, declared, cluster, .. } = self;
        let everywhere = format!("--all-namespaces={}", declared.scope == Scope::Cluster);
        let mut list = namespace.kubectl().json(&["get", kinds, &everywhere])?;
        let mut objects = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        let home = cluster.home_namespace();
        let is_tasks =
            |name: &str| name != home.name() && name != cluster.staff_namespace() && !name.starts_with("kube-");
        objects.retain(|object| object["metadata"]["namespace"].as_str().is_none_or(is_tasks));
        Ok(objects)
    }
}
