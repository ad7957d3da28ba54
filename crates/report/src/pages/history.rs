//! A task's versions: a chart of their rates, and what changed in each.

use sealrun_stats::Band;

use super::parts::{Gauge, Label, capped, clip, incidents, share};
use crate::analysis::words::{mean_score, points};
use crate::analysis::{Effect, History, Version, VersionRate};

const MOST_VERSIONS: usize = 24;
/// One for each colour that the style has.
const MOST_AGENTS: usize = 4;
const MOST_SOLUTIONS: usize = 40;
/// Where 100% and 0% are, in pixels from the chart's top.
const TOP: f64 = 12.0;
const BOTTOM: f64 = 192.0;
pub(super) const TICKS: [(f64, &str); 3] = [(0.0, "0"), (0.5, "50"), (1.0, "100%")];

pub(super) struct HistoryCard {
    pub(super) task: String,
    pub(super) band: Band,
    pub(super) summary: Vec<String>,
    pub(super) caps: Vec<String>,
    pub(super) series: Vec<(String, Vec<Point>)>,
    pub(super) versions: Vec<VersionRow>,
    pub(super) solutions: Vec<(String, Vec<Label>)>,
}

pub(super) struct Point {
    pub(super) x: f64,
    pub(super) rate: f64,
    pub(super) interval: (f64, f64),
    pub(super) mean: Option<f64>,
    /// The point before it.
    pub(super) from: Option<(f64, f64)>,
    pub(super) cliff: bool,
    pub(super) says: String,
}

pub(super) struct VersionRow {
    pub(super) x: f64,
    pub(super) name: String,
    /// As much of its name as fits under the chart.
    pub(super) short: String,
    pub(super) date: String,
    pub(super) changed: Vec<Label>,
    pub(super) notes: Vec<String>,
    pub(super) rates: Vec<RateLine>,
    pub(super) audit: Vec<Label>,
}

pub(super) struct RateLine {
    /// Empty if there is only one.
    pub(super) agent: String,
    pub(super) gauge: Gauge,
    pub(super) detail: String,
    pub(super) effect: Vec<Label>,
}

/// A rate's height in the chart.
#[expect(clippy::trivially_copy_pass_by_ref, reason = "templates pass references")]
pub(super) fn level(rate: &f64) -> f64 {
    (BOTTOM - (BOTTOM - TOP) * rate.clamp(0.0, 1.0)).round()
}

impl HistoryCard {
    pub(super) fn new(history: &History) -> Self {
        let skipped = history.versions.len().saturating_sub(MOST_VERSIONS);
        let (versions, agents) = (&history.versions[skipped..], history.agents.len().min(MOST_AGENTS));
        // Agents stand side by side in the middle of their version's column.
        let x = |version: usize, agent: usize| share(16 * version + 9 + 2 * agent - agents.max(1), 16 * versions.len());
        let series = history.agents.iter().take(agents).enumerate().map(|(index, agent)| {
            let mut points: Vec<Point> = Vec::new();
            for (at, version) in versions.iter().enumerate() {
                for rate in version.rates.iter().filter(|rate| rate.agent == *agent) {
                    let (figures, gauge) = (&rate.figures, Gauge::new(&rate.figures, history.band));
                    let Some((value, interval)) = figures.pass_rate.zip(figures.interval) else { continue };
                    points.push(Point {
                        x: x(at, index),
                        rate: value,
                        interval,
                        mean: figures.mean_score.filter(|mean| (0.0..=1.0).contains(mean)),
                        from: points.last().map(|last| (last.x, last.rate)),
                        cliff: rate.step.as_ref().is_some_and(|step| step.cliff),
                        says: format!("{}: {} ({})", version.version, gauge.rate(), gauge.interval()),
                    });
                }
            }
            (agent.clone(), points)
        });
        let solutions = history.solutions.iter().take(MOST_SOLUTIONS).map(|solution| {
            let results = solution.results.iter().skip(skipped).map(|result| match result {
                None => Label::new("–", "faint", None),
                Some(result) if result.graded == 0 => Label::new("errored", "pill warn", None),
                Some(result) => {
                    let wrong =
                        solution.should_pass.map(|should| result.passes != if should { result.graded } else { 0 });
                    let tone = wrong.map_or("pill", |wrong| if wrong { "pill bad" } else { "pill good" });
                    Label::new(&format!("{} of {}", result.passes, result.graded), tone, None)
                }
            });
            (solution.name.clone(), results.collect())
        });
        let caps = [
            capped(versions.len(), history.versions.len(), "versions, the latest"),
            capped(agents, history.agents.len(), "agents in the chart"),
            capped(MOST_SOLUTIONS, history.solutions.len(), "scripts"),
        ];
        let row = |(at, version)| VersionRow::new(history, version, share(2 * at + 1, 2 * versions.len()));
        Self {
            task: history.task.clone(),
            band: history.band,
            summary: history.summary.clone(),
            caps: caps.into_iter().flatten().collect(),
            series: series.collect(),
            versions: versions.iter().enumerate().map(row).collect(),
            solutions: solutions.collect(),
        }
    }
}

impl VersionRow {
    fn new(history: &History, version: &Version, x: f64) -> Self {
        let mut changed: Vec<_> = version.changed.iter().map(|part| Label::new(part, "chip", None)).collect();
        changed.extend(version.several_changes.then(|| Label::new("several at once", "chip warn", None)));
        let verdict = if version.audit.is_some() {
            Label::verdict(version.audit)
        } else {
            Label::new("not audited", "faint", None)
        };
        let cheats = version.cheats_passed.iter().map(|cheat| Label::new(cheat, "chip bad", None));
        Self {
            x,
            name: version.version.clone(),
            short: clip(&version.version, (64 / history.versions.len()).max(3)),
            date: version.started.as_deref().and_then(|time| time.get(..10)).unwrap_or_default().into(),
            changed,
            notes: version.notes.clone(),
            rates: version.rates.iter().map(|rate| RateLine::new(history, rate)).collect(),
            audit: [verdict].into_iter().chain(cheats).collect(),
        }
    }
}

impl RateLine {
    fn new(history: &History, rate: &VersionRate) -> Self {
        let (figures, mut effect) = (&rate.figures, Vec::new());
        if let Some(step) = &rate.step {
            let difference = points(step.pass_rate.difference);
            effect.push(match step.effect {
                Effect::Easier => Label::new(&format!("easier, {difference}"), "chip", None),
                Effect::Harder => Label::new(&format!("harder, {difference}"), "chip", None),
                Effect::NotMeasurable => Label::new("no measurable effect", "faint", None),
            });
            effect.extend(step.cliff.then(|| Label::new("cliff", "chip warn", None)));
            effect.extend(step.agent_changed.then(|| Label::new("the agent changed too", "chip warn", None)));
        }
        let (passes, graded, errored) = (figures.passes, figures.graded, figures.errored);
        Self {
            agent: if history.agents.len() > 1 { rate.agent.clone() } else { String::new() },
            gauge: Gauge::new(figures, history.band),
            detail: format!(
                "{passes} of {graded} · {errored} errored{} · mean score {}",
                incidents(figures),
                mean_score(figures)
            ),
            effect,
        }
    }
}
