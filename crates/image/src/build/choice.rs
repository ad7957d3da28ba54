//! Chooses the builder for a Dockerfile: the usual one, unless it lacks some [`Syntax`] that the second one knows.

use std::collections::BTreeMap;
use std::{fmt, fs};

use super::context::Context;
use super::dockerfile::Dockerfile;
use super::syntax::{EXAMPLE_FILE, Syntax};
use super::{Inputs, Tool};
use crate::error::{At, Error, Result};
use crate::home::create_private;
use crate::job::{Job, Options};
use crate::store::Store;

/// Why one builder cannot build a Dockerfile.
#[derive(Debug)]
pub enum Obstacle {
    Lacks { builder: &'static str, syntax: Vec<Syntax> },
    Unavailable { builder: &'static str, reason: String },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lacks { builder, syntax } => {
                let names: Vec<String> = syntax.iter().map(Syntax::to_string).collect();
                write!(f, "this {builder} does not know {}", names.join(", "))
            }
            Self::Unavailable { builder, reason } => write!(f, "{builder} cannot take its place: {reason}"),
        }
    }
}

/// Returns the builder, and the obstacles if none knows all that the Dockerfile seems to use.
///
/// The usual builder then still gets its chance, since the syntax may be in quotes or in a stage that is not needed.
pub(super) fn choose<'a>(store: &'a Store, inputs: &Inputs, job: &Job) -> Result<(Tool<'a>, Vec<Obstacle>)> {
    let usual = store.builder.as_deref().map_or(Tool::Buildah, Tool::Other);
    let Some(first_obstacle) = obstacle(store, usual, inputs, job)? else { return Ok((usual, Vec::new())) };
    let Some(second) = store.second_builder.as_deref().map(Tool::Other) else {
        return Ok((usual, vec![first_obstacle]));
    };
    let second_obstacle = match obstacle(store, second, inputs, job) {
        Ok(None) => {
            job.say(&format!("building with {}, since {first_obstacle}", second.name()));
            return Ok((second, Vec::new()));
        }
        Ok(Some(obstacle)) => obstacle,
        Err(Error::Elsewhere { message, .. }) => Obstacle::Unavailable { builder: second.name(), reason: message },
        Err(other) => return Err(other),
    };
    Ok((usual, vec![first_obstacle, second_obstacle]))
}

fn obstacle(store: &Store, tool: Tool, inputs: &Inputs, job: &Job) -> Result<Option<Obstacle>> {
    let can_build = |text| {
        job.pass_on(|options| {
            let quiet = Job::start(&Options { progress: &|_| {}, ..*options });
            can_build_example(store, tool, text, inputs, &quiet)
        })
    };
    let mut lacking = Vec::new();
    for syntax in &inputs.dockerfile.syntax {
        if !can_build(syntax.example())? && can_build(syntax.control())? {
            lacking.push(*syntax);
        }
    }
    Ok((!lacking.is_empty()).then_some(Obstacle::Lacks { builder: tool.name(), syntax: lacking }))
}

/// An example that needs a shell is built on the first base of the real Dockerfile.
fn can_build_example(store: &Store, tool: Tool, text: &str, real: &Inputs, job: &Job) -> Result<bool> {
    let scratch = store.home.temp_dir()?;
    let folder = scratch.path();
    let file = folder.join("Dockerfile");
    for (path, text) in [(&file, text), (&folder.join(EXAMPLE_FILE), "")] {
        create_private(path.parent().unwrap_or(folder))?;
        fs::write(path, text).at("write", path)?;
    }
    let arguments = &BTreeMap::new();
    let dockerfile = Dockerfile::read(&file, arguments)?;
    let Some(bases) = dockerfile.images().map(|_| real.bases.first().cloned()).collect() else { return Ok(false) };
    let context = Context::open(folder, &file)?;
    match tool.build(store, &Inputs { arguments, target: None, folder, dockerfile, context, bases }, job) {
        Ok(_) => Ok(true),
        Err(Error::Build { .. }) => Ok(false),
        Err(other) => Err(other),
    }
}
