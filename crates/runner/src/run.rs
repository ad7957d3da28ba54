//! A run: its manifest, and starting, resuming and regrading it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sealrun_task::{Severity, Task};
use serde::{Deserialize, Serialize};

use crate::record::RESULT;
use crate::{Agent, AgentSpec, Digests, Engine, Error, FORMAT, Job, Observer, Outcome, Overrides, Preparation};
use crate::{RunFolder, TrialRecord, TrialSummary, Work, admit, store};

pub(crate) const MANIFEST: &str = "run.json";

pub struct RunRequest<'a> {
    pub tasks: &'a [Task],
    pub agent: AgentSpec,
    /// For each task.
    pub trials: u32,
    pub parallel: NonZeroUsize,
    pub overrides: Overrides,
    pub out: Option<&'a Path>,
}

/// What `run`, `resume` and `regrade` print with `--json`.
#[derive(Debug, Serialize)]
pub struct RunResult {
    pub format: u32,
    pub run: PathBuf,
    pub trials: Vec<TrialSummary>,
    /// Images that only stood in for those that the tasks name.
    pub stand_ins: Vec<String>,
    pub unenforced: Vec<sealrun_sandbox::Gap>,
}

/// `run.json`: all that is needed to finish the run. It is written before anything is built.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Manifest {
    format: u32,
    sealrun: String,
    created: String,
    agent: String,
    /// The script of a `script:` agent, as an absolute path.
    script: Option<PathBuf>,
    trials: u32,
    jobs: NonZeroUsize,
    #[serde(flatten)]
    overrides: Overrides,
    tasks: Vec<Planned>,
    /// The run whose trials this one grades again.
    regrade_of: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Planned {
    task: String,
    /// Its trials are `trials/SLUG-NUMBER`.
    slug: String,
    dir: PathBuf,
    /// The version that its trials run, once it has been prepared.
    digests: Option<Digests>,
}

impl Engine {
    pub fn run(&self, request: &RunRequest<'_>, observe: Observer<'_>) -> Result<RunResult, Error> {
        request.tasks.iter().try_for_each(admit)?;
        let agents =
            request.tasks.iter().map(|task| self.agent(&request.agent, task)).collect::<Result<Vec<_>, _>>()?;
        let slugs = store::slugs(request.tasks.iter().map(|task| task.name.as_str()));
        let plan = |(task, slug): (&Task, String)| Planned {
            task: task.name.clone(),
            slug,
            dir: task.dir.clone(),
            digests: None,
        };
        let manifest = Manifest {
            format: FORMAT,
            sealrun: env!("CARGO_PKG_VERSION").into(),
            created: jiff::Timestamp::now().to_string(),
            agent: request.agent.to_string(),
            script: if let AgentSpec::Script(file) = &request.agent { std::path::absolute(file).ok() } else { None },
            trials: request.trials,
            jobs: request.parallel,
            overrides: request.overrides,
            tasks: request.tasks.iter().zip(slugs).map(plan).collect(),
            regrade_of: None,
        };
        let folder = RunFolder::create(request.out, &RunFolder::dated(""))?;
        self.begin(&Run { folder, manifest, tasks: request.tasks, agents, retry_errored: false }, observe)
    }

    /// Runs the trials that have no result, or were cancelled. The tasks must be as they were.
    pub fn resume(
        &self,
        run: &Path,
        parallel: Option<NonZeroUsize>,
        retry_errored: bool,
        observe: Observer<'_>,
    ) -> Result<RunResult, Error> {
        let mut manifest = read_manifest(run)?;
        let folder = RunFolder::open(run)?;
        manifest.jobs = parallel.unwrap_or(manifest.jobs);
        let tasks = load_tasks(&manifest)?;
        let mut agents = Vec::new();
        if manifest.regrade_of.is_none() {
            let spec =
                manifest.script.clone().map_or_else(|| manifest.agent.parse(), |file| Ok(AgentSpec::Script(file)));
            let spec = spec.map_err(|known| {
                Error::refused(format!("{} names an unknown agent", run.join(MANIFEST).display()), known)
            })?;
            for task in &tasks {
                agents.push(Agent { name: manifest.agent.clone(), ..self.agent(&spec, task)? });
            }
        }
        self.complete(&Run { folder, manifest, tasks: &tasks, agents, retry_errored }, observe)
    }

    /// Grades a run's stored work with the tasks' present graders, into a new run. The old one is not changed.
    pub fn regrade(
        &self,
        run: &Path,
        out: Option<&Path>,
        parallel: Option<NonZeroUsize>,
        observe: Observer<'_>,
    ) -> Result<RunResult, Error> {
        let mut manifest = read_manifest(run)?;
        let _unchanging = RunFolder::open(run)?;
        let tasks = load_tasks(&manifest)?;
        let source = run.canonicalize().map_err(Error::io("find", run))?;
        let mut default = if run.file_name().is_some() { run.components().collect() } else { source.clone() };
        default.as_mut_os_string().push("-regraded");
        manifest.tasks.iter_mut().for_each(|planned| planned.digests = None);
        let (created, jobs) = (jiff::Timestamp::now().to_string(), parallel.unwrap_or(manifest.jobs));
        let manifest = Manifest { created, jobs, regrade_of: Some(source), ..manifest };
        let folder = RunFolder::create(out, &default)?;
        self.begin(&Run { folder, manifest, tasks: &tasks, agents: Vec::new(), retry_errored: false }, observe)
    }

    fn begin(&self, run: &Run<'_>, observe: Observer<'_>) -> Result<RunResult, Error> {
        let manifest = run.folder.path.join(MANIFEST);
        store::write_json(&manifest, &run.manifest)?;
        self.complete(run, observe).inspect_err(|_| {
            // Nothing ran, so the folder is free for the next try.
            let _ = std::fs::remove_file(&manifest).and_then(|()| std::fs::remove_dir(&run.folder.path));
        })
    }

    fn complete(&self, run: &Run<'_>, observe: Observer<'_>) -> Result<RunResult, Error> {
        let mut manifest = run.manifest.clone();
        let mut preparations: Vec<Preparation> = Vec::new();
        for (index, task) in run.tasks.iter().enumerate() {
            let preparation = match self.prepare(task, manifest.overrides, observe) {
                Err(error) if error.is_cancelled() => break,
                preparation => preparation?,
            };
            let agent = run.agents.get(index).map(|agent| agent.digest.clone()).unwrap_or_default();
            if preparation.ready.is_ok() {
                pin(&mut manifest.tasks[index], &Digests { agent, ..preparation.digests.clone() }, &run.folder.path)?;
            }
            preparations.push(preparation);
        }
        store::write_json(&run.folder.path.join(MANIFEST), &manifest)?;

        // Each place holds a trial's summary, or nothing while a job will give it one.
        let (mut places, mut jobs) = (Vec::new(), Vec::new());
        for (index, planned) in manifest.tasks.iter().enumerate() {
            for number in 1..=manifest.trials {
                let id = format!("{}-{number}", planned.slug);
                let dir = run.folder.path.join("trials").join(&id);
                let done =
                    finished(&dir)?.filter(|record| !(run.retry_errored && record.summary.outcome == Outcome::Errored));
                let work = match &manifest.regrade_of {
                    _ if done.is_some() => None,
                    Some(source) => {
                        finished(&source.join("trials").join(&id))?.map(|earlier| Work::Regrade(Box::new(earlier)))
                    }
                    None => run.agents.get(index).map(Work::Agent),
                };
                places.push(match (done, work.zip(preparations.get(index))) {
                    (Some(record), _) => Some(record.summary),
                    (None, None) => Some(TrialSummary::cancelled(&id, &planned.task, &manifest.agent, dir)),
                    (None, Some((work, task))) => {
                        jobs.push(Job { id, dir, task, work });
                        None
                    }
                });
            }
        }
        let mut fresh = self.execute(&jobs, manifest.jobs, observe).into_iter();
        let trials = places.into_iter().filter_map(|place| place.or_else(|| fresh.next())).collect();
        let ready = preparations.iter().filter_map(|preparation| preparation.ready.as_ref().ok());
        Ok(RunResult {
            format: FORMAT,
            run: run.folder.path.clone(),
            trials,
            stand_ins: distinct(ready.flat_map(crate::Prepared::stand_ins)),
            unenforced: distinct(preparations.iter().flat_map(|preparation| preparation.gaps.clone())),
        })
    }
}

struct Run<'a> {
    folder: RunFolder,
    manifest: Manifest,
    tasks: &'a [Task],
    /// One for each task, or none when regrading.
    agents: Vec<Agent>,
    retry_errored: bool,
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Fixes the version of a task that a run measures, or refuses another one.
fn pin(planned: &mut Planned, now: &Digests, run: &Path) -> Result<(), Error> {
    let then = planned.digests.get_or_insert_with(|| now.clone());
    let parts = [
        ("instruction", then.instruction != now.instruction),
        ("image", then.image != now.image),
        ("environment", then.environment != now.environment),
        ("grader", then.grader != now.grader),
        ("agent", then.agent != now.agent),
    ];
    let changed: Vec<&str> = parts.into_iter().filter(|(_, changed)| *changed).map(|(part, _)| part).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the {} of {} changed since {} began, and versions are never mixed",
        changed.join(" and "),
        planned.task,
        run.display()
    );
    Err(Error::refused(message, "undo the change, start a new run, or `sealrun regrade` the finished trials"))
}

/// The record of a trial that was graded or errored.
fn finished(dir: &Path) -> Result<Option<TrialRecord>, Error> {
    // A power cut can leave a renamed file empty.
    if dir.join(RESULT).metadata().map_or(true, |file| file.len() == 0) {
        return Ok(None);
    }
    Ok(Some(TrialRecord::read(dir)?).filter(|record| record.summary.outcome != Outcome::Cancelled))
}

fn read_manifest(run: &Path) -> Result<Manifest, Error> {
    if !run.join(MANIFEST).is_file() {
        return Err(Error::refused(
            format!("{} is not a run: it has no {MANIFEST}", run.display()),
            "name the folder that `sealrun run` wrote",
        ));
    }
    store::read_json(&run.join(MANIFEST))
}

fn load_tasks(manifest: &Manifest) -> Result<Vec<Task>, Error> {
    let load = |planned: &Planned| {
        let loaded = sealrun_task::load(&planned.dir);
        let task = loaded.task.ok_or_else(|| {
            let first = loaded.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error);
            let (dir, why) = (planned.dir.display(), first.map_or("", |error| &error.message));
            Error::refused(
                format!("the run's task {dir} no longer loads: {why}"),
                format!("see `sealrun check {dir}`; if it has moved, edit `dir` in {MANIFEST}"),
            )
        })?;
        admit(&task).map(|()| task)
    };
    manifest.tasks.iter().map(load).collect()
}
