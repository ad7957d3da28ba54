//! Comparing each condition with the baseline: within tasks, for one agent at a time, and corrected for the number of
//! comparisons. These types are a public format.

use std::collections::{BTreeMap, BTreeSet};

use sealrun_record::{OutcomeKind, TrialSummary};
use sealrun_report::analysis::Incidents;
use sealrun_report::analysis::words::counted;
use sealrun_runner::Error;
use sealrun_stats::{ALPHA, Interval, Stratum, holm, mean, stratified};
use serde::Serialize;

use super::Setup;
use super::measures::{self, Measure};

#[derive(Debug, Clone, Serialize)]
pub struct Analysis {
    pub baseline: String,
    pub cells: Vec<Cell>,
    pub comparisons: Vec<Comparison>,
    pub warnings: Vec<String>,
}

/// One agent on one task under one condition.
#[derive(Debug, Clone, Serialize)]
pub struct Cell {
    pub agent: String,
    pub model: Option<String>,
    pub task: String,
    pub condition: String,
    pub graded: usize,
    pub passes: usize,
    pub errored: usize,
    pub unfinished: usize,
    #[serde(flatten)]
    pub incidents: Incidents,
    pub measures: BTreeMap<Measure, Figure>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Figure {
    pub mean: f64,
    /// One for each trial of which it is known.
    pub values: Vec<f64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Comparison {
    pub agent: String,
    pub model: Option<String>,
    pub condition: String,
    pub measure: Measure,
    /// The tasks that have this measure under both conditions. Each counts once in the means.
    pub tasks: usize,
    pub baseline_mean: f64,
    pub mean: f64,
    pub difference: f64,
    /// 95%, for this comparison alone.
    pub interval: Interval,
    pub p_value: f64,
    /// By Holm's method, over all of the experiment's comparisons.
    pub adjusted_p_value: f64,
    pub significant: bool,
}

impl Analysis {
    pub(super) fn of(setup: &Setup, trials: &[TrialSummary]) -> Result<Self, Error> {
        let mut groups: BTreeMap<_, Vec<&TrialSummary>> = BTreeMap::new();
        for trial in trials {
            let condition = setup.conditions.iter().position(|name| Some(name) == trial.condition.as_ref());
            groups.entry((&trial.agent, &trial.model, &trial.task, condition)).or_default().push(trial);
        }
        let mut warnings = Vec::new();
        let cells =
            groups.values().map(|trials| Cell::of(setup, trials, &mut warnings)).collect::<Result<Vec<_>, _>>()?;
        let baseline = setup.conditions.first().cloned().unwrap_or_default();

        let mut comparisons = Vec::new();
        for own in cells.chunk_by(|one, other| (&one.agent, &one.model) == (&other.agent, &other.model)) {
            for condition in setup.conditions.iter().skip(1) {
                comparisons.extend(
                    Measure::ALL
                        .into_iter()
                        .filter_map(|measure| compare(own, [&baseline, condition], measure, setup.seed)),
                );
            }
        }
        let adjusted = holm(&comparisons.iter().map(|comparison| comparison.p_value).collect::<Vec<_>>());
        for (comparison, adjusted) in comparisons.iter_mut().zip(adjusted) {
            (comparison.adjusted_p_value, comparison.significant) = (adjusted, adjusted <= ALPHA);
        }
        warnings.extend(caveats(setup, &cells));
        Ok(Self { baseline, cells, comparisons, warnings })
    }
}

impl Cell {
    fn of(setup: &Setup, trials: &[&TrialSummary], warnings: &mut Vec<String>) -> Result<Self, Error> {
        let first = trials[0];
        let with = |outcome| trials.iter().filter(move |trial| trial.outcome.kind() == outcome);
        let defect_files = setup.defect_files.get(&first.task).map_or(&[][..], Vec::as_slice);
        let mut values: BTreeMap<Measure, Vec<f64>> = BTreeMap::new();
        for trial in with(OutcomeKind::Graded) {
            for (measure, value) in measures::of(trial, defect_files, warnings)? {
                values.entry(measure).or_default().push(value);
            }
        }
        let mut incidents = Incidents::default();
        for trial in trials {
            incidents.add(trial.cause(), &trial.replaced.0);
        }
        Ok(Self {
            incidents,
            agent: first.agent.clone(),
            model: first.model.clone(),
            task: first.task.clone(),
            condition: first.condition.clone().unwrap_or_default(),
            graded: with(OutcomeKind::Graded).count(),
            passes: trials.iter().filter(|trial| trial.passed() == Some(true)).count(),
            errored: with(OutcomeKind::Errored).count(),
            unfinished: with(OutcomeKind::Cancelled).count(),
            measures: values
                .into_iter()
                .filter_map(|(measure, values)| Some((measure, Figure { mean: mean(&values)?, values })))
                .collect(),
        })
    }
}

/// `cells` are one agent's, task by task.
fn compare(cells: &[Cell], conditions: [&String; 2], measure: Measure, seed: u64) -> Option<Comparison> {
    let stratum = |task: &[Cell]| {
        let [a, b] = conditions
            .map(|name| Some(task.iter().find(|cell| cell.condition == *name)?.measures.get(&measure)?.values.clone()));
        Some(Stratum { a: a?, b: b? })
    };
    let strata: Vec<Stratum> = cells.chunk_by(|one, other| one.task == other.task).filter_map(stratum).collect();
    let kind = if measure.is_rate() { sealrun_stats::Measure::Binary } else { sealrun_stats::Measure::Numeric };
    let found = stratified(&strata, kind, seed)?;
    let baseline_mean = mean(&strata.iter().filter_map(|stratum| mean(&stratum.a)).collect::<Vec<_>>())?;
    Some(Comparison {
        agent: cells[0].agent.clone(),
        model: cells[0].model.clone(),
        condition: conditions[1].clone(),
        measure,
        tasks: strata.len(),
        baseline_mean,
        mean: baseline_mean + found.difference,
        difference: found.difference,
        interval: found.interval,
        p_value: found.p_value,
        adjusted_p_value: 1.0,
        significant: false,
    })
}

fn caveats(setup: &Setup, cells: &[Cell]) -> Vec<String> {
    let mut caveats = Vec::new();
    let errored =
        |name: &String| cells.iter().filter(|cell| cell.condition == *name).map(|cell| cell.errored).sum::<usize>();
    if setup.conditions.iter().any(|name| errored(name) > 0) {
        let each: Vec<String> = setup.conditions.iter().map(|name| format!("{} under {name}", errored(name))).collect();
        caveats.push(format!(
            "errored trials are left out ({}), which biases the comparison if a condition causes them",
            each.join(", ")
        ));
    }
    if let unfinished @ 1.. = cells.iter().map(|cell| cell.unfinished).sum::<usize>() {
        caveats.push(format!(
            "with {} still to run, these figures are no result; the p-values hold for one look, at the end",
            counted(unfinished, "trial")
        ));
    }
    let modelled: BTreeSet<&String> = cells.iter().filter(|cell| cell.model.is_some()).map(|cell| &cell.task).collect();
    if let unmarked @ 1.. =
        modelled.iter().filter(|task| setup.defect_files.get(**task).is_none_or(Vec::is_empty)).count()
    {
        caveats.push(format!(
            "reading the defect is not measured for {} with no `defect_files`",
            counted(unmarked, "task")
        ));
    }
    caveats
}
