//! `run.json`: all that is needed to finish a run. It is written before anything is built.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sealrun_gateway::Model;
use sealrun_task::{Severity, Task};
use serde::{Deserialize, Serialize};

use crate::{AgentSpec, Digests, Error, FORMAT, Overrides, Plan, PlannedTrial, Spending, admit, store};

pub(crate) const MANIFEST: &str = "run.json";
/// The run's agent where each arm has its own. No agent has this name, so an earlier release refuses such a run.
const SEVERAL: &str = "several";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    sealrun: String,
    pub(crate) created: String,
    note: Option<String>,
    #[serde(flatten)]
    cast: Cast,
    /// The most that any arm has.
    trials: u32,
    pub(crate) jobs: NonZeroUsize,
    #[serde(flatten)]
    pub(crate) overrides: Overrides,
    #[serde(flatten)]
    pub(crate) spending: Spending,
    #[serde(rename = "tasks")]
    pub(crate) arms: Vec<Arm>,
    /// Arms by index, each with a number of trials. Without it, each arm has `trials` in turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    order: Option<Vec<(usize, u32)>>,
    /// The run was told to stop after this many trials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stopped_after: Option<usize>,
    /// The run whose trials this one grades again.
    pub(crate) regrade_of: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub(crate) extra: serde_json::Value,
    /// Where its latest trials ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) backend: Option<crate::StoredBackend>,
}

/// Who attempts a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cast {
    pub(crate) agent: String,
    /// The script of a `script:` agent, as an absolute path.
    script: Option<PathBuf>,
    /// The same for an agent's definition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    definition: Option<PathBuf>,
    pub(crate) model: Option<Model>,
}

/// The trials that are alike.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Arm {
    pub(crate) task: String,
    /// Its trials are `trials/SLUG-NUMBER`.
    slug: String,
    dir: PathBuf,
    /// In place of the run's.
    #[serde(flatten)]
    cast: Option<Cast>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) condition: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instruction: Option<String>,
    /// The version that its trials run, once it has been prepared.
    pub(crate) digests: Option<Digests>,
}

impl Cast {
    fn of(trial: &PlannedTrial<'_>) -> Self {
        let (script, definition) = match &trial.agent {
            AgentSpec::Script(file) => (std::path::absolute(file).ok(), None),
            AgentSpec::Defined(file) => (None, std::path::absolute(file).ok()),
            _ => (None, None),
        };
        Self { agent: trial.agent.to_string(), script, definition, model: trial.model.clone() }
    }

    pub(crate) fn spec(&self, run: &Path) -> Result<AgentSpec, Error> {
        let file = self.script.clone().map(AgentSpec::Script).or(self.definition.clone().map(AgentSpec::Defined));
        file.map_or_else(|| self.agent.parse(), Ok)
            .map_err(|known| Error::refused(format!("{} names an unknown agent", run.join(MANIFEST).display()), known))
    }
}

impl Manifest {
    /// The manifest, and for each of its arms a trial that stands for it.
    pub(crate) fn of<'a>(plan: &'a Plan<'_>) -> Result<(Self, Vec<&'a PlannedTrial<'a>>), Error> {
        let (mut firsts, mut known, mut order) = (Vec::new(), HashMap::new(), Vec::new());
        for trial in &plan.trials {
            let model = trial.model.as_ref().map(Model::to_string);
            let key = (&trial.task.dir, &trial.agent, model, &trial.condition, &trial.instruction);
            let arm = *known.entry(key).or_insert(firsts.len());
            if arm == firsts.len() {
                firsts.push(trial);
            }
            order.push((arm, trial.times));
        }
        let first = firsts.first().ok_or_else(|| Error::refused("there is no trial to run", "name a task"))?;
        let mut counts = vec![0_u32; firsts.len()];
        for (arm, times) in &order {
            counts[*arm] = counts[*arm].saturating_add(*times);
        }
        let trials = counts.into_iter().max().unwrap_or(0);
        let one_cast = firsts.iter().all(|trial| (&trial.agent, &trial.model) == (&first.agent, &first.model));
        let is_plain = one_cast
            && firsts.iter().all(|trial| trial.condition.is_none() && trial.instruction.is_none())
            && order.iter().copied().eq((0..firsts.len()).map(|arm| (arm, trials)));

        let names: Vec<String> = firsts.iter().map(|trial| arm_name(trial, one_cast)).collect();
        let arm = |(trial, slug): (&&PlannedTrial<'_>, String)| Arm {
            task: trial.task.name.clone(),
            slug,
            dir: trial.task.dir.clone(),
            cast: (!is_plain).then(|| Cast::of(trial)),
            condition: trial.condition.clone(),
            instruction: trial.instruction.clone(),
            digests: None,
        };
        let several = Cast { agent: SEVERAL.into(), script: None, definition: None, model: None };
        let prices = plan.spending.prices.as_deref().and_then(|file| std::path::absolute(file).ok());
        let manifest = Self {
            format: FORMAT,
            sealrun: env!("CARGO_PKG_VERSION").into(),
            created: jiff::Timestamp::now().to_string(),
            note: plan.note.clone(),
            cast: if is_plain { Cast::of(first) } else { several },
            trials,
            jobs: plan.parallel,
            overrides: plan.overrides,
            spending: Spending { prices, ..plan.spending.clone() },
            arms: firsts.iter().zip(store::slugs(names.iter().map(String::as_str))).map(arm).collect(),
            order: (!is_plain).then_some(order),
            stopped_after: None,
            regrade_of: None,
            extra: plan.extra.clone(),
            backend: None,
        };
        Ok((manifest, firsts))
    }

    pub(crate) fn read(run: &Path) -> Result<Self, Error> {
        let file = run.join(MANIFEST);
        if !file.is_file() {
            return Err(Error::refused(
                format!("{} is not a run: it has no {MANIFEST}", run.display()),
                "name the folder that `sealrun run` wrote",
            ));
        }
        let manifest: Self = store::read_json(&file)?;
        if manifest.order.iter().flatten().any(|(arm, _)| *arm >= manifest.arms.len()) {
            let message = format!("{} is damaged: `order` names a task that it does not list", file.display());
            return Err(Error::refused(message, "restore it, or start a new run"));
        }
        Ok(manifest)
    }

    pub(crate) fn write(&self, run: &Path) -> Result<(), Error> {
        store::write_json(&run.join(MANIFEST), self)
    }

    pub(crate) fn cast<'a>(&'a self, arm: &'a Arm) -> &'a Cast {
        arm.cast.as_ref().unwrap_or(&self.cast)
    }

    /// Each trial's arm and id, in the order in which they start.
    pub(crate) fn trials(&self) -> Vec<(usize, String)> {
        let order = self.order.clone().unwrap_or_else(|| (0..self.arms.len()).map(|arm| (arm, self.trials)).collect());
        let mut numbers = vec![0_u64; self.arms.len()];
        let name = |arm: usize| {
            numbers[arm] += 1;
            (arm, format!("{}-{}", self.arms[arm].slug, numbers[arm]))
        };
        order.into_iter().flat_map(|(arm, times)| (0..times).map(move |_| arm)).map(name).collect()
    }

    /// Each arm's task, as its folder has it now.
    pub(crate) fn load_tasks(&self) -> Result<Vec<Task>, Error> {
        let load = |arm: &Arm| {
            let loaded = sealrun_task::load(&arm.dir);
            let task = loaded.task.ok_or_else(|| {
                let first = loaded.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error);
                let (dir, why) = (arm.dir.display(), first.map_or("", |error| &error.message));
                Error::refused(
                    format!("the run's task {dir} no longer loads: {why}"),
                    format!("see `sealrun check {dir}`; if it has moved, edit `dir` in {MANIFEST}"),
                )
            })?;
            admit(&task).map(|()| arm.instruct(task))
        };
        self.arms.iter().map(load).collect()
    }
}

fn arm_name(trial: &PlannedTrial<'_>, one_cast: bool) -> String {
    let mut parts = vec![trial.task.name.clone()];
    parts.extend(trial.condition.clone());
    if !one_cast {
        parts.push(trial.agent.to_string());
        parts.extend(trial.model.as_ref().map(|model| model.name.clone()));
    }
    parts.join("-")
}

impl Arm {
    pub(crate) fn instruct(&self, task: Task) -> Task {
        Task { instruction: self.instruction.clone().unwrap_or(task.instruction), ..task }
    }

    /// Fixes the version of a task that a run measures, or refuses another one.
    pub(crate) fn pin(&mut self, now: &Digests, run: &Path) -> Result<(), Error> {
        let then = self.digests.get_or_insert_with(|| now.clone());
        let parts = [
            ("instruction", then.instruction != now.instruction),
            ("image", then.image != now.image),
            ("environment", then.environment != now.environment),
            ("grader", then.grader != now.grader),
            ("agent", then.agent != now.agent),
        ];
        let changed: Vec<&str> = parts.into_iter().filter(|(_, changed)| *changed).map(|(part, _)| part).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let message = format!(
            "the {} of {} changed since {} began, and versions are never mixed",
            changed.join(" and "),
            self.task,
            run.display()
        );
        Err(Error::refused(message, "undo the change, start a new run, or `sealrun regrade` the finished trials"))
    }
}
