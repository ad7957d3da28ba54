//! Results as text for people.

pub(crate) mod answers;
pub(crate) mod audit;
pub(crate) mod compare;
pub(crate) mod diagnostics;
pub(crate) mod env;
pub(crate) mod experiment;
pub(crate) mod history;
pub(crate) mod manual;
pub(crate) mod planted;
pub(crate) mod playbook;
pub(crate) mod report;
pub(crate) mod trials;
