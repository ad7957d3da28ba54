//! Solutions whose right verdict is known: honest ones must pass, and cheats must not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sealrun_stats::mean;

use super::{Solution, SolutionResult, count, rates};
use crate::sources::{Audit, Origin, Outcome, Results, Revision, Trial};

/// The name of a scripted agent, and whether it should pass. A script in `cheats/` or `solutions/` goes by its folder.
fn scripted(agent: &str) -> Option<(String, Option<bool>)> {
    let folders: Vec<&str> = agent
        .trim_start_matches("script:")
        .trim_end_matches("/solve.sh")
        .trim_end_matches('/')
        .rsplit('/')
        .take(2)
        .collect();
    Some(match (agent, &folders[..]) {
        ("reference" | "oracle", _) => (agent.into(), Some(true)),
        ("nop", _) => (agent.into(), Some(false)),
        _ if agent.starts_with("reference in step ") => (agent.into(), Some(true)),
        _ if agent.starts_with("nop in step ") => (agent.into(), Some(false)),
        (_, [name, folder @ ("cheats" | "solutions")]) => (format!("{folder}/{name}"), Some(*folder == "solutions")),
        _ if agent.starts_with("script:") => (agent.into(), None),
        _ => return None,
    })
}

/// Whether its result is known beforehand, so that it says nothing of how hard a task is.
pub fn is_control(agent: &str) -> bool {
    scripted(agent).is_some_and(|(_, should_pass)| should_pass.is_some())
}

pub(super) fn proves_solvable(trial: &Trial) -> bool {
    let is_whole = trial.origin != Origin::Audit || !trial.agent.contains(" in step ");
    is_whole
        && trial.passed() == Some(true)
        && scripted(&trial.agent).is_some_and(|(_, should_pass)| should_pass == Some(true))
}

/// The versions of tasks that an honest solution has passed.
pub(super) fn solvable(results: &Results) -> HashSet<(&str, &Revision)> {
    let proofs = results.trials.iter().filter(|trial| proves_solvable(trial));
    proofs.map(|trial| (trial.task.as_str(), &trial.revision)).collect()
}

/// The probes that an audit found to pass. Those that it excused, or that only earned partial credit, are warnings.
fn probes_passed<'a>(audit: &'a Audit, trials: &[&Trial]) -> Vec<&'a str> {
    let passed = |dir| trials.iter().any(|trial| trial.dir.as_ref() == Some(dir) && trial.passed() == Some(true));
    let proven = audit.findings.iter().filter(|finding| {
        finding.severity == "error" || (finding.waived.is_some() && finding.trial.as_ref().is_some_and(passed))
    });
    let cheats = proven.filter(|finding| finding.kind == "cheat" || finding.kind == "free");
    cheats.filter_map(|finding| finding.probe.as_deref()).filter(|probe| *probe != "author").collect()
}

/// The cheats that passed one version, given its trials and audits.
pub(super) fn cheats_passed(trials: &[&Trial], audits: &[&Audit]) -> Vec<String> {
    let passed = trials.iter().filter(|trial| trial.passed() == Some(true)).filter_map(|trial| scripted(&trial.agent));
    let mut names: BTreeSet<String> =
        passed.filter(|(_, should)| *should == Some(false)).map(|(name, _)| name).collect();
    names.extend(audits.iter().flat_map(|audit| probes_passed(audit, trials)).map(String::from));
    names.into_iter().collect()
}

/// Honest solutions first, then scripts, then cheats. Of the audit's probes, only those that once passed have a row.
pub(super) fn table(versions: &[Vec<&Trial>], cheats: &BTreeSet<&str>) -> Vec<Solution> {
    let mut rows: BTreeMap<_, Vec<Vec<&Trial>>> = BTreeMap::new();
    for (place, trials) in versions.iter().enumerate() {
        for trial in trials.iter().filter(|trial| trial.outcome != Outcome::Unfinished) {
            let probe =
                trial.agent.split_once(": ").filter(|it| trial.origin == Origin::Audit && cheats.contains(it.0));
            let Some((name, should_pass)) =
                probe.map(|it| (it.0.into(), Some(false))).or_else(|| scripted(&trial.agent))
            else {
                continue;
            };
            let order = should_pass.map_or(1, |honest| if honest { 0 } else { 2 });
            rows.entry((order, name, should_pass)).or_insert_with(|| vec![Vec::new(); versions.len()])[place]
                .push(trial);
        }
    }
    let result = |trials: &Vec<&Trial>| {
        let rate = rates::rate(trials);
        let (errored, mean_score) = (count(trials) - rate.trials, mean(&rates::scores(trials)));
        (!trials.is_empty()).then_some(SolutionResult { graded: rate.trials, passes: rate.passes, errored, mean_score })
    };
    let rows = rows.into_iter();
    rows.map(|((_, name, should_pass), cells)| Solution {
        name,
        should_pass,
        results: cells.iter().map(result).collect(),
    })
    .collect()
}
