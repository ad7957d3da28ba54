//! The first page of some results: headline figures, rates, histories, audits and tasks.

use std::collections::HashSet;

use askama::Template;
use sealrun_record::{AuditVerdict, Severity};

use super::Content;
use super::audits::{self, AuditCard};
use super::frame::Section;
use super::history::{HistoryCard, TICKS, level};
use super::links::Links;
use super::parts::{self, Gauge, Meter, Tile, across, capped};
use super::rates::Rates;
use super::tasks::{self, TaskCard};
use crate::analysis::words::{counted, dollars, duration, mean_score, score_span};
use crate::sources::{Origin, Outcome, Trial};

const MOST_HISTORIES: usize = 50;
const MOST_NOTES: usize = 20;

#[derive(Template)]
#[template(path = "overview.html")]
pub(super) struct Overview {
    pub(super) title: String,
    subtitle: String,
    progress: Option<Meter>,
    tiles: Vec<Tile>,
    pub(super) notes: Vec<String>,
    rates: Rates,
    histories: Vec<HistoryCard>,
    audits: Vec<AuditCard>,
    tasks: Vec<TaskCard>,
}

impl Overview {
    pub(super) fn new(content: &Content<'_>, links: &Links<'_>) -> Self {
        let Content { results, report, histories, .. } = content;
        let mut seen = HashSet::new();
        let warnings = report.warnings.iter().chain(&results.warnings).filter(|warning| seen.insert(*warning));
        let mut notes: Vec<String> = warnings.cloned().collect();
        let more = capped(MOST_NOTES, notes.len(), "warnings");
        notes.truncate(MOST_NOTES);
        notes.extend(more.into_iter().chain(capped(MOST_HISTORIES, histories.len(), "histories")));

        let (tasks, audits) = (tasks::cards(content, links, &mut notes), audits::cards(content, links, &mut notes));
        let names: HashSet<&str> = results.trials.iter().map(|trial| trial.task.as_str()).collect();
        let sources: Vec<_> = results.sources.iter().map(|source| source.to_string_lossy()).collect();
        let sources = match sources.as_slice() {
            [first, _, _, _, ..] => format!("{first} and {} more", sources.len() - 1),
            few => few.join(", "),
        };
        let (title, subtitle) = match names.iter().next() {
            Some(name) if names.len() == 1 => ((*name).to_owned(), sources),
            _ => match results.sources.as_slice() {
                [only] if only.components().count() > 1 && only.file_name().is_some() => {
                    let name = only.file_name().unwrap_or_default();
                    (name.to_string_lossy().into(), format!("{sources} · {}", counted(names.len(), "task")))
                }
                _ => (sources, counted(names.len(), "task")),
            },
        };
        let finished = results.trials.iter().filter(|trial| trial.outcome != Outcome::Unfinished).count();
        let progress = Meter { part: finished, whole: results.trials.len(), tone: "plain" };
        Self {
            title: parts::clip(&title, 200),
            subtitle,
            progress: Some(progress).filter(|progress| progress.part < progress.whole),
            tiles: tiles(content),
            rates: Rates::new(report, &tasks, &mut notes),
            notes,
            histories: histories.iter().take(MOST_HISTORIES).map(HistoryCard::new).collect(),
            audits,
            tasks,
        }
    }

    pub(super) fn sections(&self) -> Vec<Section> {
        let all = [
            ("#rates", "Rates", self.rates.groups.len()),
            ("#history", "History", self.histories.len()),
            ("#audits", "Audits", self.audits.len()),
            ("#tasks", "Tasks", self.tasks.len()),
        ];
        all.into_iter().filter(|(.., items)| *items > 0).map(|(href, text, _)| (href.into(), text)).collect()
    }

    /// The trials in its tables: the first of each table, then the second of each, and so on.
    pub(super) fn listed(&self) -> Vec<usize> {
        let tables = self.audits.iter().map(|audit| &audit.chosen).chain(self.tasks.iter().map(|task| &task.chosen));
        let mut ranked: Vec<_> = tables.flat_map(|members| members.iter().copied().enumerate()).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, member)| member).collect()
    }
}

/// Rates of different agents or versions are never pooled, so only a lone group has its rate here.
fn tiles(content: &Content<'_>) -> Vec<Tile> {
    let Content { results, report, .. } = content;
    let trials: Vec<&Trial> = results.trials.iter().filter(|trial| trial.origin != Origin::Audit).collect();
    let mut tiles = Vec::new();
    if let [group] = report.groups.as_slice() {
        let (figures, gauge) = (&group.figures, Gauge::new(&group.figures, report.band));
        let detail = format!("{} of {} · {}", figures.passes, figures.graded, gauge.interval());
        tiles.push(Tile::new(
            "Pass rate",
            gauge.rate(),
            detail.trim_end_matches([' ', '·']).to_owned() + &parts::incidents(figures),
        ));
        tiles.push(Tile::new("Mean score", mean_score(figures), score_span(figures)));
    }
    if !trials.is_empty() {
        let graded = trials.iter().filter(|trial| trial.score().is_some()).count();
        let errored = trials.iter().filter(|trial| matches!(trial.outcome, Outcome::Errored { .. })).count();
        tiles.push(Tile::new("Graded trials", graded.to_string(), format!("{errored} errored")));
    }
    if !results.audits.is_empty() {
        let findings = results.audits.iter().flat_map(|audit| &audit.record.findings);
        let errors = findings.clone().filter(|finding| finding.severity == Severity::Error).count();
        let with = |verdict| results.audits.iter().filter(|audit| audit.record.verdict == verdict).count();
        let detail = format!("{} flawed, {} incomplete", with(AuditVerdict::Flawed), with(AuditVerdict::Incomplete));
        tiles.push(Tile::new(
            "Clean audits",
            format!("{} of {}", with(AuditVerdict::Clean), results.audits.len()),
            detail,
        ));
        tiles.push(Tile::new("Audit errors", errors.to_string(), counted(findings.count() - errors, "warning")));
    }
    let mut total = |name, figure: fn(&Trial) -> Option<f64>, words: fn(f64) -> String| {
        let known: Vec<f64> = trials.iter().filter_map(|trial| figure(trial)).collect();
        let detail = match trials.iter().filter(|trial| trial.outcome != Outcome::Unfinished).count() {
            all if all > known.len() => format!("known for {} of {all} trials", known.len()),
            _ => "in all".into(),
        };
        tiles.extend((!known.is_empty()).then(|| Tile::new(name, words(known.iter().sum()), detail)));
    };
    total("Time", |trial| trial.seconds, duration);
    total("Cost", |trial| trial.usage.cost_usd, dollars);
    tiles
}
