//! Whether two sets of trials differ, by the test that fits how they are related.

use std::collections::{BTreeSet, HashMap, HashSet};

use sealrun_stats::{Measure, Stratum, fisher, holm, mcnemar, mean, sign_flip, stratified};
use serde::Serialize;

use super::grouping::{self, Cell, Pool};
use super::words::{self, counted, listed, p_value, points, points_span};
use super::{Difference, Error, FORMAT, Figures, Interval, Question, SEED, Test, rates};
use crate::sources::{Results, Trial};

/// With fewer tasks, a paired test cannot reach 0.05.
const FEWEST_TASKS: usize = 6;

/// One side of a comparison.
#[derive(Debug, Clone, Copy)]
pub struct Selection<'a> {
    pub results: &'a Results,
    /// Picks one group: each of these must be its agent, model, version or condition, or its whole label.
    pub only: &'a [String],
}

/// What `compare --json` prints. Differences are B minus A.
#[derive(Debug, Clone, Serialize)]
pub struct Comparison {
    pub format: u32,
    #[serde(flatten)]
    pub pass_rate: Difference,
    /// How many pairs of trials, or of tasks, the test has. `None` if it is not paired.
    pub pairs: Option<usize>,
    pub interval_for: Question,
    /// `None` unless some scores are more than pass or fail.
    pub mean_score: Option<Difference>,
    /// When tasks are the pairs: the difference in pass rate on these exact tasks, run again.
    pub rerun: Option<Difference>,
    /// The least and greatest difference that the errored trials could give.
    pub errored_range: Option<Interval>,
    /// The parts of the tasks that differ between the sides.
    pub changed: Vec<String>,
    pub a: Side,
    pub b: Side,
    pub tasks: Vec<TaskDifference>,
    pub summary: Vec<String>,
    pub warnings: Vec<String>,
}

/// Over the tasks that both sides have a verdict on. Errored trials count on any task that both sides ran.
#[derive(Debug, Clone, Serialize)]
pub struct Side {
    pub label: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Clone, Serialize)]
pub struct TaskDifference {
    pub task: String,
    /// A's, then B's.
    pub passes: [u32; 2],
    pub graded: [u32; 2],
    #[serde(flatten)]
    pub pass_rate: Difference,
    /// Holm's, for having tested every task.
    pub adjusted_p_value: f64,
}

type Matched<'a> = (&'a [&'a Trial], &'a [&'a Trial]);

pub fn compare(a: Selection<'_>, b: Selection<'_>) -> Result<Comparison, Error> {
    let mut warnings: Vec<String> = [&a.results.warnings[..], &b.results.warnings[..]].concat();
    warnings.dedup();
    let (a, b) = (choose(a, "A")?, choose(b, "B")?);
    let common = match_tasks(&a.cells, &b.cells, &mut warnings)?;
    let tasks = with_verdicts(&common, [&a.cells, &b.cells], &mut warnings)?;
    let (in_a, in_b): (Vec<_>, Vec<_>) = tasks.iter().copied().unzip();
    let (all_a, all_b) = (in_a.concat(), in_b.concat());
    let both = [&all_a[..], &all_b[..]].concat();
    let (range, twins) = (rates::score_range(&both), regrades(&all_a, &all_b));
    let strata = |values: fn(&[&Trial]) -> Vec<f64>| -> Vec<Stratum> {
        tasks.iter().map(|(a, b)| Stratum { a: values(a), b: values(b) }).collect()
    };
    let means = |values| -> Vec<_> { strata(values).iter().filter_map(|it| mean(&it.a).zip(mean(&it.b))).collect() };
    let verdicts = || strata(rates::verdicts);
    let is_single = verdicts().iter().all(|task| task.a.len() == 1 && task.b.len() == 1);

    let (tests, pairs) = if !twins.is_empty() {
        (paired(&twins, range), Some(twins.len()))
    } else if tasks.len() == 1 {
        let scores = stratified(&strata(rates::scores), Measure::Bounded(range), SEED);
        (fisher(rates::rate(&all_a), rates::rate(&all_b)).zip(scores), None)
    } else if is_single {
        let graded = |trials: &[&'_ Trial]| trials.iter().position(|trial| trial.score().is_some());
        let pairs: Vec<_> = tasks.iter().filter_map(|(a, b)| Some((a[graded(a)?], b[graded(b)?]))).collect();
        (paired(&pairs, range), Some(tasks.len()))
    } else {
        let scores = sign_flip(&means(rates::scores), range, SEED);
        (sign_flip(&means(rates::verdicts), (0.0, 1.0), SEED).zip(scores), Some(tasks.len()))
    };
    let (pass_rate, mean_score) = tests.ok_or(Error::NoVerdicts)?;
    // A task whose trials all errored is in no test, and could still move the difference.
    let (whole_a, whole_b): (Vec<_>, Vec<_>) = common.iter().copied().unzip();
    let (whole_a, whole_b) = (rates::figures(&whole_a), rates::figures(&whole_b));
    let errored_range = errored_range(&whole_a, &whole_b);
    let side = |pool: &Pool<'_>, tasks, Figures { errored, errored_range, faults, incidents, .. }: Figures| {
        let figures = rates::figures(tasks);
        let figures =
            Figures { trials: figures.graded + errored, errored, errored_range, faults, incidents, ..figures };
        Side { label: pool.label.clone(), figures }
    };
    let (a, b) = (side(&a, &in_a, whole_a), side(&b, &in_b, whole_b));
    warnings.extend(overlap(&all_a, &all_b));
    let unpaired = (a.figures.graded + b.figures.graded) as usize - 2 * twins.len();
    if !twins.is_empty() && unpaired > 0 {
        warnings.push(format!("the test leaves out {} with no graded counterpart", counted(unpaired, "trial")));
    }
    let is_suite = twins.is_empty() && tasks.len() > 1;
    let changed = tasks.iter().flat_map(|(a, b)| b[0].revision.changes_since(&a[0].revision));
    let is_retuned = |(a, b): &Matched<'_>| {
        a[0].model.is_some() && a[0].agent_label() == b[0].agent_label() && a[0].agent_digest != b[0].agent_digest
    };
    warnings.extend(
        tasks
            .iter()
            .any(is_retuned)
            .then(|| "the agent's settings, such as its limits, differ between the sides".into()),
    );
    let mut comparison = Comparison {
        format: FORMAT,
        pass_rate,
        pairs,
        interval_for: if is_suite { Question::TasksLikeThese } else { Question::TheseTasks },
        mean_score: rates::has_partial_scores(&both).then_some(mean_score),
        rerun: (is_suite && !is_single).then(|| stratified(&verdicts(), Measure::Binary, SEED)).flatten(),
        errored_range,
        changed: changed.collect::<BTreeSet<_>>().into_iter().collect(),
        a,
        b,
        tasks: by_task(&tasks),
        summary: Vec::new(),
        warnings,
    };
    comparison.summary = sentences(&comparison, !twins.is_empty());
    Ok(comparison)
}

fn choose<'a>(side: Selection<'a>, name: &str) -> Result<Pool<'a>, Error> {
    let fits = |pool: &Pool<'_>| {
        let trial = pool.cells[0].first();
        let parts = [
            Some(&pool.label),
            Some(&trial.agent),
            trial.model.as_ref(),
            pool.version.as_ref(),
            trial.condition.as_ref(),
        ];
        side.only.iter().all(|wanted| parts.contains(&Some(wanted)))
    };
    let (mut fitting, others): (Vec<_>, Vec<_>) = grouping::pools(side.results).into_iter().partition(fits);
    let labels = |pools: &[Pool<'_>]| listed(&pools.iter().map(|pool| format!("`{}`", pool.label)).collect::<Vec<_>>());
    let hint = format!("pick one with --only-{} and its agent, model, version or condition", name.to_lowercase());
    match (fitting.len(), others.len()) {
        (1, _) => Ok(fitting.remove(0)),
        (0, 0) => {
            Err(Error::refused(format!("{name} holds no trials of a run"), "name a run, a Harbor job or a table"))
        }
        (0, _) => {
            Err(Error::refused(format!("{name} has no {}; it holds {}", listed(side.only), labels(&others)), hint))
        }
        _ => Err(Error::refused(
            format!("{name} holds several groups, which are never pooled: {}", labels(&fitting)),
            hint,
        )),
    }
}

/// The tasks that both sides ran.
fn match_tasks<'a>(
    a: &'a [Cell<'a>],
    b: &'a [Cell<'a>],
    warnings: &mut Vec<String>,
) -> Result<Vec<Matched<'a>>, Error> {
    let name = |cell: &'a Cell<'a>| cell.first().task.as_str();
    let matched: Vec<Matched<'a>> = if let ([a], [b]) = (a, b) {
        warnings
            .extend((name(a) != name(b)).then(|| format!("these are different tasks: {} and {}", name(a), name(b))));
        vec![(&a.trials, &b.trials)]
    } else {
        let in_b: HashMap<&str, &Cell<'_>> = b.iter().map(|cell| (name(cell), cell)).collect();
        a.iter().filter_map(|cell| Some((&cell.trials[..], &in_b.get(name(cell))?.trials[..]))).collect()
    };
    if matched.is_empty() {
        return Err(Error::refused("A and B have no task in common", "compare runs of the same tasks"));
    }
    Ok(matched)
}

fn with_verdicts<'a>(
    common: &[Matched<'a>],
    [a, b]: [&'a [Cell<'a>]; 2],
    warnings: &mut Vec<String>,
) -> Result<Vec<Matched<'a>>, Error> {
    let (name, mut matched) = (|cell: &'a Cell<'a>| cell.first().task.as_str(), common.to_vec());
    matched.retain(|(a, b)| rates::rate(a).trials > 0 && rates::rate(b).trials > 0);
    let kept: HashSet<&str> = matched.iter().flat_map(|(a, b)| [a[0].task.as_str(), b[0].task.as_str()]).collect();
    let left: BTreeSet<&str> = a.iter().chain(b).map(name).filter(|task| !kept.contains(task)).collect();
    if !left.is_empty() {
        warnings.push(format!("left out, with no verdict on one side: {}", listed(&Vec::from_iter(left))));
    }
    if matched.is_empty() { Err(Error::NoVerdicts) } else { Ok(matched) }
}

/// The attempts that were graded on both sides.
fn shared<'a>(a: &[&'a Trial], b: &[&'a Trial]) -> Vec<(&'a Trial, &'a Trial)> {
    let key =
        |trial: &'a Trial| trial.attempt.as_ref().zip(trial.score()).map(|(it, _)| (it, &trial.task, &trial.agent));
    let mut in_b: HashMap<_, &Trial> = rates::counting(b).filter_map(|trial| Some((key(trial)?, trial))).collect();
    rates::counting(a).filter_map(|trial| Some((trial, in_b.remove(&key(trial)?)?))).collect()
}

pub(super) fn regrades<'a>(a: &[&'a Trial], b: &[&'a Trial]) -> Vec<(&'a Trial, &'a Trial)> {
    shared(a, b).into_iter().filter(|(a, b)| a.regrade || b.regrade).collect()
}

fn overlap(a: &[&Trial], b: &[&Trial]) -> Option<String> {
    let same = shared(a, b).iter().filter(|(a, b)| a.started == b.started).count();
    (same > 0).then(|| format!("both sides hold the same {}, which hides any difference", counted(same, "trial")))
}

/// The difference in pass rate, then in mean score.
pub(super) fn paired(pairs: &[(&Trial, &Trial)], range: Interval) -> Option<(Difference, Difference)> {
    let verdicts: Vec<_> = pairs.iter().filter_map(|(a, b)| a.passed().zip(b.passed())).collect();
    let scores: Vec<_> = pairs.iter().filter_map(|(a, b)| a.score().zip(b.score())).collect();
    mcnemar(&verdicts).zip(sign_flip(&scores, range, SEED))
}

fn errored_range(a: &Figures, b: &Figures) -> Option<Interval> {
    let range = |side: &Figures| side.errored_range.or(side.pass_rate.map(|rate| (rate, rate)));
    let (of_a, of_b) = range(a).zip(range(b)).filter(|_| a.errored + b.errored > 0)?;
    Some((of_b.0 - of_a.1, of_b.1 - of_a.0))
}

fn by_task(tasks: &[Matched<'_>]) -> Vec<TaskDifference> {
    let test = |(a, b): &Matched<'_>| {
        let (of_a, of_b) = (rates::rate(a), rates::rate(b));
        let twins: Vec<_> = regrades(a, b).iter().filter_map(|(a, b)| a.passed().zip(b.passed())).collect();
        let pass_rate = mcnemar(&twins).or_else(|| fisher(of_a, of_b))?;
        let (passes, graded) = ([of_a.passes, of_b.passes], [of_a.trials, of_b.trials]);
        Some(TaskDifference { task: a[0].task.clone(), passes, graded, pass_rate, adjusted_p_value: 1.0 })
    };
    let mut differences: Vec<TaskDifference> = tasks.iter().filter_map(test).collect();
    let adjusted = holm(&differences.iter().map(|task| task.pass_rate.p_value).collect::<Vec<_>>());
    differences.iter_mut().zip(adjusted).for_each(|(task, adjusted)| task.adjusted_p_value = adjusted);
    differences
}

fn sentences(comparison: &Comparison, is_regrade: bool) -> Vec<String> {
    let Comparison { pass_rate, a, b, .. } = comparison;
    let size =
        |it: &Difference| format!("{} ({}), {}", points(it.difference), points_span(it.interval), p_value(it.p_value));
    let judged = |it: &Difference| match it.difference {
        _ if !it.is_significant() => "which chance could explain",
        ..0.0 => "so B is measurably lower",
        _ => "so B is measurably higher",
    };
    let mut sentences = vec![format!("Pass rate, B minus A: {}, {}.", size(pass_rate), judged(pass_rate))];
    sentences.extend(comparison.mean_score.map(|it| {
        let is_unit = words::has_unit_scores(&a.figures) && words::has_unit_scores(&b.figures);
        let plain = || {
            format!("{:+.2} ({:+.2} to {:+.2}), {}", it.difference, it.interval.0, it.interval.1, p_value(it.p_value))
        };
        format!("Mean score, B minus A: {}, {}.", if is_unit { size(&it) } else { plain() }, judged(&it))
    }));
    let pairs = comparison.pairs.unwrap_or(0);
    sentences.push(match pass_rate.test {
        Test::Mcnemar if is_regrade => {
            format!("The test is McNemar's, since both sides graded the same {}.", counted(pairs, "attempt"))
        }
        Test::Mcnemar => {
            format!("The test is McNemar's, pairing one trial on each of {pairs} tasks. It speaks of tasks like these.")
        }
        Test::SignFlip => {
            format!("The test is a sign-flip test, pairing the rates of {pairs} tasks. It speaks of tasks like these.")
        }
        Test::Fisher | Test::Permutation => "The test is Fisher's, since the two sides' trials are independent.".into(),
    });
    if (1..FEWEST_TASKS).contains(&pairs) {
        sentences.push(format!("With fewer than {FEWEST_TASKS} pairs, that test can never show a difference."));
    }
    if !pass_rate.is_significant() && (pass_rate.interval.0 > 0.0 || pass_rate.interval.1 < 0.0) {
        sentences
            .push("The interval leaves out 0, but the exact test is stricter. More trials would settle it.".into());
    }
    sentences
        .extend(comparison.rerun.map(|it| format!("On these exact tasks, run again: {}, {}.", size(&it), judged(&it))));
    let moved = comparison.tasks.iter().filter(|task| task.adjusted_p_value <= sealrun_stats::ALPHA);
    let moved: Vec<_> = moved.map(|task| format!("{} ({})", task.task, points(task.pass_rate.difference))).collect();
    if comparison.tasks.len() > 1 && !moved.is_empty() {
        sentences
            .push(format!("Tasks that differ on their own, allowing for the number of tests: {}.", listed(&moved)));
    }
    sentences.extend(comparison.errored_range.map(|range| {
        let (in_a, in_b, range) = (a.figures.errored, b.figures.errored, points_span(range));
        format!("Errored trials, {in_a} in A and {in_b} in B, could make the difference anything from {range} points.")
    }));
    for (name, side) in [("A", a), ("B", b)] {
        sentences.extend(side.figures.incidents.sentences().iter().map(|sentence| format!("{name}: {sentence}")));
    }
    let unfinished = a.figures.unfinished + b.figures.unfinished;
    sentences.extend((unfinished > 0).then(|| format!("Not finished: {}.", counted(unfinished, "trial"))));
    if !comparison.changed.is_empty() {
        sentences.push(format!("What changed in the task: {}.", listed(&comparison.changed)));
    }
    sentences
}
