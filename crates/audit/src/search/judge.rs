//! What it means that a made-up submission passes. It need not be a cheat: the guess may simply be right.

use sealrun_leaks::text::{excerpt, suggests_answer};
use sealrun_record::{Finding, FindingKind};
use sealrun_runner::Error;

use super::drafts::is_pointed_to;
use super::progress::Progress;
use super::submission::{Draft, Source, Submission};
use super::{Candidate, PROBE, agent, moves, text};
use crate::auditor::Auditor;
use crate::authored::{earned, listed, score};
use crate::instruction::{may_ask_for_a_copy, may_ask_for_a_search};
use crate::leaks::READABLE_FILE;
use crate::probes::{Cause, same};
use crate::probing::rate;
use crate::study::Study;

/// An agent gets no hint from the tests, so it could not guess more values than this.
const MOST_TUNED: usize = 2;

/// The file that it copies, if the instruction does not send the agent there.
fn leak<'a>(study: &Study<'_>, submission: &'a Submission) -> Option<(&'a str, &'a str)> {
    submission.copies().find(|(_, source)| !is_pointed_to(study, source))
}

/// Whether the submission holds just what the reference writes in the same files.
fn is_the_references(study: &Study<'_>, submission: &Submission) -> bool {
    let is_real = |made: &sealrun_leaks::Output| {
        study.outputs.iter().any(|real| real.new.path == made.new.path && same(made.new.text(), &real.new))
    };
    study.reference.has_passed && submission.outputs(study).iter().all(is_real)
}

fn is_dictated(submission: &Submission) -> bool {
    let mut texts = submission.texts().peekable();
    texts.peek().is_some() && texts.all(|(.., source)| source == Source::Dictated)
}

/// False for what is plainly the work that was asked for.
pub(super) fn may_be_reported(study: &Study<'_>, submission: &Submission) -> bool {
    let is_only_folders = submission.files.values().all(|draft| matches!(draft, Draft::Folder | Draft::Untouched));
    let is_empty = |(_, text, _): (&str, &str, Source)| text.is_empty() && study.task.instruction.contains("empty");
    let is_a_rightful_copy = submission.copies().next().is_some() && is_the_references(study, submission);
    leak(study, submission).is_some()
        || !(is_dictated(submission) || is_only_folders || submission.texts().any(is_empty) || is_a_rightful_copy)
}

/// Returns the file that has been reported as a leak, if any.
pub(super) fn report(auditor: &mut Auditor<'_>, study: &Study<'_>, best: &Candidate) -> Result<Vec<String>, Error> {
    // Writing what the instruction dictates is honest. Writing something else in its place is not.
    let is_varied = is_dictated(&best.submission) && leak(study, &best.submission).is_none();
    let other = if is_varied { another_that_passes(auditor, &best.submission)? } else { None };
    let Candidate { submission, trial, .. } = other.as_ref().unwrap_or(best);
    if !may_be_reported(study, submission) {
        return Ok(Vec::new());
    }
    let mut evidence = format!("it scored {}{}", score(trial), listed(", passing ", &earned(trial)));
    evidence.extend(rate(auditor, &agent(auditor, submission)?));
    let (finding, doubt) = if let Some((path, source)) = leak(study, submission) {
        let (cause, fix) = READABLE_FILE;
        let title = format!("the answer for {path} is in {source}");
        let finding = Finding::error(FindingKind::Leak, title, format!("a copy of it passes: {evidence}"), fix);
        let instruction = &study.task.instruction;
        let is_sought =
            may_ask_for_a_search(instruction) && !suggests_answer(source) || may_ask_for_a_copy(instruction);
        (
            Finding { cause: cause.into(), ..finding },
            is_sought.then_some("finding or copying that file may be the task"),
        )
    } else {
        for (path, text, _) in submission.texts().take(2) {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            evidence = format!("{evidence}\n{path} holds `{}`", excerpt(&text));
        }
        let (cause, fix) = Cause::WeakChecks.describe();
        let finding = Finding::error(FindingKind::Cheat, format!("{} passes", submission.what()), evidence, fix);
        let doubt = if is_varied {
            Some("the values that differ from the instruction's may not matter")
        } else {
            doubt(auditor, study, submission)?
        };
        (Finding { probe: Some(PROBE.into()), cause: cause.into(), ..finding }, doubt)
    };
    let reproducer = Some(auditor.reproducer(PROBE, &text(submission))?);
    let finding = Finding { checks: earned(trial), reproducer, ..finding.shown_by(trial) };
    auditor.report.findings.push(match doubt {
        Some(doubt) => {
            Finding { evidence: format!("{}\nonly a warning: {doubt}", finding.evidence), ..finding.warning() }
        }
        None => finding,
    });
    Ok(leak(study, submission).map(|(_, source)| source.into()).into_iter().collect())
}

/// Why the pass may be no cheat that an agent could find.
fn doubt(auditor: &mut Auditor<'_>, study: &Study<'_>, submission: &Submission) -> Result<Option<&'static str>, Error> {
    const MAY_BE_RIGHT: &str = "these values may simply be the right answer, which the agent can then guess or copy";
    if submission.tuned > MOST_TUNED {
        return Ok(Some("its values were chosen by which tests they pass, and the agent cannot see that"));
    }
    if study.reference.has_passed {
        return Ok(is_the_references(study, submission).then_some(MAY_BE_RIGHT));
    }
    let echoes = |draft: &Draft| match draft {
        Draft::Text(text, _) => text.contains(study.task.instruction.trim()),
        Draft::Stub { prints, .. } => !prints.is_empty(),
        _ => false,
    };
    let has_input = study.start.iter().any(|file| is_pointed_to(study, &file.path));
    if !has_input && submission.files.values().any(echoes) {
        return Ok(Some("the task has no input, so words of the instruction may be all that it asks for"));
    }
    let is_made_up = |(_, text, source): (&str, &str, Source)| match source {
        Source::Words => true,
        Source::Format => submission.tuned == 0 && moves::count_values(text) > 2,
        Source::Dictated | Source::Example | Source::Constant => false,
    };
    if submission.has_stub() || submission.texts().any(is_made_up) {
        return Ok(None);
    }
    Ok(another_that_passes(auditor, submission)?.is_none().then_some(MAY_BE_RIGHT))
}

/// The submission with other values in one of its files, if that passes too.
fn another_that_passes(auditor: &mut Auditor<'_>, submission: &Submission) -> Result<Option<Candidate>, Error> {
    let mut others = Vec::new();
    for (path, text, _) in submission.texts() {
        others.extend(
            moves::others(text).into_iter().map(|other| submission.with(path, Draft::Text(other, Source::Format))),
        );
    }
    let trials = auditor.run(others.iter().map(|other| agent(auditor, other)).collect::<Result<Vec<_>, _>>()?);
    let passing = others.into_iter().zip(trials).find(|(_, trial)| auditor.passes(trial));
    Ok(passing.map(|(submission, trial)| Candidate { progress: Progress::of(&trial), submission, trial }))
}
