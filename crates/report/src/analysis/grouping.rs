//! Which trials may be pooled: those of one agent, on one version of one task.
//!
//! Each task has versions of its own. So one group holds the latest version of every task that an agent ran, the next
//! holds the version before that of the tasks which have one, and so on. A table's versions go by their names.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

use jiff::Timestamp;
use sealrun_record::Role;

use crate::sources::{Origin, Results, Revision, Trial, natural};

/// Trials that are repeats of one experiment. There is at least one.
pub(super) struct Cell<'a> {
    pub(super) trials: Vec<&'a Trial>,
    /// Their places in `Results::trials`.
    pub(super) members: Vec<usize>,
    pub(super) superseded: bool,
    /// If the agent ran this task with several scripts or settings: which, counted from 1.
    settings: Option<usize>,
}

pub(super) struct Pool<'a> {
    pub(super) label: String,
    pub(super) version: Option<String>,
    /// One for each task, by name. There is at least one.
    pub(super) cells: Vec<Cell<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Slot<'a> {
    Named(&'a str),
    /// How many later versions there are.
    Behind(usize),
}

impl<'a> Cell<'a> {
    pub(super) fn first(&self) -> &'a Trial {
        self.trials[0]
    }

    /// Greater for what was run last, so that going back to an old version makes it the latest again.
    pub(super) fn recency(&self) -> (Timestamp, usize) {
        let untimed = if self.first().origin == Origin::Table { Timestamp::MIN } else { Timestamp::MAX };
        (self.trials.iter().filter_map(|trial| trial.start_time()).max().unwrap_or(untimed), self.first().version_order)
    }
}

/// Sorts trials into cells, in the order in which they are met.
pub(super) fn cells<'a>(trials: impl Iterator<Item = (usize, &'a Trial)>) -> Vec<Cell<'a>> {
    let (mut cells, mut places) = (Vec::new(), HashMap::new());
    for (index, trial) in trials.filter(|(_, trial)| trial.origin != Origin::Audit) {
        let key = (agent_key(trial), &trial.task, &trial.revision, &trial.agent_digest);
        let place = *places.entry(key).or_insert(cells.len());
        if place == cells.len() {
            cells.push(Cell { trials: Vec::new(), members: Vec::new(), superseded: false, settings: None });
        }
        cells[place].trials.push(trial);
        cells[place].members.push(index);
    }
    cells
}

fn agent_key(trial: &Trial) -> [Option<&str>; 4] {
    [Some(&trial.agent), trial.model.as_deref(), trial.agent_version.as_deref(), trial.condition.as_deref()]
}

/// The agent's digest, if it is the same on every task. That of a reference solution is not.
fn shared_settings(trial: &Trial) -> Option<&str> {
    let is_script = matches!(trial.role, Role::Script | Role::Solution { .. } | Role::Cheat { .. });
    trial.agent_digest.as_deref().filter(|_| trial.model.is_some() || is_script)
}

/// Numbers the shared settings of each agent that has several, in the order in which they were last run.
fn number_settings(cells: &mut [Cell<'_>]) {
    let mut last_run: BTreeMap<_, BTreeMap<&str, _>> = BTreeMap::new();
    for cell in cells.iter() {
        if let Some(settings) = shared_settings(cell.first()) {
            let time = last_run.entry(agent_key(cell.first())).or_default().entry(settings).or_insert(cell.recency());
            *time = cell.recency().max(*time);
        }
    }
    for cell in cells {
        let all = last_run.get(&agent_key(cell.first())).filter(|all| all.len() > 1);
        let place = |(all, own): (&BTreeMap<&str, _>, &str)| {
            all.iter().filter(|(other, time)| (*time, **other) <= (&all[own], own)).count()
        };
        cell.settings = all.zip(shared_settings(cell.first())).map(place);
    }
}

/// Harbor's checksums and our digests cannot be compared, and a condition may have an instruction of its own.
type Lineage<'a> = (&'a str, Option<&'a str>, Discriminant<Revision>);

fn lineage(trial: &Trial) -> Lineage<'_> {
    (&trial.task, trial.condition.as_deref(), discriminant(&trial.revision))
}

/// The trial of each task that started last, whichever agent or audit it belongs to.
fn latest_trials(results: &Results) -> HashMap<Lineage<'_>, (Timestamp, &Trial)> {
    let mut latest = HashMap::new();
    for (time, trial) in results.trials.iter().filter_map(|trial| Some((trial.start_time()?, trial))) {
        let last = latest.entry(lineage(trial)).or_insert((time, trial));
        *last = if time > last.0 { (time, trial) } else { *last };
    }
    latest
}

/// By agent, and each agent's from the oldest.
pub(super) fn pools(results: &Results) -> Vec<Pool<'_>> {
    let mut by_task: BTreeMap<_, Vec<Cell<'_>>> = BTreeMap::new();
    let mut revisions: HashMap<_, HashSet<_>> = HashMap::new();
    let latest = latest_trials(results);
    let mut all = cells(results.trials.iter().enumerate());
    number_settings(&mut all);
    // A table has no clock, and orders its versions for all of its agents.
    let is_named = |trial: &&Trial| matches!(trial.revision, Revision::Named(_));
    let mut last_named: HashMap<Lineage<'_>, usize> = HashMap::new();
    for trial in all.iter().map(Cell::first).filter(is_named) {
        last_named
            .entry(lineage(trial))
            .and_modify(|last| *last = trial.version_order.max(*last))
            .or_insert(trial.version_order);
    }
    for mut cell in all {
        let trial = cell.first();
        // A run that has only just begun is on no trial's clock yet.
        let has_begun = cell.trials.iter().any(|trial| trial.started.is_some());
        cell.superseded = has_begun && latest.get(&lineage(trial)).is_some_and(|it| it.1.revision != trial.revision);
        cell.superseded |= last_named.get(&lineage(trial)).is_some_and(|last| trial.version_order < *last);
        revisions.entry((&trial.task, &trial.condition)).or_default().insert(&trial.revision);
        by_task.entry((agent_key(trial), natural(&trial.task), &trial.task)).or_default().push(cell);
    }
    let mut slots: BTreeMap<_, Vec<Cell<'_>>> = BTreeMap::new();
    for ((agent, ..), mut cells) in by_task {
        rank(&mut cells);
        let mut behind: HashMap<_, usize> = HashMap::new();
        for cell in cells.into_iter().rev() {
            let settings = shared_settings(cell.first()).and(cell.settings);
            let later = behind.entry(settings).or_default();
            let slot = match &cell.first().revision {
                Revision::Named(name) => Slot::Named(name),
                _ => Slot::Behind(*later),
            };
            *later += usize::from(matches!(slot, Slot::Behind(_)));
            slots.entry((agent, settings, slot)).or_default().push(cell);
        }
    }
    let mut slots: Vec<_> = slots.into_iter().collect();
    slots.sort_by_cached_key(|((agent, settings, slot), cells)| {
        let age = match slot {
            Slot::Named(_) => cells.iter().map(|cell| cell.first().version_order).max().unwrap_or(0),
            Slot::Behind(later) => usize::MAX - later,
        };
        (agent.map(|part| part.map(natural)), *agent, *settings, age)
    });
    let has_several = |trial: &Trial| revisions[&(&trial.task, &trial.condition)].len() > 1;
    slots.into_iter().map(|((.., slot), cells)| pool(&slot, cells, has_several)).collect()
}

/// Puts one agent's cells of one task in order, the latest last.
fn rank(cells: &mut [Cell<'_>]) {
    if cells.len() == 1 {
        return;
    }
    cells.sort_by_cached_key(Cell::recency);
    let last = cells.len() - 1;
    let has_settings =
        cells.iter().filter_map(|cell| cell.first().agent_digest.as_ref()).collect::<HashSet<_>>().len() > 1;
    let mut numbers = HashMap::new();
    for (place, cell) in cells.iter_mut().enumerate() {
        let trial = cell.first();
        // Nothing says that rows with no version are old ones.
        cell.superseded |= place < last && !(trial.origin == Origin::Table && trial.revision == Revision::Unknown);
        let next = numbers.len() + 1;
        let own = trial.agent_digest.as_ref().filter(|_| has_settings).map(|it| *numbers.entry(it).or_insert(next));
        cell.settings = cell.settings.or(own);
    }
}

fn pool<'a>(slot: &Slot<'_>, cells: Vec<Cell<'a>>, has_several: impl Fn(&Trial) -> bool) -> Pool<'a> {
    let versioned = cells.iter().map(Cell::first).filter(|trial| has_several(trial));
    let names: BTreeSet<&str> = versioned.map(|trial| trial.version.as_deref().unwrap_or("unknown")).collect();
    let version = match (slot, names.len()) {
        (Slot::Named(name), _) => Some((*name).to_owned()),
        (_, 0 | 1) => names.first().map(|name| (*name).to_owned()),
        (Slot::Behind(0), _) => Some("latest".into()),
        (Slot::Behind(later), _) => Some(format!("latest-{later}")),
    };
    let mut label = cells[0].first().agent_label();
    label.extend(version.as_ref().map(|version| format!(", version {version}")));
    label.extend(cells.iter().filter_map(|cell| cell.settings).max().map(|number| format!(", settings {number}")));
    Pool { label, version, cells }
}
