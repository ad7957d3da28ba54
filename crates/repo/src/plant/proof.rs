//! Making one task: write a draft, run its tests before and after the fix, then do so again with the final files.

use std::num::NonZeroUsize;
use std::path::Path;

use sealrun_app::REQUIRED_TESTS;
use sealrun_app::checkout::Checkout;
use sealrun_record::{FaultKind, Overrides};
use sealrun_runner::{Agent, AgentSpec, Engine, Error, Job, Observer, Work};
use sealrun_task::{APP_FILE, App};

use super::fix::Fix;
use super::folder::{Draft, Settings, relative};
use super::results::{Required, Results};
use super::{NotPlanted, endings, names, symptom};

/// The tests get this many times what they took with the fix, since graders share a machine with other trials.
const SLACK: f64 = 10.0;
const MIN_TEST_SECONDS: u64 = 60;

pub(super) struct Planter<'a> {
    pub(super) engine: &'a Engine,
    pub(super) observe: Observer<'a>,
    pub(super) checkout: &'a Checkout,
    pub(super) app: &'a App,
    /// The text of an app.toml that goes into the task's own folder.
    pub(super) own_app: Option<&'a str>,
    pub(super) test_seconds: u64,
    pub(super) parallel: NonZeroUsize,
}

/// How the task names its commits.
#[derive(Clone, Copy)]
pub(super) enum Naming<'a> {
    Commits,
    /// By its branch, which need not be written down if the folder is named for it.
    Branch(&'a str),
}

pub(super) struct Proved {
    pub(super) required: Required,
    pub(super) notes: Vec<String>,
}

impl Planter<'_> {
    pub(super) fn plant(&self, fix: &Fix, naming: Naming<'_>, dir: &Path) -> Result<Proved, NotPlanted> {
        let draft = Draft::beside(dir)?;
        self.own_app.map_or(Ok(()), |text| draft.write(APP_FILE, text))?;
        let app = if self.own_app.is_some() { APP_FILE.into() } else { relative(dir, &self.app.file) };
        let (start, fixed) = match naming {
            Naming::Commits => (fix.pair.start.as_str(), Some(fix.pair.fixed.as_str())),
            Naming::Branch(branch) => (branch, None),
        };
        let (files, origin) = (fix.files(), fix.pair.origin());
        let mut settings = Settings {
            app: &app,
            start: Some(start),
            fixed,
            files: &files,
            origin: &origin,
            test_seconds: self.test_seconds,
        };
        draft.write_settings(self.app, &settings)?;
        draft.write_grader()?;
        draft.write_edits(self.checkout, &fix.code, "solution/solve.sh", "The fix.")?;
        draft.write_edits(self.checkout, &fix.tests, "tests/restore.sh", "The tests as they are with the fix.")?;
        let required_file = format!("tests/{REQUIRED_TESTS}");
        draft.write(&required_file, "")?;
        draft.write("instruction.md", "Fix the bug.\n")?;

        let [before, after] = self.run(&draft, dir)?;
        names::check_output(fix, &before.output, &after.output)?;
        let mut required = Required::of(fix, &before, &after)?;
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is a time limit in seconds")]
        let seconds = ((after.seconds * SLACK) as u64).div_ceil(MIN_TEST_SECONDS).max(1) * MIN_TEST_SECONDS;
        settings.test_seconds = seconds.min(self.test_seconds);
        draft.write_settings(self.app, &settings)?;
        draft.write(&required_file, &required.text())?;
        for edit in
            fix.tests.iter().filter(|edit| !required.is_named() && !edit.new.contains(char::REPLACEMENT_CHARACTER))
        {
            if let Some((script, path)) =
                endings::reporting(&edit.change.path, &edit.new).zip(edit.change.path.to_str())
            {
                draft.write(&format!("tests/files/{path}"), &script)?;
            }
        }

        let [before, after] = self.run(&draft, dir)?;
        let flaky = required.confirm(&before, &after)?;
        draft.write(&required_file, &required.text())?;
        let tree = sealrun_app::visible_files(self.checkout, self.app, &fix.pair.start)?;
        draft.write("instruction.md", &symptom::instruction(self.app, &tree, fix, &required, [&before, &after]))?;
        let id = dir.file_name().unwrap_or_default().to_string_lossy();
        if self.app.prefix.as_ref().is_some_and(|prefix| start == format!("{prefix}/{id}")) {
            draft.write_settings(self.app, &Settings { start: None, ..settings })?;
        }
        draft.publish()?;
        self.keep_image(dir);

        let mut notes = Vec::new();
        if let Some(first) = flaky.first() {
            notes.push(format!(
                "{} tests gave another result the second time and are not required, such as {first}",
                flaky.len()
            ));
        }
        if !required.is_named() && !required.keep.iter().any(|test| test.starts_with(endings::ENDING)) {
            notes.push(
                "the output names no failing test, so only the exit code is graded, which code can \
                 fake; have the command print TAP, or write JUnit XML under /app"
                    .into(),
            );
        }
        Ok(Proved { required, notes })
    }

    /// Runs the grader on nothing, and on the fix.
    fn run(&self, draft: &Draft, dir: &Path) -> Result<[Results; 2], NotPlanted> {
        let loaded = sealrun_task::load(draft.path());
        let mut task = loaded.task.ok_or_else(|| {
            let problem = loaded.diagnostics.first().map(|problem| problem.message.as_str()).unwrap_or_default();
            NotPlanted::Rejected(format!("its files do not make a task: {problem}"))
        })?;
        task.name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let preparation =
            self.engine.prepare(&task, Overrides::default(), self.observe).map_err(|error| match error {
                Error::Refused { message, hint } => NotPlanted::Rejected(format!("{message}\nhint: {hint}")),
                other => other.into(),
            })?;
        if let Err(fault) = &preparation.ready {
            let mut fault = Box::new(fault.clone());
            fault.message = fault.message.replace(&*draft.path().to_string_lossy(), &task.name);
            return Err(if fault.kind == FaultKind::Unsealed {
                NotPlanted::Rejected(fault.message)
            } else {
                NotPlanted::Fault(fault)
            });
        }
        let agents = [("before", Agent::nop()), ("after", self.engine.agent(&AgentSpec::Reference, &task)?)];
        let folder = self.engine.temporary();
        let job = |(when, agent)| {
            let id = format!("{} {when}", task.name);
            Job { dir: folder.join(&id), id, task: &preparation, work: Work::Agent(agent) }
        };
        let jobs: Vec<_> = agents.iter().map(|(when, agent)| (when, agent)).map(job).collect();
        let trials = self.engine.execute(&jobs, self.parallel, self.observe);
        let results = Results::of(&trials[0]).and_then(|before| Ok([before, Results::of(&trials[1])?]));
        let _ = std::fs::remove_dir_all(folder);
        results
    }

    /// The image was filed under the draft's folder, and `gc` would take it for an orphan.
    fn keep_image(&self, dir: &Path) {
        if let Some(task) = sealrun_task::load(dir).task.filter(|task| task.repository().is_some()) {
            let _ = self.engine.app_image(&task, &sealrun_image::Options::default());
        }
    }
}
