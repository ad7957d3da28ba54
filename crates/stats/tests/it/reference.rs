//! The expected values are from SciPy 1.17.1. Each test names the functions of `scipy.stats` that gave them.
#![expect(clippy::unreadable_literal, reason = "the digits are as SciPy printed them")]

use sealrun_stats::{
    Band, BandVerdict, Measure, Rate, SequentialBand, Stratum, beta_interval, fisher, holm, mcnemar, mean_interval,
    overlap_chance, pass_at_k, pass_hat_k, rerun_interval, sign_flip, stratified, unseen_limit, wilson,
};

const UNIT: (f64, f64) = (0.0, 1.0);

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], within: f64) {
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= within);
    assert!(agree, "found {found:?}\nwanted {expected:?}");
}

fn rate(passes: u32, trials: u32) -> Rate {
    Rate { passes, trials }
}

fn values(passes: u32, trials: u32) -> Vec<f64> {
    (0..trials).map(|trial| f64::from(trial < passes)).collect()
}

fn stratum(a: &[f64], b: &[f64]) -> Stratum {
    Stratum { a: a.into(), b: b.into() }
}

/// `binomtest().proportion_ci` by Wilson and exactly, then `beta.ppf`, `beta.cdf(0.3)` and `beta.sf(0.7)`.
#[test]
fn intervals_and_band_chances() {
    let cases = [
        (0, 8, [0.0, 0.3244076, 0.0, 0.3694166, 0.0028091, 0.3362671, 0.9596464, 0.0000197]),
        (1, 8, [0.0224175, 0.4708882, 0.0031597, 0.5265097, 0.028145, 0.4824965, 0.8039968, 0.000433]),
        (4, 8, [0.2152161, 0.7847839, 0.1570128, 0.8429872, 0.2120085, 0.7879915, 0.0988087, 0.0988087]),
        (7, 8, [0.5291118, 0.9775825, 0.4734903, 0.9968403, 0.5175035, 0.971855, 0.000433, 0.8039968]),
        (8, 8, [0.6755924, 1.0, 0.6305834, 1.0, 0.6637329, 0.9971909, 0.0000197, 0.9596464]),
        (1, 1, [0.2065493, 1.0, 0.025, 1.0, 0.1581139, 0.9874209, 0.09, 0.51]),
        (956, 1187, [0.7818994, 0.8269138, 0.7817032, 0.8275563, 0.7818842, 0.8269005, 0.0, 1.0]),
        (69900, 100000, [0.6961494, 0.7018353, 0.6961463, 0.7018422, 0.6961493, 0.7018352, 0.0, 0.2445685]),
    ];
    for (passes, trials, expected) in cases {
        let chances = Band::default().chances(rate(passes, trials)).unwrap();
        let found = [
            wilson(passes, trials).unwrap(),
            mean_interval(&values(passes, trials), UNIT).unwrap(),
            beta_interval(passes, trials).unwrap(),
            (chances.too_hard, chances.too_easy),
        ];
        assert_near(found.map(<[f64; 2]>::from).as_flattened(), &expected, 1e-6);
    }
    assert_eq!([wilson(0, 0), wilson(2, 1), beta_interval(0, 0), beta_interval(2, 1)], [None; 4]);
    assert_near(&[unseen_limit(8), unseen_limit(59)], &[0.3123, 0.0495], 1e-4);
}

#[test]
fn equal_scores_leave_room_on_both_sides() {
    let (low, high) = mean_interval(&[0.5; 8], UNIT).unwrap();
    assert!(low < 0.4 && high > 0.6, "{low} {high}");
    assert_near(
        &<[f64; 2]>::from(mean_interval(&[50.0; 8], (0.0, 100.0)).unwrap()),
        &[low * 100.0, high * 100.0],
        1e-6,
    );
    let (low, high) = rerun_interval(&[&[1.0; 4], &[0.0; 4], &[1.0; 4], &[0.0; 4]], UNIT).unwrap();
    assert!(low < 0.4 && high > 0.6, "{low} {high}");
    assert_eq!(mean_interval(&[], UNIT), None);
}

/// `hypergeom.pmf` and `hypergeom.sf`.
#[test]
fn draws_of_k_trials() {
    assert_near(&[1, 3, 10].map(|k| pass_at_k(rate(7, 20), k).unwrap()), &[0.35, 0.7491228, 0.998452], 1e-6);
    assert_near(&[1, 3, 10].map(|k| pass_hat_k(rate(7, 20), k).unwrap()), &[0.35, 0.0307018, 0.0], 1e-6);
    assert_eq!([pass_at_k(rate(1, 4), 5), pass_hat_k(rate(1, 4), 0)], [None; 2]);
    assert_near(&[overlap_chance(10, 4, 5, 3)], &[0.2619048], 1e-6);
}

/// `fisher_exact`.
#[test]
fn independent_rates() {
    let cases = [
        (rate(8, 8), rate(4, 8), 0.0769231),
        (rate(8, 8), rate(3, 8), 0.025641),
        (rate(4, 8), rate(4, 8), 1.0),
        (rate(0, 5), rate(5, 5), 0.0079365),
        (rate(1, 12), rate(7, 9), 0.0021672),
        (rate(56, 70), rate(48, 80), 0.0125211),
        (rate(5000, 10000), rate(5150, 10000), 0.035079),
    ];
    for (a, b, expected) in cases {
        assert_near(&[fisher(a, b).unwrap().p_value, fisher(b, a).unwrap().p_value], &[expected; 2], 1e-6);
    }
    let found = fisher(rate(8, 8), rate(4, 8)).unwrap();
    assert_near(&[found.difference, found.interval.0, found.interval.1], &[-0.5, -0.7848, -0.0683], 1e-4);
    assert_eq!(fisher(rate(0, 0), rate(4, 8)), None);
}

/// `binomtest` on the pairs that differ.
#[test]
fn paired_verdicts() {
    let cases = [(0, 6, 0.03125), (1, 7, 0.0703125), (3, 4, 1.0), (0, 0, 1.0), (2, 0, 0.5), (3000, 3150, 0.0574271)];
    for (gained, lost, expected) in cases {
        let pairs = [vec![(false, true); gained], vec![(true, false); lost], vec![(true, true); 5]].concat();
        let found = mcnemar(&pairs).unwrap();
        assert_near(&[found.p_value], &[expected], 1e-6);
        assert!(found.interval.0 < found.difference && found.difference < found.interval.1, "{found:?}");
    }
}

/// `permutation_test(permutation_type="samples", n_resamples=inf)`.
#[test]
fn paired_scores() {
    let cases: [(&[f64], f64); 4] = [
        (&[0.25, 0.5, -0.25, 0.0, 0.75, 0.5, 0.25, 1.0], 0.0625),
        (&[0.1; 6], 0.03125),
        (&[0.31, -0.12, 0.05, 0.44, 0.27, -0.3, 0.18, 0.09, 0.36, 0.21, -0.02, 0.15], 0.0527344),
        (&[0.0; 9], 1.0),
    ];
    for (changes, expected) in cases {
        let pairs: Vec<_> = changes.iter().map(|change| (0.3, 0.3 + change)).collect();
        let found = sign_flip(&pairs, UNIT, 0).unwrap();
        assert_near(&[found.p_value], &[expected], 1e-6);
        assert!(found.interval.0 < found.interval.1, "{found:?}");
    }
}

/// `permutation_test(n_resamples=inf)`, whose null distributions were added for the three tasks, and
/// `ttest_ind(equal_var=False).confidence_interval`.
#[test]
fn shuffles_that_can_be_counted() {
    let scores =
        stratum(&[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.833], &[0.5, 0.667, 1.0, 0.833, 0.5, 0.333, 1.0, 0.667]);
    assert_near(&[stratified(&[scores], Measure::Bounded(UNIT), 0).unwrap().p_value], &[0.0125874], 1e-6);

    let times = stratum(&[12.1, 14.3, 9.8, 11.0, 15.2], &[16.4, 13.9, 18.8, 17.1, 15.0, 21.5, 14.4]);
    let found = stratified(&[times], Measure::Numeric, 0).unwrap();
    assert_near(&[found.p_value, found.interval.0, found.interval.1], &[0.020202, 1.0410335, 7.4561094], 1e-6);

    let tasks = [
        stratum(&[3.0, 5.0, 4.0], &[6.0, 7.0, 5.0, 9.0]),
        stratum(&[20.0, 22.0], &[25.0, 21.0, 27.0]),
        stratum(&[1.0, 1.0, 2.0], &[1.0, 3.0]),
        stratum(&[], &[1000.0]),
    ];
    let found = stratified(&tasks, Measure::Numeric, 0).unwrap();
    assert_near(&[found.difference, found.p_value], &[2.25, 0.0217143], 1e-6);
    assert_eq!(stratified(&tasks[3..], Measure::Numeric, 0), None);
    assert_eq!(stratified(&[stratum(&[f64::NAN], &[1.0])], Measure::Numeric, 0), None);
}

/// `permutation_test(n_resamples=200_000)`.
#[test]
fn shuffles_that_are_too_many_to_count() {
    for (trials, shift, expected, within) in [(30, 0.3, 0.146, 0.015), (1500, 0.05, 0.06, 0.003)] {
        let places = || (0..trials).map(f64::from);
        let task =
            [Stratum { a: places().map(f64::sin).collect(), b: places().map(|it| (it * 1.7).cos() + shift).collect() }];
        let found = stratified(&task, Measure::Numeric, 7);
        assert_near(&[found.unwrap().p_value], &[expected], within);
        assert_eq!(found, stratified(&task, Measure::Numeric, 7));
    }
}

#[test]
fn holm_keeps_the_order_of_the_p_values() {
    assert_near(&holm(&[0.01, 0.04, 0.03, 0.005, 0.6]), &[0.04, 0.09, 0.09, 0.025, 0.6], 1e-12);
    assert_near(&holm(&[0.7, 0.8]), &[1.0, 1.0], 0.0);
}

#[test]
fn a_band_is_decided_only_by_the_whole_interval() {
    use BandVerdict::{Inside, TooEasy, TooHard, Undecided};
    let cases = [
        (rate(0, 8), Undecided, Some(1)),
        (rate(7, 8), Undecided, Some(19)),
        (rate(7, 10), Undecided, None),
        (rate(10, 20), Undecided, Some(1)),
        (rate(11, 22), Inside, None),
        (rate(9, 9), TooEasy, None),
        (rate(0, 9), TooHard, None),
        (rate(0, 0), Undecided, None),
    ];
    for (rate, verdict, more) in cases {
        assert_eq!((Band::default().verdict(rate), Band::default().more_trials(rate)), (verdict, more), "{rate:?}");
    }
}

#[test]
fn a_band_is_read_as_people_write_it() {
    for text in ["30..70", "30%..70%", "30-70%", " 30 .. 70 ", "0.3..0.7", "0,3..0,7"] {
        assert_eq!(text.parse(), Ok(Band::default()), "{text}");
    }
    for text in ["", "30", "70..30", "30..170", "-5..70", "nan..70", "0.3..70", "50..50"] {
        assert!(text.parse::<Band>().is_err(), "{text}");
    }
}

#[test]
fn the_sequential_rule_stops_after_17_alike_and_keeps_its_verdict() {
    for (passed, verdict) in [(true, BandVerdict::TooEasy), (false, BandVerdict::TooHard)] {
        let mut rule = SequentialBand::new(Band::default());
        assert_eq!((1..100).find(|_| rule.observe(passed) != BandVerdict::Undecided), Some(17));
        assert_eq!((rule.observe(!passed), rule.rate().trials), (verdict, 17));
        assert_eq!(Band::default().place(rule.interval()), verdict);
    }
}
