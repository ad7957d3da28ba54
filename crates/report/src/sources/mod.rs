//! Reading results: runs, audits, Harbor jobs and tables.
//!
//! A trial with no verdict never gets a score, and no attempt is counted twice.

mod error;
mod exported;
mod files;
mod findings;
mod harbor;
mod identity;
mod plan;
mod runs;
mod steps;
mod table;
mod trial;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use error::Error;
use error::WHAT_IS_A_SOURCE;
pub(crate) use exported::Exported;
pub(crate) use files::natural;
pub use findings::Audit;
use sealrun_record::names::{AGENT_LOG, AUDIT, MANIFEST, RESULT, SETUP_LOG, TRIALS};
use sealrun_stats::Band;
use sealrun_task::reaches;
use serde::Deserialize;
use serde::de::IgnoredAny;
pub(crate) use steps::step_dir;
pub use trial::{ErrorKind, Origin, Outcome, Revision, Trial};

/// How far below a named folder results are looked for.
pub(crate) const MOST_DEPTH: usize = 4;
/// The signs of a task, or of a trial with no result yet. What lies there was written by someone else, and is no result.
pub(crate) const FOREIGN: [&str; 4] = ["task.toml", "trial.log", AGENT_LOG, SETUP_LOG];
/// The files that make a folder a source.
pub(crate) const RECORDS: [&str; 3] = [MANIFEST, AUDIT, RESULT];
const DAMAGED_HINT: &str = "if it is a trial's, delete it and run that trial again";
/// Past this, damaged results are only counted.
const MOST_DAMAGED_NAMED: usize = 10;

/// All that some sources hold. No trial is in it twice.
#[derive(Debug, Clone, Default)]
pub struct Results {
    pub sources: Vec<PathBuf>,
    /// As in [`Options`].
    pub pass_score: Option<f64>,
    pub trials: Vec<Trial>,
    pub audits: Vec<Audit>,
    /// The folders whose `result.json` cannot be read. Those that a run plans are also among its errored trials.
    pub damaged: Vec<PathBuf>,
    /// What was left out or assumed while reading.
    pub warnings: Vec<String>,
}

impl Results {
    /// The band that was asked for. Without one, it is that of `calibrate` if all trials are its, and else the usual.
    pub fn band(&self, asked: Option<Band>) -> Band {
        let mut bands = self.trials.iter().filter(|it| it.origin != Origin::Audit).map(|trial| trial.calibrated_for);
        let first = bands.next().flatten();
        let calibrated = first.filter(|_| bands.all(|band| band == first));
        asked.or(calibrated).unwrap_or_default()
    }

    /// Notes a result that cannot be read, so that the others still give a report. One from a later release stays an
    /// error, since so will the others be.
    fn unless_damaged<T>(&mut self, dir: &Path, read: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
        match read {
            Err(Error::Record(sealrun_record::Error::LaterFormat { .. })) | Ok(_) => read,
            Err(error) => {
                if self.damaged.len() < MOST_DAMAGED_NAMED {
                    self.warnings.push(format!("{error}; its trial has no verdict here"));
                }
                self.damaged.push(dir.into());
                Ok(None)
            }
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// The score at which a trial passes. Without it a run's own verdicts stand, and other trials pass at 1.
    pub pass_score: Option<f64>,
}

impl Options {
    /// For sources that do not say what passes. `None` if the score is off the scale that is then assumed.
    fn grade(self, score: f64) -> Option<Outcome> {
        let passed = reaches(score, self.pass_score.unwrap_or(1.0));
        let on_scale = self.pass_score.is_some() || (reaches(score, 0.0) && reaches(1.0, score));
        on_scale.then_some(Outcome::Graded { score, passed })
    }
}

/// Reads each path as whatever it is. Runs that are still going can be read.
pub fn load(paths: &[PathBuf], options: &Options) -> Result<Results, Error> {
    let mut search = Search::new(*options);
    for path in paths {
        let is_ours = RECORDS.contains(&files::name(path).as_str()) && path.is_file();
        if is_ours || path.metadata().map_err(Error::io(path))?.is_dir() {
            let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
            let folder = if is_ours { parent } else { path };
            if !search.folder(folder, 0)? {
                files::json::<IgnoredAny>(&folder.join(RESULT), DAMAGED_HINT)?;
                return Err(Error::invalid(folder, "there are no results in it", WHAT_IS_A_SOURCE));
            }
        } else if search.is_new(path) {
            search.table(path)?;
        }
    }
    Ok(search.finish(paths.to_vec()))
}

/// Reads the results for a history. `subject` is a task's folder, its name, or itself a source; the name is returned if
/// it gives one. With no source, `runs` and `jobs` are read, or else the working folder.
pub fn load_about(subject: &Path, paths: &[PathBuf], options: &Options) -> Result<(Results, Option<String>), Error> {
    let name = if subject.join("task.toml").is_file() {
        let folder = files::name(&subject.canonicalize().map_err(Error::io(subject))?);
        sealrun_task::load(subject).task.map_or(folder, |task| task.name)
    } else if subject.exists() {
        return Ok((load(&[&[subject.to_owned()], paths].concat(), options)?, None));
    } else {
        subject.to_string_lossy().into_owned()
    };
    let name = identity::composed(&name);
    if !paths.is_empty() {
        return Ok((load(paths, options)?, Some(name)));
    }
    let mut search = Search::new(*options);
    let usual: Vec<&Path> = ["runs", "jobs"].map(Path::new).into_iter().filter(|folder| folder.is_dir()).collect();
    let folders = if usual.is_empty() { vec![Path::new(".")] } else { usual };
    for folder in &folders {
        search.folder(folder, 0)?;
    }
    Ok((search.finish(folders.into_iter().map(PathBuf::from).collect()), Some(name)))
}

struct Search {
    options: Options,
    results: Results,
    /// The real paths of the sources that have been read.
    seen: HashSet<PathBuf>,
    /// Each table so far, and the hash of its bytes.
    tables: Vec<(PathBuf, u64)>,
}

/// Enough of a `result.json` to tell whose it is.
#[derive(Default, Deserialize)]
struct Signs {
    outcome: Option<IgnoredAny>,
    task_name: Option<IgnoredAny>,
    n_total_trials: Option<u64>,
}

impl Search {
    fn new(options: Options) -> Self {
        Self { options, results: Results::default(), seen: HashSet::new(), tables: Vec::new() }
    }

    fn finish(self, sources: Vec<PathBuf>) -> Results {
        let mut results = Results { sources, pass_score: self.options.pass_score, ..self.results };
        let tasks = results.trials.iter_mut().map(|trial| &mut trial.task);
        for task in tasks.chain(results.audits.iter_mut().map(|audit| &mut audit.record.task)) {
            *task = identity::composed(task);
        }
        identity::drop_repeats(&mut results);
        identity::name_versions(&mut results);
        identity::find_binary_checks(&mut results.trials);
        if results.damaged.len() > MOST_DAMAGED_NAMED {
            results.warnings.push(format!("in all, {} results cannot be read", results.damaged.len()));
        }
        results
    }

    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.into()))
    }

    fn table(&mut self, path: &Path) -> Result<(), Error> {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let bytes = files::read(path)?;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&bytes);
        // Rows have no identity, and two small batches can well come out the same.
        if let Some((twin, _)) = self.tables.iter().find(|(_, other)| *other == hash) {
            let (path, twin) = (path.display(), twin.display());
            self.results
                .warnings
                .push(format!("{path} is the same as {twin}; if it is a copy, its trials count twice"));
        }
        self.tables.push((path.into(), hash));
        table::read(path, &bytes, self.options, &mut self.results)
    }

    /// Returns whether there were results.
    fn folder(&mut self, folder: &Path, depth: usize) -> Result<bool, Error> {
        if !self.is_new(folder) {
            return Ok(depth == 0);
        }
        let (options, results) = (self.options, &mut self.results);
        let parent = folder.parent().unwrap_or(folder);
        if folder.join(MANIFEST).is_file() {
            return runs::read_run(folder, options, results).map(|()| true);
        } else if folder.join(AUDIT).is_file() {
            return runs::read_audit(folder, options, results).map(|()| true);
        } else if runs::is_audited_task(folder) {
            return runs::read_audited_task(folder, parent, options, results).map(|()| true);
        }
        let signs: Signs =
            results.unless_damaged(folder, files::json(&folder.join(RESULT), DAMAGED_HINT))?.unwrap_or_default();
        if let Some(planned) = signs.n_total_trials {
            return harbor::read_job(folder, planned, options, results).map(|()| true);
        } else if signs.task_name.is_some() {
            let trial = results.unless_damaged(folder, harbor::read_trial(folder, parent, options))?;
            results.trials.extend(trial);
            return Ok(true);
        } else if signs.outcome.is_some() {
            let owner = parent.parent().filter(|_| parent.ends_with(TRIALS)).unwrap_or(parent);
            let origin = if runs::is_audited_task(owner) { Origin::Audit } else { Origin::Run };
            let trial = results.unless_damaged(folder, runs::read_trial(folder, origin, owner, options))?;
            results.trials.extend(trial);
            return Ok(true);
        }
        let is_foreign = FOREIGN.iter().any(|it| folder.join(it).exists());
        let mut found = false;
        if depth < MOST_DEPTH && !is_foreign {
            for inner in files::folders(folder)? {
                found |= self.folder(&inner, depth + 1)?;
            }
        }
        Ok(found)
    }
}
