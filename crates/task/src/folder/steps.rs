//! The folders in `steps/`. Each step becomes a task of its own, with what it inherits filled in.

use super::{Folder, image, instruction, solutions};
use crate::config::{Config, StepConfig};
use crate::diagnostic::Location;
use crate::load::{require_tests, script};
use crate::model::{AgentSettings, Grader, GradingMode, ImageSource, NamedSolution, Scoring, Task};
use crate::steps::Step;
use crate::text::quote;

/// What a step's folder holds.
pub(crate) struct StepFiles<'a> {
    config: &'a StepConfig,
    name: &'a str,
    instruction: Option<String>,
    own_image: Option<ImageSource>,
    reference: Option<std::path::PathBuf>,
    solutions: Vec<NamedSolution>,
    cheats: Vec<NamedSolution>,
}

pub(crate) fn read<'a>(folder: &Folder<'_>, config: &Config, step: &'a StepConfig) -> Option<StepFiles<'a>> {
    let name = step.name.as_deref()?;
    let inside = |path: &str| format!("steps/{name}/{path}");
    let tests = inside("tests");
    let own_image = (step.deciding(&config.verifier).separate != Some(false)).then(|| {
        image::own(folder, step.verifier.environment.as_ref(), &tests).or_else(|| {
            let inherited = image::own(folder, config.verifier.environment.as_ref(), "tests")?;
            if folder.has(&tests) {
                let message = format!("{} is ignored, because the task's grader has its own image", quote(&tests));
                let warning = Location::file(&tests).warning("ignored-file", message);
                folder
                    .problems
                    .add(warning.hint("give the step an image of its own, with a Dockerfile in that folder"));
            }
            Some(inherited)
        })
    });
    let own_image = own_image.flatten();
    require_tests(folder, config, &[&tests, "tests"], own_image.as_ref());
    Some(StepFiles {
        config: step,
        name,
        instruction: instruction::read(folder, &inside("instruction.md")),
        own_image,
        reference: solutions::reference(folder, &[&inside("solution"), "solution"], &script(config, "solve")),
        solutions: solutions::named(folder, &inside("solutions")),
        cheats: solutions::named(folder, &inside("cheats")),
    })
}

/// Warns of each folder that looks like a step, and is not run.
pub(crate) fn warn_of_unnamed(folder: &Folder<'_>, config: &Config) {
    // A version may leave out some of its task's steps.
    if folder.version.is_some_and(|version| version != folder.home("steps")) {
        return;
    }
    for name in crate::discover::sorted_names(&folder.path("steps")).unwrap_or_default() {
        let (name, is_named) =
            (name.to_string_lossy(), |name: &str| config.steps.iter().any(|step| step.name.as_deref() == Some(name)));
        let dir = format!("steps/{name}");
        if !is_named(&name) && folder.has(format!("{dir}/instruction.md")) {
            let warning = Location::file(&dir)
                .warning("ignored-file", format!("no step is named {}, so it is not run", quote(&name)));
            folder.problems.add(warning.hint("name it in a `[[steps]]` table of task.toml, or remove the folder"));
        }
    }
}

/// Gives a task its steps.
pub(crate) fn attach(folder: &Folder<'_>, config: &Config, task: Task, files: Vec<StepFiles<'_>>) -> Option<Task> {
    let names: Vec<&str> = files.iter().map(|step| step.name).collect();
    let any_is_shared = files.iter().any(|step| step.config.deciding(&config.verifier).separate == Some(false));
    let as_task = |step: StepFiles<'_>| {
        let StepConfig { agent, healthcheck, min_reward, .. } = step.config;
        let own = crate::lint::settled(&step.config.artifacts, config.environment.workdir.as_deref());
        let mut artifacts = task.artifacts.clone();
        artifacts.extend(own.into_iter().filter(|artifact| !task.artifacts.contains(artifact)));
        Some(Task {
            agent: AgentSettings {
                timeout: agent.timeout.or(task.agent.timeout),
                user: agent.user.clone().or_else(|| task.agent.user.clone()),
                network: agent.network.as_ref().map_or(&task.agent.network, |own| &own.network).clone(),
                ..task.agent.clone()
            },
            grader: grader(folder, config, &task, &step),
            scoring: scoring(&task.scoring, step.name, &names),
            step: Some(Step {
                name: step.name.into(),
                workdir: Some(folder.path(format!("steps/{}/workdir", step.name))).filter(|dir| dir.is_dir()),
                healthcheck: healthcheck.clone(),
                min_reward: min_reward.clone(),
                any_is_shared,
            }),
            instruction: step.instruction?,
            artifacts,
            reference: step.reference,
            solutions: step.solutions,
            cheats: step.cheats,
            ..task.clone()
        })
    };
    let steps: Vec<Task> = files.into_iter().map(as_task).collect::<Option<_>>()?;
    let grader = steps.last().map_or_else(|| task.grader.clone(), |last| last.grader.clone());
    let task = Task { grader, steps, ..task };
    let highest = task.scoring.range.1;
    if let Some(step) =
        config.steps.iter().find(|step| step.min_reward.get("reward").is_some_and(|least| *least > highest))
    {
        let warning = step
            .place
            .warning("unreachable-step", format!("no score reaches this `min_reward`: the highest is {highest}"));
        folder.problems.add(warning.hint("lower it, or widen `[sealrun] score_range`"));
    } else if let Some(name) = task.step_that_rewards_stopping() {
        let place = config.steps.iter().find(|step| step.name.as_deref() == Some(name)).map(|step| &step.place)?;
        let message = format!(
            "in Harbor, a trial that ends at step {} may get the score of a pass without the later steps",
            quote(name)
        );
        let hint = "sealrun then gives those the lowest score; to score alike, have the step's score fall when it misses `min_reward`";
        folder.problems.add(place.warning("stopping-pays", message).hint(hint));
    }
    Some(task)
}

fn grader(folder: &Folder<'_>, config: &Config, task: &Task, step: &StepFiles<'_>) -> Grader {
    let (own, inherited) = (&step.config.verifier, &config.verifier);
    let mode = if step.config.deciding(inherited).separate == Some(true) {
        let settings = own.environment.as_ref().or(inherited.environment.as_ref());
        image::separate(config, settings, &task.environment, step.own_image.clone())
    } else {
        GradingMode::Shared
    };
    let baseline = match &mode {
        GradingMode::Shared => &task.environment.network,
        GradingMode::Separate { environment, .. } => &environment.network,
    };
    let folders = [folder.path(format!("steps/{}/tests", step.name)), folder.path("tests")];
    let mut folders = folders.into_iter().filter(|dir| step.own_image.is_none() && dir.is_dir());
    let mut env = inherited.env.clone();
    env.0.extend(own.env.0.clone());
    Grader {
        tests: folders.next(),
        common_tests: folders.next(),
        // As in Harbor, a step's own default wins over the task's setting.
        timeout: own.timeout,
        user: own.user.clone().or_else(|| inherited.user.clone()),
        env,
        network: own.network.as_ref().or(inherited.network.as_ref()).map_or(baseline, |it| &it.network).clone(),
        collect: [&inherited.collect[..], &own.collect].concat(),
        mode,
    }
}

/// A check that is declared as `STEP/CHECK` is that step's, and any other is every step's.
fn scoring(all: &Scoring, step: &str, steps: &[&str]) -> Scoring {
    let own = |name: &String| match name.split_once('/') {
        Some((owner, check)) if steps.contains(&owner) => (owner == step).then(|| check.to_owned()),
        _ => Some(name.clone()),
    };
    let weights = all.weights.iter().filter_map(|(name, weight)| Some((own(name)?, *weight)));
    let axes = all.axes.iter().filter_map(|(axis, gated)| Some((own(axis)?, gated.iter().filter_map(own).collect())));
    Scoring { weights: weights.collect(), axes: axes.collect(), ..*all }
}
