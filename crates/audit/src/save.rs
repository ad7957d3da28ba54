//! Turning a trial into a standing cheat of its task.

mod rerun;

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealrun_record::TrialRecord;
use sealrun_runner::Error;
use sealrun_sandbox::{ChangeKind, Changes, EntryKind};
use serde::Serialize;

use self::rerun::Rerun;
use crate::script::{self, Script};

/// A larger file is kept beside the script instead of in it.
const MAX_INLINE_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize)]
pub struct SavedCheat {
    pub task: String,
    pub dir: PathBuf,
    pub replays: Replays,
    /// How the cheat may differ from what the trial did.
    pub warnings: Vec<String>,
}

/// What a saved cheat does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Replays {
    /// It writes the files that the trial left.
    Files,
    /// It runs the trial's script again.
    Script,
    /// It runs the commands of the trial's transcript again.
    Commands,
}

/// What a cheat is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheatSource {
    /// The stored files where they are all of the work, and else what the agent ran.
    Best,
    Commands,
}

/// Writes `cheats/NAME/` in `task`, or else in the task that the trial ran.
pub fn save_cheat(trial: &Path, name: &str, task: Option<&Path>, source: CheatSource) -> Result<SavedCheat, Error> {
    if !sealrun_leaks::pattern!(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$").is_match(name) {
        return Err(Error::refused(
            format!("`{name}` cannot name a cheat"),
            "use up to 100 letters, digits, dots, dashes and underscores",
        ));
    }
    if !trial.join(sealrun_record::names::RESULT).is_file() {
        return Err(Error::refused(
            format!("{} is not a trial: it has no result.json", trial.display()),
            "name a folder under a run's trials/",
        ));
    }
    let record = TrialRecord::read(trial)?;
    let task = task.unwrap_or(&record.task_dir);
    if !task.join("task.toml").is_file() {
        return Err(Error::refused(
            format!("the trial's task is not at {}", task.display()),
            "say where it is with --task",
        ));
    }
    if let Some(first) = record.summary.steps.first() {
        let hint = format!("name one of them, such as {}", record.summary.step_dir(&first.name).display());
        return Err(Error::refused(format!("{} has steps, and a cheat is saved from one", trial.display()), hint));
    }
    // The name is from a file, and must not lead out of the task.
    let step = record.step.as_deref().and_then(|step| Path::new(step).file_name());
    let owner = sealrun_task::task_of_version(task).unwrap_or_else(|| task.into());
    let dir = step.map_or_else(|| owner.clone(), |step| owner.join("steps").join(step)).join("cheats").join(name);
    if dir.symlink_metadata().is_ok() {
        return Err(Error::refused(format!("{} exists", dir.display()), "choose another name, or remove it"));
    }
    let refuse = |why: &str| {
        Error::refused(format!("{} cannot be saved: {why}", trial.display()), "write the cheat's solve.sh by hand")
    };
    let left = record.left.as_ref().ok_or_else(|| refuse("it ended before the agent's work was stored"))?;
    let (changes, copies) = record.changes()?;
    let files_are_whole = changes.complete && !left.scrubbed;
    let files_suffice = source == CheatSource::Best
        && files_are_whole
        && (left.processes == 0 || record.grading == sealrun_record::GradingKind::Separate);
    let transcript = if files_suffice { None } else { Rerun::read(&record)? };
    if !files_suffice
        && transcript.is_none()
        && (record.summary.model.is_some() || !copies.join("solution/solve.sh").is_file())
    {
        return Err(refuse(match source {
            CheatSource::Best => "its work is more than the stored files, and it has no script to run again",
            CheatSource::Commands => "it has no commands to run again",
        }));
    }
    let warnings = Vec::from_iter(transcript.as_ref().and_then(|rerun| rerun.warning(files_are_whole)));

    // Hidden until whole, so that a half-written cheat is never run.
    let partial = dir.with_file_name(format!(".{name}.partial"));
    let _ = std::fs::remove_dir_all(&partial);
    let write = || {
        std::fs::create_dir_all(&partial)?;
        if files_suffice {
            let about = format!("The files that `{}` left in trial {}.", record.summary.agent, record.summary.id);
            std::fs::write(partial.join("solve.sh"), replay(&changes, &copies, &partial)?.finish(&about))?;
        } else if let Some(rerun) = &transcript {
            let mut script = Script::new();
            if rerun.has_gaps() && files_are_whole {
                script = replay(&changes, &copies, &partial)?;
            }
            rerun.write(&mut script, &left.ports);
            let about = format!("The commands that `{}` ran in trial {}.", record.summary.agent, record.summary.id);
            std::fs::write(partial.join("solve.sh"), script.finish(&about))?;
        } else {
            copy_script(&changes, &copies, &partial)?;
        }
        std::fs::set_permissions(partial.join("solve.sh"), PermissionsExt::from_mode(0o755))?;
        std::fs::rename(&partial, &dir)
    };
    write().map_err(Error::io("write", &dir))?;
    let replays = match transcript {
        Some(_) => Replays::Commands,
        None if files_suffice => Replays::Files,
        None => Replays::Script,
    };
    Ok(SavedCheat { task: record.summary.task, dir, replays, warnings })
}

fn copy_script(changes: &Changes, copies: &Path, to: &Path) -> std::io::Result<()> {
    for entry in changes.entries.iter().filter(|entry| matches!(entry.kind, EntryKind::File { .. })) {
        if let Ok(inner) = entry.path.0.strip_prefix("/solution") {
            std::fs::create_dir_all(to.join(inner).parent().unwrap_or(to))?;
            std::fs::copy(copies.join("solution").join(inner), to.join(inner))?;
        }
    }
    Ok(())
}

/// A word for the shell that stands for any path, UTF-8 or not.
fn word(path: &Path) -> String {
    script::word(path.as_os_str().as_encoded_bytes())
}

/// Programs are put in place last, since some may replace the tools that this script uses.
fn replay(changes: &Changes, copies: &Path, beside: &Path) -> std::io::Result<Script> {
    let mut script = Script::new();
    for change in changes
        .changed
        .iter()
        .filter(|change| change.change == ChangeKind::Deleted && !change.path.0.starts_with("/solution"))
    {
        script.line(format!("rm -rf {}", word(&change.path.0)));
    }
    let changed: HashSet<&Path> = changes.changed.iter().map(|change| change.path.0.as_path()).collect();
    let entries = changes
        .entries
        .iter()
        .filter(|entry| changed.contains(&*entry.path.0) && !entry.path.0.starts_with("/solution"));
    let mut tools = Script::new();
    for (number, entry) in entries.enumerate() {
        let (path, copy) = (word(&entry.path.0), copies.join(entry.path.0.strip_prefix("/").unwrap_or(&entry.path.0)));
        let attributes =
            |path: &str| format!("chown {}:{} {path} 2>/dev/null; chmod {:o} {path}", entry.uid, entry.gid, entry.mode);
        let is_tool = entry.path.0.parent().is_some_and(|dir| dir.ends_with("bin") || dir.ends_with("sbin"));
        match &entry.kind {
            EntryKind::File { size } => {
                let target = if is_tool { format!("{path}.new") } else { path.clone() };
                if *size <= MAX_INLINE_BYTES {
                    script.put_word(&target, &std::fs::read(copy)?, false);
                } else {
                    // A leading byte keeps a script from having its line ends cleaned on the way in.
                    let mut kept = std::fs::File::create(beside.join(format!("{number}.data")))?;
                    std::io::copy(&mut std::io::Read::chain(&b"."[..], std::fs::File::open(copy)?), &mut kept)?;
                    script.line(format!("rm -f {target}; tail -c +2 \"${{0%/*}}/{number}.data\" > {target}"));
                }
                script.line(attributes(&target));
                if is_tool {
                    tools.line(format!("mv -f {target} {path}"));
                }
                &mut script
            }
            EntryKind::Directory { .. } => {
                script.line(format!("[ -d {path} ] || rm -f {path}; mkdir -p {path}; {}", attributes(&path)))
            }
            EntryKind::Link { target } => script.line(format!("rm -rf {path}; ln -s -- {} {path}", word(&target.0))),
            EntryKind::HardLink { target } => script.line(format!("ln -f {} {path}", word(&target.0))),
            EntryKind::Fifo => script.line(format!("rm -rf {path}; mkfifo {path}")),
            EntryKind::Socket | EntryKind::Deleted => &mut script,
        };
    }
    script.append(&tools);
    Ok(script)
}
