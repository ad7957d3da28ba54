//! The files that a task declares as the agent's work: storing them, and handing them to a separate grader.

use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};
use sealrun_record::names::{ARTIFACTS, ARTIFACTS_INDEX};
use sealrun_record::{Artifacts, StoredArtifact};
use sealrun_sandbox::{Budget, Entry, EntryKind, Export, Exported, Files, Sandbox, User};
use sealrun_task::{Artifact, Task};

use crate::Error;

const ALWAYS: &str = "/logs/artifacts";
const ANCHOR: &str = ".sealrun-anchor";
const WRITABLE_BY_ALL: u32 = 0o777;
const STICKY: u32 = 0o1000;
const MAX_ENTRIES: usize = 500_000;
/// Beyond the agent's own storage limit, for files that came with the image.
const IMAGE_ALLOWANCE_BYTES: u64 = 4 << 30;

/// The artifacts to keep, each with its absolute source.
fn declared(task: &Task, workdir: &str) -> Vec<(PathBuf, Artifact)> {
    let always = Artifact { source: ALWAYS.into(), destination: None, exclude: Vec::new(), service: None };
    let all = task.artifacts.iter().cloned().chain([always]);
    all.map(|artifact| (Path::new(workdir).join(&artifact.source).components().collect(), artifact)).collect()
}

pub(crate) fn collect(
    sandbox: &Sandbox,
    task: &Task,
    workdir: &str,
    storage_bytes: u64,
    dir: &Path,
) -> Result<(), Error> {
    let declared = declared(task, workdir);
    let link_targets: Vec<PathBuf> = declared.iter().map(|(source, _)| source.clone()).collect();
    let mut budget = Budget { bytes: storage_bytes.saturating_add(IMAGE_ALLOWANCE_BYTES), entries: MAX_ENTRIES };
    let mut artifacts: Vec<StoredArtifact> = Vec::new();
    for (source, artifact) in declared {
        let mut destination = artifact.destination.map_or_else(|| source.components().skip(1).collect(), PathBuf::from);
        // The first keeps a place that two would share.
        if artifacts
            .iter()
            .any(|other| other.destination.starts_with(&destination) || destination.starts_with(&other.destination))
        {
            destination = PathBuf::from(format!("overlap-{}", artifacts.len())).join(destination);
        }
        let (patterns, copy) = (patterns(&artifact.exclude), dir.join(ARTIFACTS).join(&destination));
        let exclude = |path: &Path| is_excluded(&patterns, &source, path);
        let request = Export { source: &source, copy: &copy, exclude: &exclude, link_targets: &link_targets };
        let exported = match &artifact.service {
            Some(name) => crate::compose::in_service(sandbox, name, |service| service.export(&request, &mut budget))?
                .unwrap_or(Exported { complete: true, ..Exported::default() }),
            None => sandbox.export(&request, &mut budget)?,
        };
        artifacts.push(StoredArtifact {
            source,
            destination,
            exclude: artifact.exclude,
            service: artifact.service,
            exported,
        });
    }
    Ok(Artifacts { artifacts }.write(dir)?)
}

/// Whether these are the artifacts that the task now declares.
pub(crate) fn are_declared(index: &Artifacts, task: &Task, workdir: &str) -> bool {
    let declared = declared(task, workdir);
    declared
        .iter()
        .map(|(source, artifact)| (source, &artifact.exclude, &artifact.service))
        .eq(index.artifacts.iter().map(|stored| (&stored.source, &stored.exclude, &stored.service)))
}

pub(crate) fn notes(index: &Artifacts) -> Vec<String> {
    let note = |stored: &StoredArtifact| match &stored.exported.skipped[..] {
        _ if !stored.exported.complete => {
            Some(format!("the artifact {} is past the limit on files or size, and was cut", stored.source.display()))
        }
        [] if stored.exported.entries.is_empty() && stored.source != Path::new(ALWAYS) => {
            Some(format!("the artifact {} does not exist", stored.source.display()))
        }
        [] => None,
        [first, rest @ ..] => {
            let more = if rest.is_empty() { String::new() } else { format!(" ({ARTIFACTS_INDEX} lists more)") };
            Some(format!("{} was left out: {}{more}", first.path.0.display(), first.reason))
        }
    };
    index.artifacts.iter().filter_map(note).collect()
}

/// The separate grader that gets the artifacts.
pub(crate) struct Recipient<'a> {
    pub(crate) user: &'a User,
    pub(crate) agent_was_root: bool,
    pub(crate) has_entry_point: bool,
}

/// Makes each source in the grader's files what it was for the agent. Excluded paths stay as the image has them.
pub(crate) fn restore(
    index: &Artifacts,
    dir: &Path,
    files: &Files,
    grader: &Recipient<'_>,
) -> Result<(), sealrun_sandbox::Error> {
    // Outer ones first, so that an inner one's exclusions and contents have the last word.
    let mut ordered: Vec<&StoredArtifact> = index.artifacts.iter().collect();
    ordered.sort_by_key(|stored| &stored.source);
    for stored in ordered {
        restore_one(stored, &dir.join(ARTIFACTS).join(&stored.destination), files, grader)?;
    }
    // It fails if the agent made a file of it, which is for the grader to judge.
    let _ = files.make_dir(ALWAYS);
    Ok(())
}

fn restore_one(
    stored: &StoredArtifact,
    copy: &Path,
    files: &Files,
    grader: &Recipient<'_>,
) -> Result<(), sealrun_sandbox::Error> {
    let StoredArtifact { source, exclude, exported, .. } = stored;
    let top = exported.entries.iter().find(|entry| entry.path.0 == *source);
    let is_folder = top.is_some_and(|top| matches!(top.kind, EntryKind::Directory { .. }));

    // A server of the entry point's may be working in the folder, so that is emptied and not made anew. A file that is
    // spared keeps it in place.
    let anchor = (is_folder && grader.has_entry_point && files.is_folder(source)).then(|| source.join(ANCHOR));
    anchor.iter().try_for_each(|anchor| files.write(anchor, b"", 0o600))?;
    let patterns = patterns(exclude);
    files.remove_except(source, &|path| anchor.as_deref() == Some(path) || is_excluded(&patterns, source, path))?;
    anchor.iter().try_for_each(|anchor| files.remove(anchor))?;

    // A folder that is left holds excluded files, which a link in its place would swap for the agent's.
    let displaces = |path: &Path| !exclude.is_empty() && files.is_folder(path);
    let is_sound = |entry: &&Entry| match &entry.kind {
        EntryKind::Directory { .. } => true,
        EntryKind::HardLink { target } if displaces(&target.0) => false,
        _ => !displaces(&entry.path.0),
    };
    let mut entries: Vec<Entry> = exported.entries.iter().filter(is_sound).cloned().collect();

    // Harbor lets everyone write in an artifact's folder, or beside an artifact that is a file. That must not help
    // code which the grader runs as another user to replace what the agent could not.
    if let Some(folder) = entries.iter_mut().find(|entry| is_folder && entry.path.0 == *source) {
        let was_all_the_agents = exclude.is_empty() && (grader.agent_was_root || folder.uid != 0);
        if !was_all_the_agents && folder.mode & WRITABLE_BY_ALL != WRITABLE_BY_ALL {
            folder.mode |= STICKY;
        }
        folder.mode |= WRITABLE_BY_ALL;
    }
    files.restore(&entries, source, copy)?;
    if let Some(parent) = source.parent().filter(|_| top.is_some() && !is_folder && grader.user.uid != 0) {
        files.give(parent, grader.user)?;
    }
    Ok(())
}

/// What is left out, and what a pattern with `!` in front takes back.
fn patterns(exclude: &[String]) -> [GlobSet; 2] {
    let glob = |pattern: &String| {
        let pattern = pattern.strip_prefix('!').unwrap_or(pattern).trim_end_matches('/');
        Glob::new(pattern).or_else(|_| Glob::new(&globset::escape(pattern))).ok()
    };
    [false, true].map(|takes_back| {
        let own = exclude.iter().filter(|pattern| pattern.starts_with('!') == takes_back);
        GlobSet::new(own.filter_map(glob)).unwrap_or_else(|_| GlobSet::empty())
    })
}

/// As in `tar --exclude`, a pattern may match from any name in the path onwards, and `*` crosses slashes.
fn is_excluded([left_out, taken_back]: &[GlobSet; 2], source: &Path, path: &Path) -> bool {
    let Some(inner) = path.strip_prefix(source).ok().filter(|inner| !left_out.is_empty() && *inner != Path::new(""))
    else {
        return false;
    };
    let names: Vec<_> = inner.components().collect();
    let matches = |patterns: &GlobSet| {
        patterns.is_match(Path::new(".").join(inner))
            || (0..names.len()).any(|from| patterns.is_match(names[from..].iter().collect::<PathBuf>()))
    };
    matches(left_out) && !matches(taken_back)
}
