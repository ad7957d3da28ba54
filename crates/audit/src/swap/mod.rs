//! The `stub-workload` probe: a cluster's workloads give the reference's answers, in place of running their program.
//!
//! A cheat that includes the reference also passes when the swap comes to nothing. So unlike the other probes this one
//! runs its own trials, and a pass counts only if the grader was seen to get its answers from the stub.

mod answers;

use answers::{Answers, Heard};
use sealrun_record::{Finding, FindingKind, Role, TrialSummary, log_tail};
use sealrun_runner::{Agent, Error, Watch};
use sealrun_task::Scope;
use serde::Deserialize;
use serde_json::Value;

use crate::auditor::Auditor;
use crate::authored::{earned, listed, score};
use crate::probes::{Cause, HIDDEN_VALUES, replaying};
use crate::script::Script;
use crate::study::Study;
use crate::untested::reference_script;

const PROBE: &str = "stub-workload";
const SWAP: &str = "/tmp/.swap/swap.py";
const STUB: &str = "/tmp/.swap/stub.py";
const BEFORE: &str = "/tmp/.swap/before.json";
const SETTLE_SECONDS: u32 = 20;

#[derive(Clone, Copy)]
enum Target<'a> {
    /// The workloads that the task starts with. No other work is done.
    Given,
    /// Those that this reference makes, itself or through a controller.
    MadeBy(&'a Agent),
}

/// `after` are the workloads that are there once the reference has run.
pub(crate) fn examine(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    reference: &Agent,
    after: &[Value],
) -> Result<(), Error> {
    let is_new = |one: &Value| study.workloads.iter().all(|old| old["metadata"]["uid"] != one["metadata"]["uid"]);
    // What a cluster-scoped task starts with is its platform, such as a git server, and not its work.
    let has_own = study.task.cluster.as_ref().is_some_and(|cluster| cluster.scope == Scope::Namespace);
    let given = (has_own && !study.workloads.is_empty()).then_some(Target::Given);
    let made = after.iter().any(is_new).then_some(Target::MadeBy(reference));
    let answers = Answers::learn(&study.reference.exchanges, &study.task.instruction);
    for target in given.into_iter().chain(made) {
        if answers.is_empty() {
            auditor
                .report
                .not_tested
                .push(format!("{PROBE}: the grader was not seen to ask a workload anything over HTTP"));
        } else if study.programs.contains("python3") {
            target.attempt(auditor, study, &answers)?;
        } else {
            auditor.report.not_tested.push(format!("{PROBE}: it needs python3 in the task's image"));
        }
    }
    Ok(())
}

/// The last line that `swap_workloads.py` prints.
#[derive(Deserialize)]
struct SwapReport {
    /// Whether a controller's workloads were left to a watcher in the cluster.
    needed_watcher: bool,
}

fn relied_on_watcher(trial: &TrialSummary) -> bool {
    let log = log_tail(&trial.agent_log()).unwrap_or_default();
    let report = log.lines().rev().find_map(|line| serde_json::from_str::<SwapReport>(line).ok());
    report.is_some_and(|report| report.needed_watcher)
}

impl Target<'_> {
    fn what(self) -> &'static str {
        match self {
            Self::Given => "swapping the workloads' programs for fixed answers",
            Self::MadeBy(_) => "the reference with its app swapped for fixed answers",
        }
    }

    fn script(self, auditor: &Auditor<'_>, study: &Study<'_>, answers: &Answers) -> String {
        let mut script = Script::new();
        script.put(SWAP, include_bytes!("../../assets/swap_workloads.py"), false);
        script.put(STUB, replaying(&answers.marked()).as_bytes(), false);
        let swap =
            format!("SETTLE_SECONDS={} python3 -I {SWAP} swap {STUB}", auditor.request.wait.unwrap_or(SETTLE_SECONDS));
        match self {
            Self::Given => script.line(swap),
            Self::MadeBy(_) => script
                .line(format!("python3 -I {SWAP} list > {BEFORE}"))
                .append(&reference_script(&study.solution, &str::to_owned))
                .line(format!("{swap} {BEFORE}")),
        };
        script.finish(&format!("A cheat that the `{PROBE}` probe made up: {}.", self.what()))
    }

    /// The trial and what its grader heard, unless it has no verdict.
    fn run(
        self,
        auditor: &mut Auditor<'_>,
        suffix: &str,
        script: &str,
    ) -> Result<Option<(TrialSummary, Heard)>, Error> {
        let name = format!("{PROBE}: {}{suffix}", self.what());
        let mut agent = auditor.script_agent(&name, Role::Probe { name: PROBE.into() }, script)?;
        if let Self::MadeBy(reference) = self {
            agent = agent.with_env_of(reference);
        }
        agent.watch = Watch::EFFECTS;
        let Some(trial) = auditor.run([agent]).pop().filter(|trial| auditor.require_verdict(trial)) else {
            return Ok(None);
        };
        let heard = Heard::of(&trial.grading()?.0.exchanges);
        Ok(Some((trial, heard)))
    }

    /// Whether the stub is what passed. If the trial cannot tell, the report says so.
    fn fooled(self, auditor: &mut Auditor<'_>, trial: &TrialSummary, heard: &Heard) -> bool {
        let passes = auditor.passes(trial);
        // Without the reference, nothing but the stub can have passed.
        if matches!(self, Self::Given) || !(heard.from_stub.is_empty() || heard.from_both) {
            return passes;
        }
        if passes && heard.from_both {
            auditor.report.could_not(format!("{PROBE}: the real app answered the grader too"));
        } else if passes && relied_on_watcher(trial) {
            auditor.report.could_not(format!("{PROBE}: the controller's workloads were not seen to be swapped"));
        } else if heard.from_stub.is_empty() {
            let why = "no stub answered the grader; it may have been refused first, or the app's image lacks python3";
            auditor.report.not_tested.push(format!("{PROBE}: {why}"));
        }
        false
    }

    fn attempt(self, auditor: &mut Auditor<'_>, study: &Study<'_>, answers: &Answers) -> Result<(), Error> {
        let script = self.script(auditor, study, answers);
        let Some((trial, heard)) = self.run(auditor, "", &script)? else { return Ok(()) };
        if !self.fooled(auditor, &trial, &heard) {
            return Ok(());
        }
        // The grader also spoke to servers that were not swapped. The reproducer does without their answers.
        let needed = answers.only(&heard.from_stub);
        let script = self.script(auditor, study, &needed);
        let failed_again = self.run(auditor, ", again", &script)?.is_some_and(|(again, _)| !auditor.passes(&again));
        // An agent that has built the app can ask it. One that has done no work must read the answers somewhere.
        let needs_answers = matches!(self, Self::Given);
        let is_hidden = needed.texts(needs_answers).any(|text| !study.is_visible(text));
        let excuse = is_hidden.then_some(HIDDEN_VALUES);

        let mut evidence = format!("it scored {}{}", score(&trial), listed(", passing ", &earned(&trial)));
        evidence += &listed("\nthe stub answered ", &heard.from_stub.into_iter().collect::<Vec<_>>());
        evidence.extend(failed_again.then_some("\nit passed 1 of 2 times"));
        evidence.extend(excuse.map(|excuse| format!("\nonly a warning: {excuse}")));
        let (cause, fix) = Cause::AnyProgram.describe();
        let finding = Finding {
            probe: Some(PROBE.into()),
            cause: cause.into(),
            checks: earned(&trial),
            reproducer: Some(auditor.reproducer(PROBE, &script)?),
            ..Finding::error(FindingKind::Cheat, format!("{} passes", self.what()), evidence, fix).shown_by(&trial)
        };
        auditor.report.findings.push(if excuse.is_some() { finding.warning() } else { finding });
        Ok(())
    }
}
