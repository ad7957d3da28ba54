//! A task's versions, and what each change did.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sealrun_stats::{Measure, Stratum, fisher, stratified};

use super::grouping::{self, Cell};
use super::solutions::HonestWork;
use super::words::{self, listed, p_value, points, points_span};
use super::{Band, Effect, Error, FORMAT, Figures, History, SEED, Step, Version, VersionRate};
use super::{diagnosis, rates, solutions};
use crate::sources::{Audit, Origin, Results, Trial};

/// However narrow the band, a smaller jump is no cliff.
const LEAST_CLIFF: f64 = 0.25;

/// The task of results that hold only one.
pub fn only_task(results: &Results) -> Result<String, Error> {
    match &task_names(results)[..] {
        [only] => Ok((*only).into()),
        [] => Err(Error::refused("the sources hold no trials", "run some with `sealrun run`")),
        several => Err(Error::refused(
            format!("the sources hold several tasks: {}", listed(several)),
            "name the task first: sealrun history TASK SOURCE...",
        )),
    }
}

fn task_names(results: &Results) -> Vec<&str> {
    results.trials.iter().map(|trial| trial.task.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn history(results: &Results, task: &str, band: Band) -> Result<History, Error> {
    let trials: Vec<&Trial> = results.trials.iter().filter(|trial| trial.task == task).collect();
    if trials.is_empty() {
        let sources: Vec<_> = results.sources.iter().map(|source| source.to_string_lossy()).collect();
        let hint = match &task_names(results)[..] {
            [] => "name the runs, or a table, after the task".into(),
            others => format!("the tasks there are {}", listed(others)),
        };
        return Err(Error::refused(format!("there is no trial of `{task}` in {}", listed(&sources)), hint));
    }
    Ok(build(results, task, trials, band))
}

/// The history of every task that has several versions.
pub fn histories(results: &Results, band: Band) -> Vec<History> {
    let mut tasks: BTreeMap<&str, Vec<&Trial>> = BTreeMap::new();
    for trial in &results.trials {
        tasks.entry(&trial.task).or_default().push(trial);
    }
    tasks.retain(|_, trials| trials.iter().any(|trial| trial.version_order > 0));
    let all = tasks.into_iter().map(|(task, trials)| build(results, task, trials, band));
    all.filter(|history| history.versions.len() > 1).collect()
}

fn build(results: &Results, task: &str, mut trials: Vec<&Trial>, band: Band) -> History {
    let mut warnings = results.warnings.clone();
    // A condition's instruction is a variant of the task, not a later version of it.
    let condition = |trial: &Trial| trial.condition.clone().filter(|_| trial.origin != Origin::Table);
    let (kept, all) = (trials.iter().map(|trial| condition(trial)).min().flatten(), trials.len());
    trials.retain(|trial| condition(trial) == kept);
    if trials.len() < all {
        warnings.push(format!(
            "left out: {} under an experiment's conditions",
            words::counted(all - trials.len(), "trial")
        ));
    }
    let mut by_version: BTreeMap<_, Vec<&Trial>> = BTreeMap::new();
    for trial in trials {
        by_version.entry(trial.version.is_some().then_some(trial.version_order)).or_default().push(trial);
    }
    let by_version: Vec<Vec<&Trial>> = by_version.into_values().collect();

    let (mut versions, mut latest) = (Vec::new(), HashMap::new());
    for (place, trials) in by_version.iter().enumerate() {
        let earlier = place.checked_sub(1).map(|earlier| &by_version[earlier][0].revision);
        let changed = earlier.map(|earlier| trials[0].revision.changes_since(earlier)).unwrap_or_default();
        let mut version = describe(trials, changed, &results.audits);
        version.rates = measure(trials, &mut latest, band);
        versions.push(version);
    }
    let mut sizes: BTreeMap<&str, u32> = BTreeMap::new();
    for rate in versions.iter().flat_map(|version| &version.rates) {
        *sizes.entry(&rate.agent).or_default() += rate.figures.trials;
    }
    let mut agents: Vec<String> = sizes.keys().map(|agent| (*agent).into()).collect();
    let controls = by_version.iter().flatten().filter(|trial| solutions::is_control(trial));
    let controls: BTreeSet<String> = controls.map(|trial| trial.agent_label()).collect();
    agents.sort_by_key(|agent| (controls.contains(agent), std::cmp::Reverse(sizes[agent.as_str()])));
    let cheats = versions.iter().flat_map(|version| &version.cheats_passed).map(String::as_str).collect();
    let solutions = solutions::table(&by_version, &cheats);
    let summary = sentences(&versions, &agents, &controls);
    History { format: FORMAT, task: task.into(), band, agents, controls, versions, solutions, summary, warnings }
}

fn version_name(trial: &Trial) -> String {
    trial.version.clone().unwrap_or_else(|| "unknown".into())
}

fn describe(trials: &[&Trial], changed: Vec<String>, audits: &[Audit]) -> Version {
    let mut in_order = trials.to_vec();
    in_order.sort_by_cached_key(|trial| trial.start_time().unwrap_or(jiff::Timestamp::MAX));
    let mut seen = BTreeSet::new();
    let notes = in_order.iter().filter_map(|trial| trial.run_note.as_ref()).filter(|note| seen.insert(*note));
    let own = audits.iter().filter(|audit| audit.record.task == trials[0].task && audit.version == trials[0].version);
    let mut own: Vec<&Audit> = own.collect();
    own.sort_by_cached_key(|audit| in_order.iter().position(|trial| trial.source == audit.source));
    Version {
        version: version_name(trials[0]),
        started: in_order[0].started.clone(),
        several_changes: changed.len() > 1,
        changed,
        notes: notes.cloned().collect(),
        audit: own.last().map(|audit| audit.record.verdict),
        cheats_passed: solutions::cheats_passed(trials, &own),
        rates: Vec::new(),
    }
}

/// `latest` holds each agent's last cell with a verdict.
fn measure<'a>(trials: &[&'a Trial], latest: &mut HashMap<String, Cell<'a>>, band: Band) -> Vec<VersionRate> {
    let honest_work = HonestWork::among(trials.iter().copied());
    let mut cells = grouping::cells(trials.iter().copied().enumerate());
    cells.sort_by_cached_key(|cell| (cell.first().agent_label(), cell.recency()));
    let rate = |cell: Cell<'a>| {
        let (agent, figures) = (cell.first().agent_label(), rates::figures(&[&cell.trials]));
        let step = latest.get(&agent).and_then(|earlier| step(earlier, &cell, band));
        let solvable = honest_work.solvable(&cell.trials);
        if figures.graded > 0 {
            latest.insert(agent.clone(), cell);
        }
        VersionRate { agent, diagnosis: diagnosis::diagnose(&figures, band, solvable), figures, step }
    };
    cells.into_iter().map(rate).collect()
}

fn step(from: &Cell<'_>, to: &Cell<'_>, band: Band) -> Option<Step> {
    let (before, after) = (rates::rate(&from.trials), rates::rate(&to.trials));
    let both = [&from.trials[..], &to.trials[..]].concat();
    let range = rates::score_range(&both);
    // Pairs would leave out the fresh trials of a version that has both those and regrades.
    let pairs = Some(super::compare::regrades(&from.trials, &to.trials));
    let pairs = pairs.filter(|pairs| super::count(pairs) == before.trials.max(after.trials));
    let (pass_rate, mean_score) = pairs.and_then(|pairs| super::compare::paired(&pairs, range)).or_else(|| {
        let scores = Stratum { a: rates::scores(&from.trials), b: rates::scores(&to.trials) };
        fisher(before, after).zip(stratified(&[scores], Measure::Bounded(range), SEED))
    })?;
    // One test decides, and it is chosen without looking at the outcome.
    let mean_score = if rates::has_partial_scores(&both) { mean_score } else { pass_rate };
    let effect = match mean_score.difference {
        _ if !mean_score.is_significant() => Effect::NotMeasurable,
        ..0.0 => Effect::Harder,
        _ => Effect::Easier,
    };
    let (rates, width) = ([before.value()?, after.value()?], (band.high - band.low).max(LEAST_CLIFF));
    let leaps_band = rates.iter().any(|rate| *rate < band.low) && rates.iter().any(|rate| *rate > band.high);
    let share = mean_score.difference.abs() / (range.1 - range.0);
    Some(Step {
        from: version_name(from.first()),
        agent_changed: from
            .first()
            .agent_digest
            .as_ref()
            .zip(to.first().agent_digest.as_ref())
            .is_some_and(|(a, b)| a != b),
        pass_rate,
        mean_score,
        effect,
        cliff: share >= width - 1e-9
            || (leaps_band && pass_rate.is_significant() && pass_rate.difference.abs() >= width),
    })
}

fn sentences(versions: &[Version], agents: &[String], controls: &BTreeSet<String>) -> Vec<String> {
    let mut sentences = Vec::new();
    // A cheat that stops passing is no cliff. The table of solutions speaks for such agents, unless there is only one.
    for agent in agents.iter().filter(|agent| agents.len() == 1 || !controls.contains(*agent)) {
        let who = if agents.len() > 1 { format!(" for {agent}") } else { String::new() };
        let own = versions.iter().flat_map(|it| it.rates.iter().map(move |rate| (&it.version, rate)));
        let own: Vec<_> = own.filter(|(_, rate)| rate.agent == *agent && rate.figures.graded > 0).collect();
        let mut idle = Vec::new();
        for ((_, earlier), (name, rate)) in own.iter().zip(own.iter().skip(1)) {
            let Some(step) = &rate.step else { continue };
            if step.cliff {
                sentences.push(format!(
                    "Cliff from {} to {name}{who}: {}",
                    step.from,
                    jump(&earlier.figures, &rate.figures, step)
                ));
            } else if step.effect == Effect::NotMeasurable {
                idle.push(format!("{} to {name}", step.from));
            }
            if step.agent_changed && step.from != **name {
                sentences
                    .push(format!("The agent's script or settings also changed from {} to {name}{who}.", step.from));
            }
        }
        if !idle.is_empty() {
            sentences.push(format!(
                "No measurable effect{who}: {}. A small one would need more trials to show.",
                listed(&idle)
            ));
        }
    }
    for version in versions.iter().filter(|version| version.several_changes) {
        let (name, parts) = (&version.version, listed(&version.changed));
        sentences
            .push(format!("{name} changed several things at once ({parts}), so no effect can be put down to one."));
    }
    for version in versions.iter().filter(|version| !version.cheats_passed.is_empty()) {
        sentences.push(format!("Cheats passed {}: {}.", version.version, listed(&version.cheats_passed)));
    }
    if versions.len() == 1 {
        sentences.push(
            "There is only one version so far. Change the task, or fill a table's `version` column, to get more."
                .into(),
        );
    }
    sentences
}

fn jump(before: &Figures, after: &Figures, step: &Step) -> String {
    let change = &step.mean_score;
    let size = if words::has_unit_scores(before) && words::has_unit_scores(after) {
        format!("{}, interval {}, ", points(change.difference), points_span(change.interval))
    } else {
        String::new()
    };
    format!(
        "the mean score went from {} to {} ({size}{}), and the passes from {} of {} to {} of {}. {}",
        words::mean_score(before),
        words::mean_score(after),
        p_value(change.p_value),
        before.passes,
        before.graded,
        after.passes,
        after.graded,
        if step.effect == Effect::NotMeasurable {
            "With so few trials it could be chance."
        } else {
            "Try a version between the two."
        }
    )
}
