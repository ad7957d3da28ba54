//! From an experiment's file to its grid, and the order of its trials.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use sealrun_record::{Model, Spending};
use sealrun_runner::{AgentSpec, Error, PlannedTrial};
use sealrun_task::Task;
use sha2::{Digest, Sha256};

use super::file::{Either, File, read_text};
use super::template;

const MAX_TRIALS: usize = 1_000_000;
/// A plan holds a copy of the instruction for each trial.
const MAX_INSTRUCTION_MEBIBYTES: usize = 1024;

/// A checked experiment.yml, whose tasks are still to be loaded.
#[derive(Debug)]
pub struct Experiment {
    path: PathBuf,
    /// Tasks, or folders of tasks.
    pub paths: Vec<PathBuf>,
    templates: Vec<(String, String)>,
    agents: Vec<(AgentSpec, Option<Model>)>,
    spending: Spending,
    file: File,
}

/// Every condition, for every task and agent.
#[derive(Debug)]
pub struct Design<'a> {
    pub tasks: &'a [Task],
    /// The first is the baseline.
    pub conditions: Vec<String>,
    /// By task, then by condition.
    pub instructions: Vec<Vec<String>>,
    pub agents: Vec<(AgentSpec, Option<Model>)>,
    pub repeats: u32,
    pub seed: u64,
    pub spending: Spending,
    pub note: Option<String>,
}

fn refusal(path: &Path, problem: &str, hint: &str) -> Error {
    Error::refused(format!("{}: {problem}", path.display()), hint)
}

impl Experiment {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (file, folder) = (File::read(path)?, path.parent().unwrap_or(Path::new("")));
        let refuse = |problem: &str, hint: &str| refusal(path, problem, hint);
        let mut paths: Vec<PathBuf> = file.tasks.iter().map(|task| folder.join(task)).collect();
        for app in &file.apps {
            match app {
                Either::Short(dir) => paths.push(folder.join(dir)),
                Either::Long(app) => match &app.tasks {
                    None => paths.push(folder.join(&app.path)),
                    Some(ids) if ids.is_empty() => {
                        return Err(refuse(
                            &format!("the app {} has no tasks", app.path.display()),
                            "list some, or leave `tasks` out to take all",
                        ));
                    }
                    Some(ids) => paths.extend(ids.iter().map(|id| folder.join(&app.path).join(id))),
                },
            }
        }
        let missing: Vec<_> = paths.iter().filter(|path| !path.exists()).map(|path| path.to_string_lossy()).collect();
        if !missing.is_empty() {
            return Err(refuse(
                &format!("there is no {}", missing.join(", ")),
                "paths start at the folder of this file",
            ));
        }
        if paths.is_empty() || file.agents.is_empty() || file.conditions.0.len() < 2 || file.repeats == 0 {
            return Err(refuse(
                "there is nothing to compare",
                "name `tasks` or `apps`, an agent, two conditions, and `repeats` above 0",
            ));
        }

        let template = |(name, template): &(String, Either<super::file::TemplateFile>)| match template {
            _ if name.trim().is_empty() => Err(refuse("a condition has no name", "give it one")),
            Either::Short(text) => Ok((name.clone(), text.clone())),
            Either::Long(template) => Ok((name.clone(), read_text(&folder.join(&template.file))?)),
        };
        let templates = file.conditions.0.iter().map(template).collect::<Result<_, _>>()?;
        let agents = file.agents.iter().map(|entry| agent(entry, folder)).collect::<Result<Vec<_>, _>>();
        let agents =
            agents.map_err(|problem| refuse(&problem, "an agent is a name, or a map with `agent` and `model`"))?;
        if agents.iter().enumerate().any(|(index, agent)| agents[..index].contains(agent)) {
            return Err(refuse("an agent is listed twice with the same model", "list it once, and raise `repeats`"));
        }
        let (Some(trial_limits), Some(run_limits)) = (file.limits.limits(), file.run_limits.limits()) else {
            return Err(refuse("a limit is not above 0", "leave it out to have none"));
        };
        let spending = Spending { trial_limits, run_limits, ..Spending::default() };
        Ok(Self { path: path.into(), paths, templates, agents, spending, file })
    }

    /// `tasks` are those at [`Experiment::paths`].
    pub fn design(self, tasks: &[Task]) -> Result<Design<'_>, Error> {
        let refuse = |problem: String, hint: &str| refusal(&self.path, &problem, hint);
        let mut names = HashSet::new();
        if let Some(twin) = tasks.iter().find(|task| !names.insert(&task.name)) {
            return Err(refuse(
                format!("two tasks are called {}", twin.name),
                "rename a folder, or set `name` in its [task]",
            ));
        }
        if let Some(unknown) = self.file.variables.keys().find(|name| !names.contains(name)) {
            return Err(refuse(
                format!("`variables` names {unknown}, which is none of the tasks"),
                "use the task's name",
            ));
        }
        let cells = tasks.len() * self.agents.len() * self.templates.len();
        if cells.saturating_mul(self.file.repeats as usize) > MAX_TRIALS {
            return Err(refuse(format!("it has more than {MAX_TRIALS} trials"), "lower `repeats`"));
        }
        let instructions = |task: &Task| {
            let variables = template::variables(task, self.file.variables.get(&task.name));
            let render = |(condition, text): &(String, String)| {
                let unset = |name| {
                    refuse(
                        format!("the condition {condition} uses `{name}`, which {} lacks", task.name),
                        &hint(name, &variables),
                    )
                };
                let instruction = template::render(text, &variables).map_err(unset)?;
                let empty = || {
                    refuse(
                        format!("the condition {condition} is empty"),
                        "for the task's own instruction, write \"{{ instruction }}\"",
                    )
                };
                Some(instruction).filter(|text| !text.trim().is_empty()).ok_or_else(empty)
            };
            self.templates.iter().map(render).collect()
        };
        Ok(Design {
            tasks,
            instructions: tasks.iter().map(instructions).collect::<Result<_, _>>()?,
            conditions: self.templates.into_iter().map(|(name, _)| name).collect(),
            agents: self.agents,
            repeats: self.file.repeats,
            seed: self.file.seed,
            spending: self.spending,
            note: self.file.note,
        })
    }
}

fn hint(name: &str, variables: &BTreeMap<String, String>) -> String {
    if name == "defect_files" {
        return "set `defect_files` in the task's [sealrun]".into();
    }
    format!("set it under `variables`; the task has {}", variables.keys().cloned().collect::<Vec<_>>().join(", "))
}

fn agent(entry: &Either<super::file::Agent>, folder: &Path) -> Result<(AgentSpec, Option<Model>), String> {
    let (name, model) = match entry {
        Either::Short(name) => (name, None),
        Either::Long(agent) => (&agent.agent, agent.model.as_ref()),
    };
    let agent = match name.parse().map_err(|known| format!("`{name}` is no agent; {known}"))? {
        AgentSpec::Script(file) => AgentSpec::Script(folder.join(file)),
        AgentSpec::Defined(file) => AgentSpec::Defined(folder.join(file)),
        other => other,
    };
    let model = model.map(|model| model.parse::<Model>().map_err(|error| error.to_string())).transpose()?;
    match (agent.uses_model(), &model) {
        (true, None) => Err(format!("the agent `{name}` needs a model")),
        (false, Some(_)) => Err(format!("the agent `{name}` uses no model")),
        _ => Ok((agent, model)),
    }
}

/// One trial of a design, by its indexes there.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub task: usize,
    pub agent: usize,
    pub condition: usize,
}

impl<'a> Design<'a> {
    pub fn trial_count(&self) -> usize {
        self.tasks.len() * self.agents.len() * self.conditions.len() * self.repeats as usize
    }

    /// Each repeat goes through all pairs of task and agent in a new order, and runs a pair's conditions side by side,
    /// so that a drift in a provider or the machine falls on all of them. The conditions take turns to go first.
    pub fn order(&self) -> impl Iterator<Item = Slot> {
        let tasks = self.tasks.len();
        let conditions = self.shuffled(self.conditions.len(), "conditions");
        (0..self.repeats as usize).flat_map(move |repeat| {
            let mut slots = Vec::new();
            for pair in self.shuffled(tasks * self.agents.len(), &repeat.to_string()) {
                let turn = conditions.iter().cycle().skip((pair + repeat) % conditions.len()).take(conditions.len());
                slots.extend(turn.map(|&condition| Slot { task: pair % tasks, agent: pair / tasks, condition }));
            }
            slots
        })
    }

    /// A hash orders alike in every release, which a library's shuffle need not.
    fn shuffled(&self, count: usize, salt: &str) -> Vec<usize> {
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_cached_key(|item| Sha256::digest(format!("{} {salt} {item}", self.seed)));
        order
    }

    pub(super) fn trials(&self) -> Result<Vec<PlannedTrial<'a>>, Error> {
        let bytes: usize = self.instructions.iter().flatten().map(String::len).sum();
        if bytes.saturating_mul(self.agents.len() * self.repeats as usize) > MAX_INSTRUCTION_MEBIBYTES << 20 {
            let message = format!("the instructions of all trials come to more than {MAX_INSTRUCTION_MEBIBYTES} MiB");
            return Err(Error::refused(message, "lower `repeats`"));
        }
        let trial = |slot: Slot| {
            let (agent, model) = &self.agents[slot.agent];
            PlannedTrial {
                model: model.clone(),
                condition: Some(self.conditions[slot.condition].clone()),
                instruction: Some(self.instructions[slot.task][slot.condition].clone()),
                ..PlannedTrial::new(&self.tasks[slot.task], agent.clone())
            }
        };
        Ok(self.order().map(trial).collect())
    }
}
