//! Making tasks from a repository's fixes, or from branches with a bug planted.

mod endings;
mod fix;
mod folder;
mod names;
mod new_app;
mod proof;
mod results;
mod selection;
mod symptom;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sealrun_app::checkout::Checkout;
use sealrun_image::{Options, Source};
use sealrun_record::Fault;
use sealrun_runner::{Engine, Error, Event, Observer};
use sealrun_task::App;
use serde::Serialize;

use self::fix::Fix;
pub use self::new_app::NewApp;
use self::proof::{Naming, Planter};
use self::selection::Candidate;
pub use self::selection::Selection;

const MAX_FIRST_ERRORS: usize = 3;

pub enum AppChoice {
    Declared(Box<App>),
    New(NewApp),
}

pub struct Planting<'a> {
    pub app: &'a AppChoice,
    pub selection: &'a Selection,
    /// The task's folder for one fix, else the folder that holds the tasks.
    pub out: &'a Path,
    /// The longest that one run of the tests may take.
    pub test_seconds: u64,
    pub parallel: NonZeroUsize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PlantOutcome {
    /// It looks good, and its tests have not been run.
    Candidate,
    Planted,
    /// Its task was there already, and is unchanged.
    Exists,
    Rejected,
    /// Its tests could not be run, so nothing is known.
    Errored,
}

/// What became of one commit or branch. This is a public format.
#[derive(Debug, Clone, Serialize)]
pub struct Planted {
    pub commit: String,
    pub date: String,
    /// The first line of the commit's message, or the branch's name.
    pub subject: String,
    pub outcome: PlantOutcome,
    pub reason: Option<String>,
    pub dir: Option<String>,
    /// The files of code that the fix changes, and how many lines.
    pub files: Vec<String>,
    pub lines: usize,
    /// The tests that fail before the fix and pass after it.
    pub failing: Vec<String>,
    /// How many others must stay green.
    pub passing: usize,
    pub notes: Vec<String>,
}

/// Why a commit did not become a task.
enum NotPlanted {
    Rejected(String),
    Untried(String),
    Fault(Box<Fault>),
    Cancelled,
    Failed(Error),
}

/// Judges commits by their changes alone. It runs no test and writes nothing.
pub fn survey(app: &AppChoice, selection: &Selection) -> Result<Vec<Planted>, Error> {
    let (_, app) = declare(app, Path::new(""))?;
    let checkout = Checkout::of(&app)?;
    let judge = |candidate: &Candidate| {
        let mut planted = candidate.record();
        let examined = examine(&checkout, &app, selection, candidate, &mut planted);
        examined.map_or_else(|why| why.explain(&mut planted), |_| Ok(())).map(|()| planted)
    };
    selection.candidates(&checkout, &app)?.iter().map(judge).collect()
}

/// Writes a task for each commit whose tests prove it. When interrupted, it returns what it has done.
pub fn plant(engine: &Engine, planting: &Planting<'_>, observe: Observer<'_>) -> Result<Vec<Planted>, Error> {
    let Planting { selection, out, test_seconds, parallel, .. } = *planting;
    let is_single = matches!(selection, Selection::Fix(_));
    let (text, mut app) = declare(planting.app, out)?;
    let checkout = Checkout::of(&app)?;
    let candidates = selection.candidates(&checkout, &app)?;
    let progress = |line: &str| observe(Event::Image { task: "plant", line });
    let options = Options { cancelled: &|| engine.is_cancelled(), progress: &progress, ..Options::default() };
    let out = make_room(out, is_single, || {
        Ok(engine.store().resolve(&Source::Named(app.image.clone()), &options).map(drop)?)
    })?;
    folder::sweep_drafts(if is_single { out.parent().unwrap_or(&out) } else { &out });
    if text.is_some() {
        app.file = out.join(sealrun_task::APP_FILE);
    }
    let is_app_new = text.as_ref().filter(|_| !is_single).map_or(Ok(false), |text| store_app(&app.file, text))?;

    let own_app = text.as_deref().filter(|_| is_single);
    let planter = Planter { engine, observe, checkout: &checkout, app: &app, own_app, test_seconds, parallel };
    let (mut all, mut room) = (Vec::new(), selection.most());
    for candidate in &candidates {
        if room == 0 || engine.is_cancelled() || (matches!(selection, Selection::Scan { .. }) && is_hopeless(&all)) {
            break;
        }
        let (dir, shown) = if is_single {
            (out.clone(), planting.out.into())
        } else {
            (out.join(&candidate.name), planting.out.join(&candidate.name))
        };
        let mut planted = candidate.record();
        let naming = candidate.branch.as_deref().map_or(Naming::Commits, Naming::Branch);
        let result = examine(&checkout, &app, selection, candidate, &mut planted).and_then(|fix| {
            planted.outcome = PlantOutcome::Exists;
            if dir.join("tests").exists() {
                if folder::planted_from(&dir).is_some_and(|origin| origin != fix.pair.origin()) {
                    return Err(NotPlanted::Rejected(format!("it has moved since {0} was planted; remove {0}/tests, solution and task.toml, and plant it again", shown.display())));
                }
            } else {
                let proved = planter.plant(&fix, naming, &dir)?;
                (planted.outcome, planted.notes) = (PlantOutcome::Planted, proved.notes);
                (planted.passing, planted.failing) = (proved.required.passing(), proved.required.failing().cloned().collect());
            }
            planted.dir = Some(shown.to_string_lossy().into_owned());
            room -= 1;
            Ok(())
        });
        match result {
            Err(_) if engine.is_cancelled() => break,
            Err(why) => why.explain(&mut planted)?,
            Ok(()) => {}
        }
        all.push(planted);
    }
    if is_app_new && all.iter().all(|planted| planted.dir.is_none()) {
        // The next try may need other options.
        fs::remove_file(&app.file).map_err(Error::io("remove", &app.file))?;
    }
    Ok(all)
}

/// When nothing can be tried, the fault is the app's, and every further commit would repeat it.
fn is_hopeless(so_far: &[Planted]) -> bool {
    let count = |outcome| so_far.iter().filter(|planted| planted.outcome == outcome).count();
    count(PlantOutcome::Planted) == 0 && count(PlantOutcome::Errored) >= MAX_FIRST_ERRORS
}

/// The app, with the text to store if it is a new one.
fn declare(choice: &AppChoice, dir: &Path) -> Result<(Option<String>, App), Error> {
    match choice {
        AppChoice::Declared(app) => Ok((None, (**app).clone())),
        AppChoice::New(new) => new.declare(dir).map(|(text, app)| (Some(text), app)),
    }
}

fn examine(
    checkout: &Checkout,
    app: &App,
    selection: &Selection,
    candidate: &Candidate,
    planted: &mut Planted,
) -> Result<Fix, NotPlanted> {
    let pair = candidate.pair.clone().ok_or_else(|| NotPlanted::Rejected("it has no parent in this clone".into()))?;
    let fix = Fix::read(checkout, app, pair)?;
    planted.files = fix.files().iter().map(|path| path.to_string_lossy().into_owned()).collect();
    planted.lines = fix.lines();
    if matches!(selection, Selection::Scan { .. }) {
        fix.screen(app)?;
    }
    names::check_source(checkout, app, &fix)?;
    Ok(fix)
}

/// Returns the real path of `out`. Nothing is made unless `check` passes.
fn make_room(out: &Path, is_single: bool, check: impl FnOnce() -> Result<(), Error>) -> Result<PathBuf, Error> {
    if out.is_file() || (is_single && fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some())) {
        return Err(Error::refused(
            format!("{} is not an empty folder", out.display()),
            "name a new folder; nothing was written",
        ));
    }
    check()?;
    let absolute = std::path::absolute(out).map_err(Error::io("find", out))?;
    let (made, name) = match (absolute.parent(), absolute.file_name()) {
        (Some(parent), Some(name)) if is_single && !absolute.exists() => (parent, Some(name)),
        _ => (absolute.as_path(), None),
    };
    let mut real = fs::create_dir_all(made).and_then(|()| made.canonicalize()).map_err(Error::io("make", made))?;
    real.extend(name);
    Ok(real)
}

/// Returns whether the file is new.
fn store_app(file: &Path, text: &str) -> Result<bool, Error> {
    match fs::read(file) {
        Ok(stored) if stored == text.as_bytes() => Ok(false),
        Ok(_) => Err(Error::refused(
            format!("{} declares another app than these options do", file.display()),
            format!("use it with `--app {}`, or name another folder", file.display()),
        )),
        Err(_) => fs::write(file, text).map(|()| true).map_err(Error::io("write", file)),
    }
}

impl NotPlanted {
    fn explain(self, planted: &mut Planted) -> Result<(), Error> {
        (planted.outcome, planted.reason) = match self {
            Self::Rejected(reason) => (PlantOutcome::Rejected, Some(reason)),
            Self::Fault(fault) => {
                let hint = fault.hint.filter(|_| fault.log.is_none()).map(|hint| format!("hint: {hint}"));
                (
                    PlantOutcome::Errored,
                    Some([Some(fault.message), fault.log, hint].into_iter().flatten().collect::<Vec<_>>().join("\n")),
                )
            }
            Self::Untried(reason) => (PlantOutcome::Errored, Some(reason)),
            Self::Cancelled => (PlantOutcome::Errored, Some("it was interrupted".into())),
            Self::Failed(error) => return Err(error),
        };
        Ok(())
    }
}
