//! The chart of every task's pass rate against the band.

use std::collections::HashMap;

use sealrun_stats::Band;

use super::parts::{Gauge, Label, capped};
use super::tasks::TaskCard;
use crate::analysis::words::{counted, mean_score};
use crate::analysis::{Figures, Group, Report, TaskReport};

const MOST_ROWS: usize = 2000;

pub(super) struct Rates {
    pub(super) band: Band,
    pub(super) any_errored: bool,
    pub(super) groups: Vec<RateGroup>,
}

pub(super) struct RateGroup {
    /// Empty for a group of one task, whose row says it.
    pub(super) label: String,
    pub(super) summary: Vec<String>,
    pub(super) rows: Vec<RateRow>,
}

pub(super) struct RateRow {
    pub(super) name: Label,
    pub(super) detail: String,
    pub(super) gauge: Gauge,
    pub(super) passed: String,
    pub(super) mean: String,
    pub(super) causes: Option<String>,
    pub(super) errored: u32,
    pub(super) replaced: Option<String>,
    pub(super) band: Option<Label>,
}

impl Rates {
    pub(super) fn new(report: &Report, cards: &[TaskCard], notes: &mut Vec<String>) -> Self {
        let anchors: HashMap<_, _> = cards.iter().map(|card| (card.place, &card.id)).collect();
        let row = |name, figures: &Figures, band| RateRow {
            name,
            detail: String::new(),
            gauge: Gauge::new(figures, report.band),
            passed: format!("{} of {}", figures.passes, figures.graded),
            mean: mean_score(figures),
            causes: figures.incidents.causes_in_brief(),
            errored: figures.errored,
            replaced: figures.incidents.replaced_in_brief(),
            band,
        };
        let (mut groups, mut shown) = (Vec::new(), 0);
        if report.groups.iter().filter(|group| group.tasks.len() > 1).count() > 1 {
            let total = |group: &Group| RateRow {
                detail: counted(group.tasks.len(), "task"),
                ..row(Label::new(&group.label, "", None), &group.figures, None)
            };
            let rows = report.groups.iter().take(MOST_ROWS).map(total).collect();
            groups.push(RateGroup { label: "Each group, over its own tasks".into(), summary: Vec::new(), rows });
        }
        for (index, group) in report.groups.iter().enumerate() {
            let task_row = |(place, task): (usize, &TaskReport)| {
                let name = Label::new(&task.task, "", anchors.get(&(index, place)).map(|id| format!("#{id}")));
                row(name, &task.figures, Some(Label::band(&task.diagnosis)))
            };
            let mut rows: Vec<_> = group.tasks.iter().enumerate().take(MOST_ROWS - shown).map(task_row).collect();
            shown += rows.len();
            match rows.as_mut_slice() {
                [] => {}
                [only] if group.tasks.len() == 1 => {
                    only.detail.clone_from(&group.label);
                    groups.push(RateGroup { label: String::new(), summary: Vec::new(), rows });
                }
                _ => {
                    let all = Label::new(&format!("All {}", counted(group.tasks.len(), "task")), "total", None);
                    rows.insert(0, row(all, &group.figures, None));
                    groups.push(RateGroup { label: group.label.clone(), summary: group.summary.clone(), rows });
                }
            }
        }
        notes.extend(capped(shown, report.groups.iter().map(|group| group.tasks.len()).sum(), "rates"));
        Self { band: report.band, any_errored: report.groups.iter().any(|group| group.figures.errored > 0), groups }
    }
}
