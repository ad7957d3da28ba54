//! What a run's `run.json` adds to its results: the trials that it still lacks, and the rule by which it stops.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sealrun_record::names::TRIALS;
use sealrun_record::{Arm, Manifest, Role, StoppingRule};
use sealrun_stats::{Band, BandVerdict, SequentialBand};

use super::trial::role_of_name;
use super::{ErrorKind, Origin, Outcome, Trial, runs};

/// Past this, the trials that have not finished are not listed.
const MOST_PLANNED: usize = 1_000_000;

fn slug(trial: &Trial) -> &str {
    trial.id.rsplit_once('-').map_or(&trial.id, |(slug, _)| slug)
}

/// Adds the planned trials that have no result, and what only the run knows. Those whose folders are `damaged` count as
/// errored. Returns a warning, if there is one.
pub(super) fn complete(
    manifest: &Manifest,
    run: &Path,
    damaged: &[PathBuf],
    trials: &mut Vec<Trial>,
) -> Option<String> {
    let planned: Vec<(usize, String)> = manifest.planned().take(MOST_PLANNED + 1).collect();
    let is_listed = planned.len() <= MOST_PLANNED;
    if is_listed {
        let damaged: HashSet<&PathBuf> = damaged.iter().collect();
        for mut trial in missing(manifest, run, &planned, trials) {
            if trial.dir.as_ref().is_some_and(|dir| damaged.contains(dir)) {
                let message = "its result cannot be read; remove its folder, and `sealrun resume` runs it again".into();
                trial.outcome = Outcome::Errored { kind: ErrorKind::Damaged, message };
            }
            trials.push(trial);
        }
    }
    let note = manifest.note.as_ref().filter(|note| !note.trim().is_empty());
    let namesakes = namesakes(&manifest.arms);
    for trial in trials.iter_mut() {
        trial.run_note = note.cloned();
        if let Some(name) = namesakes.get(slug(trial)) {
            trial.task.clone_from(name);
        }
    }
    fill_in(trials);
    if let Some(StoppingRule::Calibrate { band: (low, high) }) = manifest.stopping_rule() {
        follow_calibration(Band { low, high }, &planned, trials);
    }
    (!is_listed).then(|| format!("{} plans over a million trials; unfinished ones are not counted", run.display()))
}

/// Sets aside the trials that `calibrate` does not count. It takes them in the order in which they started, up to its
/// decision or to the first that is missing.
fn follow_calibration(band: Band, planned: &[(usize, String)], trials: &mut [Trial]) {
    let positions: HashMap<&str, usize> = planned.iter().enumerate().map(|(at, (_, id))| (id.as_str(), at)).collect();
    trials.sort_by_cached_key(|trial| positions.get(trial.id.as_str()).copied().unwrap_or(usize::MAX));
    let mut rule = SequentialBand::new(band);
    let mut has_ended = false;
    for trial in trials {
        let is_unfinished = trial.outcome == Outcome::Unfinished;
        has_ended |= is_unfinished || trial.fault.as_ref().is_some_and(|fault| fault.kind.stops_run());
        trial.calibrated_for = Some(band);
        trial.set_aside = has_ended && !is_unfinished;
        if let Some(passed) = trial.passed() {
            has_ended |= rule.observe(passed) != BandVerdict::Undecided;
        }
    }
}

fn missing(manifest: &Manifest, run: &Path, planned: &[(usize, String)], found: &[Trial]) -> Vec<Trial> {
    let ids: HashSet<&str> = found.iter().map(|trial| trial.id.as_str()).collect();
    // The plan may name an agent by its file, and results by the name in that file.
    let by_slug: HashMap<&str, &Trial> = found.iter().map(|trial| (slug(trial), trial)).collect();
    let examples =
        manifest.arms.iter().filter_map(|arm| Some((&manifest.agent_of(arm).name, *by_slug.get(arm.slug.as_str())?)));
    let examples: HashMap<&String, &Trial> = examples.collect();
    let trial = |(arm, id): &(usize, String)| {
        let arm = &manifest.arms[*arm];
        let agent = manifest.agent_of(arm);
        let (name, role) = match examples.get(&agent.name) {
            Some(example) => (example.agent.clone(), example.role.clone()),
            None if agent.model.is_some() => (agent.name.clone(), Role::Model),
            None => (agent.name.clone(), role_of_name(&agent.name)),
        };
        Trial {
            origin: Origin::Run,
            source: run.into(),
            // The slug is from a file, and must not lead out of the run.
            dir: (!id.contains('/')).then(|| run.join(TRIALS).join(id)),
            id: id.clone(),
            task: arm.task.clone(),
            agent: name,
            role,
            model: agent.model.as_ref().map(ToString::to_string),
            condition: arm.condition.clone(),
            revision: arm.digests.clone().map(runs::revision).unwrap_or_default(),
            agent_digest: arm.digests.as_ref().and_then(runs::agent_digest),
            ..Trial::default()
        }
    };
    planned.iter().filter(|(_, id)| !ids.contains(id.as_str())).map(trial).collect()
}

/// Two task folders of one run may have the same name. They are not versions of each other, so the later ones are
/// numbered. The keys are slugs.
fn namesakes(arms: &[Arm]) -> HashMap<&str, String> {
    let mut folders: HashMap<&str, HashMap<&Path, usize>> = HashMap::new();
    let mut names = HashMap::new();
    for arm in arms {
        let known = folders.entry(&arm.task).or_default();
        let next = known.len() + 1;
        if let number @ 2.. = *known.entry(&arm.dir).or_insert(next) {
            names.insert(arm.slug.as_str(), format!("{}.{number}", arm.task));
        }
    }
    names
}

/// A trial that ended early, or never began, does not know all about its agent. It must still be counted beside the
/// others of its run, so it takes what it lacks from them where they agree.
fn fill_in(trials: &mut [Trial]) {
    fn take(trials: &mut [Trial], kin: fn(&Trial) -> String, field: fn(&mut Trial) -> &mut Option<String>) {
        let mut known: HashMap<String, HashSet<String>> = HashMap::new();
        for trial in trials.iter_mut() {
            known.entry(kin(trial)).or_default().extend(field(trial).clone());
        }
        for trial in trials.iter_mut().filter(|trial| trial.score().is_none()) {
            let agreed = known.get(&kin(trial)).filter(|values| values.len() == 1).and_then(|it| it.iter().next());
            let own = field(trial);
            *own = own.take().or_else(|| agreed.cloned());
        }
    }
    if trials.iter().any(|trial| trial.score().is_none()) {
        take(trials, |trial| trial.agent.clone(), |trial| &mut trial.agent_version);
        take(trials, |trial| slug(trial).into(), |trial| &mut trial.agent_digest);
    }
}
