//! How often each method is wrong on made-up trials whose truth is known.

use fastrand::Rng;
use sealrun_stats::{
    Band, BandVerdict, Interval, Measure, SequentialBand, Stratum, mean, mean_interval, rerun_interval, sign_flip,
    stratified,
};

const UNIT: Interval = (0.0, 1.0);

/// The share of `repeats` in which something happens.
fn share(repeats: u32, mut happens: impl FnMut(&mut Rng) -> bool) -> f64 {
    let mut random = Rng::with_seed(6);
    (0..repeats).map(|_| f64::from(happens(&mut random))).sum::<f64>() / f64::from(repeats)
}

fn trials(random: &mut Rng, rate: f64, count: usize) -> Vec<f64> {
    (0..count).map(|_| f64::from(random.f64() < rate)).collect()
}

fn holds((low, high): Interval, truth: f64) -> bool {
    low <= truth && truth <= high
}

fn calibrate(random: &mut Rng, rate: f64) -> BandVerdict {
    let mut rule = SequentialBand::new(Band::default());
    while rule.verdict() == BandVerdict::Undecided && rule.rate().trials < 300 {
        rule.observe(random.f64() < rate);
    }
    rule.verdict()
}

#[test]
fn the_sequential_rule_is_wrong_at_most_one_time_in_twenty() {
    use BandVerdict::{Inside, TooEasy, TooHard, Undecided};
    for rate in [0.1, 0.29, 0.3, 0.5, 0.7, 0.71, 0.9] {
        let truth = Band::default().place((rate, rate));
        assert!(share(2000, |random| ![truth, Undecided].contains(&calibrate(random, rate))) <= 0.05, "{rate}");
    }
    // On an edge, either verdict would rule out the true rate.
    for edge in [0.3, 0.7] {
        assert!(share(2000, |random| calibrate(random, edge) != Undecided) <= 0.05, "{edge}");
    }
    for (rate, truth) in [(0.1, TooHard), (0.5, Inside), (0.9, TooEasy)] {
        assert!(share(500, |random| calibrate(random, rate) == truth) > 0.95, "{rate}");
    }
}

#[test]
fn the_interval_of_a_mean_score_allows_for_a_rare_zero() {
    for zeros in [0.02, 0.1, 0.3] {
        let score = |random: &mut Rng| if random.f64() < zeros { 0.0 } else { 0.8 + 0.2 * random.f64() };
        let covered = share(500, |random| {
            let scores: Vec<f64> = (0..8).map(|_| score(random)).collect();
            holds(mean_interval(&scores, UNIT).unwrap(), 0.9 * (1.0 - zeros))
        });
        assert!(covered >= 0.95, "{zeros}: {covered}");
    }
}

#[test]
fn the_interval_for_a_rerun_covers_the_suites_rate() {
    let suites: [&[f64]; 3] = [&[0.5; 20], &[0.02, 0.98, 0.95, 0.05, 0.99], &[0.1, 0.3, 0.5, 0.7, 0.9, 1.0, 1.0, 0.0]];
    for (rates, each) in suites.into_iter().flat_map(|rates| [(rates, 1), (rates, 4)]) {
        let covered = share(2000, |random| {
            let tasks: Vec<Vec<f64>> = rates.iter().map(|rate| trials(random, *rate, each)).collect();
            let tasks: Vec<&[f64]> = tasks.iter().map(Vec::as_slice).collect();
            holds(rerun_interval(&tasks, UNIT).unwrap(), mean(rates).unwrap())
        });
        assert!(covered >= 0.94, "{rates:?}, {each} each: {covered}");
    }
}

#[test]
fn the_paired_interval_covers_the_difference() {
    for (tasks, gain) in [(3, 0.2), (12, 0.0), (12, 0.2), (40, 0.1)] {
        let covered = share(400, |random| {
            let mut pair = || {
                let rate = 0.8 * random.f64();
                (mean(&trials(random, rate, 4)).unwrap(), mean(&trials(random, rate + gain, 4)).unwrap())
            };
            holds(sign_flip(&(0..tasks).map(|_| pair()).collect::<Vec<_>>(), UNIT, 0).unwrap().interval, gain)
        });
        assert!(covered >= 0.94, "{tasks} tasks, {gain}: {covered}");
    }
}

/// The easy task is mostly run under B, so pooling the trials would always find a difference.
#[test]
fn conditions_are_compared_within_tasks() {
    let experiment = |random: &mut Rng, gain: f64| {
        let task = |(rate, in_a, in_b)| Stratum { a: trials(random, rate, in_a), b: trials(random, rate + gain, in_b) };
        stratified(&[(0.05, 20, 6), (0.3, 10, 10), (0.55, 6, 20)].map(task), Measure::Binary, 0).unwrap()
    };
    assert!(share(600, |random| experiment(random, 0.0).is_significant()) <= 0.06);
    assert!(share(200, |random| experiment(random, 0.4).is_significant()) >= 0.8);
    assert!(share(400, |random| holds(experiment(random, 0.2).interval, 0.2)) >= 0.94);
}
