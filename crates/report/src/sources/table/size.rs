//! The limits of a table. A short row takes hundreds of times its bytes in memory, so the file's size is no guide.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::cells::Problem;
use crate::sources::Trial;

const MOST_ROWS: usize = 500_000;
/// A rate is that of one task, agent, model, version and condition.
const MOST_RATES: usize = 50_000;
const MOST_CHECK_CELLS: usize = 5_000_000;
/// The analysis of one rate holds two bits for each pair of a row and a check's name.
const MOST_PAIRS: usize = 500_000_000;
const MOST_CHECK_NAMES: usize = 500_000;

#[derive(Default)]
pub(super) struct Size {
    rows: usize,
    check_cells: usize,
    /// The rows and the checks' names of each rate, by its hash.
    rates: HashMap<u64, (usize, usize)>,
    /// The hash of each pair of a rate and a check's name.
    check_names: HashSet<u64>,
    hasher: RandomState,
}

impl Size {
    pub(super) fn add(&mut self, row: &Trial) -> Result<(), Problem> {
        self.rows += 1;
        self.check_cells += row.checks.len();
        let rate = self.hasher.hash_one((&row.task, &row.agent, &row.model, &row.revision, &row.condition));
        let (rows, names) = self.rates.entry(rate).or_default();
        *rows += 1;
        for name in row.checks.keys() {
            *names += usize::from(self.check_names.insert(self.hasher.hash_one((rate, name))));
        }
        let pairs = rows.saturating_mul(*names);
        let limits = [
            (self.rows, MOST_ROWS, "rows"),
            (self.rates.len(), MOST_RATES, "combinations of task, agent, model, version and condition"),
            (self.check_cells, MOST_CHECK_CELLS, "results of checks"),
            (self.check_names.len(), MOST_CHECK_NAMES, "different checks"),
            (pairs, MOST_PAIRS, "pairs of a row and a check in one task"),
        ];
        match limits.into_iter().find(|(found, most, _)| found > most) {
            Some((_, most, what)) => Err((
                format!("the table has more than the limit of {most} {what}"),
                "split it by task or agent, and report on each part by itself",
            )),
            None => Ok(()),
        }
    }
}
