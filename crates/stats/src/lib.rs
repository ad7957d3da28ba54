//! The arithmetic behind rates. This crate does no I/O.

/// The 97.5th percentile of the normal distribution.
const Z: f64 = 1.959_963_984_540_054;

/// The Wilson 95% interval for a pass rate, which stays honest at 0 of n and n of n. `None` with no trials.
pub fn wilson(passes: u32, trials: u32) -> Option<(f64, f64)> {
    if trials == 0 || passes > trials {
        return None;
    }
    let (hits, n) = (f64::from(passes), f64::from(trials));
    let centre = (hits + Z * Z / 2.0) / (n + Z * Z);
    let reach = Z * (hits * (n - hits) / n + Z * Z / 4.0).sqrt() / (n + Z * Z);
    Some((if passes == 0 { 0.0 } else { centre - reach }, if passes == trials { 1.0 } else { centre + reach }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn wilson_matches_reference_values() {
        for (passes, expected) in [(0, "0.000 0.324"), (1, "0.022 0.471"), (4, "0.215 0.785"), (8, "0.676 1.000")] {
            let (low, high) = super::wilson(passes, 8).unwrap();
            assert_eq!(format!("{low:.3} {high:.3}"), expected);
        }
        assert_eq!(super::wilson(0, 0), None);
    }
}
