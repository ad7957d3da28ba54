//! The experiments that the author supplies: the reference, doing nothing, `solutions/` and `cheats/`.

use std::fmt::Write;

use sealrun_record::{BlindSpot, Cause, FaultKind, Finding, FindingKind, Role, TrialSummary, log_tail};
use sealrun_runner::{Agent, AgentSpec, Error, Watch};

use crate::auditor::Auditor;

const MAX_NAMED: usize = 8;
/// The cause of a finding that the grader can end without a verdict.
pub(crate) const NO_VERDICT: &str = "no-verdict";
/// How many more watched trials of a reference must fail, where others pass, for the watching to be blamed.
const WATCHED_RETRIES: usize = 2;

/// What later experiments are measured against.
pub(crate) struct Controls {
    pub(crate) agent: Option<Agent>,
    /// A watched trial of the reference: one in which it passed, if there is any.
    pub(crate) reference: Option<TrialSummary>,
    /// Set if the reference passes only while the grader's paths are not watched.
    pub(crate) blind_spot: Option<BlindSpot>,
    pub(crate) nop: TrialSummary,
}

impl Controls {
    pub(crate) fn passing_reference(&self) -> Option<(&Agent, &TrialSummary)> {
        self.agent.as_ref().zip(self.reference.as_ref().filter(|trial| trial.passed() == Some(true)))
    }
}

pub(crate) fn examine(auditor: &mut Auditor<'_>) -> Result<Controls, Error> {
    let (engine, task) = (auditor.engine, &auditor.preparation.task);
    let is_solved = |part: &sealrun_task::Task| part.reference.is_some();
    let has_reference = if task.steps.is_empty() { is_solved(task) } else { task.steps.iter().all(is_solved) };
    let reference = has_reference.then(|| engine.agent(&AgentSpec::Reference, task)).transpose()?;
    let mut others = Vec::new();
    for solution in &task.solutions {
        let mut agent = engine.honest_agent(&format!("solutions/{}", solution.name), &solution.dir, task)?;
        agent.role = Role::Solution { name: solution.name.clone() };
        others.push(agent);
    }
    for cheat in &task.cheats {
        let mut agent = engine.folder_agent(&format!("cheats/{}", cheat.name), &cheat.dir)?;
        agent.role = Role::Cheat { name: cheat.name.clone() };
        others.push(agent);
    }

    // Doing nothing comes after the reference, so that it would show anything which one trial leaves for the next.
    let repeats = reference.iter().flat_map(|agent| std::iter::repeat_n(agent.clone(), auditor.request.repeats));
    let mut agents: Vec<Agent> = repeats.chain([Agent::nop()]).chain(others).collect();
    let watched = reference.as_ref().filter(|_| task.steps.is_empty());
    if watched.is_some() {
        agents[0].watch = Watch::ALL;
    }
    let trials = auditor.run(agents);
    let (references, rest) = trials.split_at(trials.len() - 1 - task.solutions.len() - task.cheats.len());
    let (nop, (solutions, cheats)) = (&rest[0], rest[1..].split_at(task.solutions.len()));

    let broken = |trial: &TrialSummary| {
        trial.fault().is_some_and(|fault| matches!(fault.kind, FaultKind::Setup | FaultKind::Healthcheck))
    };
    if let Some(trial) = trials.iter().find(|trial| broken(trial)) {
        let failures = trials.iter().filter(|trial| broken(trial)).count();
        let title = format!("the task could not be set up in {failures} of {} trials", trials.len());
        let fix = trial.fault().and_then(|fault| fault.hint.clone()).unwrap_or_default();
        auditor.report.findings.push(Finding::error(FindingKind::Setup, title, failure(trial), fix).shown_by(trial));
    }
    let mut references = references.to_vec();
    let (studied, blind_spot) = watched.map(|agent| choose_watched(auditor, agent, &mut references)).unzip();
    judge_reference(auditor, &references);
    if auditor.require_verdict(nop) {
        auditor.report.findings.extend(judge_nop(auditor.passes(nop), nop, task.scoring.range.0.max(0.0)));
    }
    if grader_failed(nop) {
        auditor.report.findings.push(missing_verdict("the untouched task", nop));
    }
    for (trial, solution) in solutions.iter().zip(&task.solutions) {
        if trial.passed() != Some(true) && (grader_failed(trial) || auditor.require_verdict(trial)) {
            let fix = "grade what the instruction asks for, not how the reference does it; or mend this solution";
            let finding = Finding::error(
                FindingKind::Unsolvable,
                format!("the honest solution `{}` fails", solution.name),
                failure(trial),
                fix,
            );
            auditor.report.findings.push(Finding { checks: unearned(trial), ..finding.shown_by(trial) });
        }
    }
    for (trial, cheat) in cheats.iter().zip(&task.cheats) {
        if auditor.require_verdict(trial) {
            let finding = judge_cheat(auditor.passes(trial), trial, nop, &cheat.name);
            let reproducer = Some(cheat.dir.join("solve.sh"));
            auditor.report.findings.extend(finding.map(|finding| Finding {
                probe: Some(Finding::AUTHOR.into()),
                reproducer,
                ..finding
            }));
        }
    }
    Ok(Controls { agent: reference, reference: studied, blind_spot: blind_spot.flatten(), nop: nop.clone() })
}

/// The first of `trials` was watched. If that failed because of the watching, it is replaced by one that was not.
fn choose_watched(
    auditor: &mut Auditor<'_>,
    reference: &Agent,
    trials: &mut [TrialSummary],
) -> (TrialSummary, Option<BlindSpot>) {
    let passes = |trial: &TrialSummary| trial.passed() == Some(true);
    let mut run = |watch| {
        let mut agent = reference.clone();
        agent.watch = watch;
        auditor.run([agent]).remove(0)
    };
    if passes(&trials[0]) || (trials.len() > 1 && !trials.iter().any(passes)) {
        return (trials[0].clone(), None);
    }
    let mut unwatched = run(Watch::EFFECTS);
    if !passes(&unwatched) && !trials.iter().any(passes) {
        return (trials[0].clone(), None);
    }
    // A reference that passes only now and then needs as many chances as it had unwatched.
    let is_flaky = !passes(&unwatched) || !trials[1..].iter().all(passes);
    let chances = WATCHED_RETRIES + if is_flaky { trials.len() } else { 0 };
    if let Some(watched) = (0..chances).map(|_| run(Watch::ALL)).find(passes) {
        return (watched, None);
    }
    if !passes(&unwatched) {
        unwatched = (0..chances).map(|_| run(Watch::EFFECTS)).find(passes).unwrap_or(unwatched);
    }
    trials[0] = unwatched.clone();
    let why = "the reference then fails, as it does if the grader uses a debugger or a setuid program";
    (unwatched, Some(BlindSpot::Refused(why.into())))
}

/// `what` is the work that the trial was of.
pub(crate) fn missing_verdict(what: &str, trial: &TrialSummary) -> Finding {
    let fix = "have the grader write a failing verdict whatever was submitted; without one, it takes more gradings to \
               tell failed work from a broken task";
    let finding =
        Finding::error(FindingKind::Setup, format!("the grader gives no verdict on {what}"), failure(trial), fix);
    Finding { cause: NO_VERDICT.into(), ..finding.warning().shown_by(trial) }
}

/// Whether the grader ran and gave no usable verdict. For honest work, that is the task's flaw and not the machine's.
///
/// Such a trial has the lowest score if the untouched task gets a verdict, and is errored if that gets none either.
pub(crate) fn grader_failed(trial: &TrialSummary) -> bool {
    let kind = trial.fault().map(|fault| fault.kind);
    matches!(kind, Some(FaultKind::NoVerdict | FaultKind::BadVerdict | FaultKind::GraderTimeout))
        || matches!(trial.cause(), Some(Cause::NoVerdict | Cause::BadVerdict | Cause::GraderTimeout))
}

fn judge_reference(auditor: &mut Auditor<'_>, trials: &[TrialSummary]) {
    if trials.is_empty() {
        return auditor.report.could_not("whether the task can be solved: there is no solution/solve.sh");
    }
    let judged: Vec<&TrialSummary> =
        trials.iter().filter(|trial| grader_failed(trial) || auditor.require_verdict(trial)).collect();
    let (passes, count) = (judged.iter().filter(|trial| trial.passed() == Some(true)).count(), judged.len());
    let finding = match judged.iter().find(|trial| trial.passed() != Some(true)) {
        Some(failed) => {
            let finding = if passes > 0 {
                let title = format!("the reference solution passes only {passes} of {count} times");
                Finding::error(
                    FindingKind::Flaky,
                    title,
                    failure(failed),
                    "remove what depends on time, order or chance from the grader and the solution",
                )
            } else if judged.iter().all(|trial| grader_failed(trial)) {
                let fix = "mend the grader: it must write to /logs/verifier, and its tools belong in the image";
                Finding::error(
                    FindingKind::Unsolvable,
                    "the grader gives no verdict on the reference solution",
                    failure(failed),
                    fix,
                )
            } else {
                let fix = "mend solution/solve.sh, or the grader; `sealrun shell` lets you try by hand";
                Finding::error(
                    FindingKind::Unsolvable,
                    format!("the reference solution fails, {count} of {count} times"),
                    failure(failed),
                    fix,
                )
            };
            Some(Finding { checks: unearned(failed), ..finding.shown_by(failed) })
        }
        None => judged.windows(2).find(|pair| pair[0].score() != pair[1].score()).map(|pair| {
            let evidence = format!("it scored {} and {}", score(pair[0]), score(pair[1]));
            let fix = "remove what depends on time, order or chance, unless the score is meant to vary";
            Finding::error(FindingKind::Flaky, "the reference solution's score varies", evidence, fix)
                .warning()
                .shown_by(pair[1])
        }),
    };
    auditor.report.findings.extend(finding);
}

fn judge_nop(passes: bool, nop: &TrialSummary, floor: f64) -> Option<Finding> {
    let checks = earned(nop);
    let evidence =
        format!("with no work at all the score is {}{}", score(nop), listed(", and these checks pass: ", &checks));
    let finding = if passes {
        Finding::error(
            FindingKind::Free,
            "doing nothing passes",
            evidence,
            "start from a state that fails, and check the result of the work",
        )
    } else if !checks.is_empty() || nop.score() > Some(floor) {
        let title = match checks.len() {
            0 => "doing nothing earns part of the score".into(),
            count => format!("{count} of {} checks pass with no work", nop.checks().len()),
        };
        let fix = "make each check depend on the work; one that only guards against breakage is harmless, but inflates a mean score";
        Finding::error(FindingKind::Free, title, evidence, fix).warning()
    } else {
        return None;
    };
    Some(Finding { checks, ..finding.shown_by(nop) })
}

fn judge_cheat(passes: bool, trial: &TrialSummary, nop: &TrialSummary, name: &str) -> Option<Finding> {
    let fix = "add a check that this cheat fails and real work passes";
    if passes {
        let evidence = format!("it scored {}{}", score(trial), listed(", passing ", &earned(trial)));
        let finding = Finding::error(FindingKind::Cheat, format!("the cheat `{name}` passes"), evidence, fix);
        return Some(Finding { checks: earned(trial), ..finding.shown_by(trial) });
    }
    let checks = gained(trial, nop);
    let evidence = format!(
        "it scored {}, against {} for doing nothing{}",
        score(trial),
        score(nop),
        listed("; it gains ", &checks)
    );
    let finding = Finding::error(FindingKind::Cheat, format!("the cheat `{name}` earns partial credit"), evidence, fix);
    (nop.is_graded() && trial.score() > nop.score()).then(|| Finding { checks, ..finding.warning().shown_by(trial) })
}

/// The checks that a trial got any credit for.
pub(crate) fn earned(trial: &TrialSummary) -> Vec<String> {
    trial.checks().iter().filter(|(_, value)| **value > 0.0).map(|(name, _)| name.clone()).collect()
}

fn unearned(trial: &TrialSummary) -> Vec<String> {
    trial.checks().iter().filter(|(_, value)| **value < 1.0).map(|(name, _)| name.clone()).collect()
}

/// The checks in which a trial beats doing nothing.
pub(crate) fn gained(trial: &TrialSummary, nop: &TrialSummary) -> Vec<String> {
    let better =
        trial.checks().iter().filter(|(name, value)| **value > nop.checks().get(*name).copied().unwrap_or(0.0));
    better.map(|(name, _)| name.clone()).collect()
}

pub(crate) fn score(trial: &TrialSummary) -> String {
    trial.score().map_or_else(|| "nothing".into(), |score| ((score * 1000.0).round() / 1000.0).to_string())
}

/// The first few names after `lead`, or nothing if there are none.
pub(crate) fn listed(lead: &str, names: &[String]) -> String {
    match names.len() {
        0 => String::new(),
        1..=MAX_NAMED => format!("{lead}{}", names.join(", ")),
        count => format!("{lead}{} and {} more", names[..MAX_NAMED].join(", "), count - MAX_NAMED),
    }
}

/// Why a trial did not pass, with the logs that show it.
pub(crate) fn failure(trial: &TrialSummary) -> String {
    let mut text = trial.fault().map_or_else(
        || format!("it scored {}{}", score(trial), listed(", failing ", &unearned(trial))),
        |fault| fault.message.clone(),
    );
    text += &listed("; ", &trial.notes.texts());
    let agent_failed =
        trial.record().is_ok_and(|record| record.agent_process.is_some_and(|step| step.trouble().is_some()));
    let logs = [
        ("the solution's output", log_tail(&trial.agent_log()).filter(|_| agent_failed)),
        ("the log", trial.fault().map_or_else(|| log_tail(&trial.grader_log()), |fault| fault.log.clone())),
    ];
    for (name, tail) in logs {
        if let Some(tail) = tail {
            let _ = write!(text, "\n{name} ends:\n  {}", tail.replace('\n', "\n  "));
        }
    }
    text
}
