//! What cuts a trial short. Whether that makes it errored is for [`crate::blame`] to say.

use sealrun_record::{Fault, Outcome, Phase};

use crate::{Error, blame};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    Fault(Box<Fault>),
    Cancelled,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

impl From<Stop> for Outcome {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Fault(fault) => Self::Errored(fault),
            Stop::Cancelled => Self::Cancelled,
        }
    }
}

/// Turns an error into a [`Stop`].
pub(crate) trait During<T> {
    fn during(self, phase: Phase) -> Result<T, Stop>;
}

impl<T, E: Into<Error>> During<T> for Result<T, E> {
    fn during(self, phase: Phase) -> Result<T, Stop> {
        self.map_err(Into::into)
            .map_err(|error| if error.is_cancelled() { Stop::Cancelled } else { blame::fault_of(phase, &error).into() })
    }
}
