//! Where a trial is shown. Addresses are made of keys and numbers, never of names.

use std::collections::HashSet;

use super::frame;
use crate::sources::Trial;

pub(super) struct Links<'a> {
    trials: &'a [Trial],
    location: Location,
}

enum Location {
    /// Further down the same file, for these trials.
    File(HashSet<usize>),
    /// On a page of its own, under this path.
    Server(String),
}

impl<'a> Links<'a> {
    pub(super) fn in_file(trials: &'a [Trial], included: &[usize]) -> Self {
        Self { trials, location: Location::File(included.iter().copied().collect()) }
    }

    pub(super) fn served(trials: &'a [Trial], under: &str) -> Self {
        Self { trials, location: Location::Server(under.trim_end_matches('/').into()) }
    }

    /// The address of a trial, or of an anchor in it such as `-s4`, if there is anything to show.
    pub(super) fn to(&self, member: usize, anchor: &str) -> Option<String> {
        let key = || key(&self.trials[member]);
        match &self.location {
            Location::File(included) if !included.contains(&member) => None,
            Location::File(_) => key().map(|key| format!("#t{key}{anchor}")),
            Location::Server(under) => key().map(|key| format!("{under}/trial/{key}#t{key}{anchor}")),
        }
    }
}

pub(super) fn key(trial: &Trial) -> Option<String> {
    trial.dir.as_ref().map(|dir| frame::key(dir.as_os_str().as_encoded_bytes()))
}
