//! The figures of one task's trials, or of several tasks'.

use std::collections::BTreeMap;

use sealrun_stats::{Rate, Stopping, mean, mean_interval, pass_at_k, pass_hat_k, real};

use super::{Amount, Figures, Incidents, Interval, count};
use crate::sources::{Outcome, Trial};

/// Past 16, pass@k is given only for these.
const LARGE_K: [u32; 6] = [20, 25, 32, 50, 64, 100];

/// Those that count towards a rate.
pub(super) fn counting<'a>(trials: &[&'a Trial]) -> impl Iterator<Item = &'a Trial> {
    trials.iter().copied().filter(|trial| !trial.set_aside)
}

pub(super) fn incidents(trials: &[&Trial]) -> Incidents {
    let mut incidents = Incidents::default();
    for trial in trials {
        incidents.add(trial.cause.filter(|_| !trial.set_aside), &trial.replaced);
    }
    incidents
}

pub(super) fn rate(trials: &[&Trial]) -> Rate {
    let verdicts = || counting(trials).filter_map(Trial::passed);
    Rate { passes: count(verdicts().filter(|passed| *passed)), trials: count(verdicts()) }
}

pub(super) fn scores(trials: &[&Trial]) -> Vec<f64> {
    counting(trials).filter_map(Trial::score).collect()
}

/// 1 for each pass, and 0 for each failure.
pub(super) fn verdicts(trials: &[&Trial]) -> Vec<f64> {
    counting(trials).filter_map(Trial::passed).map(f64::from).collect()
}

/// Whether the score says more than pass or fail.
pub(super) fn has_partial_scores(trials: &[&Trial]) -> bool {
    scores(trials) != verdicts(trials)
}

/// The range that the results record, or else 0 to 1, and as much wider as the scores show.
pub(super) fn score_range(trials: &[&Trial]) -> Interval {
    let ranges = counting(trials).filter_map(|trial| {
        let score = trial.score()?;
        let (low, high) = trial.range();
        Some((score.min(low), score.max(high)))
    });
    ranges.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1))).unwrap_or((0.0, 1.0))
}

/// Each task counts once in a rate, however many trials it has. With several, intervals are for tasks like these.
pub(super) fn figures(tasks: &[&[&Trial]]) -> Figures {
    let all = tasks.concat();
    let Rate { passes, trials: graded } = rate(&all);
    let mut faults = BTreeMap::new();
    for trial in counting(&all) {
        if let Outcome::Errored { kind, .. } = &trial.outcome {
            *faults.entry(kind.to_string()).or_default() += 1;
        }
    }
    let errored: u32 = faults.values().sum();

    let rates: Vec<Rate> = tasks.iter().map(|trials| rate(trials)).filter(|rate| rate.trials > 0).collect();
    let task_rates: Vec<f64> = rates.iter().filter_map(|rate| rate.value()).collect();
    let task_scores: Vec<f64> = tasks.iter().filter_map(|trials| mean(&scores(trials))).collect();
    let is_suite = rates.len() > 1;
    let is_calibrated = all.iter().any(|trial| trial.calibrated_for.is_some());
    let stopping = if is_calibrated { Stopping::Sequential } else { Stopping::Fixed };
    let interval = if is_suite {
        mean_interval(&task_rates, (0.0, 1.0))
    } else {
        stopping.interval(Rate { passes, trials: graded })
    };
    let score_interval = match (has_partial_scores(&all), is_suite) {
        (false, _) => interval,
        (true, true) => mean_interval(&task_scores, score_range(&all)),
        (true, false) => mean_interval(&scores(&all), score_range(&all)),
    };
    let by_k = |figure: fn(Rate, u32) -> Option<f64>| {
        let at = |k| Some((k, mean(&rates.iter().map(|rate| figure(*rate, k)).collect::<Option<Vec<_>>>()?)?));
        (1..=16).chain(LARGE_K).map_while(at).collect()
    };
    let finished: Vec<&Trial> = all.iter().copied().filter(|trial| trial.outcome != Outcome::Unfinished).collect();
    #[expect(clippy::cast_precision_loss, reason = "no count of tokens nears 2^52")]
    let counted = |part: fn(&Trial) -> Option<u64>| amount(&finished, |trial| part(trial).map(|it| it as f64));
    Figures {
        trials: graded + errored,
        graded,
        errored,
        unfinished: count(&all) - count(&finished),
        set_aside: count(&finished) - graded - errored,
        stopping,
        passes,
        pass_rate: mean(&task_rates),
        interval,
        errored_range: errored_range(tasks).filter(|_| errored > 0),
        faults,
        incidents: incidents(&all),
        mean_score: mean(&task_scores),
        score_interval,
        pass_at_k: by_k(pass_at_k),
        pass_hat_k: by_k(pass_hat_k),
        seconds: amount(&finished, |trial| trial.seconds),
        input_tokens: counted(|trial| trial.usage.input_tokens),
        cached_tokens: counted(|trial| trial.usage.cached_tokens),
        output_tokens: counted(|trial| trial.usage.output_tokens),
        cost_usd: amount(&finished, |trial| trial.usage.cost_usd),
        tool_calls: counted(|trial| trial.usage.tool_calls),
    }
}

fn errored_range(tasks: &[&[&Trial]]) -> Option<Interval> {
    let counting_them_as = |passed: bool| {
        let of_task = |trials: &&[&Trial]| {
            let finished = counting(trials).filter(|trial| trial.outcome != Outcome::Unfinished);
            mean(&finished.map(|trial| f64::from(trial.passed().unwrap_or(passed))).collect::<Vec<_>>())
        };
        mean(&tasks.iter().filter_map(of_task).collect::<Vec<_>>())
    };
    counting_them_as(false).zip(counting_them_as(true))
}

fn amount(trials: &[&Trial], part: impl Fn(&Trial) -> Option<f64>) -> Option<Amount> {
    let mut values: Vec<f64> = trials.iter().filter_map(|trial| part(trial)).collect();
    values.sort_unstable_by(f64::total_cmp);
    let median = f64::midpoint(*values.get(values.len() / 2)?, values[(values.len() - 1) / 2]);
    let (total, known) = (values.iter().sum::<f64>(), count(&values));
    Some(Amount { total, mean: total / real(values.len()), median, known, unknown: count(trials) - known })
}
