//! One task's card: its diagnosis, the trial-by-check grid, the playbook, and a row for each trial.

use std::collections::HashMap;

use super::links::{self, Links};
use super::parts::{self, Gauge, Label, Meter, Tile, capped, score};
use super::trial::MOST_LINKED_CHECKS;
use super::{Content, frame};
use crate::analysis::words::{self, dollars, duration, percent, tokens};
use crate::analysis::{Amount, CheckRate, Figures, TaskReport};
use crate::sources::{Outcome, Trial};
use crate::transcripts::{Playbook, PlaybookRow, Tally};

const MOST_CARDS: usize = 200;
/// With more cards than this, only the first starts open.
pub(super) const MOST_OPEN: usize = 4;
/// Rows of trials: for one task, and for all of them together.
const MOST_ROWS: usize = 200;
const ALL_ROWS: usize = 4000;
const GRID_TRIALS: usize = 48;
const GRID_CHECKS: usize = 40;
const ROW_CHECKS: usize = 3;

pub(super) struct TaskCard {
    pub(super) id: String,
    /// Its group in the report, and its task in that group.
    pub(super) place: (usize, usize),
    pub(super) open: bool,
    pub(super) task: String,
    pub(super) label: String,
    pub(super) superseded: bool,
    pub(super) band: Label,
    pub(super) passed: String,
    pub(super) summary: Vec<String>,
    pub(super) chances: Vec<(&'static str, f64, String)>,
    pub(super) tiles: Vec<Tile>,
    pub(super) projection: Vec<String>,
    pub(super) grid: Grid,
    pub(super) playbook: Option<Steps>,
    pub(super) rows: Vec<TrialRow>,
    pub(super) rows_cap: Option<String>,
    pub(super) chosen: Vec<usize>,
}

pub(super) struct Grid {
    pub(super) summary: Vec<String>,
    pub(super) columns: Vec<Label>,
    pub(super) rows: Vec<GridRow>,
    pub(super) caps: Vec<String>,
}

pub(super) struct GridRow {
    pub(super) check: String,
    /// The number of its axis, if other checks are in that too.
    pub(super) axis: Option<usize>,
    pub(super) passed: String,
    pub(super) gauge: Gauge,
    pub(super) cells: Vec<Cell>,
}

pub(super) struct Cell {
    pub(super) tone: &'static str,
    pub(super) says: String,
    pub(super) href: Option<String>,
}

pub(super) struct Steps {
    pub(super) summary: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// The steps and the behaviours, each under its heading.
    pub(super) tables: [(&'static str, Vec<Shared>); 2],
}

/// A step or a behaviour, and how many trials show it.
pub(super) struct Shared {
    pub(super) verb: String,
    pub(super) what: String,
    pub(super) meters: [Meter; 2],
    pub(super) remark: Option<String>,
}

pub(super) struct TrialRow {
    pub(super) id: Option<String>,
    pub(super) number: usize,
    pub(super) name: Label,
    pub(super) outcome: Label,
    pub(super) score: String,
    pub(super) time: String,
    pub(super) behaviours: Vec<Label>,
    pub(super) failures: Vec<Label>,
}

pub(super) fn cards(content: &Content<'_>, links: &Links<'_>, notes: &mut Vec<String>) -> Vec<TaskCard> {
    let (trials, groups) = (&content.results.trials, &content.report.groups);
    let playbooks: HashMap<_, _> = content.playbooks.iter().map(|it| ((it.group, it.task.as_str()), it)).collect();
    let mut places: Vec<_> = groups
        .iter()
        .enumerate()
        .flat_map(|(index, group)| (0..group.tasks.len()).map(move |task| (index, task)))
        .collect();
    places.sort_by_key(|(group, task)| groups[*group].tasks[*task].superseded);
    notes.extend(capped(MOST_CARDS, places.len(), "tasks in detail"));
    places.truncate(MOST_CARDS);
    let most_rows = MOST_ROWS.min(ALL_ROWS / places.len().max(1));
    let card = |(order, &place): (usize, &(usize, usize))| {
        let (group, task) = (&groups[place.0], &groups[place.0].tasks[place.1]);
        let playbook = playbooks.get(&(place.0, task.task.as_str())).copied();
        let chosen = parts::choose(trials, &task.members, most_rows);
        let numbers: HashMap<usize, usize> = task.members.iter().copied().zip(1..).collect();
        let studied: HashMap<_, _> = playbook.iter().flat_map(|it| &it.trials).map(|row| (row.member, row)).collect();
        let row = |member: &usize| TrialRow::new(trials, *member, numbers[member], studied.get(member).copied(), links);
        let mut rows: Vec<_> = chosen.iter().map(row).collect();
        rows.sort_by_key(|row| row.number);
        let chances = task.diagnosis.band_chances.iter();
        let chances =
            chances.flat_map(|it| [("too hard", it.too_hard), ("inside", it.inside), ("too easy", it.too_easy)]);
        TaskCard {
            id: format!("k{}", frame::key(format!("{}\0{}", group.label, task.task).as_bytes())),
            place,
            open: order == 0 || (places.len() <= MOST_OPEN && !task.superseded),
            task: task.task.clone(),
            label: group.label.clone(),
            superseded: task.superseded,
            band: Label::band(&task.diagnosis),
            passed: format!("{} of {} passed", task.figures.passes, task.figures.graded),
            summary: task.summary.clone(),
            chances: chances.map(|(name, chance)| (name, chance, words::chance(chance))).collect(),
            tiles: tiles(&task.figures),
            projection: task.projection.iter().flat_map(|it| it.summary.clone()).collect(),
            grid: Grid::new(task, trials, &chosen, &numbers, links),
            playbook: playbook.map(Steps::new),
            rows_cap: capped(rows.len(), task.members.len(), "trials, taken from each outcome in turn"),
            rows,
            chosen,
        }
    };
    places.iter().enumerate().map(card).collect()
}

fn tiles(figures: &Figures) -> Vec<Tile> {
    let mut tiles = Vec::new();
    // The largest k that is well short of the number of trials; at that number both figures are only 0 or 1.
    let k = figures.pass_at_k.keys().rfind(|k| **k > 1 && **k <= (figures.graded / 2).min(8));
    if let Some((k, any, all)) = k.and_then(|k| Some((k, figures.pass_at_k.get(k)?, figures.pass_hat_k.get(k)?))) {
        tiles.push(Tile::new("pass@k", percent(*any), format!("any of {k} passes")));
        tiles.push(Tile::new("pass^k", percent(*all), format!("all of {k} pass")));
    }
    let mut median = |name, amount: Option<Amount>, words: fn(f64) -> String| {
        tiles.extend(amount.map(|amount| Tile::new(name, words(amount.median), "median trial")));
    };
    median("Time", figures.seconds, duration);
    median("Tokens in", figures.input_tokens, tokens);
    median("Tokens out", figures.output_tokens, tokens);
    median("Cost", figures.cost_usd, dollars);
    tiles
}

impl Grid {
    fn new(
        task: &TaskReport,
        trials: &[Trial],
        chosen: &[usize],
        numbers: &HashMap<usize, usize>,
        links: &Links<'_>,
    ) -> Self {
        let checks = &task.checks;
        let mut members: Vec<usize> =
            chosen.iter().copied().filter(|member| trials[*member].score().is_some()).collect();
        members.truncate(GRID_TRIALS);
        // Alike trials side by side, and alike checks one above the other, make an axis show as a block.
        let score = |member: &usize| trials[*member].score().unwrap_or_default();
        let failures = |member: &usize| trials[*member].failed_checks();
        members.sort_by(|one, other| {
            score(one).total_cmp(&score(other)).then_with(|| failures(one).cmp(failures(other))).then(one.cmp(other))
        });
        let axes = checks.axes.iter().enumerate();
        let axes: HashMap<&str, usize> =
            axes.flat_map(|(at, axis)| axis.checks.iter().map(move |it| (&**it, at))).collect();
        let mut rates: Vec<_> = checks.checks.iter().collect();
        rates.sort_by_key(|rate| (axes.get(&*rate.check).copied().unwrap_or(usize::MAX), rate.passes > 0));
        let row = |rate: &&CheckRate| GridRow {
            check: parts::clip(&rate.check, 300),
            axis: axes
                .get(&*rate.check)
                .filter(|at| checks.axes[**at].checks.len() > 1 && checks.axes[**at].established)
                .map(|at| at + 1),
            passed: format!("{} of {}", rate.passes, rate.trials),
            gauge: Gauge::bare(rate.pass_rate, rate.interval),
            cells: members.iter().map(|member| Cell::new(&trials[*member], *member, &rate.check, links)).collect(),
        };
        let column = |member: &usize| Label::new(&numbers[member].to_string(), "", links.to(*member, ""));
        let caps = [
            capped(members.len(), task.figures.graded as usize, "graded trials"),
            capped(GRID_CHECKS, rates.len(), "checks"),
        ];
        Self {
            summary: checks.checks_summary.clone(),
            columns: members.iter().map(column).collect(),
            rows: rates.iter().take(GRID_CHECKS).map(row).collect(),
            caps: caps.into_iter().flatten().collect(),
        }
    }
}

impl Cell {
    fn new(trial: &Trial, member: usize, check: &str, links: &Links<'_>) -> Self {
        let (tone, says) = match trial.checks.get(check) {
            None => ("none", "not reported".into()),
            Some(value) if trial.is_full_marks(check, *value) => ("yes", "passed".into()),
            Some(..=0.0) => ("no", "failed".into()),
            Some(part) => ("part", score(Some(*part))),
        };
        let failure = trial.failed_checks().take(MOST_LINKED_CHECKS).position(|failed| failed == check);
        let href = links.to(member, &failure.map(|at| format!("-c{at}")).unwrap_or_default());
        Self { tone, says: format!("{}: {says}", parts::clip(&trial.id, 80)), href }
    }
}

impl Steps {
    fn new(playbook: &Playbook) -> Self {
        let meters = |tally: Tally| {
            [
                Meter { part: tally.passing, whole: playbook.totals.passing, tone: "good" },
                Meter { part: tally.failing, whole: playbook.totals.failing, tone: "bad" },
            ]
        };
        let steps = playbook.steps.iter().map(|step| {
            let (verb, what) = step.step.split_once(' ').unwrap_or_default();
            Shared { verb: verb.into(), what: what.into(), meters: meters(step.taken), remark: step.remark() }
        });
        let behaviours = playbook.behaviours.iter().map(|tally| Shared {
            verb: String::new(),
            what: tally.behaviour.clone(),
            meters: meters(tally.seen),
            remark: None,
        });
        let warnings = playbook.warnings.iter().take(5).cloned().chain(capped(5, playbook.warnings.len(), "warnings"));
        Self {
            summary: playbook.summary.clone(),
            warnings: warnings.collect(),
            tables: [("Step", steps.collect()), ("Behaviour", behaviours.collect())],
        }
    }
}

impl TrialRow {
    pub(super) fn new(
        trials: &[Trial],
        member: usize,
        number: usize,
        studied: Option<&PlaybookRow>,
        links: &Links<'_>,
    ) -> Self {
        let trial = &trials[member];
        let step = |step: usize| links.to(member, &format!("-s{step}"));
        let sightings = studied.iter().flat_map(|row| &row.behaviours);
        let mut behaviours: Vec<_> = sightings.map(|it| Label::new(&it.behaviour, "chip", step(it.steps[0]))).collect();
        if let Some(parting) = studied.and_then(|row| row.parts.as_ref()) {
            behaviours.push(Label::new(
                &format!("misses step {}", parting.playbook_step),
                "chip warn",
                step(parting.step),
            ));
        }
        let failure = |(at, check)| Label::new(check, "chip bad", links.to(member, &format!("-c{at}")));
        let named = if trial.failed_checks().count() > ROW_CHECKS { ROW_CHECKS - 1 } else { ROW_CHECKS };
        let mut failures: Vec<_> = trial.failed_checks().take(named).enumerate().map(failure).collect();
        if let more @ 1.. = trial.failed_checks().count() - failures.len() {
            failures.push(Label::new(&format!("{more} more"), "chip", links.to(member, "-checks")));
        }
        if let Outcome::Errored { kind, .. } = &trial.outcome {
            failures.push(Label::new(&kind.to_string(), "chip warn", links.to(member, "")));
        }
        if let Some(cause) = trial.cause {
            failures.push(Label::new(&cause.to_string(), "chip warn", links.to(member, "")));
        }
        if let attempts @ 1.. = trial.replaced.len() {
            failures.push(Label::new(&format!("replaces {}", words::counted(attempts, "attempt")), "chip", None));
        }
        Self {
            id: links::key(trial),
            number,
            name: Label::new(&trial.id, "", links.to(member, "")),
            outcome: Label::outcome(trial),
            score: score(trial.score()),
            time: trial.seconds.map(duration).unwrap_or_default(),
            behaviours,
            failures,
        }
    }
}
