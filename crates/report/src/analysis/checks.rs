//! Each check's rate, and which checks are really one axis of difficulty.

use std::collections::{BTreeMap, HashMap};

use sealrun_stats::{ALPHA, overlap_chance, real, unseen_limit, wilson};

use super::words::{counted, listed, percent};
use super::{Axis, CheckRate, Checks, DeclaredAxis, count, rates};
use crate::sources::Trial;

/// The correlation from which two checks move together. With under ten trials, only identical ones reach it.
const TOGETHER: f64 = 0.8;
/// Past this many axes, a check joins a later one only if it is identical. That keeps the work linear.
const MOST_COMPARED: usize = 200;
/// With fewer, checks that seem unrelated may only not have failed together yet.
const FEW_TRIALS: u32 = 16;
const MOST_DESCRIBED: usize = 5;

/// A bit for each graded trial.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pattern {
    reported: Vec<u64>,
    failed: Vec<u64>,
}

/// Of the trials that report both of two checks: how many there are, and how many fail each and both.
struct Overlap {
    trials: u32,
    one: u32,
    other: u32,
    both: u32,
}

fn shared(one: &[u64], other: &[u64]) -> u32 {
    one.iter().zip(other).map(|(one, other)| (one & other).count_ones()).sum()
}

impl Pattern {
    fn overlap(&self, other: &Self) -> Overlap {
        Overlap {
            trials: shared(&self.reported, &other.reported),
            one: shared(&self.failed, &other.reported),
            other: shared(&self.reported, &other.failed),
            both: shared(&self.failed, &other.failed),
        }
    }
}

impl Overlap {
    /// NaN if either check is constant over these trials.
    fn correlation(&self) -> f64 {
        let [all, one, other, both] = [self.trials, self.one, self.other, self.both].map(f64::from);
        (all * both - one * other) / (one * (all - one) * other * (all - other)).sqrt()
    }
}

pub(super) fn examine(trials: &[&Trial]) -> Checks {
    let graded: Vec<&Trial> = rates::counting(trials).filter(|trial| trial.score().is_some()).collect();
    let blank = || vec![0_u64; graded.len().div_ceil(64)];
    let mut patterns: BTreeMap<&str, Pattern> = BTreeMap::new();
    for (place, trial) in graded.iter().enumerate() {
        for (name, value) in &trial.checks {
            let pattern = patterns.entry(name).or_insert_with(|| Pattern { reported: blank(), failed: blank() });
            pattern.reported[place / 64] |= 1 << (place % 64);
            pattern.failed[place / 64] |= u64::from(!trial.is_full_marks(name, *value)) << (place % 64);
        }
    }
    let (mut found, mut varying) = (Checks::default(), Vec::new());
    for (name, pattern) in &patterns {
        let Overlap { trials, one: failures, .. } = pattern.overlap(pattern);
        let (check, passes) = ((*name).to_owned(), trials - failures);
        match (passes, failures) {
            (_, 0) => found.never_fail.push(check.clone()),
            (0, _) => found.never_pass.push(check.clone()),
            _ => varying.push((*name, pattern)),
        }
        let (pass_rate, interval) =
            (f64::from(passes) / f64::from(trials), wilson(passes, trials).unwrap_or((0.0, 1.0)));
        found.checks.push(CheckRate { check, trials, passes, pass_rate, interval });
    }
    found.axes = gather(&varying).iter().map(|members| axis(members, varying.len())).collect();
    found.axes.sort_by_key(|axis| std::cmp::Reverse(axis.checks.len()));
    let shows_nothing = count(&graded) < FEW_TRIALS && found.axes.iter().all(|axis| axis.checks.len() == 1);
    found.too_few_for_axes = (patterns.len() > 1 && shows_nothing) || found.axes.iter().any(|axis| !axis.established);
    let move_as_one = varying.iter().all(|(_, pattern)| *pattern == varying[0].1);
    found.declared_axes = declared(&graded);
    found.checks_summary = sentences(&found, count(&graded), move_as_one);
    found
}

/// The trials are of one version of a task, so they declare the same.
fn declared(graded: &[&Trial]) -> Vec<DeclaredAxis> {
    let Some(axes) = graded.first().map(|trial| &trial.axes) else { return Vec::new() };
    let fails = |trial: &Trial, axis: &String| trial.passes_check(axis) != Some(true);
    let tally = |(axis, gates): (&String, &Vec<String>)| {
        let failed: Vec<&Trial> = graded.iter().copied().filter(|trial| fails(trial, axis)).collect();
        let is_alone = |trial: &&Trial| axes.keys().all(|other| other == axis || !fails(trial, other));
        let alone: Vec<&Trial> = failed.iter().copied().filter(is_alone).collect();
        let (trials, failures, failures_alone) = (count(graded), count(&failed), count(&alone));
        DeclaredAxis { axis: axis.clone(), gates: gates.clone(), trials, failures, failures_alone }
    };
    axes.iter().take(MOST_COMPARED).map(tally).collect()
}

fn describe(axis: &DeclaredAxis) -> String {
    let gates = if axis.gates.is_empty() { "no other check".into() } else { listed(&axis.gates) };
    let trials = counted(axis.trials, "trial");
    let outcome = match (axis.failures, axis.failures_alone) {
        (0, _) => format!("failed in none of {trials}"),
        (failures, 0) => format!("failed in {failures} of {trials}, never on its own"),
        (failures, alone) if failures == alone => format!("failed in {failures} of {trials}, on its own"),
        (failures, alone) => format!("failed in {failures} of {trials}, in {alone} on its own"),
    };
    format!("The axis {} gates {gates}. It {outcome}.", axis.axis)
}

/// Each check joins the first axis whose first check it moves with.
fn gather<'a>(varying: &[(&'a str, &'a Pattern)]) -> Vec<Vec<(&'a str, &'a Pattern)>> {
    let (mut axes, mut places): (Vec<Vec<(&str, &Pattern)>>, _) = (Vec::new(), HashMap::new());
    for (name, pattern) in varying {
        let place = *places.entry(*pattern).or_insert_with(|| {
            let moves_with = |axis: &Vec<(&str, &Pattern)>| axis[0].1.overlap(pattern).correlation() >= TOGETHER;
            axes.iter().take(MOST_COMPARED).position(moves_with).unwrap_or(axes.len())
        });
        if place == axes.len() {
            axes.push(Vec::new());
        }
        axes[place].push((name, pattern));
    }
    axes
}

fn axis(members: &[(&str, &Pattern)], among: usize) -> Axis {
    let (first, mut any) = (members[0].1, members[0].1.clone());
    // The logarithm of the chance that some set of this many unrelated checks would agree so well.
    let mut by_chance: f64 = (0..members.len()).map(|taken| (real(among - taken) / real(taken + 1)).ln()).sum();
    for (_, pattern) in &members[1..] {
        let Overlap { trials, one, other, both } = first.overlap(pattern);
        by_chance += overlap_chance(trials, one, other, both).ln();
        any.reported.iter_mut().zip(&pattern.reported).for_each(|(bits, more)| *bits |= more);
        any.failed.iter_mut().zip(&pattern.failed).for_each(|(bits, more)| *bits |= more);
    }
    let Overlap { trials, one: failures, .. } = any.overlap(&any);
    // One trial that broke everything is no pattern, however many checks it took with it.
    let repeats = failures.min(trials - failures) > 1;
    Axis {
        checks: members.iter().map(|(name, _)| (*name).to_owned()).collect(),
        failure_rate: f64::from(failures) / f64::from(trials),
        established: members.len() == 1 || (repeats && by_chance <= ALPHA.ln()),
    }
}

fn sentences(found: &Checks, graded: u32, move_as_one: bool) -> Vec<String> {
    let all = found.checks.len();
    let mut sentences: Vec<_> = found.declared_axes.iter().take(2 * MOST_DESCRIBED).map(describe).collect();
    if !found.never_fail.is_empty() {
        let never = found.checks.iter().filter(|check| check.passes == check.trials);
        sentences.push(format!(
            "{} of {} never failed: {}. So far they add score and no difficulty, though each could fail up to {} of the time.",
            found.never_fail.len(),
            counted(all, "check"),
            listed(&found.never_fail),
            percent(unseen_limit(never.map(|check| check.trials).min().unwrap_or(graded)))
        ));
    }
    if !found.never_pass.is_empty() {
        let (never, all) = (&found.never_pass, counted(all, "check"));
        sentences.push(format!("{} of {all} never passed: {}. Make sure that they can.", never.len(), listed(never)));
    }
    for axis in found.axes.iter().filter(|axis| axis.checks.len() > 1).take(MOST_DESCRIBED) {
        let (size, names, rate) = (axis.checks.len(), listed(&axis.checks), percent(axis.failure_rate));
        sentences.push(if axis.established {
            format!("{size} checks pass and fail together: {names}. They are one axis of difficulty, which fails {rate} of the time.")
        } else {
            format!("{size} checks have moved together so far: {names}. There are too few trials to tell whether they are one axis.")
        });
    }
    match &found.axes[..] {
        [only] if only.established && only.checks.len() > 1 && move_as_one => {
            let rest = if only.checks.len() == all { "" } else { "Apart from the checks that never change, " };
            sentences.push(format!("{rest}{} score is all or nothing.", if rest.is_empty() { "The" } else { "the" }));
        }
        axes if found.too_few_for_axes && axes.iter().all(|axis| axis.established) => {
            sentences.push("There are too few trials to tell which checks move together.".into());
        }
        axes @ [_, _, ..] if !found.too_few_for_axes => {
            sentences.push(format!("The checks that vary form {} separate axes.", axes.len()));
        }
        _ => {}
    }
    sentences
}
