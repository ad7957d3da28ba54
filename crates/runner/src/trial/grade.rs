//! Starting the grader, running it, and reading its verdict.

use std::io::Read;
use std::path::Path;

use sealrun_record::names::{GRADER_LOG, VERDICT_FOLDER};
use sealrun_record::{Artifacts, EndingKind, Fault, FaultKind, NoteKind, Phase, ProcessRecord};
use sealrun_sandbox::{Budget, Command, EntryKind, GraderEnding, GraderSpec, Placement, Sandbox, User, VerdictAccess};
use sealrun_task::{GradingMode, MAX_VERDICT_FILE_BYTES, Task, Verdict, clean_script, may_hold_verdict, read_verdict};

use super::other_users::{leave_out_foreign, privileged_file, was_denied_the_folder};
use super::sandbox::outbound;
use super::study::Watcher;
use super::{Log, TaskSandbox, Trial, process_record, transcript};
use crate::blame::{Grading, Withheld};
use crate::stop::{During, Stop};
use crate::{Error, artifacts};

const VERDICT_FOLDER_BUDGET: Budget = Budget { bytes: 256 << 20, entries: 10_000 };
const MAX_SCRIPT_BYTES: u64 = 16 << 20;
const GRADER_STARTED: &str = "the grader has been started";

/// The files that may hold a verdict: their paths in `/logs/verifier`, and their contents.
type VerdictFiles = Vec<(String, Vec<u8>)>;

/// Whether the grader can reach what the agent left running.
pub(crate) fn sees_processes(task: &Task) -> bool {
    !matches!(task.grader.mode, GradingMode::Separate { live: false, .. })
}

impl Trial<'_> {
    /// Starts the grader's sandbox, unless it has been. It comes up in the background. A shared one must wait until the
    /// agent is done.
    pub(super) fn start_grader(&mut self) -> Result<(), sealrun_sandbox::Error> {
        if self.grader.is_some() {
            return Ok(());
        }
        let setting = self.prepared.grader.as_ref().unwrap_or(&self.prepared.agent);
        let agent = self.agent.as_mut().map(|place| &mut place.sandbox);
        let placement = match self.task.grader.mode {
            GradingMode::Shared => Placement::Inside(agent.expect("a shared grader has a sandbox to share")),
            GradingMode::Separate { live, .. } => {
                Placement::Apart { root: setting.root(), network_of: agent.filter(|_| live) }
            }
        };
        let sandbox = self.engine.backend_for(self.task).grader(GraderSpec {
            placement,
            tests: self.prepared.tests.as_ref().map(|tests| tests.dir.as_path()),
            limits: setting.limits(),
            outbound: outbound([&self.task.grader.network]),
            services: setting.services(),
        })?;
        self.grader = Some(TaskSandbox::new(sandbox, setting, &self.engine.cancel));
        Ok(())
    }

    /// Ends the grader with all that it started, so that the agent's sandbox can be used again.
    pub(super) fn dismiss_grader(&mut self) {
        if let Some(grader) = self.grader.take() {
            grader.sandbox.dismiss();
        }
    }

    /// Grades the work that has been collected.
    pub(super) fn run_grader(&mut self) -> Grading {
        self.recording.record.grader_process = None;
        let mut ignores_setuid = false;
        let result = self.hand_over_work().and_then(|(user, log)| {
            let sandbox = &self.grader.as_ref().expect(GRADER_STARTED).sandbox;
            ignores_setuid = user.as_ref().is_some_and(|user| sandbox.ignores_setuid(user));
            self.watch_grader(user, &log)
        });
        let has_failed = result.as_ref().is_ok_and(|verdict| !verdict.passed);
        let dir = &self.recording.dir;
        let withheld = if !has_failed {
            None
        } else if self.verdict_access == VerdictAccess::GraderOnly && was_denied_the_folder(dir) {
            Some(Withheld::VerdictFolder)
        } else {
            ignores_setuid.then(|| privileged_file(dir)).flatten().map(Withheld::Setuid)
        };
        let process = self.recording.record.grader_process.as_ref();
        let ran_out_of_memory = process.is_some_and(|it| it.out_of_memory);
        Grading { result, ran_out_of_memory, is_forewarned: false, withheld }
    }

    /// Sets the grader's sandbox up, with the agent's work in it. Returns the grader's log, and its user as that was
    /// before the agent's work, if it existed.
    fn hand_over_work(&mut self) -> Result<(Option<User>, Log), Stop> {
        self.start_grader().during(Phase::Grade)?;
        let task = self.task;
        let dir = &self.recording.dir;
        let grader = self.grader.as_mut().expect(GRADER_STARTED);
        if let Some(session) = &mut self.cluster {
            session.let_grader_in(grader).during(Phase::Collect)?;
        }
        let mut stored = Artifacts::read(dir).during(Phase::Collect)?;
        if transcript::exists_in(dir) {
            stored.artifacts.retain(|artifact| artifact.source != Path::new(transcript::PATH));
        }
        self.recording.record.summary.notes.add_all(NoteKind::Collect, artifacts::notes(&stored));
        let log = self.recording.log(GRADER_LOG, Phase::Grade)?;
        grader.allowlist.log_in(dir);
        grader.set_network(&task.grader.network, Phase::Grade).during(Phase::Grade)?;
        let named = task.grader.user.as_ref();
        let user = if task.grader.mode == GradingMode::Shared {
            self.grader_users.get(grader.setting.user(named)).cloned()
        } else {
            let user = grader.user(named).during(Phase::Grade)?;
            let recipient = artifacts::Recipient {
                user: &user,
                agent_was_root: self.prepared.agent.is_root(task.agent.user.as_ref()),
                has_entry_point: grader.has_entry_point(),
            };
            grader.set_up_for_grader(task, &log, |grader| {
                artifacts::restore(&stored, dir, grader.sandbox.files(), &recipient).during(Phase::Collect)
            })?;
            Some(user)
        };
        transcript::hand_over(dir, grader.sandbox.files()).during(Phase::Collect)?;
        self.recording.end_phase(Phase::Collect);
        Ok((user, log))
    }

    fn watch_grader(&mut self, user: Option<User>, log: &Log) -> Result<Verdict, Stop> {
        let mut command = self.prepare_tests(user)?;
        let sandbox = &mut self.grader.as_mut().expect(GRADER_STARTED).sandbox;
        let watcher = Watcher::start(sandbox, self.watch, &mut command).during(Phase::Grade)?;
        let verdict = self.run_tests(&command, log);
        if let Some(watcher) = watcher {
            let sandbox = &self.grader.as_ref().expect(GRADER_STARTED).sandbox;
            watcher.finish(sandbox, &self.recording.dir).during(Phase::Record)?;
        }
        self.recording.end_phase(Phase::Grade);
        verdict
    }

    fn run_tests(&mut self, command: &Command, log: &Log) -> Result<Verdict, Stop> {
        let grader = self.grader.as_mut().expect(GRADER_STARTED);
        let GraderEnding { ending, foreign } = grader
            .sandbox
            .run_grader(command, self.verdict_access, &log.capture, grader.cancel)
            .during(Phase::Grade)?;
        let mut process = process_record(ending, grader.sandbox.ran_out_of_memory());
        let mut files =
            verdict_files(&grader.sandbox, &self.recording.dir.join(VERDICT_FOLDER)).during(Phase::Grade)?;
        process.output = log.capture.finish().during(Phase::Record)?;

        let record = &mut self.recording.record;
        record.grader_process = Some(process.clone());
        record.summary.notes.add_all(NoteKind::Network, grader.allowlist.finish("the grader"));
        if grader.sandbox.stopped_the_agent() {
            let note = "what the agent left running reached its storage limit, and was killed";
            record.summary.notes.add(NoteKind::Sandbox, note);
        }
        if let Some(gap) = grader.sandbox.late_gap()
            && record.unenforced.iter().all(|known| known.protection != gap.protection)
        {
            record.unenforced.push(gap);
        }
        let is_stale = grader.sandbox.saw_a_stale_copy().during(Phase::Grade)?;

        if let Some(files) = files.as_mut().filter(|_| process.ending != EndingKind::TimedOut) {
            leave_out_foreign(files, &foreign, &self.task.scoring).map_err(|fault| log.explain(fault))?;
        }
        let verdict = self.read_verdict(&process, files.as_ref()).map_err(|fault| log.explain(fault))?;
        if is_stale && !verdict.passed {
            let message = "the grader failed the trial on a copy of the agent's files that was not up to date";
            let hint = "grade in separate mode with `live = true`, or use the local or the docker back end";
            return Err(log.explain(Fault::new(Phase::Grade, FaultKind::Unsupported, message, hint)));
        }
        self.recording.notes().add_all(NoteKind::Grader, process.trouble().map(|how| format!("the grader {how}")));
        Ok(verdict)
    }

    /// Gets the grader's sandbox ready, and returns the command that runs `test.sh`.
    fn prepare_tests(&mut self, user: Option<User>) -> Result<Command, Stop> {
        let (task, prepared) = (self.task, self.prepared);
        let grader = self.grader.as_mut().expect(GRADER_STARTED);
        let user = user.map_or_else(|| grader.user(task.grader.user.as_ref()), Ok).during(Phase::Grade)?;
        let sandbox = &grader.sandbox;
        sandbox.give_verdict_folder_to(&user).during(Phase::Grade)?;
        let tests = sandbox.tests().expect("a grader's sandbox has /tests");
        // A script that came in the grader's own image has not been staged.
        if prepared.tests.is_none()
            && let Some(script) = tests.read("test.sh", MAX_SCRIPT_BYTES)
            && (script.len() as u64) < MAX_SCRIPT_BYTES
        {
            tests.write("test.sh", &clean_script(&script), 0o755).during(Phase::Grade)?;
        }
        let argv = grader.script_argv(tests, "test.sh", "/tests/test.sh");
        let mut command = grader.command(argv, user, Some(task.grader.timeout));
        command.env.extend(prepared.grader_env.clone());
        command.env.insert("SEALRUN_SEED".into(), self.recording.record.seed.to_string());
        command.env.extend(task.step_name().map(|name| ("SEALRUN_STEP".into(), name.into())));
        // An agent that removed the working directory has failed the task, not broken the grader.
        if sandbox.files().make_dir(&command.workdir).is_err() {
            command.workdir = "/".into();
            command.env.insert("PWD".into(), "/".into());
        }
        Ok(command)
    }

    /// `files` is `None` if they were too large to take.
    fn read_verdict(&self, process: &ProcessRecord, files: Option<&VerdictFiles>) -> Result<Verdict, Fault> {
        let hint = if self.task.cluster.is_some() {
            "mend the grader, then run the agent again; the namespace that it worked in is gone"
        } else if self.progress.goes_on {
            "mend the grader, then run the agent again; it never got the later steps"
        } else {
            "mend the grader, then `sealrun regrade` the run; the agent need not run again"
        };
        let fault = |kind, message: String| Fault::new(Phase::Grade, kind, message, hint);
        match (process.ending, files) {
            (EndingKind::TimedOut, _) => {
                let seconds = self.task.grader.timeout.as_secs_f64();
                Err(fault(FaultKind::GraderTimeout, format!("the grader timed out after {seconds} s")))
            }
            (EndingKind::StorageFull, _) => {
                Err(fault(FaultKind::NoVerdict, "the grader reached its storage limit".into()))
            }
            (_, None) => {
                let (mebibytes, entries) = (VERDICT_FOLDER_BUDGET.bytes >> 20, VERDICT_FOLDER_BUDGET.entries);
                let message =
                    format!("the JSON and XML files in /logs/verifier are over {mebibytes} MiB or {entries} files");
                Err(fault(FaultKind::BadVerdict, message))
            }
            (_, Some(files)) => read_verdict(files, &self.task.scoring).map_err(|error| {
                let kind = if error.is_missing() { FaultKind::NoVerdict } else { FaultKind::BadVerdict };
                fault(kind, process.trouble().map_or_else(|| error.to_string(), |how| format!("{error}; it {how}")))
            }),
        }
    }
}

/// Stores `/logs/verifier` in `copy`, and returns the files that may hold the verdict, unless they are too large.
fn verdict_files(grader: &Sandbox, copy: &Path) -> Result<Option<VerdictFiles>, Error> {
    let name = |path: &Path| path.to_string_lossy().trim_start_matches('/').to_owned();
    let exported = grader.export_verdict_folder(copy, &|path| may_hold_verdict(&name(path)), VERDICT_FOLDER_BUDGET)?;
    if !exported.complete {
        return Ok(None);
    }
    let mut files = Vec::new();
    for entry in exported.entries {
        let name = name(&entry.path.0);
        if matches!(entry.kind, EntryKind::File { .. } | EntryKind::HardLink { .. }) && may_hold_verdict(&name) {
            let path = copy.join(entry.path.0.strip_prefix("/").unwrap_or(&entry.path.0));
            let mut bytes = Vec::new();
            let read = std::fs::File::open(&path)
                .and_then(|file| file.take(MAX_VERDICT_FILE_BYTES + 1).read_to_end(&mut bytes));
            read.map_err(Error::io("read", &path))?;
            files.push((name, bytes));
        }
    }
    Ok(Some(files))
}
