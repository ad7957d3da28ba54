//! An agent with its model: getting it ready for a run, and playing its part of a trial.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sealrun_gateway::{Gateway, KEY_VARIABLES, Lease, Limits, Model, Prices, ProgramEnd, Settings, Terms};
use sealrun_record::{NoteKind, Phase, Role, Spending, Spent, Usage};
use sealrun_sandbox::{Command, Ending};
use sealrun_task::Task;
use sealrun_transcript::Trajectory;
use serde_json::json;

use super::{DeadTool, Definition, Installation, SHELL, extras, program, shell};
use crate::blame::ModelUse;
use crate::digests::digest;
use crate::engine::Staged;
use crate::stop::{During, Stop};
use crate::trial::Recording;
use crate::trial::{Log, TaskSandbox};
use crate::{Agent, AgentSpec, Engine, Error, Observer, Prepared};

/// Above the range of ports that the kernel hands out, so no server of a task's is likely to want it.
const PORT: u16 = 64_871;
/// A program that has spent its budget gets this long to exit by itself, which spares the services that it started.
const GRACE: Duration = Duration::from_secs(5);
/// A shorter key, as local servers take, would be found in ordinary values.
const MIN_KEY_BYTES: usize = 16;

#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) model: Model,
    /// The run's model, followed by any others that the agent may call.
    models: Vec<Model>,
    limits: Limits,
    /// `None` for `shell`.
    definition: Option<Arc<Definition>>,
    own_files: Option<Staged>,
    /// `None` until it is equipped.
    gateway: Option<Gateway>,
    installation: Option<Installation>,
    musl: bool,
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} with {}", self.name(), self.model)
    }
}

impl Engine {
    /// Any agent, with its model if it takes one.
    pub(crate) fn agent_with_model(
        &self,
        spec: &AgentSpec,
        model: Option<&Model>,
        spending: &Spending,
        task: &Task,
    ) -> Result<Agent, Error> {
        let Some(model) = model else { return self.agent(spec, task) };
        if !spec.uses_model() {
            return Err(Error::refused(format!("the agent `{spec}` uses no model"), "leave out --model"));
        }
        let definition = spec.definition()?;
        if let Some(definition) =
            definition.as_ref().filter(|known| !known.providers().contains(&model.provider.name()))
        {
            return Err(Error::refused(
                format!(
                    "{} cannot use {model}: it speaks only to {}",
                    definition.name,
                    definition.providers().join(" and ")
                ),
                format!("choose such a model, or an agent that takes any, such as `{SHELL}`"),
            ));
        }
        extras::admit(definition.as_ref().map_or(SHELL, |known| &known.name), definition.as_ref(), task)?;
        let folder = definition.as_ref().and_then(|definition| definition.folder.as_deref());
        let own_files = folder.map(|dir| self.stage(dir)).transpose()?;
        let models: Vec<Model> = [model].into_iter().chain(&spending.other_models).cloned().collect();
        let Limits { tokens, cost_usd, calls } = spending.trial_limits;
        let mut parts = vec![
            definition.as_ref().map_or_else(shell::settings, |definition| json!(definition)),
            json!(own_files.as_ref().map(|own| &own.digest)),
            json!(models),
            json!([tokens, cost_usd, calls]),
        ];
        parts.extend(extras::shape(task).and(definition.as_ref()).map(|known| json!([known.mcp, known.skills])));
        let digest = digest(&parts.into());
        let driver = Driver {
            model: model.clone(),
            models,
            limits: spending.trial_limits,
            definition: definition.map(Arc::new),
            own_files,
            gateway: None,
            installation: None,
            musl: false,
        };
        Ok(Agent { name: driver.name().into(), role: Role::Model, digest, driver: Some(driver), ..Agent::nop() })
    }
}

/// The gateway for these agents, unless none has a model. `spent` is what earlier legs of the run used.
pub(crate) fn open_gateway<'a>(
    agents: impl Iterator<Item = &'a Agent>,
    spending: &Spending,
    spent: Option<Spent>,
) -> Result<Option<Gateway>, Error> {
    let mut models: Vec<Model> = Vec::new();
    for model in agents.filter_map(|agent| agent.driver.as_ref()).flat_map(|driver| &driver.models) {
        if !models.contains(model) {
            models.push(model.clone());
        }
    }
    if models.is_empty() {
        return Ok(None);
    }
    let mut prices = Prices::built_in();
    if let Some(file) = &spending.prices {
        prices = prices.overridden_by(file).map_err(|error| Error::refused(error.to_string(), error.hint()))?;
    }
    let Spending { run_limits, trial_limits, .. } = *spending;
    let spent = spent.unwrap_or_default();
    let settings = Settings { models, prices, run_limits, trial_limits, spent, ..Settings::default() };
    Ok(Some(Gateway::new(settings, &|name| std::env::var(name).ok())?))
}

impl Driver {
    fn name(&self) -> &str {
        self.definition.as_ref().map_or(SHELL, |definition| &definition.name)
    }

    pub(crate) fn version(&self) -> &str {
        self.definition.as_ref().map_or(shell::VERSION, |definition| &definition.version)
    }

    pub(crate) fn program_folder(&self) -> Option<&Path> {
        self.installation.as_ref().map(|installation| installation.dir.as_path())
    }

    /// Gives it the run's gateway, and the build of its program that suits the task's image.
    pub(crate) fn equip(
        &mut self,
        engine: &Engine,
        gateway: &Gateway,
        task: &Task,
        prepared: &Prepared,
        observe: Observer<'_>,
    ) -> Result<(), Error> {
        let keys = KEY_VARIABLES.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let headers = task.agent.mcp_servers.iter().map(|server| extras::headers(server, task));
        let headers = headers.collect::<Result<Vec<_>, _>>()?;
        for (name, key) in keys.filter(|(_, key)| key.trim().len() >= MIN_KEY_BYTES) {
            if let Some((variable, _)) =
                prepared.agent.env.iter().chain(headers.iter().flatten()).find(|(_, value)| value.contains(key.trim()))
            {
                return Err(Error::refused(
                    format!(
                        "{} would hand your {name} to the agent, as {variable}",
                        task.dir.join("task.toml").display()
                    ),
                    "remove it from [environment]; a grader that needs it can have it in [verifier.env]",
                ));
            }
        }
        self.gateway = Some(gateway.clone());
        if let Some(definition) = &self.definition {
            self.musl = program::has_only_musl(&prepared.image().layers);
            self.installation = engine.install_staged(definition, self.own_files.as_ref(), self.musl, observe)?;
        }
        Ok(())
    }

    /// The agent's part of a trial. `command` has the agent's user, variables and time limit, and `spent` is what its
    /// earlier steps used. When this returns, the trial's token is dead and its port closed, so nothing that runs later can
    /// use either.
    pub(crate) fn drive(
        &self,
        place: &mut TaskSandbox<'_>,
        command: Command,
        task: &Task,
        log: &Log,
        recording: &mut Recording,
        spent: &mut Option<Spent>,
    ) -> Result<(Ending, Option<ModelUse>), Stop> {
        let gateway = self.gateway.as_ref().expect("an agent is equipped before its trials");
        let trajectory = recording.dir.join(sealrun_record::names::TRAJECTORY);
        let record = &mut recording.record;
        // A trial's limits cover all its steps.
        let limits = match spent.as_ref().map_or(Ok(self.limits), |spent| self.limits.less(spent)) {
            Ok(limits) => limits,
            Err(why) => {
                let note = format!("the agent spent its budget in an earlier step: {why}");
                record.summary.notes.add(NoteKind::Budget, note);
                return Ok((Ending::Stopped, None));
            }
        };
        let (listener, opened) =
            self.definition.as_ref().map(|_| place.sandbox.listen(PORT)).transpose().during(Phase::Agent)?.unzip();
        let port = opened.as_ref().map_or(PORT, |port| port.number);
        let terms = Terms {
            models: self.models.clone(),
            limits,
            allow_web: task.agent.allow_web,
            renames_model: self.definition.as_ref().is_some_and(|definition| definition.renames_model),
            acts_on_text: self.definition.as_ref().is_some_and(|definition| definition.acts_on_text),
            trajectory: Some(trajectory.clone()),
            agent_name: self.name().into(),
            agent_version: self.version().into(),
            session_id: record.summary.id.clone(),
            instruction: task.instruction.clone(),
        };
        let lease = gateway.lease(listener, terms).during(Phase::Agent)?;
        let over_since = Cell::new(None);
        let stop = || is_over(&lease, &over_since);
        let turn = Turn { place, command, task, model: &self.model, lease: &lease, stop: &stop, log };
        let ending = match &self.definition {
            Some(definition) => program::run(turn, definition, port, self.musl, &mut record.summary.notes),
            None => shell::run(turn, &mut record.summary.notes),
        };
        let account = lease.close_after(program_end(&ending));
        *spent.get_or_insert_default() += &account.usage;
        record.summary.usage = Some(Usage::from(&account.usage));
        record.keeps_directory = self.definition.as_ref().is_some_and(|definition| definition.keeps_directory);
        let ending = ending?;
        let notes = &mut record.summary.notes;
        if account.lost >= Duration::from_secs(1) {
            notes.add(NoteKind::Model, format!("{:.0} s went on the provider's faults", account.lost.as_secs_f64()));
        }
        if let sealrun_gateway::Ending::TrialBudget(why) = &account.ending {
            notes.add(NoteKind::Budget, format!("the agent spent its budget: {why}"));
        }
        let refusals = account.refusals.iter().take(3).map(|why| format!("a model call was refused: {why}"));
        let gaps = account.trajectory_error.iter().map(|why| format!("the transcript is incomplete: {why}"));
        notes.add_all(NoteKind::Model, refusals.chain(gaps));
        let failures = self.definition.as_ref().map(|definition| &definition.tool_failures);
        let dead_tool = failures
            .filter(|failures| !failures.is_empty())
            .and_then(|failures| DeadTool::find(&Trajectory::read(&trajectory).ok()?, failures));
        if let Some(DeadTool { name, failure, .. }) = &dead_tool {
            notes.add(NoteKind::Model, format!("each answer of the tool `{name}` said: {failure}"));
        }
        Ok((ending, Some(ModelUse { agent: self.name().into(), account, dead_tool })))
    }
}

/// What either kind of agent needs to act.
pub(super) struct Turn<'a, 'b> {
    pub(super) place: &'a mut TaskSandbox<'b>,
    pub(super) command: Command,
    pub(super) task: &'a Task,
    pub(super) model: &'a Model,
    pub(super) lease: &'a Lease,
    /// Whether the agent must be ended now.
    pub(super) stop: &'a dyn Fn() -> bool,
    pub(super) log: &'a Log,
}

fn program_end(ending: &Result<Ending, Stop>) -> ProgramEnd {
    match ending {
        // A program may pass a signal on as its exit code. Gemini CLI's codes for HTTP errors start at 144.
        Ok(Ending::Signalled(_) | Ending::Exited(129..=143)) => ProgramEnd::Killed,
        Ok(Ending::Exited(_)) => ProgramEnd::Exited,
        Ok(Ending::TimedOut | Ending::Stopped | Ending::StorageFull) => ProgramEnd::Running,
        Err(_) => ProgramEnd::Cancelled,
    }
}

fn is_over(lease: &Lease, since: &Cell<Option<Instant>>) -> bool {
    lease.ending().is_some_and(|ending| {
        let first = since.get().unwrap_or_else(Instant::now);
        since.set(Some(first));
        !ending.is_graded() || first.elapsed() > GRACE
    })
}
