//! The statistics, against SciPy's values and by seeded simulation.

mod reference;
mod simulation;
