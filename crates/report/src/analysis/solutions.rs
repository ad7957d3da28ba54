//! Solutions whose right verdict is known: honest ones must pass, and cheats must not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sealrun_record::{Finding, FindingKind, Role, Severity};
use sealrun_stats::mean;

use super::{Solution, SolutionResult, count, rates};
use crate::sources::{Audit, Outcome, Revision, Trial};

/// What the honest solutions show of one version of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Solvable {
    Yes,
    Unknown,
    /// One of them fails, so the other trials do not measure difficulty.
    Broken,
}

/// The verdicts of the honest solutions on each version of each task.
pub(super) struct HonestWork<'a>(HashMap<(&'a str, &'a Revision), Vec<&'a Trial>>);

impl<'a> HonestWork<'a> {
    pub(super) fn among(trials: impl Iterator<Item = &'a Trial>) -> Self {
        let mut versions: HashMap<_, Vec<&Trial>> = HashMap::new();
        for trial in trials.filter(|trial| trial.role.should_pass() == Some(true) && trial.only_step.is_none()) {
            versions.entry((trial.task.as_str(), &trial.revision)).or_default().push(trial);
        }
        Self(versions)
    }

    /// For these trials of one agent on one version. Any failure of an honest solution spoils its own rate. The rates
    /// of other agents are spoilt if the reference fails and never passes.
    pub(super) fn solvable(&self, trials: &[&'a Trial]) -> Solvable {
        let fails = |trial: &&Trial| trial.passed() == Some(false);
        let passes = |trial: &&Trial| trial.passed() == Some(true);
        let first = trials[0];
        let honest = self.0.get(&(first.task.as_str(), &first.revision)).map_or(&[][..], Vec::as_slice);
        let references = || honest.iter().copied().filter(|trial| trial.role == Role::Reference);
        let reference_fails = references().any(|it| fails(&it)) && !references().any(|it| passes(&it));
        if reference_fails || (first.role.should_pass() == Some(true) && trials.iter().any(fails)) {
            Solvable::Broken
        } else if honest.iter().any(passes) {
            Solvable::Yes
        } else {
            Solvable::Unknown
        }
    }
}

/// Whether its result is known beforehand, so that it says nothing of how hard a task is.
pub(super) fn is_control(trial: &Trial) -> bool {
    trial.role.should_pass().is_some()
}

/// What the table of solutions calls a scripted agent. The audit's probes and experiments have no name of their own.
fn name(trial: &Trial) -> Option<String> {
    let in_step = trial.only_step.as_ref().map(|step| format!(" in step {step}")).unwrap_or_default();
    match &trial.role {
        Role::Reference | Role::Nop | Role::Script => Some(trial.agent.clone()),
        Role::Solution { name } => Some(format!("solutions/{name}{in_step}")),
        Role::Cheat { name } => Some(format!("cheats/{name}{in_step}")),
        Role::Probe { .. } | Role::Experiment | Role::Model | Role::Unknown => None,
    }
}

/// The probes that an audit found to pass. Those that it excused, or that only earned partial credit, are warnings.
fn probes_passed<'a>(audit: &'a Audit, trials: &[&Trial]) -> Vec<&'a str> {
    let passed = |dir| trials.iter().any(|trial| trial.dir.as_ref() == Some(dir) && trial.passed() == Some(true));
    let proven = audit.record.findings.iter().filter(|finding| {
        finding.severity == Severity::Error || (finding.waived.is_some() && finding.trial.as_ref().is_some_and(passed))
    });
    let cheats = proven.filter(|finding| matches!(finding.kind, FindingKind::Cheat | FindingKind::Free));
    cheats.filter_map(|finding| finding.probe.as_deref()).filter(|probe| *probe != Finding::AUTHOR).collect()
}

/// The cheats that passed one version, given its trials and audits.
pub(super) fn cheats_passed(trials: &[&Trial], audits: &[&Audit]) -> Vec<String> {
    let passed = trials.iter().filter(|trial| trial.passed() == Some(true) && trial.role.should_pass() == Some(false));
    let mut names: BTreeSet<String> = passed.filter_map(|trial| name(trial)).collect();
    names.extend(audits.iter().flat_map(|audit| probes_passed(audit, trials)).map(String::from));
    names.into_iter().collect()
}

/// Honest solutions first, then scripts, then cheats. Of the audit's probes, only those that once passed have a row.
pub(super) fn table(versions: &[Vec<&Trial>], cheats: &BTreeSet<&str>) -> Vec<Solution> {
    let mut rows: BTreeMap<_, Vec<Vec<&Trial>>> = BTreeMap::new();
    for (place, trials) in versions.iter().enumerate() {
        for trial in trials.iter().filter(|trial| trial.outcome != Outcome::Unfinished) {
            let name = match &trial.role {
                Role::Probe { name } if cheats.contains(name.as_str()) => Some(name.clone()),
                _ => name(trial),
            };
            let Some(name) = name else { continue };
            let should_pass = trial.role.should_pass();
            let order = should_pass.map_or(1, |honest| if honest { 0 } else { 2 });
            rows.entry((order, name, should_pass)).or_insert_with(|| vec![Vec::new(); versions.len()])[place]
                .push(trial);
        }
    }
    let result = |trials: &Vec<&Trial>| {
        let rate = rates::rate(trials);
        let (errored, mean_score) = (count(rates::counting(trials)) - rate.trials, mean(&rates::scores(trials)));
        let incidents = rates::incidents(trials);
        let result = SolutionResult { graded: rate.trials, passes: rate.passes, errored, incidents, mean_score };
        (!trials.is_empty()).then_some(result)
    };
    let rows = rows.into_iter();
    rows.map(|((_, name, should_pass), cells)| Solution {
        name,
        should_pass,
        results: cells.iter().map(result).collect(),
    })
    .collect()
}
