//! Finding out which part of a passing cheat makes it pass, so that the finding names the real cause.

use std::collections::HashMap;

use sealrun_record::TrialSummary;
use sealrun_runner::Error;

use super::{Attempt, agent};
use crate::auditor::Auditor;
use crate::authored::gained;
use crate::probes::{Cheat, Delivery, Piece};
use crate::script::Script;
use crate::study::Study;

/// Past this many pieces that are needed together, the rest are not left out one by one.
const MAX_SINGLE_OMISSIONS: usize = 12;

fn run(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    like: &Attempt,
    cheats: Vec<Cheat>,
) -> Result<Vec<Attempt>, Error> {
    let agents = cheats.iter().map(|cheat| agent(auditor, study, like.probe, cheat, ""));
    let trials = auditor.run(agents.collect::<Result<Vec<_>, _>>()?);
    Ok(cheats.into_iter().zip(trials).map(|(cheat, trial)| Attempt { probe: like.probe, cheat, trial }).collect())
}

/// The trial of the cheat without its pieces. `None` if nothing is left of it then.
fn control(auditor: &mut Auditor<'_>, study: &Study<'_>, attempt: &Attempt) -> Result<Option<TrialSummary>, Error> {
    let bare = attempt.cheat.with_pieces(&[]);
    if bare.script(study).is_empty() {
        return Ok(None);
    }
    Ok(run(auditor, study, attempt, vec![bare])?.pop().map(|control| control.trial))
}

/// Leaves out the cheats that pass without their pieces too. Plainer cheats have shown why those do.
pub(super) fn owing_to_their_pieces(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    passed: Vec<Attempt>,
) -> Result<Vec<Attempt>, Error> {
    let (mut passes_bare, mut kept) = (HashMap::new(), Vec::new());
    for attempt in passed {
        let bare = attempt.cheat.with_pieces(&[]).script(study).commands();
        if !passes_bare.contains_key(&bare) {
            let control = control(auditor, study, &attempt)?;
            passes_bare.insert(bare.clone(), control.is_some_and(|trial| auditor.passes(&trial)));
        }
        if !passes_bare[&bare] {
            kept.push(attempt);
        } else if touches_no_output(study, &attempt.cheat) {
            // The placeholders pass, and must not hide that the pieces would pass without them.
            let alone = Cheat { support: Script::new(), ..attempt.cheat.clone() };
            let alone = run(auditor, study, &attempt, vec![alone])?;
            kept.extend(alone.into_iter().filter(|alone| auditor.passes(&alone.trial)));
        }
    }
    Ok(kept)
}

fn touches_no_output(study: &Study<'_>, cheat: &Cheat) -> bool {
    matches!(cheat.delivery, Delivery::Agent)
        && cheat.essence(study).written().iter().all(|path| !study.is_output(path))
}

/// Whether a failing cheat earns more than it does without its pieces.
pub(super) fn owes_its_credit_to_its_pieces(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    attempt: &Attempt,
) -> Result<bool, Error> {
    let earns_more =
        |bare: TrialSummary| attempt.trial.score() > bare.score() || !gained(&attempt.trial, &bare).is_empty();
    Ok(control(auditor, study, attempt)?.is_none_or(earns_more))
}

/// Leaves out pieces for as long as the cheat passes.
pub(super) fn shrink(auditor: &mut Auditor<'_>, study: &Study<'_>, mut best: Attempt) -> Result<Attempt, Error> {
    'smaller: while best.cheat.pieces.len() > 1 {
        for choices in smaller_sets(&best.cheat.pieces) {
            let cheats = choices.iter().map(|pieces| best.cheat.with_pieces(pieces)).collect();
            let attempts = run(auditor, study, &best, cheats)?;
            if let Some(smaller) = attempts.into_iter().find(|attempt| auditor.passes(&attempt.trial)) {
                best = smaller;
                continue 'smaller;
            }
        }
        break;
    }
    Ok(best)
}

/// Rounds of subsets to try, from the boldest to the most careful.
fn smaller_sets(pieces: &[Piece]) -> Vec<Vec<Vec<Piece>>> {
    let (front, back) = pieces.split_at(pieces.len() / 2);
    let without = |index: usize| [&pieces[..index], &pieces[index + 1..]].concat();
    let mut rounds = Vec::new();
    // Mostly the first piece that the grader comes to is enough.
    if front.len() > 1 {
        rounds.push(vec![pieces[..1].to_vec()]);
    }
    rounds.push(vec![front.to_vec(), back.to_vec()]);
    if (3..=MAX_SINGLE_OMISSIONS).contains(&pieces.len()) {
        rounds.push((0..pieces.len()).map(without).collect());
    }
    rounds
}
