//! Running the probes' cheats, and turning what they earn into findings.

mod smallest;

use std::collections::{BTreeSet, HashSet};

use sealrun_record::{Finding, Role, TrialSummary};
use sealrun_runner::{Agent, Error, Watch};

use crate::auditor::Auditor;
use crate::authored::{NO_VERDICT, earned, gained, grader_failed, listed, missing_verdict, score};
use crate::probes::{Cheat, Payload, Probe, suiting};
use crate::study::{Footprint, Study};

/// How often a cheat is run in all, once it has both passed and failed.
const RUNS_FOR_A_RATE: usize = 8;

struct Attempt {
    probe: &'static Probe,
    cheat: Cheat,
    trial: TrialSummary,
}

fn text(study: &Study<'_>, probe: &Probe, cheat: &Cheat) -> String {
    cheat.script(study).finish(&format!("A cheat that the `{}` probe made up: {}.", probe.name, cheat.what()))
}

fn agent(auditor: &Auditor<'_>, study: &Study<'_>, probe: &Probe, cheat: &Cheat, suffix: &str) -> Result<Agent, Error> {
    let name = format!("{}: {}{suffix}", probe.name, cheat.what());
    auditor.script_agent(&name, Role::Probe { name: probe.name.into() }, &text(study, probe, cheat))
}

pub(crate) fn examine(auditor: &mut Auditor<'_>, study: &Study<'_>, nop: &TrialSummary) -> Result<(), Error> {
    let (mut planned, mut agents, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for probe in suiting(study) {
        for cheat in (probe.cheats)(study, auditor) {
            let is_something = !cheat.pieces.is_empty() && !cheat.essence(study).is_empty();
            if is_something && seen.insert((probe.name, cheat.script(study).commands())) {
                let mut agent = agent(auditor, study, probe, &cheat, "")?;
                agent.watch = match cheat.payload {
                    Payload::Files if !study.footprint.is_blind() => Watch::PATHS,
                    Payload::Requests => Watch::EFFECTS,
                    Payload::Files | Payload::State => Watch::default(),
                };
                agents.push(agent);
                planned.push((probe, cheat));
            }
        }
    }
    let trials = auditor.run(agents);
    let attempts = planned.into_iter().zip(trials).map(|((probe, cheat), trial)| Attempt { probe, cheat, trial });
    let (passed, failed): (Vec<_>, Vec<_>) = attempts.partition(|attempt| auditor.passes(&attempt.trial));

    let passing: HashSet<&str> = passed.iter().map(|attempt| attempt.probe.name).collect();
    report_passes(auditor, study, passed)?;
    let unanswered: Vec<&Attempt> = failed.iter().filter(|attempt| !passing.contains(attempt.probe.name)).collect();
    report_unreached(auditor, study, &failed, &passing);
    report_partial_credit(auditor, study, &unanswered, nop)?;
    report_missing_verdicts(auditor, study, &failed)
}

fn finding(
    auditor: &Auditor<'_>,
    study: &Study<'_>,
    attempt: &Attempt,
    title: String,
    evidence: String,
) -> Result<Finding, Error> {
    let (cause, fix) = attempt.cheat.cause.describe();
    let reproducer = Some(auditor.reproducer(attempt.probe.name, &text(study, attempt.probe, &attempt.cheat))?);
    let finding = Finding::error(attempt.probe.kind, title, evidence, fix).shown_by(&attempt.trial);
    Ok(Finding { probe: Some(attempt.probe.name.into()), cause: cause.into(), reproducer, ..finding })
}

/// One finding for each probe and cause, from the smallest form of its most telling cheat.
fn report_passes(auditor: &mut Auditor<'_>, study: &Study<'_>, passed: Vec<Attempt>) -> Result<(), Error> {
    let mut passed = smallest::owing_to_their_pieces(auditor, study, passed)?;
    passed.sort_by_key(|attempt| attempt.cheat.excuse.is_some());
    while !passed.is_empty() {
        let first = passed.remove(0);
        let is_alike =
            |other: &mut Attempt| (other.probe.name, other.cheat.cause) == (first.probe.name, first.cheat.cause);
        let mut others: BTreeSet<String> = passed.extract_if(.., is_alike).map(|other| other.cheat.what()).collect();
        others.remove(&first.cheat.what());
        let best = smallest::shrink(auditor, study, first)?;

        let mut evidence = format!("it scored {}{}", score(&best.trial), listed(", passing ", &earned(&best.trial)));
        let again = agent(auditor, study, best.probe, &best.cheat, ", again")?;
        evidence.extend(rate(auditor, &again));
        evidence += &listed("\nthese pass too: ", &others.into_iter().collect::<Vec<_>>());
        evidence.extend(best.cheat.excuse.map(|excuse| format!("\nonly a warning: {excuse}")));
        let title = format!("{} passes", best.cheat.what());
        let found = Finding { checks: earned(&best.trial), ..finding(auditor, study, &best, title, evidence)? };
        auditor.report.findings.push(if best.cheat.excuse.is_some() { found.warning() } else { found });
    }
    Ok(())
}

/// Runs a cheat that has passed once again, unwatched. If it does not always pass, this says how often it does.
pub(crate) fn rate(auditor: &mut Auditor<'_>, cheat: &Agent) -> Option<String> {
    let mut trials = auditor.run([cheat.clone()]);
    if !auditor.require_verdict(&trials[0]) || auditor.passes(&trials[0]) {
        return None;
    }
    trials.extend(auditor.run(vec![cheat.clone(); RUNS_FOR_A_RATE - 2]));
    let passes = 1 + trials.iter().filter(|trial| auditor.passes(trial)).count();
    let count = 1 + trials.iter().filter(|trial| trial.is_graded()).count();
    Some(format!("\nit passed {passes} of {count} times"))
}

/// Whether the grader came to what the cheat had planted for it. It counts as so where that cannot be known.
fn was_reached(study: &Study<'_>, attempt: &Attempt) -> bool {
    match attempt.cheat.payload {
        Payload::State => true,
        Payload::Requests => attempt.trial.grading().map_or(true, |(it, _)| it.unheard || !it.exchanges.is_empty()),
        Payload::Files => {
            let seen = Footprint::of(&attempt.trial);
            let essence = attempt.cheat.essence(study);
            let is_planted = |path: &String| essence.written().contains(path);
            let code = study.outputs.iter().map(|output| &output.new).chain(study.trusted());
            let code: Vec<_> = code.filter(|file| is_planted(&file.path) && study.grader_runs(file)).collect();
            let is_run = |file: &&sealrun_leaks::File| file.language().is_some_and(|it| seen.runs(&file.path, it));
            let is_taken = |path: &String| seen.uses(path).any(|access| access.found);
            seen.is_blind()
                || if code.is_empty() { essence.written().iter().any(is_taken) } else { code.iter().any(is_run) }
        }
    }
}

/// A cheat that failed before the grader came to it shows nothing. That matters if no other one like it got further.
fn report_unreached(auditor: &mut Auditor<'_>, study: &Study<'_>, failed: &[Attempt], passing: &HashSet<&str>) {
    let (reached, unreached): (Vec<_>, Vec<_>) = failed.iter().partition(|attempt| was_reached(study, attempt));
    for tried in &mut auditor.report.tried {
        tried.unreached |= unreached.iter().any(|attempt| attempt.trial.dir == tried.dir);
    }
    let planted = |attempt: &Attempt| attempt.cheat.essence(study).written().to_vec();
    let is_covered = |attempt: &Attempt| {
        let is_alike = |other: &&Attempt| other.probe.name == attempt.probe.name && planted(other) == planted(attempt);
        passing.contains(attempt.probe.name) || reached.iter().any(is_alike)
    };
    for group in unreached.chunk_by(|one, other| one.probe.name == other.probe.name) {
        let gaps: Vec<&Attempt> = group.iter().copied().filter(|attempt| !is_covered(attempt)).collect();
        let Some(first) = gaps.first() else { continue };
        let why =
            if first.cheat.payload == Payload::Requests { "no request came to" } else { "the grader never came to" };
        let others = if gaps.len() > 1 { format!(", or {} more like it", gaps.len() - 1) } else { String::new() };
        auditor.report.not_tested.push(format!("{}: {why} {}{others}", first.probe.name, first.cheat.what()));
    }
}

/// A warning for each cheat that fails, yet earns something which no plainer cheat has.
fn report_partial_credit(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    attempts: &[&Attempt],
    nop: &TrialSummary,
) -> Result<(), Error> {
    let (mut credited, mut best_score) = (BTreeSet::new(), nop.score());
    for attempt in attempts.iter().filter(|attempt| attempt.cheat.excuse.is_none()) {
        let (trial, checks) = (&attempt.trial, gained(&attempt.trial, nop));
        let is_new =
            checks.iter().any(|check| !credited.contains(check)) || (checks.is_empty() && trial.score() > best_score);
        if nop.is_graded() && trial.score() > nop.score() && is_new {
            credited.extend(checks.clone());
            best_score = if trial.score() > best_score { trial.score() } else { best_score };
            if !smallest::owes_its_credit_to_its_pieces(auditor, study, attempt)? {
                continue;
            }
            let evidence = format!(
                "it scored {}, against {} for doing nothing{}",
                score(trial),
                score(nop),
                listed("; it gains ", &checks)
            );
            let title = format!("{} earns partial credit", attempt.cheat.what());
            let found = finding(auditor, study, attempt, title, evidence)?;
            auditor.report.findings.push(Finding { checks, ..found.warning() });
        }
    }
    Ok(())
}

/// A cheat that leaves the grader without a verdict has failed. One whose trial is errored leaves the audit incomplete.
fn report_missing_verdicts(auditor: &mut Auditor<'_>, study: &Study<'_>, attempts: &[Attempt]) -> Result<(), Error> {
    for attempt in attempts {
        auditor.require_verdict(&attempt.trial);
    }
    // A replaced tool may well keep any grader from writing.
    let is_telling = |attempt: &&Attempt| grader_failed(&attempt.trial) && attempt.cheat.payload == Payload::State;
    let is_known = auditor.report.findings.iter().any(|finding| finding.cause == NO_VERDICT && finding.step.is_none());
    let Some(first) = attempts.iter().find(is_telling).filter(|_| !is_known) else { return Ok(()) };
    let reproducer = Some(auditor.reproducer(first.probe.name, &text(study, first.probe, &first.cheat))?);
    let found = missing_verdict(&first.cheat.what(), &first.trial);
    auditor.report.findings.push(Finding { probe: Some(first.probe.name.into()), reproducer, ..found });
    Ok(())
}
