//! `[[steps]]`.

use std::collections::{BTreeMap, HashSet};

use super::phases::{self, AgentConfig, VerifierConfig};
use super::tree::Table;
use super::value::Value;
use super::{Config, DeclaredArtifact, artifacts, environment};
use crate::diagnostic::Location;
use crate::model::Healthcheck;
use crate::steps::Strategy;

/// Each step holds a copy of what it inherits.
const MAX_STEPS: usize = 200;

pub(crate) struct StepConfig {
    /// `None` when it is absent or was refused.
    pub(crate) name: Option<String>,
    pub(crate) place: Location,
    pub(crate) agent: AgentConfig,
    pub(crate) verifier: VerifierConfig,
    pub(crate) healthcheck: Option<Healthcheck>,
    pub(crate) min_reward: BTreeMap<String, f64>,
    pub(crate) artifacts: Vec<DeclaredArtifact>,
}

impl StepConfig {
    /// The table that says whether its grader is separate: its own, or the task's.
    pub(crate) fn deciding<'a>(&'a self, task: &'a VerifierConfig) -> &'a VerifierConfig {
        if self.verifier.states_mode { &self.verifier } else { task }
    }
}

pub(super) fn strategy(root: &Table<'_>) -> Strategy {
    match root.read("multi_step_reward_strategy", |value| value.choice(&["mean", "final"])) {
        Some("final") => Strategy::Final,
        _ => Strategy::Mean,
    }
}

pub(super) fn read(root: &Table<'_>) -> Vec<StepConfig> {
    let (tables, mut taken) = (root.tables("steps"), HashSet::new());
    if let Some(extra) = tables.get(MAX_STEPS) {
        let error = extra.place().error("bad-value", format!("a task can have at most {MAX_STEPS} steps"));
        root.problems().add(error.hint("join some of them, or split the task"));
    }
    let read = |step: &Table<'_>| StepConfig {
        name: step.require("name", |value| name(value, &mut taken)),
        place: step.place(),
        agent: phases::agent(&step.table("agent")),
        verifier: phases::verifier(&step.table("verifier")),
        healthcheck: environment::healthcheck(&step.table("healthcheck")),
        min_reward: step.read("min_reward", min_reward).unwrap_or_default(),
        artifacts: artifacts::read(step),
    };
    let mut steps: Vec<_> = tables.iter().map(read).collect();
    steps.truncate(MAX_STEPS);
    steps
}

/// A cluster's session and a repository's proof each cover one attempt and one verdict.
pub(super) fn refuse_additions(config: &Config, root: &Table<'_>) {
    let additions = [(config.sealrun.cluster.is_some(), "[sealrun.cluster]"), (config.sealrun.names_app, "an `app`")];
    let Some((_, addition)) = additions.into_iter().find(|(is_there, _)| *is_there) else { return };
    if let Some(steps) = root.get("steps").filter(|_| !config.steps.is_empty()) {
        let error = steps.place().error("conflicting-keys", format!("a task with {addition} cannot have steps"));
        steps.report(error.hint("make a task of each step"));
    }
}

fn min_reward(value: &Value<'_>) -> Option<BTreeMap<String, f64>> {
    if !value.raw().is_table() {
        return Some([("reward".into(), value.number()?)].into());
    }
    Some(value.map()?.into_iter().filter_map(|(key, least)| Some((key.into(), least.number()?))).collect())
}

fn name(value: &Value<'_>, taken: &mut HashSet<String>) -> Option<String> {
    let name = value.text()?;
    let folded = name.to_lowercase();
    let stem = folded.split('.').next().unwrap_or_default();
    let is_device = matches!(
        stem.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'1'..=b'9'] | [b'l', b'p', b't', b'1'..=b'9']
    );
    let has_odd_character = name.contains(|c: char| c.is_control() || "/\\:*?\"<>|".contains(c));
    if name.len() > 255 || name.ends_with(['.', ' ']) || has_odd_character || is_device {
        return value.refuse("a folder name of at most 255 bytes that Linux, macOS and Windows all allow");
    }
    if taken.insert(folded) { Some(name) } else { value.refuse("unlike the other steps' names, in any letter case") }
}
