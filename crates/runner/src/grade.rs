//! Running the grader, and reading its verdict.

use std::io::Read;
use std::path::Path;

use sealrun_sandbox::{Budget, EntryKind, GraderSpec, Placement, Sandbox, User};
use sealrun_task::{GradingMode, MAX_VERDICT_FILE_BYTES, Task, Verdict, clean_script, may_hold_verdict, read_verdict};

use crate::fault::{During, Stop};
use crate::prepare::Setting;
use crate::record::{EndingKind, StepRecord, VERDICT_FOLDER};
use crate::workplace::{Log, Workplace};
use crate::{Engine, Error, Fault, FaultKind, Phase, Prepared, TrialRecord};

const VERDICT_FOLDER_BUDGET: Budget = Budget { bytes: 256 << 20, entries: 10_000 };
const MAX_SCRIPT_BYTES: u64 = 16 << 20;
pub(crate) const RETRY: &str = "mend the grader, then `sealrun regrade` the run; the agent need not run again";
const RERUN: &str = "mend the grader, then run the agent again; the namespace that it worked in is gone";

pub(crate) fn mode_name(task: &Task) -> &'static str {
    match task.grader.mode {
        _ if !task.steps.is_empty() => "steps",
        GradingMode::Shared => "shared",
        GradingMode::Separate { live: false, .. } => "separate",
        GradingMode::Separate { live: true, .. } => "live",
    }
}

/// Whether the grader can reach what the agent left running.
pub(crate) fn sees_processes(task: &Task) -> bool {
    !matches!(task.grader.mode, GradingMode::Separate { live: false, .. })
}

impl Engine {
    /// Starts the grader's sandbox, which comes up in the background. A shared one must wait until the agent is done.
    pub(crate) fn grader_workplace<'a>(
        &'a self,
        task: &Task,
        prepared: &'a Prepared,
        agent: Option<&mut Sandbox>,
    ) -> Result<Workplace<'a>, sealrun_sandbox::Error> {
        let setting = prepared.grader.as_ref().unwrap_or(&prepared.agent);
        let placement = match task.grader.mode {
            GradingMode::Shared => Placement::Inside(agent.expect("a shared grader has a sandbox to share")),
            GradingMode::Separate { live, .. } => {
                Placement::Apart { root: setting.root(), network_of: agent.filter(|_| live) }
            }
        };
        let tests = prepared.tests.as_ref().map(|tests| tests.dir.as_path());
        let outbound = crate::workplace::outbound([&task.grader.network]);
        let sandbox = self.backend_for(task).grader(GraderSpec {
            placement,
            tests,
            limits: setting.limits(),
            outbound,
            services: setting.services(),
        })?;
        Ok(Workplace::new(sandbox, setting, &self.cancel))
    }
}

pub(crate) struct Grading<'a> {
    pub(crate) task: &'a Task,
    pub(crate) prepared: &'a Prepared,
    /// As it was before the agent could edit `/etc/passwd`, if it existed then.
    pub(crate) user: Option<User>,
    pub(crate) log: &'a Log,
}

pub(crate) fn grade(
    grader: &mut Workplace<'_>,
    grading: Grading<'_>,
    record: &mut TrialRecord,
) -> Result<Verdict, Stop> {
    let Grading { task, prepared, user, log } = grading;
    grader.fence.log_in(&record.summary.dir);
    grader.set_network(&task.grader.network, Phase::Grade).during(Phase::Grade)?;
    // A copy of the agent's environment would start rivals to a live agent's servers, or wait for what setup starts.
    let stays_idle =
        |own: &Setting| own.environment == task.environment && (sees_processes(task) || task.setup.is_some());
    if prepared.grader.as_ref().is_some_and(|own| !stays_idle(own)) {
        grader.set_up(None, log, Phase::Grade)?;
    }
    let sandbox = &grader.sandbox;
    let user =
        user.map_or_else(|| sandbox.user(grader.setting.user(task.grader.user.as_ref())), Ok).during(Phase::Grade)?;
    sandbox.give_verdict_folder_to(&user).during(Phase::Grade)?;
    let tests = sandbox.tests().expect("a grader's sandbox has /tests");
    // A script that came in the grader's own image has not been staged.
    if let Some(script) = tests
        .read("test.sh", MAX_SCRIPT_BYTES)
        .filter(|script| prepared.tests.is_none() && (script.len() as u64) < MAX_SCRIPT_BYTES)
    {
        tests.write("test.sh", &clean_script(&script), 0o755).during(Phase::Grade)?;
    }
    let mut command =
        grader.command(grader.script_argv(tests, "test.sh", "/tests/test.sh"), user, Some(task.grader.timeout));
    command.env.extend(prepared.grader_env.clone());
    command.env.insert("SEALRUN_SEED".into(), record.seed.to_string());
    command.env.extend(task.step_name().map(|name| ("SEALRUN_STEP".into(), name.into())));
    // An agent that removed the working directory has failed the task, not broken the grader.
    if sandbox.files().make_dir(&command.workdir).is_err() {
        command.workdir = "/".into();
    }

    let ending = grader.sandbox.run(&command, &log.capture, grader.cancel);
    if let (Err(error @ sealrun_sandbox::Error::Launch { .. }), GradingMode::Shared) = (&ending, &task.grader.mode) {
        let hint = "check the script's first line; if changes.json shows that the agent broke its interpreter, \
            a separate grader would have failed it";
        return Err(Fault::new(Phase::Grade, FaultKind::Sandbox, error.to_string(), hint).into());
    }
    let ending = ending.during(Phase::Grade)?;
    let mut step = StepRecord::new(ending, grader.sandbox.ran_out_of_memory());
    let files = verdict_files(&grader.sandbox, &record.summary.dir.join(VERDICT_FOLDER)).during(Phase::Grade)?;
    step.output = log.capture.finish().during(Phase::Grade)?;
    let (ending, trouble) = (step.ending, step.trouble());
    record.grader_step = Some(step);
    record.summary.notes.extend(grader.fence.finish("the grader"));
    if grader.sandbox.stopped_the_agent() {
        record.summary.notes.push("what the agent left running reached its storage limit, and was killed".into());
    }

    let late_gap = grader.sandbox.late_gap();
    record
        .unenforced
        .extend(late_gap.filter(|gap| record.unenforced.iter().all(|known| known.protection != gap.protection)));
    let is_stale = grader.sandbox.saw_a_stale_copy().during(Phase::Grade)?;

    let hint = if task.cluster.is_some() { RERUN } else { RETRY };
    let fail = |kind, message: String| log.explain(Fault::new(Phase::Grade, kind, message, hint));
    match (ending, read_verdict(&files, &task.scoring)) {
        (EndingKind::TimedOut, _) => Err(fail(
            FaultKind::GraderTimeout,
            format!("the grader timed out after {} s", task.grader.timeout.as_secs_f64()),
        )),
        (EndingKind::StorageFull, _) => Err(fail(FaultKind::NoVerdict, "the grader reached its storage limit".into())),
        (_, Ok(verdict)) if is_stale && !verdict.passed => {
            let message = "the grader failed the trial on a copy of the agent's files that was not up to date";
            let hint = "grade in separate mode with `live = true`, or use the local or the docker back end";
            Err(log.explain(Fault::new(Phase::Grade, FaultKind::Sandbox, message, hint)))
        }
        (_, Ok(verdict)) => {
            record.summary.notes.extend(trouble.map(|trouble| format!("the grader {trouble}")));
            Ok(verdict)
        }
        (_, Err(error)) => {
            let kind = if error.is_missing() { FaultKind::NoVerdict } else { FaultKind::BadVerdict };
            Err(fail(kind, trouble.map_or_else(|| error.to_string(), |trouble| format!("{error}; it {trouble}"))))
        }
    }
}

/// Stores `/logs/verifier` in `copy`, and returns the files that may hold the verdict.
fn verdict_files(grader: &Sandbox, copy: &Path) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let name = |path: &Path| path.to_string_lossy().trim_start_matches('/').to_owned();
    let exported = grader.export_verdict_folder(copy, &|path| may_hold_verdict(&name(path)), VERDICT_FOLDER_BUDGET)?;
    if !exported.complete {
        let Budget { bytes, entries } = VERDICT_FOLDER_BUDGET;
        let message =
            format!("the JSON and XML files in /logs/verifier are over {} MiB or {entries} files", bytes >> 20);
        return Err(Error::refused(message, RETRY));
    }
    let mut files = Vec::new();
    for entry in exported.entries {
        let name = name(&entry.path.0);
        if matches!(entry.kind, EntryKind::File { .. } | EntryKind::HardLink { .. }) && may_hold_verdict(&name) {
            let (path, mut bytes) = (copy.join(entry.path.0.strip_prefix("/").unwrap_or(&entry.path.0)), Vec::new());
            let read = std::fs::File::open(&path)
                .and_then(|file| file.take(MAX_VERDICT_FILE_BYTES + 1).read_to_end(&mut bytes));
            read.map_err(Error::io("read", &path))?;
            files.push((name, bytes));
        }
    }
    Ok(files)
}
