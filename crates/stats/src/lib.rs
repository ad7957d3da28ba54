//! The arithmetic behind rates. This crate does no I/O.
//!
//! Intervals are 95%, and p-values two-sided. A figure that the data cannot give is `None`.

mod band;
mod counts;
mod intervals;
mod permutation;
mod sequential;
mod shuffles;

pub use band::{Band, BandChances, BandVerdict};
pub use counts::{Rate, fisher, holm, mcnemar, overlap_chance, pass_at_k, pass_hat_k};
pub use intervals::{beta_interval, mean, mean_interval, rerun_interval, unseen_limit, wilson};
pub use permutation::{Measure, Stratum, sign_flip, stratified};
pub use sequential::{SequentialBand, Stopping};
use serde::Serialize;

/// The lower end, then the upper.
pub type Interval = (f64, f64);

/// A p-value at or below this counts as a difference.
pub const ALPHA: f64 = 0.05;

/// The 97.5th percentile of the normal distribution.
const Z: f64 = 1.959_963_984_540_054;

/// B minus A.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Difference {
    pub difference: f64,
    pub interval: Interval,
    pub p_value: f64,
    pub test: Test,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    Fisher,
    Mcnemar,
    SignFlip,
    Permutation,
}

impl Difference {
    pub fn is_significant(&self) -> bool {
        self.p_value <= ALPHA
    }
}

/// A count as a number.
#[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]
pub fn real(count: usize) -> f64 {
    count as f64
}
