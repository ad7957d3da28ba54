//! Results as text for people.

pub(crate) mod audit;
pub(crate) mod diagnostics;
pub(crate) mod planted;
pub(crate) mod trials;
