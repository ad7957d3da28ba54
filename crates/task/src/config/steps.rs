//! `[[steps]]`: checked in full, though only what the folder check needs is kept.

use std::collections::HashSet;

use super::phases::{self, VerifierConfig};
use super::tree::Table;
use super::value::Value;
use super::{DeclaredArtifact, artifacts, environment};
use crate::model::Feature;

pub(crate) struct StepConfig {
    /// `None` when it is absent or was refused.
    pub(crate) name: Option<String>,
    pub(crate) verifier: VerifierConfig,
    pub(crate) artifacts: Vec<DeclaredArtifact>,
}

pub(super) fn read(root: &Table<'_>) -> Vec<StepConfig> {
    root.read("multi_step_reward_strategy", |value| value.choice(&["mean", "final"]));
    let mut taken = HashSet::new();
    let mut steps = Vec::new();
    for step in root.tables("steps") {
        if steps.is_empty() {
            root.problems().needs(Feature::Steps, &step.place());
        }
        phases::agent(&step.table("agent"));
        environment::healthcheck(&step.table("healthcheck"));
        if let Some(value) = step.get("min_reward") {
            if value.raw().is_table() {
                for (_, least) in value.map().unwrap_or_default() {
                    least.number();
                }
            } else {
                value.number();
            }
        }
        steps.push(StepConfig {
            name: step.require("name", |value| name(value, &mut taken)),
            verifier: phases::verifier(&step.table("verifier")),
            artifacts: artifacts::read(&step),
        });
    }
    steps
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
