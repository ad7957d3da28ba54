//! The prompt, and the conversation that may come before it.

use std::path::PathBuf;

use super::Folder;
use crate::config::Config;
use crate::diagnostic::Location;
use crate::text;

pub(crate) fn read(folder: &Folder<'_>, file: &str) -> Option<String> {
    if !folder.require(file, "missing-instruction", "write what the agent is asked to do in that file") {
        return None;
    }
    let text = text::read(folder.home(file), file).map_err(|error| folder.problems.add(error)).ok()?;
    let prompt = without_canary(&text);
    if prompt.trim().is_empty() {
        let warning = Location::file(file).warning("empty-instruction", "the instruction is empty");
        folder.problems.add(warning.hint("write what the agent is asked to do"));
    }
    Some(prompt)
}

/// The `trajectory.json` that Harbor loads into an agent: the task's, or the first step's if there are steps.
pub(crate) fn prior_session(folder: &Folder<'_>, config: &Config) -> Option<PathBuf> {
    const FILE: &str = "trajectory.json";
    let step_names = config.steps.iter().filter_map(|step| step.name.as_deref());
    let mut files: Vec<String> = step_names.map(|name| format!("steps/{name}/{FILE}")).collect();
    files.push(FILE.into());
    let (loaded, ignored) = files.split_first()?;
    for file in ignored.iter().filter(|file| folder.has_file(file)) {
        let message = format!("{} is ignored, because only the first step continues a session", text::quote(file));
        folder.problems.add(Location::file(file).warning("ignored-file", message).hint("remove it"));
    }
    if !folder.has_file(loaded) {
        return None;
    }
    let message = "sealrun cannot load a session into an agent, so it refuses to run this task with a model";
    let warning = Location::file(loaded).warning("unsupported-feature", message);
    folder.problems.add(warning.hint("put what the agent must know in the instruction, and remove this file"));
    Some(folder.path(loaded))
}

/// A canary marks the file for those who filter training data, and is no part of the prompt.
fn without_canary(text: &str) -> String {
    let is_canary = |line: &&str| {
        let line = line.trim();
        let is_comment = line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->"));
        is_comment && line.to_ascii_lowercase().contains("canary")
    };
    text.split_inclusive('\n').skip_while(is_canary).skip_while(|line| line.trim().is_empty()).collect()
}
