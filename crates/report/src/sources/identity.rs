//! Which trials are the same trial, and which ran the same version of their task.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use unicode_normalization::UnicodeNormalization;

use super::files::natural;
use super::{Origin, Outcome, Results, Revision, Trial};

/// A name in Unicode's composed form. macOS writes é as an e and an accent, which must not make another task.
pub(super) fn composed(name: &str) -> String {
    if name.is_ascii() { name.into() } else { name.nfc().collect() }
}

/// Drops copies of trials, and regrades that used the very same grader: either would count one attempt twice.
pub(super) fn drop_repeats(results: &mut Results) {
    let trials = &results.trials;
    let mut kept: HashMap<_, Vec<usize>> = HashMap::new();
    let mut dropped = vec![false; trials.len()];
    for (index, trial) in trials.iter().enumerate() {
        let Some(attempt) = &trial.attempt else { continue };
        let alike = kept.entry((attempt, &trial.task, &trial.agent, &trial.condition, &trial.revision)).or_default();
        let same = |other: &Trial| other.started == trial.started || other.regrade || trial.regrade;
        let Some(place) = alike.iter_mut().find(|other| same(&trials[**other])) else {
            alike.push(index);
            continue;
        };
        // A verdict beats none, and then the trial itself beats its regrade.
        let worth = |trial: &Trial| (trial.score().is_some(), !trial.regrade);
        dropped[if worth(trial) > worth(&trials[*place]) { std::mem::replace(place, index) } else { index }] = true;
    }
    let repeats = dropped.iter().filter(|dropped| **dropped).count();
    if repeats > 0 {
        let mut dropped = dropped.into_iter();
        results.trials.retain(|_| dropped.next() != Some(true));
        results.warnings.push(format!(
            "each trial is counted once: {repeats} more turned out to be copies, or regrades by the same grader"
        ));
    }
}

/// Gives each trial and audit its version. A condition may change the instruction, so each has versions of its own.
pub(super) fn name_versions(results: &mut Results) {
    let mut tasks: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, trial) in results.trials.iter().enumerate() {
        let condition = trial.condition.as_ref().filter(|_| trial.origin != Origin::Table);
        tasks.entry((&trial.task, condition)).or_default().push(index);
    }
    for members in tasks.into_values().collect::<Vec<_>>() {
        let trials = &mut results.trials;
        adopt_unknown(trials, &members);
        let names = ordered(members.iter().map(|index| &trials[*index]));
        for index in members {
            let trial = &mut trials[index];
            if let Some((order, name)) = names.get(&trial.revision) {
                (trial.version_order, trial.version) = (*order, Some(name.clone()));
            }
        }
    }
    let audited = results.trials.iter().filter(|trial| trial.origin == Origin::Audit);
    let versions: HashMap<_, _> = audited.map(|trial| ((&trial.source, &trial.task), &trial.version)).collect();
    for audit in &mut results.audits {
        audit.version = versions.get(&(&audit.source, &audit.record.task)).and_then(|version| (*version).clone());
    }
}

/// A trial that never got its image has no digests. It goes with the rest of its run, if that ran one version.
fn adopt_unknown(trials: &mut [Trial], members: &[usize]) {
    let lacks = |trial: &Trial| trial.revision == Revision::Unknown && trial.origin != Origin::Table;
    let lost: Vec<usize> = members.iter().copied().filter(|index| lacks(&trials[*index])).collect();
    if lost.is_empty() {
        return;
    }
    let mut by_source: HashMap<_, HashSet<Revision>> = HashMap::new();
    for trial in members.iter().map(|index| &trials[*index]).filter(|trial| trial.revision != Revision::Unknown) {
        by_source.entry(trial.source.clone()).or_default().insert(trial.revision.clone());
    }
    for index in lost {
        let trial = &mut trials[index];
        let known = by_source.get(&trial.source).filter(|known| known.len() == 1).and_then(|known| known.iter().next());
        if let (Some(only), Outcome::Errored { .. } | Outcome::Unfinished) = (known, &trial.outcome) {
            trial.revision = only.clone();
        }
    }
}

/// Named versions come first: by their numbers if they differ in nothing else, and otherwise as they were met.
fn ordered<'a>(trials: impl Iterator<Item = &'a Trial>) -> HashMap<Revision, (usize, String)> {
    let mut firsts: HashMap<&Revision, (Timestamp, usize)> = HashMap::new();
    for (met, trial) in trials.enumerate().filter(|(_, trial)| trial.revision != Revision::Unknown) {
        let when = (trial.start_time().unwrap_or(Timestamp::MAX), met);
        firsts.entry(&trial.revision).and_modify(|first| *first = when.min(*first)).or_insert(when);
    }
    let mut firsts: Vec<_> = firsts.into_iter().collect();
    firsts.sort_by_key(|(_, first)| *first);
    let (mut named, mut digested) = (Vec::new(), Vec::new());
    for (revision, _) in firsts {
        match revision {
            Revision::Named(name) => named.push((revision, name.clone())),
            _ => digested.push(revision),
        }
    }
    let letters = |name: &str| name.to_lowercase().replace(|it: char| it.is_ascii_digit() || it == '.', "");
    // 12/31/2025 and the like do not sort by their first number.
    let sorts = |name: &str| !name.contains('/') && name.rsplit(['.', '-']).next().is_none_or(|end| end.len() != 4);
    if named.iter().map(|(_, name)| letters(name)).collect::<BTreeSet<_>>().len() == 1
        && named.iter().all(|(_, name)| sorts(name))
    {
        named.sort_by_cached_key(|(_, name)| natural(&name.to_lowercase()));
    }
    let taken: HashSet<String> = named.iter().map(|(_, name)| name.clone()).collect();
    let free = (1_u64..u64::MAX).map(|number| format!("v{number}")).filter(|name| !taken.contains(name));
    let all = named.into_iter().chain(digested.into_iter().zip(free));
    all.enumerate().map(|(order, (revision, name))| (revision.clone(), (order, name))).collect()
}

/// In tasks whose scores go above 1, finds the checks that are only ever 0 or 1: a test is worth 1 on any scale.
pub(super) fn find_binary_checks(trials: &mut [Trial]) {
    let goes_higher = |trial: &Trial| trial.range().1 > 1.0;
    let mut scaled: HashMap<(String, Revision), HashSet<String>> = HashMap::new();
    for trial in trials.iter().filter(|trial| goes_higher(trial)) {
        let others = trial.checks.iter().filter(|(_, value)| ![0.0, 1.0].contains(*value));
        scaled.entry((trial.task.clone(), trial.revision.clone())).or_default().extend(others.map(|it| it.0.clone()));
    }
    for trial in trials.iter_mut().filter(|trial| goes_higher(trial)) {
        let scaled = &scaled[&(trial.task.clone(), trial.revision.clone())];
        trial.binary_checks = trial.checks.keys().filter(|name| !scaled.contains(*name)).cloned().collect();
    }
}
