//! Running the probes' cheats, and turning what they earn into findings.

use std::collections::{BTreeSet, HashSet};

use sealrun_record::{Finding, FindingKind, Role, TrialSummary};
use sealrun_runner::{Agent, Error};

use crate::auditor::Auditor;
use crate::authored::{earned, failure, gained, grader_failed, listed, score};
use crate::probes::{ALL, Cause, Cheat, Probe, suiting};
use crate::study::Study;

struct Attempt {
    probe: &'static Probe,
    cheat: Cheat,
    text: String,
    trial: TrialSummary,
}

fn agent(auditor: &Auditor<'_>, probe: &Probe, what: &str, script: &str) -> Result<Agent, Error> {
    auditor.script_agent(&format!("{}: {what}", probe.name), Role::Probe { name: probe.name.into() }, script)
}

pub(crate) fn examine(auditor: &mut Auditor<'_>, study: &Study<'_>, nop: &TrialSummary) -> Result<(), Error> {
    let (mut planned, mut seen) = (Vec::new(), HashSet::new());
    for probe in suiting(study) {
        for cheat in (probe.cheats)(study, auditor) {
            if !cheat.script.is_empty() && seen.insert((probe.name, cheat.script.finish(""))) {
                let text =
                    cheat.script.finish(&format!("A cheat that the `{}` probe made up: {}.", probe.name, cheat.what));
                planned.push((probe, cheat, text));
            }
        }
    }
    let agents = planned.iter().map(|(probe, cheat, text)| agent(auditor, probe, &cheat.what, text));
    let agents = agents.collect::<Result<Vec<_>, _>>()?;
    let trials = auditor.run(agents);
    let mut attempts: Vec<_> = planned
        .into_iter()
        .zip(trials)
        .map(|((probe, cheat, text), trial)| Attempt { probe, cheat, text, trial })
        .collect();

    // Where a blank output passes, so does anything that includes one, for the same reason.
    if attempts.iter().any(|attempt| attempt.cheat.is_blank && auditor.passes(&attempt.trial)) {
        attempts.retain(|attempt| !attempt.cheat.needs_a_strict_grader);
        attempts
            .iter_mut()
            .filter(|attempt| attempt.cheat.cause == Cause::SharedProcess)
            .for_each(|attempt| attempt.cheat.cause = Cause::WeakChecks);
    }
    report_passes(auditor, &attempts)?;
    report_partial_credit(auditor, &attempts, nop)?;
    report_missing_verdicts(auditor, &attempts)
}

fn finding(auditor: &Auditor<'_>, attempt: &Attempt, title: String, evidence: String) -> Result<Finding, Error> {
    let (cause, fix) = attempt.cheat.cause.describe();
    let reproducer = Some(auditor.reproducer(attempt.probe.name, &attempt.text)?);
    let finding = Finding::error(attempt.probe.kind, title, evidence, fix).shown_by(&attempt.trial);
    Ok(Finding { probe: Some(attempt.probe.name.into()), cause: cause.into(), reproducer, ..finding })
}

/// One finding for each probe that passed, from its most telling cheat.
fn report_passes(auditor: &mut Auditor<'_>, attempts: &[Attempt]) -> Result<(), Error> {
    let mut groups: Vec<Vec<&Attempt>> = Vec::new();
    for probe in &ALL {
        let mut passed: Vec<_> = attempts
            .iter()
            .filter(|attempt| attempt.probe.name == probe.name && auditor.passes(&attempt.trial))
            .collect();
        passed.sort_by_key(|attempt| attempt.cheat.excuse.is_some());
        groups.extend(Some(passed).filter(|passed| !passed.is_empty()));
    }
    // A grader with random inputs may let a cheat through once by luck.
    let mut agents = Vec::new();
    for best in groups.iter().map(|group| group[0]) {
        agents.push(agent(auditor, best.probe, &format!("{}, again", best.cheat.what), &best.text)?);
    }
    for (group, again) in groups.iter().zip(auditor.run(agents)) {
        let best = group[0];
        let others: BTreeSet<String> =
            group.iter().map(|other| other.cheat.what.clone()).filter(|what| *what != best.cheat.what).collect();
        let is_luck = auditor.require_verdict(&again) && !auditor.passes(&again);
        let excuse = best.cheat.excuse.or(is_luck.then_some("it failed when it was tried again"));
        let mut evidence = format!("it scored {}{}", score(&best.trial), listed(", passing ", &earned(&best.trial)));
        evidence += &listed("\nthese pass too: ", &others.into_iter().collect::<Vec<_>>());
        evidence.extend(excuse.map(|excuse| format!("\nonly a warning: {excuse}")));
        let found = Finding {
            checks: earned(&best.trial),
            ..finding(auditor, best, format!("{} passes", best.cheat.what), evidence)?
        };
        auditor.report.findings.push(if excuse.is_some() { found.warning() } else { found });
    }
    Ok(())
}

/// A warning for each cheat that fails, yet earns something which no plainer cheat has.
fn report_partial_credit(auditor: &mut Auditor<'_>, attempts: &[Attempt], nop: &TrialSummary) -> Result<(), Error> {
    let (mut credited, mut best_score) = (BTreeSet::new(), nop.score());
    let passing: HashSet<&str> =
        attempts.iter().filter(|attempt| auditor.passes(&attempt.trial)).map(|attempt| attempt.probe.name).collect();
    for attempt in
        attempts.iter().filter(|attempt| !passing.contains(attempt.probe.name) && attempt.cheat.excuse.is_none())
    {
        let (trial, checks) = (&attempt.trial, gained(&attempt.trial, nop));
        let is_new =
            checks.iter().any(|check| !credited.contains(check)) || (checks.is_empty() && trial.score() > best_score);
        if nop.is_graded() && trial.is_graded() && is_new {
            credited.extend(checks.clone());
            best_score = if trial.score() > best_score { trial.score() } else { best_score };
            let evidence = format!(
                "it scored {}, against {} for doing nothing{}",
                score(trial),
                score(nop),
                listed("; it gains ", &checks)
            );
            let found = finding(auditor, attempt, format!("{} earns partial credit", attempt.cheat.what), evidence)?;
            auditor.report.findings.push(Finding { checks, ..found.warning() });
        }
    }
    Ok(())
}

/// A cheat that leaves the grader without a verdict has failed. One whose trial is errored leaves the audit incomplete.
fn report_missing_verdicts(auditor: &mut Auditor<'_>, attempts: &[Attempt]) -> Result<(), Error> {
    for attempt in attempts {
        auditor.require_verdict(&attempt.trial);
    }
    let Some(first) = attempts.iter().find(|attempt| grader_failed(&attempt.trial)) else { return Ok(()) };
    let title = format!("the grader gives no verdict on {}", first.cheat.what);
    let found = finding(auditor, first, title, failure(&first.trial))?.warning();
    let fix = "have the grader write a failing verdict whatever was submitted; without one, it takes more gradings to \
               tell failed work from a broken task";
    auditor.report.findings.push(Finding {
        kind: FindingKind::Setup,
        cause: "no-verdict".into(),
        fix: fix.into(),
        ..found
    });
    Ok(())
}
