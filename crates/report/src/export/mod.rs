//! A run as a Harbor job. A trial with no verdict becomes an exception with no reward, never a zero.

mod documents;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sealrun_record::{FORMAT, names};
use serde::Serialize;
use serde_json::Value;

use crate::private;
use crate::sources::{self, Options, Outcome, Trial, step_dir};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] sources::Error),
    #[error("{} is not a run: it has no run.json", .0.display())]
    NotARun(PathBuf),
    #[error("{} is not empty", .0.display())]
    Taken(PathBuf),
    #[error("{} is inside the run", .0.display())]
    Inside(PathBuf),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Source(error) => return error.hint(),
            Self::NotARun(_) => "name the folder that `sealrun run` wrote",
            Self::Taken(_) | Self::Inside(_) => "choose a new folder for --out, such as jobs/NAME",
            Self::Write { .. } => "check that you may write there, and that the disk has room; nothing was kept",
        };
        Some(hint.into())
    }
}

/// What `export --json` prints.
#[derive(Debug, Serialize)]
pub struct Export {
    pub format: u32,
    pub run: PathBuf,
    pub job: PathBuf,
    pub graded: usize,
    pub errored: usize,
    /// These are cancelled trials in the job.
    pub unfinished: usize,
    pub warnings: Vec<String>,
}

/// Writes the job into `out`, which must be new or empty.
pub fn export(run: &Path, out: &Path) -> Result<Export, Error> {
    if !run.join(names::MANIFEST).is_file() {
        return Err(Error::NotARun(run.into()));
    }
    let sources::Results { trials, mut warnings, .. } = sources::load(&[run.into()], &Options::default())?;
    let failed = |source| Error::Write { path: out.into(), source };
    let (absolute, real_run) = (std::path::absolute(out).map_err(failed)?, run.canonicalize().map_err(failed)?);
    if absolute.ancestors().find_map(|dir| dir.canonicalize().ok()).is_some_and(|dir| dir.starts_with(&real_run)) {
        return Err(Error::Inside(out.into()));
    }
    fs::create_dir_all(out).map_err(failed)?;
    let job = out.canonicalize().map_err(failed)?;
    if job.read_dir().map_err(failed)?.next().is_some() {
        return Err(Error::Taken(out.into()));
    }
    private::close_to_others(&job).map_err(failed)?;
    if let Err(source) = write_job(&job, &trials) {
        let _ = job.read_dir().map(|entries| entries.flatten().for_each(|entry| remove(&entry.path())));
        return Err(failed(source));
    }

    let count = |is: fn(&Trial) -> bool| trials.iter().filter(|trial| is(trial)).count();
    let differing = count(|trial| trial.score().is_some_and(|score| Some(score >= 1.0) != trial.passed()));
    if differing > 0 {
        warnings.push(format!(
            "Harbor shows only rewards, and for {differing} of these trials a pass is not a reward of 1"
        ));
    }
    if count(|trial| trial.condition.is_some()) > 0 {
        warnings.push("Harbor has no conditions, so each is shown as a dataset".into());
    }
    Ok(Export {
        format: FORMAT,
        run: run.into(),
        job: out.into(),
        graded: count(|trial| trial.score().is_some()),
        errored: count(|trial| matches!(trial.outcome, Outcome::Errored { .. })),
        unfinished: count(|trial| trial.outcome == Outcome::Unfinished),
        warnings,
    })
}

fn remove(path: &Path) {
    let _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
}

fn write_job(job: &Path, trials: &[Trial]) -> io::Result<()> {
    for trial in trials {
        let dir = job.join(documents::trial_name(trial));
        fs::create_dir(&dir)?;
        if let Some(from) = trial.dir.as_deref().filter(|_| trial.outcome != Outcome::Unfinished) {
            copy_outputs(from, &dir, trial)?;
            for (from, name) in trial.steps.iter().filter_map(|step| Some((step_dir(from, &step.name)?, &step.name))) {
                copy_outputs(&from, &dir.join("steps").join(name), trial)?;
            }
        }
        let result = documents::trial_result(trial, job);
        if let Some(text) = result["exception_info"]["exception_message"].as_str() {
            private::write(&dir.join("exception.txt"), &format!("{text}\n"))?;
        }
        write_json(&dir.join("config.json"), &result["config"])?;
        write_json(&dir.join("result.json"), &result)?;
    }
    write_json(&job.join("config.json"), &documents::job_config(trials, job))?;
    // Last, since this is what makes the folder a job.
    write_json(&job.join("result.json"), &documents::job_result(trials, job))
}

fn write_json(path: &Path, value: &Value) -> io::Result<()> {
    private::write(path, &format!("{value:#}\n"))
}

/// Puts the files of a trial, or of one step, where Harbor has them.
fn copy_outputs(from: &Path, to: &Path, trial: &Trial) -> io::Result<()> {
    let agent_log = if trial.model.is_some() { "agent/agent.log" } else { "agent/oracle.txt" };
    let places = [
        (names::VERDICT_FOLDER, "verifier"),
        (names::ARTIFACTS, "artifacts"),
        (names::GRADER_LOG, "verifier/test-stdout.txt"),
        (names::TRAJECTORY, "agent/trajectory.json"),
        (names::AGENT_LOG, agent_log),
        (names::SETUP_LOG, "trial.log"),
        (names::COLLECT_LOG, "collect.log"),
    ];
    places.into_iter().try_for_each(|(ours, theirs)| copy(&from.join(ours), &to.join(theirs)))
}

/// Copies plain files and folders. A run holds nothing else, unless someone has put it there.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        match from.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                fs::create_dir_all(&to)?;
                for entry in from.read_dir()? {
                    let name = entry?.file_name();
                    pending.push((from.join(&name), to.join(&name)));
                }
            }
            Ok(found) if found.is_file() => {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                // The grader may have left something of its own under the name of its log.
                remove(&to);
                fs::copy(&from, &to)?;
            }
            Err(error) if !crate::confined::is_absent(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
