//! The playbook: what passing trials do, in order, and where failing ones part from it. These types are a public format.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::thread;

use serde::Serialize;

use super::{Behaviours, Sighting, Transcript, moves, route};
use crate::analysis::Report;
use crate::sources::{Results, Trial};

/// Each thread holds one whole transcript in memory, so there are few.
const MAX_READERS: usize = 4;

/// One task, as one group attempted it. Its counts are of graded trials that have a transcript.
#[derive(Debug, Clone, Serialize)]
pub struct Playbook {
    pub task: String,
    /// Its place in the report's `groups`.
    pub group: usize,
    pub label: String,
    #[serde(flatten)]
    pub totals: Tally,
    /// How many trials take every step, in order.
    pub followed: Tally,
    pub steps: Vec<PlaybookStep>,
    /// The commonest first.
    pub behaviours: Vec<BehaviourTally>,
    pub trials: Vec<PlaybookRow>,
    /// All of this in plain sentences.
    pub summary: Vec<String>,
    /// Transcripts that could not be read, or only in part.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub passing: usize,
    pub failing: usize,
}

#[derive(Debug, Clone, Serialize)]
pub struct PlaybookStep {
    /// Such as `read /app/config.py` or `run pytest`.
    pub step: String,
    /// The trials that take it in its place.
    #[serde(flatten)]
    pub taken: Tally,
    /// The failing trials for which this is the first step missed.
    pub parted: usize,
    /// What most of those do in its place, if they do anything.
    pub instead: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct BehaviourTally {
    pub behaviour: String,
    #[serde(flatten)]
    pub seen: Tally,
}

#[derive(Debug, Clone, Serialize)]
pub struct PlaybookRow {
    pub id: String,
    pub dir: Option<PathBuf>,
    pub score: Option<f64>,
    pub passed: Option<bool>,
    pub has_transcript: bool,
    pub behaviours: Vec<Sighting>,
    pub failed_checks: Vec<String>,
    /// Only for a failing trial that misses a step.
    pub parts: Option<Parting>,
    /// Its place in `Results::trials`.
    #[serde(skip)]
    pub member: usize,
}

#[derive(Debug, Clone, Serialize)]
pub struct Parting {
    /// The first step of the playbook that it misses, from 1.
    pub playbook_step: usize,
    /// The step of its transcript at which it goes another way, or ends.
    pub step: usize,
    pub instead: Option<String>,
}

/// What is kept of a transcript, so that only one at a time is in memory.
struct Moves {
    kinds: Vec<usize>,
    /// The step of each move, and then the last step.
    steps: Vec<usize>,
}

/// The steps that passing trials share, as kinds of move.
struct Route {
    steps: Vec<usize>,
    /// For each kind: its name, and how many passing trials make such a move.
    names: Vec<String>,
    usual: Vec<usize>,
}

/// A playbook for each task of each group that has a transcript, in the report's order.
pub fn playbooks(results: &Results, report: &Report, behaviours: &Behaviours) -> Vec<Playbook> {
    let groups = report.groups.iter().enumerate();
    let tasks = groups.flat_map(|(index, group)| group.tasks.iter().map(move |task| (index, group, task)));
    let tasks: Vec<_> = tasks.collect();
    let readers = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_READERS);
    thread::scope(|scope| {
        let shares = tasks.chunks(tasks.len().div_ceil(readers).max(1)).map(|share| {
            let playbooks = share.iter().filter_map(|&(index, group, task)| {
                let playbook = Playbook::new(&results.trials, &task.members, behaviours)?;
                Some(Playbook { task: task.task.clone(), group: index, label: group.label.clone(), ..playbook })
            });
            scope.spawn(move || playbooks.collect::<Vec<_>>())
        });
        let started: Vec<_> = shares.collect();
        started.into_iter().flat_map(|share| share.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

impl PlaybookStep {
    /// How many failing trials part here, if any do, and what they do instead.
    pub fn remark(&self) -> Option<String> {
        let instead = self.instead.as_ref().map(|other| format!("; instead: {other}")).unwrap_or_default();
        let who = if self.parted == 1 { "failing trial parts" } else { "failing trials part" };
        (self.parted > 0).then(|| format!("{} {who} here{instead}", self.parted))
    }
}

impl Tally {
    fn add(&mut self, passed: Option<bool>) {
        self.passing += usize::from(passed == Some(true));
        self.failing += usize::from(passed == Some(false));
    }
}

impl Playbook {
    fn new(trials: &[Trial], members: &[usize], behaviours: &Behaviours) -> Option<Self> {
        let (mut kinds, mut studied, mut warnings) = (HashMap::new(), HashMap::new(), Vec::new());
        for &member in members {
            let trial = &trials[member];
            match trial.dir.as_deref().map_or(Ok(None), Transcript::of_trial) {
                Ok(None) => {}
                Err(error) => warnings.push(error.to_string()),
                Ok(Some(transcript)) => {
                    warnings.extend(transcript.gaps.iter().map(|gap| format!("the transcript of {}: {gap}", trial.id)));
                    studied.insert(member, (Moves::new(&transcript, &mut kinds), behaviours.find(&transcript)));
                }
            }
        }
        if studied.is_empty() && warnings.is_empty() {
            return None;
        }
        let mut names = vec![String::new(); kinds.len()];
        for (name, kind) in kinds {
            names[kind] = name;
        }
        let passing = members.iter().filter(|member| trials[**member].passed() == Some(true));
        let passing: Vec<&[usize]> =
            passing.filter_map(|member| Some(studied.get(member)?.0.kinds.as_slice())).collect();
        let steps = route::shared(&passing, names.len());
        let mut usual = vec![0; names.len()];
        passing.iter().flat_map(|kinds| kinds.iter().collect::<HashSet<_>>()).for_each(|kind| usual[*kind] += 1);
        let route = Route { steps, names, usual };

        let step = |kind: &usize| PlaybookStep {
            step: route.names[*kind].clone(),
            taken: Tally::default(),
            parted: 0,
            instead: None,
        };
        let (task, label, totals, followed, tallies, rows, summary) = Default::default();
        let steps = route.steps.iter().map(step).collect();
        let mut playbook = Self {
            task,
            group: 0,
            label,
            totals,
            followed,
            steps,
            behaviours: tallies,
            trials: rows,
            summary,
            warnings,
        };
        for &member in members {
            let trial = &trials[member];
            let (moves, sightings) = studied.remove(&member).unzip();
            let parts = moves.as_ref().and_then(|moves| playbook.follow(moves, &route, trial.passed()));
            playbook.trials.push(PlaybookRow {
                id: trial.id.clone(),
                dir: trial.dir.clone(),
                score: trial.score(),
                passed: trial.passed(),
                has_transcript: moves.is_some(),
                behaviours: sightings.unwrap_or_default(),
                failed_checks: trial.failed_checks().map(str::to_owned).collect(),
                parts,
                member,
            });
        }
        playbook.conclude();
        Some(playbook)
    }

    /// Counts the steps that a trial takes, and says where it parts if it failed.
    fn follow(&mut self, moves: &Moves, route: &Route, passed: Option<bool>) -> Option<Parting> {
        let Route { steps: route, names, usual } = route;
        self.totals.add(passed);
        let places = route::align(&moves.kinds, route);
        for (step, _) in self.steps.iter_mut().zip(&places).filter(|(_, place)| place.is_some()) {
            step.taken.add(passed);
        }
        let Some(missed) = places.iter().position(Option::is_none) else {
            self.followed.add(passed.filter(|_| !route.is_empty()));
            return None;
        };
        let start = places[..missed].last().copied().flatten().map_or(0, |place| place + 1);
        let end = places[missed..].iter().find_map(|place| *place).unwrap_or(moves.kinds.len());
        // Of all that it does in the missed step's place, what passing trials do least says most.
        let others = (start..end).filter(|at| !route.contains(&moves.kinds[*at]));
        let other = others.min_by_key(|at| usual[moves.kinds[*at]]);
        (passed == Some(false)).then(|| Parting {
            playbook_step: missed + 1,
            step: moves.steps[other.unwrap_or(start)],
            instead: other.map(|at| names[moves.kinds[at]].clone()),
        })
    }

    fn conclude(&mut self) {
        for (index, step) in self.steps.iter_mut().enumerate() {
            let mut others = BTreeMap::<_, usize>::new();
            for parting in self.trials.iter().filter_map(|row| row.parts.as_ref()) {
                *others.entry(&parting.instead).or_default() += usize::from(parting.playbook_step == index + 1);
            }
            step.parted = others.values().sum();
            step.instead =
                others.into_iter().find(|(_, count)| 2 * count > step.parted).and_then(|(name, _)| name.clone());
        }
        let mut seen = BTreeMap::<&str, Tally>::new();
        for row in &self.trials {
            row.behaviours.iter().for_each(|sighting| seen.entry(&sighting.behaviour).or_default().add(row.passed));
        }
        self.behaviours =
            seen.into_iter().map(|(name, seen)| BehaviourTally { behaviour: name.into(), seen }).collect();
        self.behaviours.sort_by_key(|tally| std::cmp::Reverse(tally.seen.passing + tally.seen.failing));
        self.summary = self.sentences();
    }

    fn sentences(&self) -> Vec<String> {
        let Tally { passing, failing } = self.totals;
        let mut sentences = vec![match (passing, self.steps.len()) {
            (0, _) => "No passing trial has a transcript, so there is no playbook.".into(),
            (_, 0) => "No step is shared by most of the passing trials.".into(),
            (1, _) => "Only one passing trial has a transcript, so these are only its steps.".into(),
            (_, 1) => format!("This step is taken by {} of {passing} passing trials.", self.followed.passing),
            (_, steps) => format!(
                "All {steps} steps are taken, in order, by {} of {passing} passing trials.",
                self.followed.passing
            ),
        }];
        let parted = self.steps.iter().enumerate().rev().max_by_key(|(_, step)| step.parted);
        if let Some((index, PlaybookStep { step, parted, instead, .. })) = parted.filter(|(_, step)| step.parted > 0) {
            let instead = instead.as_ref().map(|other| format!(" In its place: {other}.")).unwrap_or_default();
            sentences.push(format!(
                "The first step missed by {parted} of {failing} failing trials is step {}, {step}.{instead}",
                index + 1
            ));
        }
        if self.followed.failing > 0 {
            sentences.push(format!(
                "Every step is also taken by {} of {failing} failing trials, so look at what those wrote.",
                self.followed.failing
            ));
        }
        let without = self.trials.iter().filter(|row| row.passed.is_some() && !row.has_transcript).count();
        if without > 0 {
            sentences.push(format!("Graded trials with no transcript, and in none of these counts: {without}."));
        }
        sentences
    }
}

impl Moves {
    fn new(transcript: &Transcript, kinds: &mut HashMap<String, usize>) -> Self {
        let number = |(name, step)| {
            let next = kinds.len();
            (*kinds.entry(name).or_insert(next), step)
        };
        let (kinds, mut steps): (Vec<_>, Vec<_>) = moves::of(transcript).into_iter().map(number).unzip();
        steps.push(transcript.steps.len().max(1));
        Self { kinds, steps }
    }
}
