//! The prompt.

use super::Folder;
use crate::diagnostic::Place;
use crate::text;

pub(crate) fn read(folder: &Folder<'_>, file: &str) -> Option<String> {
    if !folder.require(file, "missing-instruction", "write what the agent is asked to do in that file") {
        return None;
    }
    let text = text::read(folder.home(file), file).map_err(|error| folder.problems.add(error)).ok()?;
    let prompt = without_canary(&text);
    if prompt.trim().is_empty() {
        let warning = Place::file(file).warning("empty-instruction", "the instruction is empty");
        folder.problems.add(warning.hint("write what the agent is asked to do"));
    }
    Some(prompt)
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
