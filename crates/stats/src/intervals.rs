//! Intervals for rates and means. None of them shrinks to a point when all trials agree.

use statrs::function::beta::beta_reg;

use crate::{ALPHA, Interval, Z, real};

/// The Wilson 95% interval for a pass rate, which stays honest at 0 of n and n of n. `None` with no trials.
pub fn wilson(passes: u32, trials: u32) -> Option<Interval> {
    (trials > 0 && passes <= trials).then(|| wilson_of(f64::from(passes) / f64::from(trials), f64::from(trials)))
}

fn wilson_of(rate: f64, n: f64) -> Interval {
    let centre = (rate * n + Z * Z / 2.0) / (n + Z * Z);
    let reach = Z * (n * rate * (1.0 - rate) + Z * Z / 4.0).sqrt() / (n + Z * Z);
    (if rate <= 0.0 { 0.0 } else { centre - reach }, if rate >= 1.0 { 1.0 } else { centre + reach })
}

/// The middle 95% of a pass rate's Beta posterior, from a flat prior.
pub fn beta_interval(passes: u32, trials: u32) -> Option<Interval> {
    let (a, b) = (f64::from(passes) + 1.0, f64::from(trials.checked_sub(passes)?) + 1.0);
    (trials > 0).then(|| (beta_quantile(a, b, ALPHA / 2.0), beta_quantile(a, b, 1.0 - ALPHA / 2.0)))
}

/// How often something can happen that did not in any of these trials: a one-sided 95% limit.
pub fn unseen_limit(trials: u32) -> f64 {
    1.0 - ALPHA.powf(1.0 / f64::from(trials))
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / real(values.len()))
}

/// The sample variance, which takes two values.
pub(crate) fn variance(values: &[f64]) -> Option<f64> {
    let centre = mean(values).filter(|_| values.len() > 1)?;
    Some(values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / real(values.len() - 1))
}

/// The interval for the mean of values that lie in `range`.
///
/// Each end allows for one more value, as yet unseen, at that end of the range. It is a quantile of the mean under
/// flat Dirichlet weights, taken from the Beta distribution with the same mean and variance. For values that are all
/// 0 or 1, that is exactly the Clopper-Pearson interval.
pub fn mean_interval(values: &[f64], range: Interval) -> Option<Interval> {
    let centre = mean(values)?;
    let scale = Scale::holding(range, values);
    let mut shares: Vec<f64> = values.iter().map(|value| scale.share(*value)).collect();
    let mut end = |unseen: f64, level: f64| {
        shares.push(unseen);
        let n = real(shares.len());
        let middle = mean(&shares).unwrap_or(unseen);
        let spread = variance(&shares).unwrap_or(0.0) * (n - 1.0) / n / (n + 1.0);
        shares.pop();
        if spread < 1e-18 {
            return scale.value(middle);
        }
        let size = middle * (1.0 - middle) / spread - 1.0;
        scale.value(beta_quantile(middle * size, (1.0 - middle) * size, level))
    };
    Some((end(0.0, ALPHA / 2.0).min(centre), end(1.0, 1.0 - ALPHA / 2.0).max(centre)))
}

/// The interval for the mean of tasks' means, if these exact tasks were run again. Only the variance within each task
/// counts. For other tasks of the same kind, give the tasks' means to [`mean_interval`].
pub fn rerun_interval(tasks: &[&[f64]], range: Interval) -> Option<Interval> {
    let scale = tasks.iter().fold(Scale(range), |scale, values| Scale::holding(scale.0, values));
    let means: Vec<f64> = tasks.iter().map(|values| mean(values)).collect::<Option<_>>()?;
    let (centre, count) = (scale.share(mean(&means)?), real(tasks.len()));
    // Wilson takes the largest variance that this mean allows, so nothing wider is ever needed.
    let widest = wilson_of(centre, count * count / tasks.iter().map(|values| 1.0 / real(values.len())).sum::<f64>());
    if tasks.len() == 1 {
        return Some((scale.value(widest.0), scale.value(widest.1)));
    }
    let within = |values: &&[f64]| variance(values).map_or(0.25, |it| it / scale.width().powi(2)) / real(values.len());
    // Tasks whose trials all agree show no variance. This term gives them the reach that Wilson has at n of n.
    let unseen = (Z / real(tasks.iter().map(|values| values.len()).min()?)).powi(2);
    let reach = Z * (tasks.iter().map(within).sum::<f64>() + unseen).sqrt() / count;
    Some((scale.value(widest.0.max(centre - reach)), scale.value(widest.1.min(centre + reach))))
}

/// The interval for the mean of paired differences, none of which can be larger than `most`.
///
/// Two more pairs are imagined, which differ as much as any that was seen, one each way. For passes and failures, with
/// the normal `quantile`, that is Bonett and Price's interval.
pub(crate) fn paired_interval(changes: &[f64], most: f64, quantile: f64) -> Option<Interval> {
    let seen = mean(changes)?;
    let largest = changes.iter().map(|change| change.abs()).fold(0.0, f64::max);
    let imagined = if largest > most * 1e-9 { largest } else { most };
    let all = [changes, &[imagined, -imagined]].concat();
    let (centre, n) = (mean(&all)?, real(all.len()));
    let reach = quantile * (variance(&all)? * (n - 1.0)).sqrt() / n;
    Some(((centre - reach).max(-most).min(seen), (centre + reach).min(most).max(seen)))
}

/// Newcombe's interval for B minus A, from each side's estimate and interval.
pub(crate) fn difference_interval((a, of_a): (f64, Interval), (b, of_b): (f64, Interval)) -> Interval {
    (b - a - (b - of_b.0).hypot(of_a.1 - a), b - a + (of_b.1 - b).hypot(a - of_a.0))
}

/// Maps a range to 0..1 and back.
struct Scale(Interval);

impl Scale {
    fn holding(range: Interval, values: &[f64]) -> Self {
        Self(values.iter().fold(range, |(low, high), value| (low.min(*value), high.max(*value))))
    }

    fn width(&self) -> f64 {
        (self.0.1 - self.0.0).max(f64::MIN_POSITIVE)
    }

    fn share(&self, value: f64) -> f64 {
        ((value - self.0.0) / self.width()).clamp(0.0, 1.0)
    }

    fn value(&self, share: f64) -> f64 {
        self.0.0 + share * self.width()
    }
}

fn beta_quantile(a: f64, b: f64, level: f64) -> f64 {
    if !(a > 0.0 && b > 0.0 && (a + b).is_finite()) {
        return f64::NAN;
    }
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..40 {
        let middle = f64::midpoint(low, high);
        *(if beta_reg(a, b, middle) < level { &mut low } else { &mut high }) = middle;
    }
    f64::midpoint(low, high)
}
