//! The report: every group's figures, and every task's diagnosis.

use std::collections::BTreeSet;

use sealrun_stats::rerun_interval;

use super::grouping::{self, Cell, Pool};
use super::projection::{self, MOST_AXES};
use super::solutions::HonestWork;
use super::words::{self, counted, listed, percent, span};
use super::{Band, BandVerdict, Error, FORMAT, Group, PlannedAxis, Question, Report, TaskReport};
use super::{checks, count, diagnosis, rates, solutions};
use crate::sources::{Origin, Results};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// See [`Results::band`].
    pub band: Option<Band>,
    /// Planned axes to project.
    pub axes: Vec<PlannedAxis>,
}

/// Whether the latest version of every task is shown to be inside the band.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gate {
    Passed,
    /// Says which tasks are outside it, or undecided.
    Failed(String),
    /// No task fails it, but some trial has no verdict, or some task's latest version has none.
    Incomplete(String),
}

pub fn report(results: &Results, settings: &Settings) -> Result<Report, Error> {
    if settings.axes.len() > MOST_AXES {
        return Err(Error::refused(
            format!("at most {MOST_AXES} axes can be projected"),
            "merge those that fail together",
        ));
    }
    let honest_work = HonestWork::among(results.trials.iter());
    let band = results.band(settings.band);
    let groups: Vec<Group> = grouping::pools(results)
        .into_iter()
        .map(|pool| group(pool, results, band, &settings.axes, &honest_work))
        .collect();
    let mut warnings = results.warnings.clone();
    if groups.is_empty() && results.trials.iter().any(|trial| trial.origin == Origin::Audit) {
        warnings.push("an audit's trials give no pass rate; `sealrun history` and `sealrun view` show audits".into());
    }
    let tasks = || groups.iter().flat_map(|group| &group.tasks);
    if !settings.axes.is_empty() && tasks().all(|task| task.projection.is_none()) {
        let known: Vec<_> = tasks().flat_map(|task| &task.checks.checks).map(|check| &check.check).collect();
        let unknown: Vec<_> =
            settings.axes.iter().flat_map(|axis| &axis.checks).filter(|it| !known.contains(it)).collect();
        let cause = match unknown[..] {
            [] => "no graded task has all the checks that the axes name".into(),
            _ => format!("no task has a check called {}", listed(&unknown)),
        };
        return Err(Error::refused(cause, "name checks that the report lists, or write +2 for two new ones"));
    }
    Ok(Report { format: FORMAT, band, groups, damaged: count(&results.damaged), warnings })
}

fn group<'a>(
    pool: Pool<'a>,
    results: &Results,
    band: Band,
    axes: &[PlannedAxis],
    honest_work: &HonestWork<'a>,
) -> Group {
    let trials: Vec<_> = pool.cells.iter().map(|cell| cell.trials.as_slice()).collect();
    let (figures, first) = (rates::figures(&trials), pool.cells[0].first());
    let verdicts: Vec<Vec<f64>> = trials.iter().map(|it| rates::verdicts(it)).filter(|it| !it.is_empty()).collect();
    let is_suite = verdicts.len() > 1;
    let task = |cell: Cell<'a>| {
        let (figures, trial) = (rates::figures(&[&cell.trials]), cell.first());
        let diagnosis = diagnosis::diagnose(&figures, band, honest_work.solvable(&cell.trials));
        let mut summary = diagnosis::sentences(&figures, &diagnosis, band);
        if solutions::is_control(trial) && figures.graded > 0 && !diagnosis.is_broken() {
            summary.push(format!(
                "But the result of {} is fixed beforehand: to measure difficulty, run another agent.",
                trial.agent
            ));
        }
        TaskReport {
            task: trial.task.clone(),
            version: trial.version.clone(),
            superseded: cell.superseded,
            checks: checks::examine(&cell.trials),
            projection: projection::project(&cell.trials, &figures, axes, results.pass_score),
            summary,
            figures,
            diagnosis,
            members: cell.members,
        }
    };
    let mut group = Group {
        agent: first.agent.clone(),
        model: first.model.clone(),
        agent_version: first.agent_version.clone(),
        version: pool.version,
        condition: first.condition.clone(),
        label: pool.label,
        is_control: solutions::is_control(first),
        figures,
        interval_for: if is_suite { Question::TasksLikeThese } else { Question::TheseTasks },
        rerun_interval: rerun_interval(&verdicts.iter().map(Vec::as_slice).collect::<Vec<_>>(), (0.0, 1.0))
            .filter(|_| is_suite),
        summary: Vec::new(),
        tasks: pool.cells.into_iter().map(task).collect(),
    };
    if group.tasks.len() > 1 {
        group.summary = sentences(&group, band);
    }
    group
}

fn sentences(group: &Group, band: Band) -> Vec<String> {
    let (figures, mut sentences) = (&group.figures, Vec::new());
    let graded = group.tasks.iter().filter(|task| task.figures.graded > 0).count();
    if let Some((rate, interval)) = figures.pass_rate.zip(figures.interval) {
        sentences.push(format!(
            "Pass rate {} over {}, each counting once; {} of {} passed. Mean score {}.",
            percent(rate),
            counted(graded, "task"),
            figures.passes,
            counted(figures.graded, "graded trial"),
            words::mean_score(figures)
        ));
        sentences.push(match group.rerun_interval {
            Some(rerun) => format!(
                "On these exact tasks, run again, the pass rate is {}. On other tasks like them, it is {}.",
                span(rerun),
                span(interval)
            ),
            None => format!("On this task, run again, the pass rate is {}.", span(interval)),
        });
    }
    let verdicts = [BandVerdict::Inside, BandVerdict::TooEasy, BandVerdict::TooHard, BandVerdict::Undecided];
    let mut tally = Vec::new();
    for standing in verdicts.iter().map(ToString::to_string).chain(["broken".into()]) {
        if let tasks @ 1.. = group.tasks.iter().filter(|task| task.diagnosis.standing() == standing).count() {
            tally.push(format!("{tasks} {standing}"));
        }
    }
    sentences.push(format!("Tasks against a band of {band}: {}.", listed(&tally)));
    if graded < group.tasks.len() {
        sentences
            .push(format!("No rate includes the {} with no verdict.", counted(group.tasks.len() - graded, "task")));
    }
    sentences.extend(words::beside_the_rate(figures));
    sentences
}

impl Report {
    /// The reference, doing nothing and cheats are judged only if there is no other agent.
    pub fn gate(&self) -> Gate {
        let has_real_agent = self.groups.iter().any(|group| !group.is_control);
        let groups = self.groups.iter().filter(|group| !(has_real_agent && group.is_control));
        let all = groups.flat_map(|group| group.tasks.iter().map(move |task| (group, task)));
        let mut unmeasured: BTreeSet<&str> = self.groups.iter().flat_map(|it| &it.tasks).map(|it| &*it.task).collect();
        let (mut failed, mut missing) = (Vec::new(), 0);
        for (group, task) in all.filter(|(_, task)| !task.superseded) {
            if task.figures.graded > 0 {
                unmeasured.remove(task.task.as_str());
            }
            if task.figures.graded > 0 && task.diagnosis.band != BandVerdict::Inside {
                let agent = if self.groups.len() > 1 { format!(" for {}", group.label) } else { String::new() };
                failed.push(format!("{} is {}{agent}", task.task, task.diagnosis.standing()));
            }
            missing += task.figures.errored + task.figures.unfinished;
        }
        if !failed.is_empty() {
            Gate::Failed(listed(&failed))
        } else if self.groups.is_empty() {
            Gate::Incomplete("there are no trials".into())
        } else if !unmeasured.is_empty() {
            Gate::Incomplete(format!(
                "no agent has a verdict on the latest version of {}",
                listed(&Vec::from_iter(unmeasured))
            ))
        } else if missing > 0 {
            Gate::Incomplete(format!("{} without a verdict", counted(missing, "trial")))
        } else if self.damaged > 0 {
            Gate::Incomplete(format!("{} could not be read", counted(self.damaged, "result")))
        } else {
            Gate::Passed
        }
    }
}
