//! From a plan to the manifest that is stored with its run, and from that back to tasks and agents.

use std::collections::HashMap;
use std::path::Path;

use sealrun_record::names::MANIFEST;
use sealrun_record::{AgentChoice, Arm, Digests, FORMAT, Manifest, Model, Spending, slugs};
use sealrun_task::{Severity, Task};

use crate::{AgentSpec, Error, Plan, PlannedTrial, admit};

/// The run's agent where each arm has its own. No agent has this name.
const SEVERAL: &str = "several";

/// The manifest, and for each of its arms a trial that stands for it.
pub(crate) fn manifest_of<'a>(plan: &'a Plan<'_>) -> Result<(Manifest, Vec<&'a PlannedTrial<'a>>), Error> {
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
    let has_one_agent = firsts.iter().all(|trial| (&trial.agent, &trial.model) == (&first.agent, &first.model));
    let is_plain = has_one_agent
        && firsts.iter().all(|trial| trial.condition.is_none() && trial.instruction.is_none())
        && order.iter().copied().eq((0..firsts.len()).map(|arm| (arm, trials)));

    let names: Vec<String> = firsts.iter().map(|trial| arm_name(trial, has_one_agent)).collect();
    let arm = |(trial, slug): (&&PlannedTrial<'_>, String)| Arm {
        task: trial.task.name.clone(),
        slug,
        dir: trial.task.dir.clone(),
        agent: (!is_plain).then(|| agent_choice(trial)),
        condition: trial.condition.clone(),
        instruction: trial.instruction.clone(),
        digests: None,
    };
    let several = AgentChoice { name: SEVERAL.into(), script: None, definition: None, model: None };
    let prices = plan.spending.prices.as_deref().and_then(|file| std::path::absolute(file).ok());
    let manifest = Manifest {
        format: FORMAT,
        sealrun: env!("CARGO_PKG_VERSION").into(),
        created: jiff::Timestamp::now().to_string(),
        note: plan.note.clone(),
        agent: if is_plain { agent_choice(first) } else { several },
        trials,
        jobs: plan.parallel,
        overrides: plan.overrides,
        spending: Spending { prices, ..plan.spending.clone() },
        arms: firsts.iter().zip(slugs(names.iter().map(String::as_str))).map(arm).collect(),
        order: (!is_plain).then_some(order),
        stopped_after: None,
        regrade_of: None,
        extra: plan.extra.clone(),
        backend: None,
        location: None,
    };
    Ok((manifest, firsts))
}

fn agent_choice(trial: &PlannedTrial<'_>) -> AgentChoice {
    let (script, definition) = match &trial.agent {
        AgentSpec::Script(file) => (std::path::absolute(file).ok(), None),
        AgentSpec::Defined(file) => (None, std::path::absolute(file).ok()),
        _ => (None, None),
    };
    AgentChoice { name: trial.agent.to_string(), script, definition, model: trial.model.clone() }
}

fn arm_name(trial: &PlannedTrial<'_>, has_one_agent: bool) -> String {
    let mut parts = vec![trial.task.name.clone()];
    parts.extend(trial.condition.clone());
    if !has_one_agent {
        parts.push(trial.agent.to_string());
        parts.extend(trial.model.as_ref().map(|model| model.name.clone()));
    }
    parts.join("-")
}

pub(crate) fn agent_spec(choice: &AgentChoice, run: &Path) -> Result<AgentSpec, Error> {
    let file = choice.script.clone().map(AgentSpec::Script).or(choice.definition.clone().map(AgentSpec::Defined));
    file.map_or_else(|| choice.name.parse(), Ok)
        .map_err(|known| Error::refused(format!("{} names an unknown agent", run.join(MANIFEST).display()), known))
}

/// Each arm's task, as its folder has it now.
pub(crate) fn load_tasks(manifest: &Manifest) -> Result<Vec<Task>, Error> {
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
        admit(&task).map(|()| instruct(arm, task))
    };
    manifest.arms.iter().map(load).collect()
}

/// The task with the arm's own instruction, if it has one.
pub(crate) fn instruct(arm: &Arm, task: Task) -> Task {
    Task { instruction: arm.instruction.clone().unwrap_or(task.instruction), ..task }
}

/// Fixes the version of a task that a run measures, or refuses another one.
pub(crate) fn pin(arm: &mut Arm, now: &Digests, run: &Path) -> Result<(), Error> {
    let then = arm.digests.get_or_insert_with(|| now.clone());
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
        arm.task,
        run.display()
    );
    Err(Error::refused(message, "undo the change, start a new run, or `sealrun regrade` the finished trials"))
}
