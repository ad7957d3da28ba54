//! A run's `run.json`, which says what trials it should have.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::runs::{Digests, TRIALS};
use super::{Origin, Trial};

/// Past this, the trials that have not finished are not listed.
const MOST_PLANNED: usize = 1_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    pub(super) format: u32,
    note: Option<String>,
    agent: String,
    model: Option<String>,
    trials: u32,
    #[serde(rename = "tasks")]
    arms: Vec<Arm>,
    /// Arms by index, each with a number of trials. Without it, each arm has `trials` in turn.
    order: Option<Vec<(usize, u32)>>,
    /// The trials after this many were not needed.
    stopped_after: Option<usize>,
}

/// Trials that are alike. They are called `SLUG-NUMBER`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arm {
    task: String,
    slug: String,
    dir: PathBuf,
    /// With the model, in place of the run's.
    agent: Option<String>,
    model: Option<String>,
    condition: Option<String>,
    digests: Option<Digests>,
}

fn slug(trial: &Trial) -> &str {
    trial.id.rsplit_once('-').map_or(&trial.id, |(slug, _)| slug)
}

impl Manifest {
    /// Adds the planned trials that have no result, and what only the run knows. Returns a warning, if there is one.
    pub(super) fn complete(&self, run: &Path, trials: &mut Vec<Trial>) -> Option<String> {
        let planned: Vec<(&Arm, u64)> = self.planned().take(MOST_PLANNED + 1).collect();
        let is_listed = planned.len() <= MOST_PLANNED;
        if is_listed {
            trials.append(&mut self.unfinished(run, &planned, trials));
        }
        let note = self.note.as_ref().filter(|note| !note.trim().is_empty());
        let namesakes = self.namesakes();
        for trial in trials.iter_mut() {
            trial.run_note = note.cloned();
            if let Some(name) = namesakes.get(slug(trial)) {
                trial.task.clone_from(name);
            }
        }
        fill_in(trials);
        (!is_listed).then(|| format!("{} plans over a million trials; unfinished ones are not counted", run.display()))
    }

    /// Each trial's arm and number.
    fn planned(&self) -> impl Iterator<Item = (&Arm, u64)> {
        let order = self.order.clone().unwrap_or_else(|| (0..self.arms.len()).map(|arm| (arm, self.trials)).collect());
        let mut numbers = vec![0; self.arms.len()];
        let known = order.into_iter().filter(|(arm, _)| *arm < self.arms.len());
        let arms = known.flat_map(|(arm, times)| (0..times).map(move |_| arm));
        arms.take(self.stopped_after.unwrap_or(usize::MAX)).map(move |arm| {
            numbers[arm] += 1;
            (&self.arms[arm], numbers[arm])
        })
    }

    fn cast<'a>(&'a self, arm: &'a Arm) -> (&'a String, &'a Option<String>) {
        arm.agent.as_ref().map_or((&self.agent, &self.model), |agent| (agent, &arm.model))
    }

    fn unfinished(&self, run: &Path, planned: &[(&Arm, u64)], found: &[Trial]) -> Vec<Trial> {
        let ids: HashSet<&str> = found.iter().map(|trial| trial.id.as_str()).collect();
        // The plan may name an agent by its file, and results by the name in that file.
        let by_slug: HashMap<&str, &String> = found.iter().map(|trial| (slug(trial), &trial.agent)).collect();
        let names = self.arms.iter().filter_map(|arm| Some((self.cast(arm).0, *by_slug.get(arm.slug.as_str())?)));
        let names: HashMap<&String, &String> = names.collect();
        let trial = |(arm, number): &(&Arm, u64)| {
            let id = Some(format!("{}-{number}", arm.slug)).filter(|id| !ids.contains(id.as_str()))?;
            let (agent, model) = self.cast(arm);
            Some(Trial {
                origin: Origin::Run,
                source: run.into(),
                // The slug is from a file, and must not lead out of the run.
                dir: (!id.contains('/')).then(|| run.join(TRIALS).join(&id)),
                id,
                task: arm.task.clone(),
                agent: names.get(agent).copied().unwrap_or(agent).clone(),
                model: model.clone(),
                condition: arm.condition.clone(),
                revision: arm.digests.as_ref().map(Digests::revision).unwrap_or_default(),
                agent_digest: arm.digests.as_ref().and_then(Digests::of_agent),
                ..Trial::default()
            })
        };
        planned.iter().filter_map(trial).collect()
    }

    /// Two task folders of one run may have the same name. They are not versions of each other, so the later ones are
    /// numbered. The keys are slugs.
    fn namesakes(&self) -> HashMap<&str, String> {
        let mut folders: HashMap<&str, HashMap<&Path, usize>> = HashMap::new();
        let mut names = HashMap::new();
        for arm in &self.arms {
            let known = folders.entry(&arm.task).or_default();
            let next = known.len() + 1;
            if let number @ 2.. = *known.entry(&arm.dir).or_insert(next) {
                names.insert(arm.slug.as_str(), format!("{}.{number}", arm.task));
            }
        }
        names
    }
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
