//! Whether an agent had a fair turn. If it had, what it left is graded, however it ended.

use std::time::Duration;

use sealrun_gateway::{Account, Ending};
use sealrun_record::{EndingKind, Fault, FaultKind, Phase, ProcessRecord};

use crate::models::DeadTool;

/// An agent that times out has had no fair turn if faults took more than one part in this many of its time.
const LOSS_DIVISOR: u32 = 10;

/// The facts about an agent's turn.
pub(crate) struct Turn<'a> {
    pub(crate) process: &'a ProcessRecord,
    pub(crate) time_limit: Option<Duration>,
    /// While a sandbox is out of reach its agent has no model and no proxy, and its time runs on.
    pub(crate) out_of_reach: Duration,
    pub(crate) model: Option<&'a ModelUse>,
}

/// The facts about an agent's use of its model.
pub(crate) struct ModelUse {
    pub(crate) agent: String,
    pub(crate) account: Account,
    pub(crate) dead_tool: Option<DeadTool>,
}

impl Turn<'_> {
    /// Why what the agent left says nothing about it, if that is so.
    pub(crate) fn fault(&self) -> Option<Fault> {
        if let Some(fault) = self.model.and_then(|model| self.model_fault(model)) {
            return Some(fault);
        }
        if !self.ran_out_of_time_by(self.out_of_reach) {
            return None;
        }
        let seconds = self.out_of_reach.as_secs_f64();
        let message = format!("the agent timed out, and the sandbox was out of reach for {seconds:.0} s of its time");
        Some(Fault::new(Phase::Agent, FaultKind::Lost, message, "`sealrun resume` the run"))
    }

    fn model_fault(&self, ModelUse { agent, account, dead_tool }: &ModelUse) -> Option<Fault> {
        let fault = |kind, message: String, hint| Some(Fault::new(Phase::Agent, kind, message, hint));
        match &account.ending {
            Ending::BadKey(why) => {
                return fault(FaultKind::BadKey, why.clone(), "mend the key, then `sealrun resume` the run");
            }
            Ending::RunBudget(why) => {
                return fault(FaultKind::RunBudget, why.clone(), "`sealrun resume` the run with a higher limit");
            }
            Ending::Outage(why) => {
                let hint = "check the model's name and its provider, then `sealrun resume --retry-errored` the run";
                return fault(FaultKind::Provider, why.clone(), hint);
            }
            Ending::Fine | Ending::TrialBudget(_) => {}
        }
        if account.usage.calls == 0 {
            let how = self.process.trouble().unwrap_or_else(|| "ended".into());
            let refusal = account.refusals.first().map(|why| format!(": {why}")).unwrap_or_default();
            let message = format!("{agent} {how} before it had any answer from its model{refusal}");
            let hint = "see agent.log, and check that the image and its limits suit this agent";
            return fault(FaultKind::Agent, message, hint);
        }
        if let Some(why) = account.last_refusal.as_ref().filter(|_| account.ending == Ending::Fine && self.gave_up()) {
            let message = format!("{agent} failed after its last model call was refused: {why}");
            let hint = "see --allow-model and `allow_web`, or change the agent's settings";
            return fault(FaultKind::Agent, message, hint);
        }
        if let Some(DeadTool { name, failure, is_proven: true }) = dead_tool {
            let message = format!("the tool `{name}` of {agent} never started: {failure}");
            let hint = "see trajectory.json, and check that the image has what this agent needs";
            return fault(FaultKind::Agent, message, hint);
        }
        if self.ran_out_of_time_by(account.lost) {
            let seconds = account.lost.as_secs_f64();
            let message = format!("the agent timed out after {seconds:.0} s went on the provider's faults");
            let hint =
                "run fewer trials at a time or raise `timeout_sec`, then `sealrun resume --retry-errored` the run";
            return fault(FaultKind::Provider, message, hint);
        }
        None
    }

    fn ran_out_of_time_by(&self, lost: Duration) -> bool {
        self.process.ending == EndingKind::TimedOut && self.time_limit.is_some_and(|limit| lost > limit / LOSS_DIVISOR)
    }

    /// Whether a program failed by its own choice. A timeout, or a signal that it passes on as its exit code, is something
    /// that its model could have brought about.
    fn gave_up(&self) -> bool {
        matches!(self.process.exit_code, Some(1..=128 | 144..))
    }
}
