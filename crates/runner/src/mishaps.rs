//! What an engine or a cluster did to a trial, told apart from what its agent did.

use std::time::Duration;

use sealrun_sandbox::Ending;
use sealrun_task::Verdict;

use crate::fault::{During, Stop};
use crate::trial::Trial;
use crate::workplace::Workplace;
use crate::{Fault, FaultKind, Phase};

/// An agent that times out has had no fair trial if faults took more than one part in this many of its time.
pub(crate) const LOSS_DIVISOR: u32 = 10;

impl Trial<'_, '_> {
    /// While a sandbox is out of reach its agent has no model and no proxy, and its time runs on.
    pub(crate) fn allow_for_outage(&mut self, away: Duration, ending: Ending) -> Result<(), Stop> {
        let outage = format!("the sandbox was out of reach for {:.0} s", away.as_secs_f64());
        if ending == Ending::TimedOut && self.task.agent.timeout.is_some_and(|limit| away > limit / LOSS_DIVISOR) {
            let (message, hint) =
                (format!("the agent timed out, and {outage} of its time"), "`sealrun resume` the run");
            return Err(Fault::new(Phase::Agent, FaultKind::Lost, message, hint).into());
        }
        self.record.summary.notes.extend((away >= Duration::from_secs(1)).then_some(outage));
        Ok(())
    }

    /// Looks at the agent's sandbox once more, after a failure or a fault.
    pub(crate) fn review(&mut self, result: Result<Verdict, Stop>, agent: &mut Workplace<'_>) -> Result<Verdict, Stop> {
        match result {
            Ok(verdict) if !verdict.passed => {
                self.record.summary.notes.extend(agent.sandbox.failed_services().during(Phase::Grade)?);
                Ok(verdict)
            }
            // A node takes some seconds to see that a pod is past its storage limit.
            Err(Stop::Fault(mut fault)) if fault.kind == FaultKind::OverLimit && fault.phase == Phase::Collect => {
                if let Err(sealrun_sandbox::Error::Gone { out_of_memory: true, .. }) = agent.sandbox.is_alive() {
                    fault.phase = Phase::Agent;
                }
                Err(Stop::Fault(fault))
            }
            other => other,
        }
    }
}
