//! Artifacts that overlap, or that would land on the grader's own files.

use std::path::{Component, Path, PathBuf};

use crate::config::{Config, DeclaredArtifact};
use crate::diagnostic::Problems;
use crate::model::Artifact;
use crate::text::quote_path;

pub(super) const ALWAYS_COLLECTED: &str = "/logs/artifacts";

/// A separate grader gets each artifact back at its source path, so none may touch these.
const RESERVED: [&str; 5] = ["/tests", "/logs/verifier", "/proc", "/sys", "/dev"];

/// Checks the artifacts of the task and of its steps, and returns the task's.
pub(crate) fn artifacts(config: &Config, problems: &Problems) -> Vec<Artifact> {
    let workdir = config.environment.workdir.as_deref();
    // A step's separate grader gets the task's artifacts too.
    let any_separate = config.steps.iter().any(|step| step.deciding(&config.verifier).separate == Some(true));
    check(&config.artifacts, workdir, any_separate.then_some(true).or(config.verifier.separate), problems);
    for step in &config.steps {
        check(&step.artifacts, workdir, step.deciding(&config.verifier).separate, problems);
    }
    settled(&config.artifacts, workdir)
}

/// With `.` spelled out, and without what is collected anyway.
pub(crate) fn settled(declared: &[DeclaredArtifact], workdir: Option<&str>) -> Vec<Artifact> {
    let mut artifacts: Vec<_> = declared.iter().map(|declared| declared.artifact.clone()).collect();
    for artifact in artifacts.iter_mut().filter(|artifact| artifact.source.is_empty()) {
        artifact.source = resolve(workdir, "").to_string_lossy().into_owned();
    }
    artifacts.retain(|it| {
        it.source != ALWAYS_COLLECTED || it.service.is_some() || it.destination.is_some() || !it.exclude.is_empty()
    });
    artifacts
}

fn check(declared: &[DeclaredArtifact], workdir: Option<&str>, separate: Option<bool>, problems: &Problems) {
    let mut earlier: Vec<(PathBuf, PathBuf)> = Vec::new();
    for DeclaredArtifact { artifact, place } in declared {
        let source = resolve(workdir, &artifact.source);
        if source.as_os_str().is_empty() {
            let error = place.error("bad-value", "the artifact `.` needs a known working directory");
            problems.add(error.hint("write its absolute path, or set `workdir` in [environment]"));
            continue;
        }
        if separate == Some(true)
            && let Some(reserved) = RESERVED.iter().find(|reserved| overlap(&source, Path::new(reserved)))
        {
            let message =
                format!("the artifact {} would let the agent write the grader's {reserved}", quote_path(&source));
            problems.add(place.error("unsafe-artifact", message).hint("name only the agent's work, such as \"/app\""));
            continue;
        }
        let kept_at = artifact.destination.as_ref().map_or_else(|| source.clone(), |path| Path::new("/").join(path));
        if let Some((other, _)) = earlier.iter().find(|other| overlap(&other.0, &source) || overlap(&other.1, &kept_at))
        {
            let message = format!("the artifact {} overlaps {}, which wins", quote_path(&source), quote_path(other));
            let hint = "keep one of the two, or give them paths that do not hold each other";
            problems.add(place.warning("overlapping-artifacts", message).hint(hint));
        }
        earlier.push((source, kept_at));
    }
}

/// The source as an absolute path, where task.toml states the working directory.
fn resolve(workdir: Option<&str>, source: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in Path::new(workdir.unwrap_or_default()).join(source).components() {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}

fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}
