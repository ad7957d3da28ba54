//! `artifacts`: the paths that are kept from the agent's sandbox.

use super::tree::Table;
use super::value::Value;
use crate::diagnostic::Location;
use crate::model::Artifact;

/// Overlaps are looked for pair by pair.
const MAX_ARTIFACTS: usize = 1000;

/// An artifact, and the line that declares it.
pub(crate) struct DeclaredArtifact {
    /// Its `source` is empty when it names the working directory itself.
    pub(crate) artifact: Artifact,
    pub(crate) place: Location,
}

pub(super) fn read(table: &Table<'_>) -> Vec<DeclaredArtifact> {
    let artifacts = table.read("artifacts", |value| {
        if value.raw().as_array().is_some_and(|items| items.len() > MAX_ARTIFACTS) {
            return value.refuse_with(&format!("a list of at most {MAX_ARTIFACTS} items"), "name their folder");
        }
        value.list(|item| Some(DeclaredArtifact { artifact: artifact(item)?, place: item.place() }))
    });
    artifacts.unwrap_or_default()
}

fn artifact(item: &Value<'_>) -> Option<Artifact> {
    if item.raw().is_str() {
        return Some(Artifact { source: source(item)?, destination: None, exclude: Vec::new(), service: None });
    }
    if !item.raw().is_table() {
        return item.wrong_type("a list of paths, or of tables with a `source`", None);
    }
    let table = item.table()?;
    let destination = table.read("destination", destination);
    let exclude = table.read("exclude", Value::strings).unwrap_or_default();
    let service = table.read("service", Value::text).filter(|service| service != "main");
    let source = table.require("source", source)?;
    if service.is_some() && !source.starts_with('/') {
        return table.get("source")?.refuse("an absolute path when `service` is not \"main\"");
    }
    Some(Artifact { source, destination, exclude, service })
}

fn source(value: &Value<'_>) -> Option<String> {
    let path = value.text()?;
    if path.split('/').any(|part| part == "..") { value.refuse("a path without `..`") } else { Some(tidy(&path)) }
}

fn destination(value: &Value<'_>) -> Option<String> {
    // Harbor takes an empty destination for none.
    let path = tidy(value.string().filter(|path| !path.is_empty())?);
    if path.is_empty() || path.starts_with('/') || path.contains('\\') || path.split('/').any(|part| part == "..") {
        value.refuse("a relative path with forward slashes and without `..`")
    } else if path == "manifest.json" {
        value.refuse_with("another name", "manifest.json lists the artifacts")
    } else {
        Some(path)
    }
}

/// Drops `.`, doubled slashes and a trailing one.
fn tidy(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}
