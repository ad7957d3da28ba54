//! How often shuffling the labels within each part gives a sum of differences as far out as the one seen.

use statrs::function::erf::erfc;

use crate::counts::hypergeometric;
use crate::real;

/// The most sums that counting may make before it gives way to sampling.
const MOST_SUMS: usize = 200_000;
const SHUFFLES: u32 = 9_999;
const MOST_TO_SHUFFLE: usize = 2_000;

/// Values and their chances, in rising order.
type Distribution = Vec<(f64, f64)>;

/// One task's values, centred and scaled so that the sum of B's is B's mean minus A's.
pub(crate) struct Part {
    /// In rising order, so that the order of the trials cannot matter.
    values: Vec<f64>,
    in_b: usize,
    seen: f64,
}

impl Part {
    pub(crate) fn new(a: &[f64], b: &[f64]) -> Self {
        let mut values = [a, b].concat();
        values.sort_by(f64::total_cmp);
        let centre = values.iter().sum::<f64>() / real(values.len());
        let scaled = |value: &f64| (value - centre) * (1.0 / real(a.len()) + 1.0 / real(b.len()));
        Self { values: values.iter().map(scaled).collect(), in_b: b.len(), seen: b.iter().map(scaled).sum() }
    }

    fn spread(&self) -> f64 {
        self.values[self.values.len() - 1] - self.values[0]
    }

    fn variance(&self) -> f64 {
        let (all, in_b) = (real(self.values.len()), real(self.in_b));
        self.values.iter().map(|value| value * value).sum::<f64>() * in_b * (all - in_b) / (all * (all - 1.0))
    }
}

/// Twice the smaller tail.
pub(crate) fn p_value(parts: &[Part], seed: u64) -> f64 {
    let parts: Vec<&Part> = parts.iter().filter(|part| part.spread() > 0.0).collect();
    let seen: f64 = parts.iter().map(|part| part.seen).sum();
    // Sums that are equal but for rounding must count as ties.
    let slack = parts.iter().map(|part| part.spread()).fold(0.0, f64::max) * 1e-9;
    let tails = |sums: &[(f64, f64)]| {
        let tail = |side: f64| sums.iter().filter(|(sum, _)| side * (sum - seen) >= -slack).map(|it| it.1).sum::<f64>();
        2.0 * tail(1.0).min(tail(-1.0))
    };
    let p_value = match (Counter { slack: slack / 100.0, budget: MOST_SUMS }).count(&parts) {
        Some(sums) => tails(&sums),
        None if parts.iter().map(|part| part.values.len()).sum::<usize>() <= MOST_TO_SHUFFLE => {
            tails(&sample(&parts, seen, seed))
        }
        None => erfc(seen.abs() / (2.0 * parts.iter().map(|part| part.variance()).sum::<f64>()).sqrt()),
    };
    if p_value > 1.0 - 1e-9 { 1.0 } else { p_value }
}

/// The sum that was seen is one of the draws, so that the p-value is never 0.
fn sample(parts: &[&Part], seen: f64, seed: u64) -> Distribution {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pools: Vec<(Vec<f64>, usize)> = parts.iter().map(|part| (part.values.clone(), part.in_b)).collect();
    let mut draw = || {
        let mut sum = 0.0;
        for (values, in_b) in &mut pools {
            for place in 0..*in_b {
                let chosen = random.usize(place..values.len());
                values.swap(place, chosen);
                sum += values[place];
            }
        }
        sum
    };
    (0..SHUFFLES).map(|_| draw()).chain([seen]).map(|sum| (sum, 1.0 / f64::from(SHUFFLES + 1))).collect()
}

/// Counts all shuffles by merging those with equal sums. Scores take few values, so this reaches far.
struct Counter {
    slack: f64,
    budget: usize,
}

impl Counter {
    fn count(&mut self, parts: &[&Part]) -> Option<Distribution> {
        parts.iter().try_fold(vec![(0.0, 1.0)], |so_far: Distribution, part| {
            let own = self.of_part(part)?;
            self.budget = self.budget.checked_sub(so_far.len().checked_mul(own.len())?)?;
            let sums = own.iter().flat_map(|(value, chance)| shifted(&so_far, *value, *chance));
            Some(self.merged(sums.collect()))
        })
    }

    fn of_part(&mut self, part: &Part) -> Option<Distribution> {
        // At each index, the sums of the shuffles in which B still lacks that many values.
        let mut by_lack = vec![Distribution::new(); part.in_b + 1];
        by_lack[part.in_b].push((0.0, 1.0));
        let mut left = part.values.len();
        for equal in part.values.chunk_by(|one, other| other - one <= 0.0) {
            self.budget = self.budget.checked_sub(by_lack.len())?;
            let mut next = vec![Distribution::new(); by_lack.len()];
            for (lack, sums) in by_lack.iter().enumerate().filter(|(_, sums)| !sums.is_empty()) {
                for taken in lack.saturating_sub(left - equal.len())..=lack.min(equal.len()) {
                    self.budget = self.budget.checked_sub(sums.len())?;
                    let chance = hypergeometric(left as u64, equal.len() as u64, lack as u64, taken as u64);
                    next[lack - taken].extend(shifted(sums, equal[0] * real(taken), chance));
                }
            }
            left -= equal.len();
            by_lack = next.into_iter().map(|sums| self.merged(sums)).collect();
        }
        Some(by_lack.swap_remove(0))
    }

    fn merged(&self, mut sums: Distribution) -> Distribution {
        sums.sort_by(|one, other| one.0.total_cmp(&other.0));
        sums.dedup_by(|later, kept| {
            let same = later.0 - kept.0 <= self.slack;
            kept.1 += if same { later.1 } else { 0.0 };
            same
        });
        sums
    }
}

fn shifted(sums: &[(f64, f64)], by: f64, weight: f64) -> impl Iterator<Item = (f64, f64)> {
    sums.iter().map(move |(sum, chance)| (sum + by, chance * weight))
}
